//! Samples and allocations split by their thread, and samples by their CPU.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;

use super::markers::for_each_occurrence;
use crate::profile::timeline::{Marker, Quantity, Role, Time, Timeline, Track, Value, Weights};

/// What stands for the threads that have no track.
pub(crate) const OTHER_THREADS: &str = "other threads";

/// In the order of the tracks. Allocations of threads that have none come last, without one.
pub(crate) fn by_thread<'a>(timeline: &'a Timeline, quantity: Quantity) -> Vec<(Option<&'a Track>, Weights)> {
    let tracks = timeline.tracks.iter().filter(|track| track.is_of_threads());
    let memory = match quantity {
        Quantity::Time(time) => return tracks.map(|track| (Some(track), track.samples.of(time).collect())).collect(),
        Quantity::Memory(memory) => memory,
    };
    let mut by_id = FxHashMap::<_, Vec<_>>::default();
    for (index, process) in (0..).zip(&timeline.processes) {
        for allocation in timeline.allocations(process, memory) {
            by_id.entry((index, allocation.thread)).or_default().push(allocation);
        }
    }
    let mut weights_of =
        |track: &Track| Weights::of_allocations(by_id.remove(&(track.process, track.tid)).unwrap_or_default());
    let mut groups = Vec::from_iter(tracks.map(|track| (Some(track), weights_of(track))));
    groups.extend((!by_id.is_empty()).then(|| (None, Weights::of_allocations(by_id.into_values().flatten()))));
    groups
}

/// CPU time, in the order of the CPUs' numbers. It is empty if no sample's CPU is known.
pub(crate) fn by_cpu(timeline: &Timeline) -> io::Result<Vec<(String, Weights)>> {
    let cpu_of = |marker: &Marker| match marker.value("cpu") {
        Some(&Value::Integer(cpu)) if marker.marker_type.role == Role::OnCpu => Some(cpu),
        _ => None,
    };
    let (mut known, mut unknown) = (BTreeMap::<i64, Weights>::new(), None::<Weights>);
    for track in &timeline.tracks {
        let mut stays = Vec::new();
        for_each_occurrence(timeline, track, cpu_of, |cpu, stay| stays.push((stay.start, stay.end, cpu)))?;
        stays.sort_by_key(|&(start, ..)| start);
        for sample in track.samples.of(Time::Cpu) {
            match stays[..stays.partition_point(|&(start, ..)| start <= sample.time)].last() {
                Some(&(_, end, cpu)) if sample.time <= end => known.entry(cpu).or_default().add(sample),
                _ => unknown.get_or_insert_default().add(sample),
            }
        }
    }
    let unknown = unknown.filter(|_| !known.is_empty()).map(|weights| ("CPU unknown".to_owned(), weights));
    Ok(known.into_iter().map(|(cpu, weights)| (format!("CPU {cpu}"), weights)).chain(unknown).collect())
}
