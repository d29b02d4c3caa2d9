//! A recording's raw file, as the newest of its [series](crate::sinks::files::series). Nothing here allocates, but
//! for the names, which are made beforehand.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::buffer::Pool;
use crate::os::folder::{Folder, NewFile};
use crate::sinks::files::series::{self, SERIES_LEN};
use crate::sinks::files::{draft, folder_of};

pub(super) struct Names {
    pub(super) folder: CString,
    draft: CString,
    /// The names of the series, newest first. There is one more than are kept, since a file that is soon removed again
    /// must not push out the oldest.
    members: [CString; SERIES_LEN + 1],
}

impl Names {
    pub(super) fn of(path: &Path) -> Self {
        // A path with a zero in it has been refused by now.
        let c_string = |text: &std::ffi::OsStr| CString::new(text.as_bytes()).unwrap_or_default();
        Self {
            folder: c_string(folder_of(path).as_os_str()),
            draft: c_string(draft::name().as_ref()),
            members: std::array::from_fn(|age| c_string(series::member(path, age).file_name().unwrap_or_default())),
        }
    }
}

/// What this recording has put in the folder.
pub(super) struct RawFile {
    names: Arc<Names>,
    /// The file stays open, as other writers may move it along the series, and as the right to open it may be lost.
    file: Option<NewFile>,
}

impl RawFile {
    pub(super) fn new(names: Arc<Names>) -> Self {
        Self { names, file: None }
    }

    /// Makes an empty file, to be written to even when the folder no longer may.
    pub(super) fn reserve(&mut self, folder: &Folder) {
        if self.file.is_none() {
            let _ = self.create(folder, |_| Ok(()));
        }
    }

    pub(super) fn write(&mut self, folder: &Folder, pool: &Pool) -> io::Result<()> {
        let fill = |file: &NewFile| pool.frozen(|len| file.write(pool.mapping(), len));
        match &self.file {
            Some(file) if self.place_of(file, folder).is_some() => fill(file),
            _ => self.create(folder, fill),
        }
    }

    /// Makes the newest file of the series. It gets that name only once it is filled.
    fn create(&mut self, folder: &Folder, fill: impl FnOnce(&NewFile) -> io::Result<()>) -> io::Result<()> {
        let draft = folder.create(&self.names.draft)?;
        let publish = || {
            let rename = |from, to| drop(folder.rename(self.name(from), self.name(to)));
            series::shift_back(0, SERIES_LEN, |age| folder.is_taken(self.name(age)), rename);
            folder.rename(&self.names.draft, self.name(0))
        };
        fill(&draft).and_then(|()| locked(folder, publish)).inspect_err(|_| drop(folder.remove(&self.names.draft)))?;
        self.file = Some(draft);
        Ok(())
    }

    fn place_of(&self, file: &NewFile, folder: &Folder) -> Option<usize> {
        (0..=SERIES_LEN).find(|&age| folder.is_name_of(self.name(age), file))
    }

    /// Removes the oldest file of a full series, since the new one is to stay.
    pub(super) fn trim(&self, folder: &Folder) {
        let _ = folder.remove(self.name(SERIES_LEN));
    }

    /// Removes the file, and gives the older ones their names back.
    pub(super) fn remove(&mut self, folder: &Folder) {
        let Some(file) = &self.file else { return };
        let is_gone = locked(folder, || {
            let Some(place) = self.place_of(file, folder) else { return true };
            let is_gone = folder.remove(self.name(place)).is_ok();
            if is_gone {
                let _ = (place..SERIES_LEN).try_for_each(|age| folder.rename(self.name(age + 1), self.name(age)));
            }
            is_gone
        });
        if is_gone { self.file = None } else { file.empty() }
    }

    fn name(&self, age: usize) -> &CStr {
        &self.names.members[age]
    }
}

fn locked<R>(folder: &Folder, work: impl FnOnce() -> R) -> R {
    series::wait_for_lock(|| folder.try_lock());
    let result = work();
    folder.unlock();
    result
}
