//! Keeps the programs and libraries of running processes open. The command may delete or rebuild one before it ends,
//! and the names are looked up only then.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Profile;
use crate::cli::record::collect::Run;
use crate::os::procfs::file_mappings;
use crate::symbols::{is_of_the_system, open_regular, path_from};

/// This leaves most descriptors for reading the symbols.
const MOST_FILES: usize = 128;
/// A deleted file takes room on the disk for as long as it is open.
const MOST_DELETED_BYTES: u64 = 1 << 30;
/// Most libraries are loaded early, so a process is looked at ever more seldom, but at least at each such sweep.
const LONGEST_GAP: u64 = 16;

#[derive(Default)]
pub struct HeldFiles {
    /// With the path that each has had, oldest first.
    files: Vec<(PathBuf, File)>,
    /// How often each running recording has been seen.
    sightings: BTreeMap<Run, u64>,
}

impl HeldFiles {
    pub fn look<'a>(&mut self, running: impl Iterator<Item = &'a Run>) {
        self.sightings = running.map(|run| (run.clone(), self.sightings.get(run).map_or(1, |seen| seen + 1))).collect();
        let is_due = |seen: u64| seen.is_power_of_two() || seen.is_multiple_of(LONGEST_GAP);
        let due = self.sightings.iter().filter(|(_, seen)| is_due(**seen));
        let mut paths = Vec::from_iter(due.flat_map(|(run, _)| code_files_of(run.pid)));
        if !paths.is_empty() {
            let mounts = Mounts::read();
            paths.retain(|path| mounts.may_hold(path));
            paths.into_iter().for_each(|path| self.hold(path));
        }
        self.let_go_of_excess();
    }

    /// Lets the profiles find their symbols in the files that are gone. A process may know a file by another path, so
    /// each gets all of them, and its recorded id picks the right one.
    pub fn offer_to<'a>(&self, profiles: impl Iterator<Item = &'a mut Profile>) {
        let gone = self.files.iter().filter(|(path, file)| identity(fs::metadata(path)) != identity(file.metadata()));
        let gone = Vec::from_iter(gone.map(|(_, file)| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()))));
        let modules = profiles.flat_map(|profile| &mut profile.catalog.modules);
        for module in modules.filter(|module| !is_of_the_system(&module.binary.path)) {
            module.binary.also_at.extend_from_slice(&gone);
        }
    }

    fn hold(&mut self, path: PathBuf) {
        let is_same = |held: &File| identity(held.metadata()) == identity(fs::metadata(&path));
        if !self.files.iter().any(|(known, held)| *known == path && is_same(held))
            && let Ok(file) = open_regular(&path)
        {
            self.files.push((path, file));
            if self.files.len() > MOST_FILES {
                // One that is still there is the least likely to be needed.
                self.files.remove(self.files.iter().position(|(_, file)| deleted_bytes(file) == 0).unwrap_or(0));
            }
        }
    }

    /// The oldest deleted files go first.
    fn let_go_of_excess(&mut self) {
        let mut bytes: u64 = self.files.iter().map(|(_, file)| deleted_bytes(file)).sum();
        self.files.retain(|(_, file)| {
            let freed = if bytes > MOST_DELETED_BYTES { deleted_bytes(file) } else { 0 };
            bytes = bytes.saturating_sub(freed);
            freed == 0
        });
    }
}

fn identity(file: std::io::Result<Metadata>) -> Option<(u64, u64)> {
    file.ok().map(|file| (file.dev(), file.ino()))
}

fn deleted_bytes(file: &File) -> u64 {
    file.metadata().ok().filter(|file| file.nlink() == 0).map_or(0, |file| file.len())
}

/// The files that a process runs code from, apart from the system's.
fn code_files_of(pid: u32) -> Vec<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let code = file_mappings(&maps).filter(|(_, access, _)| access.contains('x'));
    code.map(|(.., path)| path_from(path)).filter(|path| !is_of_the_system(path)).collect()
}

/// Each mount's folder and its type of file system, in the order in which they were mounted.
struct Mounts(Vec<(PathBuf, String)>);

impl Mounts {
    fn read() -> Self {
        Self::parse(&String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap_or_default()))
    }

    fn parse(text: &str) -> Self {
        let parse_line = |line: &str| {
            let [_, folder, kind, ..] = Vec::from_iter(line.split(' '))[..] else { return None };
            Some((PathBuf::from(folder.replace("\\040", " ")), kind.to_owned()))
        };
        Self(text.lines().filter_map(parse_line).collect())
    }

    fn of(&self, path: &Path) -> Option<&(PathBuf, String)> {
        self.0.iter().filter(|(folder, _)| path.starts_with(folder)).max_by_key(|(folder, _)| folder.as_os_str().len())
    }

    /// An open file would keep the command from unmounting its file system, so that must be one which is there to stay.
    /// And it must be local: a server may stall, and NFS keeps the folder of an open file from being removed.
    fn may_hold(&self, path: &Path) -> bool {
        const LOCAL: [&str; 9] = ["ext3", "ext4", "xfs", "btrfs", "tmpfs", "overlay", "zfs", "f2fs", "bcachefs"];
        let Some(mount) = self.of(path).filter(|(_, kind)| LOCAL.contains(&kind.as_str())) else { return false };
        let lasting = ["/".into(), env::temp_dir(), env::current_dir().unwrap_or_default()];
        lasting.iter().any(|folder| self.of(folder) == Some(mount))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_on_lasting_local_mounts_are_held() {
        let mounts = Mounts::parse("a / ext4 rw 0 0\nb /mnt/an\\040image ext4 rw 0 0\n");
        assert!(mounts.may_hold(Path::new("/mnt/app")) && !mounts.may_hold(Path::new("/mnt/an image/app")));
        assert!(!Mounts::parse("a / ext4 rw 0 0\nb / nfs4 rw 0 0\n").may_hold(Path::new("/app")));
    }

    #[test]
    fn the_oldest_deleted_files_are_closed_beyond_the_limit() {
        let deleted = |name: &str| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(MOST_DELETED_BYTES / 2).unwrap();
            (PathBuf::from(name), file)
        };
        let mut held = HeldFiles { files: ["first", "second", "third"].map(deleted).into(), ..HeldFiles::default() };
        held.look([].into_iter());
        assert_eq!(Vec::from_iter(held.files.iter().map(|(path, _)| path.to_str().unwrap())), ["second", "third"]);
    }
}
