//! What a path leads to.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::folder_of;

/// As many links as Linux follows.
const MOST_LINKS: usize = 40;

pub(crate) enum Target {
    /// A regular file, or the place for a new one. The path does not end in a link.
    File(PathBuf),
    /// A device, a pipe, or another process's descriptor.
    Stream(PathBuf),
    /// One of this process's descriptors.
    #[cfg(unix)]
    Descriptor(std::os::fd::RawFd),
}

impl Target {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let folder = fs::canonicalize(folder_of(&path)).unwrap_or_default();
            #[cfg(unix)]
            if let Some(number) = path.file_name().and_then(|name| name.to_str()?.parse::<u16>().ok())
                && ["/proc/self/fd", "/dev/fd"].iter().any(|own| fs::canonicalize(own).is_ok_and(|it| it == folder))
            {
                return Ok(Self::Descriptor(number.into()));
            }
            match fs::symlink_metadata(&path) {
                // Root can put a new file in its place, as a service must that saves only after it has changed its
                // user.
                #[cfg(unix)]
                Ok(found) if is_planted(&found, &folder) && !(found.is_file() && user() == 0) => {
                    let why = "it belongs to another user, in a folder that anyone may write to";
                    return Err(io::Error::new(ErrorKind::PermissionDenied, why));
                }
                // A link in `/proc` leads to an open file, whatever its text says.
                Ok(found) if found.is_symlink() && !folder.starts_with("/proc") => {
                    path = folder_of(&path).join(fs::read_link(&path)?);
                }
                Ok(found) if found.is_dir() => return Err(ErrorKind::IsADirectory.into()),
                Ok(found) if found.is_file() => return Ok(Self::File(path)),
                Ok(_) => return Ok(Self::Stream(path)),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) if names_a_file(&path) => return Ok(Self::File(path)),
                Err(_) => return Err(io::Error::new(ErrorKind::InvalidInput, "the path names no file")),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

/// Whether another user may have put it there to make us overwrite a file, or to read the profile. We follow links and
/// replace files ourselves, so we apply the kernel's rule for `fs.protected_symlinks` and `fs.protected_regular`.
#[cfg(unix)]
pub(super) fn is_planted(found: &fs::Metadata, folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    const STICKY_AND_OPEN: u32 = 0o1002;
    let is_shared =
        |folder: fs::Metadata| folder.mode() & STICKY_AND_OPEN == STICKY_AND_OPEN && folder.uid() != found.uid();
    found.uid() != user() && folder.metadata().is_ok_and(is_shared)
}

#[cfg(not(unix))]
pub(super) fn is_planted(_: &fs::Metadata, _: &Path) -> bool {
    false
}

#[cfg(unix)]
fn user() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::geteuid() }
}

/// Whether the path ends in a file's name. `Path::file_name` alone would overlook a slash at the end.
fn names_a_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()))
}

pub(super) fn open_stream(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // A terminal must not become the program's controlling one.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOCTTY);
    options.append(true).open(path)
}

pub(super) fn check_stream(path: &Path) -> io::Result<()> {
    // Opening a pipe would wait for its reader, and closing it would tell that one that all is written.
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_fifo(&fs::metadata(path)?.file_type()) {
        return Ok(());
    }
    open_stream(path).map(drop)
}

/// Duplicates one of the process's descriptors. Opening its path would not do: that shares no position with it, and
/// fails for a socket.
#[cfg(unix)]
pub(super) fn duplicate(number: std::os::fd::RawFd) -> io::Result<File> {
    // SAFETY: neither call takes a pointer, and the new descriptor has no other owner.
    unsafe {
        if libc::fcntl(number, libc::F_GETFL) & libc::O_ACCMODE == libc::O_RDONLY {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "that descriptor is not open for writing"));
        }
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(std::os::fd::FromRawFd::from_raw_fd(copy)),
        }
    }
}
