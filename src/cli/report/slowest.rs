//! `report --slowest`

use anyhow::{Result, bail};

use super::some_of;
use crate::analysis::markers;
use crate::analysis::slowest::{self, Slowest};
use crate::cli::terminal::{Page, Show, duration};
use crate::profile::timeline::Timeline;

pub fn list<'a>(timeline: &'a Timeline, name: &'a str, limit: usize) -> Result<Slowest<'a>> {
    let slowest = slowest::list(timeline, name, limit)?;
    if slowest.count == 0 {
        match &Vec::from_iter(markers::statistics(timeline)?.iter().map(|one| one.name.as_str()))[..] {
            [] => bail!("the profile has no markers"),
            names => bail!("no marker is named {name}; there are {}", some_of(names)),
        }
    }
    Ok(slowest)
}

impl Show for Slowest<'_> {
    fn show(&self, page: &mut Page) {
        page.line(format_args!("The slowest {} of {} markers named {}", self.markers.len(), self.count, self.name));
        let rows = self.markers.iter().map(|row| {
            let mut details = Vec::from_iter(row.fields.iter().map(|(key, value)| format!("{key}={value}")));
            details.extend(row.stack.first().map(|leaf| format!("in {leaf}")));
            details.extend(row.unfinished.then(|| "(unfinished)".into()));
            [duration(row.duration_ms), format!("{:.6} s", row.start_ms / 1e3), row.thread.clone(), details.join(" ")]
        });
        page.table(["duration", "start", "thread", "fields"], rows);
    }
}
