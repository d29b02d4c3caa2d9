//! The Firefox Profiler's processed format. We write version 70, with symbols, and read versions 49 to 75.

mod meanings;
#[cfg(feature = "cli")]
pub(crate) mod read;
mod write;

use std::io::{self, Write};

pub(crate) use write::write_timeline;

use crate::Profile;

/// The memory for the buffers of the JSON writer and the compressor, and for the stack of the compressor's thread.
pub(crate) const BUFFERS: usize = 4 << 20;

/// What `meta.importedFrom` starts with in our files.
const WRITER: &str = env!("CARGO_PKG_NAME");

/// [`Profile::write_json`], for a caller that says itself what was being done.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    profile.with_timeline(|timeline| write_timeline(timeline, out))
}
