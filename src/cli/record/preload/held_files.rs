//! Keeps the programs and libraries of running processes open. The command may delete or rebuild one before it ends,
//! and the names are looked up only then.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, mem};

use crate::Profile;
use crate::os::file_view::without_deleted;
use crate::symbols::{open_regular, path_from};

/// This leaves most descriptors for reading the symbols.
const MOST_FILES: usize = 128;

pub struct HeldFiles {
    /// With the path that each has had, oldest first.
    files: VecDeque<(PathBuf, File)>,
    /// For each running process, how often it has been seen.
    sightings: HashMap<u32, u64>,
    /// An open file would keep the command from unmounting any other.
    lasting_mounts: HashSet<String>,
}

impl HeldFiles {
    pub fn new() -> Self {
        let folders = [PathBuf::from("/"), PathBuf::from("."), env::temp_dir()].into_iter().flat_map(File::open);
        let lasting_mounts = folders.filter(is_local).filter_map(|folder| mount_of(&folder)).collect();
        Self { files: VecDeque::new(), sightings: HashMap::new(), lasting_mounts }
    }

    /// Most libraries are loaded early, so it looks at each process ever more seldom.
    pub fn look(&mut self, running: &HashSet<u32>) {
        self.sightings.retain(|pid, _| running.contains(pid));
        for &pid in running {
            let count = self.sightings.entry(pid).or_default();
            *count += 1;
            if count.is_power_of_two() {
                self.hold_files_of(pid);
            }
        }
    }

    /// Lets the profile find its symbols in them. Each is checked against the recorded id, as any file is.
    pub fn offer_to(&self, profile: &mut Profile) {
        for binary in profile.catalog.modules.iter_mut().map(|module| &mut module.binary) {
            let copies = self.files.iter().filter(|(path, _)| *path == binary.path);
            binary.also_at.extend(copies.map(|(_, file)| format!("/proc/self/fd/{}", file.as_raw_fd()).into()));
        }
    }

    fn hold_files_of(&mut self, pid: u32) {
        // This link leads to the program even if it has been deleted already.
        let program = PathBuf::from(format!("/proc/{pid}/exe"));
        if let Ok(path) = fs::read_link(&program) {
            self.hold(path_from(without_deleted(path.as_os_str().as_encoded_bytes())), &program);
        }
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for path in maps.split(|&byte| byte == b'\n').filter_map(path_of_code) {
            self.hold(path.clone(), &path);
        }
    }

    fn hold(&mut self, path: PathBuf, found_at: &Path) -> Option<()> {
        let is_of_the_system = ["/usr/lib", "/usr/bin", "/lib", "/bin"].iter().any(|folder| path.starts_with(folder));
        let file = if is_of_the_system { None } else { open_regular(found_at).ok() }?;
        let identity = |file: &File| file.metadata().ok().map(|about| (about.dev(), about.ino()));
        let is_held = self.files.iter().any(|(known, held)| *known == path && identity(held) == identity(&file));
        if is_held || !self.lasting_mounts.contains(&mount_of(&file)?) {
            return None;
        }
        if self.files.len() == MOST_FILES {
            // One that is still there is the least likely to be needed.
            let has_name = |(_, file): &(PathBuf, File)| file.metadata().is_ok_and(|about| about.nlink() != 0);
            self.files.remove(self.files.iter().position(has_name)?);
        }
        self.files.push_back((path, file));
        Some(())
    }
}

/// The file in a line of `/proc/PID/maps`, if that part of it is executable.
fn path_of_code(line: &[u8]) -> Option<PathBuf> {
    let access = line.split(|&byte| byte == b' ').nth(1)?;
    let path = &line[line.iter().position(|&byte| byte == b'/')?..];
    access.contains(&b'x').then(|| path_from(path))
}

fn mount_of(file: &File) -> Option<String> {
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    about.lines().find(|line| line.starts_with("mnt_id:")).map(str::to_owned)
}

/// On NFS and its like, a file that is deleted while it is open gets another name, and its folder cannot be removed.
fn is_local(folder: &File) -> bool {
    const NFS_FUSE_CIFS_SMB2_AND_9P: [u32; 5] = [0x6969, 0x6573_5546, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997];
    // SAFETY: a `statfs` is plain integers, and the descriptor is open.
    unsafe {
        let mut about: libc::statfs = mem::zeroed();
        libc::fstatfs(folder.as_raw_fd(), &mut about) == 0
            && !NFS_FUSE_CIFS_SMB2_AND_9P.contains(&(about.f_type as u32))
    }
}
