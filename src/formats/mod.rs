//! File formats. Each has a writer over a [`Timeline`], and the Firefox Profiler's has a reader that yields one.
#![forbid(unsafe_code)]

pub(crate) mod firefox;
#[cfg(feature = "cli")]
pub(crate) mod folded;
pub(crate) mod pprof;
mod pprof_kind;
pub(crate) mod protobuf;
#[cfg(feature = "cli")]
pub(crate) mod text;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
pub use pprof_kind::PprofKind;

use crate::buffer::layout::Word;
use crate::os::heap;
use crate::profile::timeline::Timeline;
use crate::{Error, Profile};

impl Profile {
    /// Writes the profile as plain JSON, for <https://profiler.firefox.com>. It does its own buffering.
    pub fn write_json(&self, mut out: impl Write) -> Result<(), Error> {
        firefox::write(self, &mut out).map_err(Error::io("write the profile", None))
    }

    /// Writes one kind of samples as gzipped pprof, for `go tool pprof`, Pyroscope or Parca. It holds no markers.
    ///
    /// It fails if the recording's [`Sampling`](crate::Sampling) did not measure that kind of time.
    ///
    /// ```no_run
    /// use profiler::PprofKind;
    ///
    /// # fn main() -> std::io::Result<()> {
    /// profiler::start(profiler::Config::default())?;
    /// // The work to be profiled goes here.
    /// profiler::stop()?.write_pprof(std::fs::File::create("cpu.pb.gz")?, PprofKind::Cpu)?;
    /// # Ok(()) }
    /// ```
    pub fn write_pprof(&self, out: impl Write, kind: PprofKind) -> Result<(), Error> {
        let missing = match kind {
            PprofKind::Cpu if self.contents.header(Word::IntervalNs) == 0 => {
                Some("`Sampling::Cpu` or `Sampling::Wall`")
            }
            PprofKind::Wall | PprofKind::Waits if self.contents.header(Word::IsWallClock) == 0 => {
                Some("`Sampling::Wall`")
            }
            _ => None,
        };
        if let Some(setting) = missing {
            let reason = format!("`PprofKind::{kind:?}` needs a recording that was sampled with {setting}");
            return Err(Error::InvalidConfig { reason });
        }
        let write = |timeline: &Timeline| {
            let mut gzip = GzEncoder::new(out, Compression::fast());
            pprof::write(timeline, kind, &mut gzip)?;
            gzip.finish()?.flush()
        };
        self.with_timeline(write).map_err(Error::io("write the profile", None))
    }

    /// Runs `write`, and then gives back the memory that the timeline took.
    fn with_timeline(&self, write: impl FnOnce(&Timeline) -> io::Result<()>) -> io::Result<()> {
        let written = self.timeline().map_err(io::Error::from).and_then(|timeline| write(&timeline));
        heap::release_free_pages();
        written
    }
}
