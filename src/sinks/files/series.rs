//! Keeps the newest few files that have had one name: `p.json.gz`, then `p.old-1.json.gz`, `p.old-2.json.gz` and so on.
//!
//! # Protocol
//!
//! Whoever moves the files of a series holds a lock (`flock`) on their folder, as another process or another copy of
//! this crate may be saving under the same name. The program itself may hold that lock, so nobody waits long for it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use crate::os::file::{self, Lock};
use crate::os::process;
use crate::sinks::paths::starts_with_time;

/// How many files a series has at most, with the one under the plain name.
pub(crate) const SERIES_LEN: usize = 5;

/// The most bytes that file systems allow in a name.
pub(crate) const NAME_LIMIT: usize = 255;

/// The file that is `age` places behind `path`.
pub(crate) fn member(path: &Path, age: usize) -> PathBuf {
    if age == 0 { path.to_owned() } else { extended(path, &format!(".old-{age}"), "") }
}

/// `path` with `tag` before the extensions that say what it holds, and `suffix` after them. A name that would become
/// too long loses the end of its stem.
pub(crate) fn extended(path: &Path, tag: &str, suffix: &str) -> PathBuf {
    let name = Path::new(path.file_name().unwrap_or_default());
    let mut stem = name;
    for known in ["rec", "gz", "json"] {
        if stem.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(known)) {
            stem = Path::new(stem.file_stem().unwrap_or_default());
        }
    }
    let extensions = String::from_utf8_lossy(&name.as_os_str().as_encoded_bytes()[stem.as_os_str().len()..]);
    let ending = [tag, &extensions, suffix].concat();
    let mut name = OsString::from(stem);
    if name.len() + ending.len() > NAME_LIMIT {
        let text = name.to_string_lossy();
        name = text[..text.floor_char_boundary(NAME_LIMIT - ending.len())].into();
    }
    name.push(ending);
    path.with_file_name(name)
}

/// Frees the place `first` of a series, by moving the files from there to the next gap one place back. Without a gap,
/// the one at `last` is replaced.
pub(crate) fn shift_back(first: usize, last: usize, exists: impl Fn(usize) -> bool, rename: impl Fn(usize, usize)) {
    let gap = (first..last).find(|&age| !exists(age)).unwrap_or(last);
    (first..gap).rev().for_each(|age| rename(age, age + 1));
}

/// Returns the name, now free, under which the file at `path` is to be kept.
pub(crate) fn make_room_for(path: &Path) -> PathBuf {
    let exists = |age| fs::symlink_metadata(member(path, age)).is_ok();
    shift_back(1, SERIES_LEN - 1, exists, |from, to| drop(fs::rename(member(path, from), member(path, to))));
    member(path, 1)
}

/// Tries for a lock while another holds it, for a second at most. Safe on any thread.
pub(crate) fn wait_for_lock(try_lock: impl Fn() -> Lock) {
    for _ in 0..200 {
        if try_lock() != Lock::HeldByAnother {
            return;
        }
        process::wait(&AtomicU32::new(0), 0, Duration::from_millis(5));
    }
}

/// The lock on a folder, if it could be had.
pub(crate) struct FolderLock(Option<File>);

pub(crate) fn lock(folder: &Path) -> FolderLock {
    FolderLock(File::open(folder).ok().inspect(|folder| wait_for_lock(|| file::try_lock(folder))))
}

impl Drop for FolderLock {
    /// Closing would not be enough, as a child may have inherited the descriptor.
    fn drop(&mut self) {
        self.0.iter().for_each(file::unlock);
    }
}

/// The names in `folder` that are `prefix`, a time, anything and `suffix`, oldest first. A raw recording in the place
/// of such a file counts too.
pub(crate) fn dated(folder: &Path, prefix: &str, suffix: &str) -> io::Result<Vec<String>> {
    let is_ours = |name: &String| {
        let has_time = name.strip_prefix(prefix).is_some_and(|rest| starts_with_time(rest.as_bytes()));
        has_time && name.strip_suffix(".rec").unwrap_or(name).ends_with(suffix)
    };
    let names = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names = Vec::from_iter(names.filter(is_ours));
    names.sort();
    Ok(names)
}

/// Removes the oldest [`dated`] files until `keep` are left. `newest` stays, even if the clock has been set back.
pub(crate) fn keep_newest(folder: &Path, prefix: &str, suffix: &str, keep: usize, newest: &Path) {
    let names = dated(folder, prefix, suffix).unwrap_or_default();
    let others = names.iter().rev().map(|name| folder.join(name)).filter(|path| path != newest);
    others.skip(keep - 1).for_each(|path| drop(fs::remove_file(path)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_goes_before_the_extensions_that_we_know() {
        for (name, older) in
            [("a.b/p.JSON.gz", "a.b/p.old-2.JSON.gz"), ("v1.2.rec", "v1.2.old-2.rec"), ("p", "p.old-2")]
        {
            assert_eq!(member(name.as_ref(), 2), Path::new(older));
        }
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let name = extended(Path::new(&("é".repeat(125) + ".json")), "", ".rec");
        assert_eq!(name, Path::new(&("é".repeat(123) + ".json.rec")));
    }
}
