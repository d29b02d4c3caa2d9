//! What stderr is told of a raw recording. The texts are made beforehand, so that saying them allocates nothing.

use std::io::{self, Write};
use std::path::Path;

use crate::os::stderr::say;

pub(super) struct Messages {
    written: Vec<u8>,
    /// The start of the line that reports a failure.
    failed: Vec<u8>,
    /// What is said instead, if the recording lives in a file anyway.
    recording_file: Option<Vec<u8>>,
}

impl Messages {
    pub(super) fn new(path: &Path, recording_file: Option<&Path>) -> Self {
        Self {
            written: advice(path),
            failed: format!("profiler: cannot write {}", path.display()).into_bytes(),
            recording_file: recording_file.map(advice),
        }
    }

    pub(super) fn say_written(&self) {
        say(&self.written);
    }

    /// Says why the file could not be written. `errno` is 0 if the keeper has not answered.
    pub(super) fn say_failed(&self, errno: i32) {
        if let Some(advice) = &self.recording_file {
            return say(advice);
        }
        // An error's own text would be allocated, unlike that of its kind.
        let mut end = io::Cursor::new([0; 96]);
        let _ = match errno {
            0 => writeln!(end, ": its thread did not answer"),
            _ => writeln!(end, ": {} (os error {errno})", io::Error::from_raw_os_error(errno).kind()),
        };
        say(&self.failed);
        say(&end.get_ref()[..end.position() as usize]);
    }
}

/// The line that gives the command to recover `path`, which is quoted for a shell byte for byte.
fn advice(path: &Path) -> Vec<u8> {
    let pieces: Vec<_> = path.as_os_str().as_encoded_bytes().split(|&byte| byte == b'\'').collect();
    let opening = b"profiler: the raw recording is saved; to get the profile, run: profiler recover '";
    [&opening[..], &pieces.join(&br"'\''"[..]), b"'\n"].concat()
}
