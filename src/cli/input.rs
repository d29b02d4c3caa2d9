//! Profiles that the command reads.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::WrongCall;
use super::download::{as_url, download};
use super::terminal::with_progress;
use super::windows::Windows;
use crate::analysis::symbolicate;
use crate::control::units::parse_size;
use crate::formats::firefox::read;
use crate::formats::pprof::read::Sums;
use crate::net::client::Url;
use crate::profile::timeline::{Library, Timeline};

/// The options of every command that reads profiles.
#[derive(clap::Args)]
pub struct Reader {
    /// Refuse a profile whose uncompressed JSON is larger than this
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size, display_order = 100)]
    pub max_size: u64,
    /// For the URL of an endpoint: a file that holds its token
    #[arg(long, value_name = "FILE", display_order = 101)]
    pub token_file: Option<PathBuf>,
}

impl Reader {
    pub fn read(&self, path: &Path) -> Result<Timeline<'static>> {
        self.reading(path, |file| {
            let mut timeline = read::read(file, self.max_size)?;
            if !timeline.is_symbolicated {
                symbolicate::from_own_paths(&mut timeline);
                super::symbols::complete(&mut timeline);
            }
            Ok(timeline)
        })
    }

    /// For a command that can do with windows too, which have sums but no times or markers.
    pub fn read_profile_or_windows(&self, path: &Path) -> Result<(Timeline<'static>, Option<Sums>)> {
        let Some(windows) = Windows::named_by(path).filter(|_| as_url(path).is_none()) else {
            return Ok((self.read(path)?, None));
        };
        let (timeline, sums) = with_name(path.display(), || windows.read(self.max_size))?;
        Ok((timeline, Some(sums)))
    }

    /// The JSON of a profile of any version, and its libraries.
    pub fn read_for_viewer(&self, path: &Path) -> Result<(Vec<u8>, Vec<Library>)> {
        self.reading(path, |file| read::read_for_viewer(file, self.max_size))
    }

    /// Has `read` read `path`, an endpoint's URL, or standard input for `-`.
    fn reading<T>(&self, path: &Path, read: impl FnOnce(Box<dyn Read + Send>) -> Result<T>) -> Result<T> {
        if let Some(url) = as_url(path) {
            let url = Url::parse(url).map_err(|advice| WrongCall(advice.to_owned()))?;
            let download = || download(&url, self.token_file.as_deref(), self.max_size);
            return with_name(&url, || read(Box::new(io::Cursor::new(download()?))));
        }
        with_name(path.display(), || {
            if let Some(windows) = Windows::named_by(path) {
                windows.read(self.max_size)?;
                bail!(
                    "windows have only sums, for `report`, `diff` and `convert`; give a trigger's file or an endpoint's URL"
                );
            }
            let is_address = path.to_str().and_then(|text| text.split_once(':')?.1.parse::<u16>().ok()).is_some();
            ensure!(!is_address || path.exists(), "there is no such file; for an endpoint, begin with http://");
            read(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
        })
    }
}

fn with_name<T>(name: impl Display, read: impl FnOnce() -> Result<T>) -> Result<T> {
    with_progress(format_args!("Reading {name}"), read).with_context(|| format!("cannot read {name}"))
}
