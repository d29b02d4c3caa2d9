//! Makes a timeline of many processes fit to be read: a build may have thousands, most of which did next to nothing.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use crate::profile::Ns;
use crate::profile::timeline::{Fact, Meaning, Time, Timeline, Track, Weights};

/// A viewer shows this many of the busiest processes at first. The others keep their samples and markers.
const SHOWN: usize = 20;
/// A library's lack of symbols is told of if one in this many of the CPU samples passes through it.
const NOTABLE: i128 = 50;

pub(crate) fn tidy_crowd(timeline: &mut Timeline) {
    if timeline.processes.len() < 2 {
        return;
    }
    let cpu_of = |track: &Track| track.samples.of(Time::Cpu).map(|sample| sample.weight).sum::<Ns>();
    let by_track = Vec::from_iter(timeline.tracks.iter().map(cpu_of));
    let mut by_process = vec![0; timeline.processes.len()];
    for (track, cpu) in timeline.tracks.iter().zip(&by_track) {
        by_process[track.process as usize] += cpu;
    }
    let mut busiest_first = Vec::from_iter(0..by_process.len());
    busiest_first.sort_by_key(|&process| Reverse(by_process[process]));
    let hidden = FxHashSet::from_iter(busiest_first.into_iter().skip(SHOWN).filter(|&process| process != 0));

    // A shell or `make` only waits, so a viewer opens on the busiest thread instead.
    let busiest = (0..by_track.len()).max_by_key(|&track| by_track[track]);
    let busiest = busiest.filter(|&track| by_track[track] / 5 > by_process[0].max(1_000_000));
    for (position, track) in timeline.tracks.iter_mut().enumerate() {
        track.is_selected = busiest.map_or(track.is_selected, |busiest| position == busiest);
        track.is_visible = track.is_selected || (track.is_visible && !hidden.contains(&(track.process as usize)));
    }
    tidy_facts(timeline, &hidden);
    add_up_losses(timeline);
}

/// Where several processes have one kind of loss, one fact has their sum.
fn add_up_losses(timeline: &mut Timeline) {
    let mut sums: Vec<Fact> = Vec::new();
    for loss in timeline.facts.extract_if(.., |fact| fact.meaning == Meaning::Lost && fact.is_loss_or_warning()) {
        match sums.iter_mut().find(|sum| sum.label == loss.label) {
            Some(sum) => {
                let count = |fact: &Fact| fact.value.as_u64().unwrap_or(0);
                (sum.value, sum.process) = (count(sum).saturating_add(count(&loss)).into(), None);
            }
            None => sums.push(loss),
        }
    }
    timeline.facts.append(&mut sums);
}

/// Gives each warning once, and leaves out the routine facts of hidden processes and the lacks of idle programs.
fn tidy_facts(timeline: &mut Timeline, hidden: &FxHashSet<usize>) {
    let notable = notable_libraries(timeline);
    let processes = hidden.iter().map(|&process| &timeline.processes[process]);
    let hidden = FxHashSet::from_iter(processes.map(|process| format!("{} {}", process.name, process.pid)));
    let mut given = FxHashSet::default();
    timeline.facts.retain(|fact| match &fact.meaning {
        Meaning::LacksSymbols(path) if !notable.contains(path) => false,
        Meaning::Warning | Meaning::LacksSymbols(_) => given.insert(fact.value.to_string()),
        Meaning::SamplesKept => true,
        _ => fact.is_loss_or_warning() || fact.process.as_ref().is_none_or(|process| !hidden.contains(process)),
    });
}

fn notable_libraries(timeline: &Timeline) -> FxHashSet<String> {
    let (stacks, weights) = (&timeline.stacks, Weights::of(timeline, Time::Cpu));
    let (mut by_library, mut all) = (vec![0; stacks.libraries.len()], 0);
    for (stack, weight) in weights.exact() {
        let frames = stack.into_iter().flat_map(|stack| stacks.walk(stack));
        for library in FxHashSet::from_iter(frames.filter_map(|frame| Some(frame.place?.0))) {
            by_library[library as usize] += weight;
        }
        all += weight;
    }
    let notable = stacks.libraries.iter().zip(by_library).filter(|(_, weight)| weight * NOTABLE >= all);
    notable.map(|(library, _)| library.path.clone()).collect()
}
