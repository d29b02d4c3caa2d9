//! Profiles that the command reads.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

use super::terminal::with_progress;
use crate::analysis::symbolicate;
use crate::control::units::parse_size;
use crate::formats::firefox::read;
use crate::profile::timeline::{Library, Timeline};

/// The options of every command that reads profiles.
#[derive(clap::Args)]
pub struct Reader {
    /// Refuse a profile whose uncompressed JSON is larger than this
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size, display_order = 100)]
    pub max_size: u64,
}

impl Reader {
    pub fn read(&self, path: &Path) -> Result<Timeline<'static>> {
        reading(path, |file| {
            let mut timeline = read::read(file, self.max_size)?;
            if !timeline.is_symbolicated {
                symbolicate::from_own_paths(&mut timeline);
            }
            Ok(timeline)
        })
    }

    /// The JSON of a profile of any version, and its libraries.
    pub fn read_for_viewer(&self, path: &Path) -> Result<(Vec<u8>, Vec<Library>)> {
        reading(path, |file| read::read_for_viewer(file, self.max_size))
    }
}

/// Has `read` read `path`, or standard input for `-`.
fn reading<T>(path: &Path, read: impl FnOnce(Box<dyn Read + Send>) -> Result<T>) -> Result<T> {
    let open_and_read =
        || read(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) });
    let name = path.display();
    with_progress(format_args!("Reading {name}"), open_and_read).with_context(|| format!("cannot read {name}"))
}
