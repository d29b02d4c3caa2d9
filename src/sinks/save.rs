//! From a profile to a file.

use std::io;
use std::path::{Path, PathBuf};

use super::files::{Destination, Handling};
use super::output::raw_beside;
use crate::buffer::budget::Budget;
use crate::buffer::copy::Source;
use crate::formats::firefox;
use crate::recording::session::Session;
use crate::{Error, Profile};

impl Profile {
    /// Writes a file that <https://profiler.firefox.com> opens: gzipped if `path` ends in `.gz`, else plain JSON.
    ///
    /// A regular file is replaced only once the new one is whole, and keeps its mode. A link, a device or a pipe is
    /// written through. After an error, such as a lack of memory, the profile can be saved again.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.save_to(&Destination::new(path.as_ref()))
    }

    pub(super) fn save_to(&self, destination: &Destination) -> Result<(), Error> {
        let write = |out: &mut dyn io::Write| check_spare_descriptors().and_then(|()| firefox::write(self, out));
        let saved =
            Budget::new().take(firefox::BUFFERS).map_err(io::Error::from).and_then(|()| destination.write(write));
        saved.map_err(Error::io("save the profile to", Some(destination.path())))
    }
}

/// Fails if the process has no descriptors left to read binaries with, as the profile would quietly lack its symbols.
fn check_spare_descriptors() -> io::Result<()> {
    #[cfg(unix)]
    {
        let opened: io::Result<Vec<_>> = (0..4).map(|_| std::fs::File::open("/")).collect();
        if let Some(error) = opened.err().filter(|error| matches!(error.raw_os_error(), Some(libc::EMFILE))) {
            return Err(error);
        }
    }
    Ok(())
}

/// Saves a copy of a recording that goes on or, if there is no memory for that, the raw recording beside its place.
/// Returns the path that it has written.
pub(super) fn snapshot_to(
    destination: &Destination,
    session: &Session,
    profile: Result<Profile, Error>,
) -> Result<PathBuf, Error> {
    match profile.and_then(|profile| save_copy(profile, destination)) {
        Ok(()) => Ok(destination.path().to_owned()),
        Err(Error::Io { source, .. })
            if source.kind() == io::ErrorKind::OutOfMemory && destination.folder_for_others().is_some() =>
        {
            let path = raw_beside(destination.path());
            raw_to(&path, session).map(|()| path)
        }
        Err(error) => Err(error),
    }
}

/// Saves a copy that may itself lie on the destination's disk, and so may be taking the room that the file needs.
fn save_copy(mut profile: Profile, destination: &Destination) -> Result<(), Error> {
    match profile.save_to(destination) {
        Err(Error::Io { source, .. })
            if matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                && profile.contents.move_into_memory() =>
        {
            profile.save_to(destination)
        }
        saved => saved,
    }
}

/// Writes the raw recording to `path`, which takes hardly any memory.
fn raw_to(path: &Path, session: &Session) -> Result<(), Error> {
    let mut raw = Destination::new(path);
    raw.handling = Handling { keeps_earlier: true, is_private: true };
    raw.write(|out| write_raw(session, out)).map_err(Error::io("save the raw recording to", Some(path)))
}

fn write_raw(session: &Session, out: &mut dyn io::Write) -> io::Result<()> {
    let mut piece = [0; 64 << 10];
    session.pool.frozen(|len| {
        (0..len).step_by(piece.len()).try_for_each(|offset| {
            let piece = &mut piece[..(len - offset).min(64 << 10)];
            session.pool.read(offset, piece);
            out.write_all(piece)
        })
    })
}
