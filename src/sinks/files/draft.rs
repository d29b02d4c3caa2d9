//! Replaces a regular file, so that no half-written one stands under its name.
//!
//! The new contents go to a hidden draft, which is then renamed. Where the name cannot be replaced, as for a file that
//! is bind-mounted or lies in a read-only folder, the finished draft is copied into the file.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::target::is_planted;
use super::{Handling, folder_of, series};
use crate::os::file;

const PREFIX: &str = ".profile-";
const SUFFIX: &str = ".tmp";

/// A draft that nobody has written to for this long is that of a process that was killed. Should its writer come back
/// after all, it still has the file open, and copies it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A hidden file, removed on drop unless it has been renamed.
pub(super) struct Draft {
    file: File,
    path: PathBuf,
}

/// A new name for a draft. Processes in different containers may share both an id and a folder, so it has the time too.
pub(crate) fn name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("{PREFIX}{}-{}-{time}{SUFFIX}", std::process::id(), COUNT.fetch_add(1, Relaxed))
}

impl Draft {
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub(super) fn create_in(folder: &Path, is_private: bool) -> io::Result<Self> {
        let (path, mut options) = (folder.join(name()), File::options());
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, if is_private { 0o600 } else { 0o666 });
        Ok(Self { file: options.read(true).write(true).create_new(true).open(&path)?, path })
    }

    /// The file, which lasts only as long as it is open or mapped.
    pub(super) fn without_name(self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Writes over the contents of `path`, which keeps its owner, its mode and its links.
    fn copy_into(&self, path: &Path) -> io::Result<()> {
        (&self.file).rewind()?;
        copy(&self.file, &File::create(path)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// `io::copy` between files would try system calls that a sandbox may kill for.
fn copy(mut from: &File, to: &File) -> io::Result<()> {
    io::copy(&mut from as &mut dyn Read, &mut { to } as &mut dyn Write)?;
    file::sync(to)
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

pub(super) fn check(path: &Path) -> io::Result<()> {
    match File::options().write(true).open(path) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => Draft::create_in(folder_of(path), true).map(drop),
        Err(error) if error.kind() == ErrorKind::PermissionDenied && can_be_renamed_over(path)? => Ok(()),
        Err(error) => Err(error),
    }
}

fn can_be_renamed_over(path: &Path) -> io::Result<bool> {
    let _draft = Draft::create_in(folder_of(path), true)?;
    // In a sticky folder, such as `/tmp`, only the file's owner and the folder's may.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;

        let (folder, user) = (folder_of(path).metadata()?, _draft.file.metadata()?.uid());
        Ok(folder.mode() & 0o1000 == 0 || [folder.uid(), path.metadata()?.uid()].contains(&user))
    }
    #[cfg(not(unix))]
    Ok(true)
}

pub(super) fn replace(path: &Path, how: Handling, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let folder = folder_of(path);
    // A file that another user has planted is ignored, so that they get neither what we write nor a say in who may read
    // it.
    let old = fs::metadata(path).ok().filter(|old| !is_planted(old, folder));
    remove_abandoned(folder);
    let draft = match Draft::create_in(folder, how.is_private || old.is_some()) {
        Err(error) if old.is_some() && is_refusal(&error) => return overwrite(path, write),
        draft => draft?,
    };
    write(&draft.file)?;
    old.iter().for_each(|old| copy_owner_and_mode(&draft.file, old));
    // Some file systems report a full disk only now.
    file::sync(&draft.file)?;

    let _lock = how.keeps_earlier.then(|| series::lock(folder));
    if how.keeps_earlier && path.metadata().is_ok_and(|earlier| earlier.len() != 0) {
        // The earlier file stays at `path` meanwhile, so that no reader finds that name missing.
        let older = series::make_room_for(path);
        let is_linked = can_be_renamed_over(path).unwrap_or(false) && file::link(path, &older).is_ok();
        if is_linked && fs::rename(&draft.path, path).is_ok() {
            return Ok(());
        }
        copy_aside(path, &older)?;
    }
    match fs::rename(&draft.path, path) {
        Err(error) if path.symlink_metadata().is_ok_and(|found| is_planted(&found, folder)) => Err(error),
        Err(_) => draft.copy_into(path),
        Ok(()) => Ok(()),
    }
}

/// Writes over a file whose folder takes no draft. The draft goes to the temporary folder, if that takes one.
fn overwrite(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    File::options().write(true).open(path)?;
    match Draft::create_in(&std::env::temp_dir(), true) {
        Ok(draft) => write(&draft.file).and_then(|()| draft.copy_into(path)),
        Err(_) => write(&File::create(path)?),
    }
}

/// Gives a new file the owner and the mode of the one that it stands for. If that is refused, it stays private.
fn copy_owner_and_mode(new: &File, old: &Metadata) {
    file::copy_owner(new, old);
    #[cfg(unix)]
    let permissions = {
        use std::os::unix::fs::PermissionsExt;
        // New contents must not come by the setuid bit.
        fs::Permissions::from_mode(old.permissions().mode() & 0o777)
    };
    #[cfg(not(unix))]
    let permissions = old.permissions();
    file::set_permissions(new, permissions);
}

/// Keeps the file at `path` under the name `older`. It is copied and not linked, as it may be about to be overwritten
/// in place, which would change a link too.
fn copy_aside(path: &Path, older: &Path) -> io::Result<()> {
    let Ok(source) = File::open(path) else {
        // Another user's file can be neither linked nor read, but it can be moved.
        return fs::rename(path, older);
    };
    let draft = Draft::create_in(folder_of(path), true)?;
    copy(&source, &draft.file)?;
    copy_owner_and_mode(&draft.file, &source.metadata()?);
    fs::rename(&draft.path, older)
}

fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let numbers = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX));
        let is_draft = numbers.is_some_and(|numbers| numbers.split('-').all(|number| number.parse::<u128>().is_ok()));
        let idle = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_draft && idle().is_some_and(|idle| idle > ABANDONED_AFTER) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
