//! The one file writer, for the library and the command. It writes to whatever the user has named.
//!
//! | The path leads to | What happens |
//! |---|---|
//! | nothing, or a regular file | a draft is written, and takes the name once it is whole |
//! | a device or a pipe | it is opened and written to |
//! | one of the process's descriptors, as `/dev/stdout` does | that very descriptor is written to |

pub(super) mod draft;
mod gzip;
pub(crate) mod series;
mod target;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::os::sandbox;
use crate::os::stderr::without_write_signals;
use draft::Draft;
pub(crate) use target::Target;

/// A folder that has a file of this name keeps all recordings whose names hold `%p` or `%t`.
#[cfg(any(not(portable), feature = "cli"))]
pub const KEEP_ALL: &str = ".profiler-keep";

/// A path that is to be written, and how.
#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    is_gzipped: bool,
    pub(super) handling: Handling,
    /// If the path names a descriptor: the file that it was open on when it was [checked](Self::check).
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has paths that name descriptors"))]
    checked_file: Option<FileId>,
}

/// How a regular file is replaced.
#[derive(Clone, Copy, Default)]
pub(super) struct Handling {
    /// The file that was there stays, as the newest of its [`series`].
    pub(super) keeps_earlier: bool,
    /// A new file can be read by its owner alone.
    pub(super) is_private: bool,
}

impl Destination {
    /// The file is gzipped if its name ends in `.gz`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let is_gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        Self { path, is_gzipped, handling: Handling::default(), checked_file: None }
    }

    /// Gzips whatever the name is.
    #[cfg(feature = "cli")]
    pub fn gzipped(self) -> Self {
        Self { is_gzipped: true, ..self }
    }

    /// Does not gzip, whatever the name is.
    pub(super) fn verbatim(self) -> Self {
        Self { is_gzipped: false, ..self }
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same destination under another name.
    pub(super) fn renamed(&self, path: PathBuf) -> Self {
        Self { path, ..*self }
    }

    /// Fails if it can be seen that [`write`](Self::write) would. It changes nothing.
    pub fn check(&mut self) -> io::Result<()> {
        match Target::of(&self.path)? {
            Target::File(path) => draft::check(&path),
            Target::Stream(path) => target::check_stream(&path),
            #[cfg(unix)]
            Target::Descriptor(number) => {
                self.checked_file = file_id(&target::duplicate(number)?.metadata()?);
                Ok(())
            }
        }
    }

    /// The folder for files that go with this one. `None` if it is no regular file, or its folder takes no new ones.
    pub fn folder_for_others(&self) -> Option<&Path> {
        let is_file = matches!(Target::of(&self.path), Ok(Target::File(_)));
        Some(folder_of(&self.path)).filter(|folder| is_file && Draft::create_in(folder, true).is_ok())
    }

    /// A private file without a name, in the folder of this one, if that takes new files.
    pub(crate) fn scratch_file(&self) -> Option<File> {
        sandbox::survey_for_files();
        Draft::create_in(self.folder_for_others()?, true).and_then(Draft::without_name).ok()
    }

    /// Writes what `body` gives. If that fails, a regular file that was there is untouched, unless no draft could be
    /// made for it anywhere.
    pub fn write(&self, body: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        sandbox::survey_for_files();
        let encode = |file: &File| if self.is_gzipped { gzip::compress(file, body) } else { body(&mut Blocking(file)) };
        without_write_signals(|| match Target::of(&self.path)? {
            Target::File(path) => draft::replace(&path, self.handling, encode),
            Target::Stream(path) => encode(&target::open_stream(&path)?),
            #[cfg(unix)]
            Target::Descriptor(number) => {
                let file = target::duplicate(number)?;
                if self.checked_file.is_some() && self.checked_file != file_id(&file.metadata()?) {
                    return Err(io::Error::other("the program has put another file on that descriptor"));
                }
                encode(&file)
            }
        })
    }
}

/// A file's device and inode.
pub(super) type FileId = (u64, u64);

/// What tells a file from all others, under any name. `None` where the system does not say.
pub fn file_id(about: &std::fs::Metadata) -> Option<FileId> {
    #[cfg(unix)]
    return Some((std::os::unix::fs::MetadataExt::dev(about), std::os::unix::fs::MetadataExt::ino(about)));
    #[cfg(not(unix))]
    {
        let _ = about;
        None
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A writer that waits even if the descriptor is non-blocking. It may be the program's, whose mode is not ours to
/// change.
struct Blocking<'a>(&'a File);

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(1)),
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
