//! The folder of the newest windows. Each is a gzipped pprof file, named after its start and its process.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::{Outlet, gzip};
use crate::formats::pprof::summary::{Table, View, heading_of_window};
use crate::profile::summary::Summary;
use crate::sinks::files::{Destination, series};
use crate::sinks::paths;
use crate::{Config, Error};

pub(crate) const PREFIX: &str = "window-";
pub(crate) const SUFFIX: &str = ".pb.gz";

pub(super) struct Folder {
    path: PathBuf,
    keep: usize,
}

impl Folder {
    pub(super) fn prepare(config: &Config, time: &str) -> Result<Option<Self>, Error> {
        let Some(path) = config.window_folder.as_deref().map(|path| paths::expand(path, time)) else { return Ok(None) };
        fs::create_dir_all(&path).map_err(Error::io("create the window folder", Some(&path)))?;
        Destination::new(path.join(PREFIX)).check().map_err(Error::io("save windows in", Some(&path)))?;
        Ok(Some(Self { path, keep: config.window_keep }))
    }
}

impl Outlet for Folder {
    fn take(&mut self, window: &Summary) -> Result<(), String> {
        let about = &window.about;
        let start = paths::utc(Duration::from_nanos((about.end_unix_ns - about.duration).max(0) as u64));
        let path = self.path.join(format!("{PREFIX}{start}-{}{SUFFIX}", about.pid));
        // A cleaner of temporary files may have removed the folder.
        let saved = fs::create_dir_all(&self.path).and_then(|()| {
            let table = Table::new(window, View::WINDOW)?;
            let bytes = gzip(Vec::new(), |out| table.write(&[heading_of_window(about)], out))?;
            Destination::new(&path).verbatim().write(|out| out.write_all(&bytes))
        });
        saved.map_err(|error| format!("a window was not saved in {}: {error}", self.path.display()))?;
        series::keep_newest(&self.path, PREFIX, SUFFIX, self.keep, &path);
        Ok(())
    }
}
