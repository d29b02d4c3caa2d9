//! Samples split by their thread or their CPU. Each group has a name.

use std::collections::BTreeMap;
use std::io;

use super::markers::for_each_occurrence;
use crate::profile::timeline::{Marker, Role, Time, Timeline, Value, Weights};

/// The busiest comes first.
pub(crate) fn by_thread(timeline: &Timeline, time: Time) -> Vec<(String, Weights)> {
    let tracks = timeline.tracks.iter().filter(|track| track.is_of_threads());
    let mut groups: Vec<(_, Weights)> = tracks.map(|track| (track.label(), track.samples.of(time).collect())).collect();
    groups.sort_by(|(_, a), (_, b)| b.total_ms().total_cmp(&a.total_ms()));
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
