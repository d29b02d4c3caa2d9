//! Profiles that the command reads.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

use super::terminal::with_progress;
use crate::analysis::symbolicate;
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

/// A number of bytes such as `512MiB`, `2g` or `64 MB`. Units are powers of 1024, however they are spelled.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number > 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err("expected a size such as 512MiB".into()),
    }
}
