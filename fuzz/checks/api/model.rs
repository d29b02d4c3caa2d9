//! What a recording should hold, kept as a plain list, and its comparison with a profile.

use std::collections::BTreeMap;

use profiler::__fuzzing::without_binaries;
use profiler::{DropCause, Profile};
use serde_json::Value;
use support::{Marker, Phase, ProfileFile};

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    /// The tid of the thread whose track shows it.
    pub track: u32,
    pub fields: BTreeMap<&'static str, Value>,
    /// The spans in its stack, sorted.
    pub labels: Vec<String>,
    pub is_span: bool,
    /// Steps of the model's clock.
    pub began: u64,
    pub ended: Option<u64>,
}

#[derive(Default)]
pub struct Recording {
    pub id: u64,
    /// Whether its buffer may fill up.
    pub is_small: bool,
    pub excludes_verbose: bool,
    pub is_paused: bool,
    /// Who is stopping it. That thread's callbacks record even in a pause.
    pub stopper: Option<u32>,
    /// By `began`.
    pub events: BTreeMap<u64, Event>,
    pub deferred: u64,
    pub too_deep: u64,
    pub panicked: u64,
    pub lost_fields: u64,
}

pub const COUNTER: &str = "counter";

impl Recording {
    /// `names` are those that threads have been given. Returns whether there were events to compare.
    pub fn compare(&self, profile: Profile, names: &BTreeMap<u32, String>) -> bool {
        let (profile, mut json) = (without_binaries(profile), Vec::new());
        profile.write_json(&mut json).unwrap();
        let (file, stats) = (ProfileFile::from_bytes(&json), profile.stats());
        assert_eq!(stats.damaged_chunks(), 0);
        // A recording need not know the name of a thread that wrote nothing to it.
        let is_own = |one: &Marker| one.category != "Profiler" && one.name != "gauge" && one.data["emitter"].is_null();
        for thread in file.threads.iter().filter(|thread| !self.is_small && thread.markers.iter().any(is_own)) {
            assert!(names.get(&tid(&thread.tid)).is_none_or(|name| *name == thread.name), "{thread:?}");
        }
        let no_room = stats.dropped_by(DropCause::BufferFull);
        assert!(self.is_small || stats.overwritten() + no_room == 0, "{stats:?}");
        if no_room != 0 {
            // Which events those were cannot be told, nor what became of those inside them.
            return false;
        }
        let counts = [DropCause::TooDeep, DropCause::Panicked].map(|cause| stats.dropped_by(cause));
        assert_eq!((counts, stats.deferred()), ([self.too_deep, self.panicked], self.deferred), "{stats:?}");
        assert_eq!(stats.kept() + stats.overwritten(), self.events.len() as u64, "{stats:?}");
        assert!(stats.cut_fields() >= self.lost_fields, "{} fields were lost: {stats:?}", self.lost_fields);

        let mut ends = Vec::from_iter(self.events.values().filter_map(|event| event.ended));
        ends.sort_unstable();
        let oldest = ends.get(stats.overwritten() as usize).copied().unwrap_or(u64::MAX);
        let kept = self.events.values().filter(|event| event.ended.is_none_or(|ended| ended >= oldest));
        let expected = Vec::from_iter(kept.filter(|event| event.name != COUNTER));
        // A counter begins at its total so far, so its overwritten points count too.
        let counted = self.events.values().filter(|event| event.name == COUNTER);
        let total = file.counters.iter().find(|counter| counter.name == COUNTER).map_or(0.0, |counter| counter.total());
        assert_eq!(total, counted.map(|event| event.fields["value"].as_f64().unwrap()).sum::<f64>());

        let all = file.threads.iter().flat_map(|thread| thread.markers.iter().map(|marker| (tid(&thread.tid), marker)));
        let mut found = Vec::from_iter(all.filter(|(_, marker)| marker.category != "Profiler"));
        found.sort_by(|(_, one), (_, other)| one.start.total_cmp(&other.start));
        assert_eq!(found.len(), expected.len());
        for ((track, marker), event) in found.into_iter().zip(&expected) {
            let may_lack_fields = stats.cut_fields() > self.lost_fields;
            assert!(
                track == event.track && event.is(marker, may_lack_fields),
                "{marker:?} on {track} is not {event:?}"
            );
        }
        !expected.is_empty()
    }
}

/// Without the suffix of one that was used before.
fn tid(tid: &Value) -> u32 {
    tid.to_string().trim_matches('"').split('.').next().unwrap().parse().unwrap()
}

impl Event {
    fn is(&self, marker: &Marker, may_lack_fields: bool) -> bool {
        let phase = match self.ended {
            None => Phase::Start,
            Some(_) if self.is_span => Phase::Interval,
            Some(_) => Phase::Instant,
        };
        let has_field = |(&key, value): (&&str, &Value)| match (&marker.data[key], value) {
            (found, _) if found == value || found.as_f64().is_some_and(|found| Some(found) == value.as_f64()) => true,
            _ if key == "note" => may_lack_fields,
            (Value::String(found), Value::String(whole)) => {
                may_lack_fields && found.strip_suffix("…[cut]").is_some_and(|start| whole.starts_with(start))
            }
            _ => false,
        };
        let mut labels = marker.stack.names();
        labels.retain(|name| name.starts_with("span"));
        labels.sort_unstable();
        (&marker.name, marker.phase) == (&self.name, phase)
            && labels == self.labels
            && self.fields.iter().all(has_field)
            && marker.data.as_object().unwrap().keys().all(|key| self.fields.contains_key(key.as_str()))
    }
}
