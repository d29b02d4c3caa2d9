//! The options that choose what of a profile counts: which quantity, which threads and which stretch of time.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::WrongCall;
use super::figures::duration;
use super::input::Reader;
use crate::analysis::idle::Idle;
use crate::analysis::narrow;
use crate::analysis::paths::Origins;
use crate::control::units::parse_duration;
use crate::formats::pprof::read::Sums;
use crate::profile::Ns;
use crate::profile::timeline::{MAX_TIME, Memory, Quantity, Time, Timeline, milliseconds};

#[derive(clap::Args)]
pub struct Selection {
    /// Which samples count
    #[arg(long, value_enum, default_value = "cpu")]
    pub time: Time,
    /// Count bytes in place of time
    #[arg(long, value_enum, conflicts_with = "time")]
    pub memory: Option<Memory>,
    /// Only threads with this id, or with this in their name
    #[arg(long, value_name = "NAME")]
    thread: Option<String>,
    /// Only what happened after this time since the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Only what happened up to this time since the start
    #[arg(long = "to", visible_alias = "until", id = "until", value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
}

pub struct Selected {
    pub timeline: Timeline<'static>,
    pub sums: Option<Sums>,
    /// It is found before the timeline is narrowed, since a pool shows only in all of its threads.
    pub idle: Idle,
}

impl Selection {
    pub fn quantity(&self) -> Quantity {
        self.memory.map_or(Quantity::Time(self.time), Quantity::Memory)
    }

    pub fn has_range(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// What `--from` and `--to` let through.
    pub fn times(&self) -> RangeInclusive<Ns> {
        let ns = |time: Duration| time.as_nanos().min(MAX_TIME as u128) as Ns;
        self.from.map_or(Ns::MIN, ns)..=self.to.map_or(Ns::MAX, ns)
    }

    /// Reads a profile or windows, and narrows that to what is selected.
    pub fn read(&self, reader: &Reader, path: &Path) -> Result<Selected> {
        let (from, to) = self.times().into_inner();
        ensure!(from < to, WrongCall("the range ends before it begins; give --from the earlier time".into()));
        let (mut timeline, sums) = reader.read_profile_or_windows(path)?;
        if self.memory.is_some() && timeline.processes.iter().all(|process| process.allocations.is_empty()) {
            bail!("the profile has no allocations; record with `--memory`, or use `profiler::Allocator`");
        }
        if sums.is_some() {
            let advice = "windows have no times within them; choose some with FOLDER@FROM..TO";
            ensure!(!self.has_range(), WrongCall(advice.into()));
            let is_split = self.memory.is_some() && self.thread.is_some();
            ensure!(!is_split, WrongCall("the memory of windows cannot be split by thread".into()));
        }
        let idle = Idle::find(&timeline, &Origins::new(&timeline.stacks));
        if let Some(wanted) = &self.thread {
            narrow::to_threads(&mut timeline, |track| track.name.contains(wanted) || track.tid.to_string() == *wanted);
            ensure!(!timeline.tracks.is_empty(), "no thread matches {wanted}; `report --by thread` lists them");
        }
        if self.has_range() {
            let (start, end) = timeline.range;
            let [first, last] = [start, end].map(|time| duration(milliseconds(time)));
            ensure!(from < end && to > start, "the range lies outside the profile, which is from {first} to {last}");
            narrow::to_range(&mut timeline, (from.max(start), to.min(end)));
        }
        Ok(Selected { timeline, sums, idle })
    }
}
