//! Makes one timeline of all that was recorded below the command.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use anyhow::{Context, Error, Result};

use super::collect::{Recorded, Run};
use crate::analysis::crowd::tidy_crowd;
use crate::analysis::join::join;
use crate::analysis::merge::merge;
use crate::analysis::test_threads::name_test_threads;
use crate::profile::timeline::{Time, Timeline, Weights};
use crate::symbols::WarmSymbols;

/// A recording without events that is shorter than this only fills a gap: from a fork to an `exec`, or up to a `start`.
const GAP: Duration = Duration::from_millis(10);

/// Leaves out the recordings that only fill a gap before or after another of their process, or that it has not lived to
/// start.
pub fn drop_gaps(runs: &mut BTreeMap<Run, Recorded>) {
    runs.retain(|_, recorded| !matches!(recorded, Recorded::Raw(profile) if profile.catalog.modules.is_empty()));
    let is_gap = |recorded: &Recorded| match recorded {
        Recorded::Raw(profile) => profile.stats().recorded() == 0 && profile.stats().time_held() < GAP,
        Recorded::Saved(_) => false,
    };
    // A process's last recording is kept if it has only such.
    let mut kept = HashMap::new();
    for (run, recorded) in &*runs {
        let best = kept.entry(run.pid).or_insert((true, run.clone()));
        if best.0 {
            *best = (is_gap(recorded), run.clone());
        }
    }
    runs.retain(|run, recorded| !is_gap(recorded) || kept[&run.pid].1 == *run);
}

/// The timeline of each process, in the order of their starts. A run that cannot be decoded is added to `failures`.
pub fn processes<'a>(
    raw: &'a BTreeMap<Run, Box<crate::Profile>>,
    saved: BTreeMap<Run, Box<Timeline<'static>>>,
    failures: &mut Vec<Error>,
) -> Result<Vec<Timeline<'a>>> {
    let mut timelines: BTreeMap<Run, Timeline> = saved.into_iter().map(|(run, timeline)| (run, *timeline)).collect();
    // To share the symbols saves reading them for each process, but takes more memory.
    let mut symbols = (raw.len() > 1).then(WarmSymbols::with_all_lines);
    for (run, profile) in raw {
        match profile.decode(symbols.as_mut()).map_err(io::Error::from).context("cannot read a recording") {
            Ok((timeline, _)) => _ = timelines.insert(run.clone(), timeline),
            Err(error) => failures.push(error),
        }
        if let Some(symbols) = &mut symbols {
            *symbols.perf_map() = Default::default();
            symbols.rest();
        }
    }

    let mut processes: Vec<Vec<Timeline>> = Vec::new();
    let (mut by_image, mut latest) = (HashMap::new(), HashMap::new());
    for (Run { pid, image, .. }, timeline) in timelines {
        let position = match image {
            Some(image) => *by_image.entry((pid, image, timeline.program.clone())).or_insert(processes.len()),
            // The preloaded library has begun to record that process a moment earlier.
            None => latest.get(&(pid, timeline.program.clone())).copied().unwrap_or(processes.len()),
        };
        latest.insert((pid, timeline.program.clone()), position);
        match processes.get_mut(position) {
            Some(parts) => parts.push(timeline),
            None => processes.push(vec![timeline]),
        }
    }
    processes.into_iter().map(join).collect()
}

/// The command's own process comes first, and names the result. Where that is not recorded, as Cargo's is not, the
/// busiest does.
pub fn whole(mut processes: Vec<Timeline>, command: u32) -> Result<Timeline> {
    // After an `exec`, its last program is the one that was meant.
    let own = processes.iter().rposition(|timeline| timeline.processes[0].pid == command.into());
    let busiest = || (0..processes.len()).max_by_key(|&at| Weights::of(&processes[at], Time::Cpu).total() as u64);
    if let Some(first) = own.or_else(busiest) {
        processes[..=first].rotate_right(1);
    }
    let mut timeline = merge(processes)?;
    name_test_threads(&mut timeline);
    tidy_crowd(&mut timeline);
    Ok(timeline)
}
