//! Finds the intervals that a name and some conditions pick.

use std::collections::BTreeSet;
use std::io;

use rustc_hash::FxHashSet;

use super::Explainer;
use crate::analysis::condition::Condition;
use crate::analysis::slowest::{fields_of, spell, to_json};
use crate::analysis::tasks::{Interval, Key, Reader, key_in};
use crate::profile::timeline::Marker;
use crate::profile::timeline::tasks::key;

const MOST_VALUES: usize = 8;

pub(crate) enum NoInterval {
    /// None has that name. These are the names that intervals have.
    Named(BTreeSet<String>),
    /// No interval has a field with this key. These are the keys that there are.
    WithKey(String, BTreeSet<String>),
    /// None of that name meets the conditions. For each of those, these are some of the values that its field has.
    Matching(Vec<BTreeSet<String>>),
}

impl Explainer<'_> {
    /// The slowest come first. An interval that lacks a condition's field meets it if one that lies within it does. Of
    /// nested intervals with the same name only the outermost counts.
    pub fn choose(&self, name: &str, conditions: &[Condition]) -> io::Result<Result<Vec<Interval>, NoInterval>> {
        // For each condition, the tasks and spans that meet it or hold one that does.
        let mut holders = vec![FxHashSet::<Key>::default(); conditions.len()];
        let (mut reader, mut named, mut names, mut keys) =
            (Reader::new(self.timeline), Vec::new(), BTreeSet::new(), BTreeSet::new());
        let mut values = vec![BTreeSet::new(); conditions.len()];
        for (index, track) in self.timeline.tracks.iter().enumerate() {
            let pick = |marker: &Marker| {
                let verdicts =
                    Vec::from_iter(conditions.iter().map(|it| marker.value(&it.key).map(|value| it.accepts(value))));
                for (holders, _) in holders.iter_mut().zip(&verdicts).filter(|(_, verdict)| **verdict == Some(true)) {
                    let interval = key_in(marker, track.process, key::ID).and_then(|key| self.tasks.interval(key));
                    holders.extend(interval.into_iter().flat_map(|it| self.tasks.ancestry(it)).filter_map(|it| it.key));
                }
                if !names.contains(marker.name) {
                    names.insert(marker.name.to_owned());
                    keys.extend(fields_of(marker).into_iter().map(|(key, _)| key));
                }
                for (condition, values) in
                    conditions.iter().zip(&mut values).filter(|(_, seen)| seen.len() < MOST_VALUES)
                {
                    values.extend(marker.value(&condition.key).map(|value| spell(&to_json(value))));
                }
                (marker.name == name).then_some(verdicts)
            };
            reader.for_each_interval(index, pick, |verdicts, interval| named.push((verdicts, interval)))?;
        }
        let is_named = !named.is_empty();
        let meets = |(verdicts, interval): &(Vec<Option<bool>>, Interval)| {
            let holds_one = |holders: &FxHashSet<Key>| interval.key.is_some_and(|key| holders.contains(&key));
            verdicts.iter().zip(&holders).all(|(verdict, holders)| verdict.unwrap_or_else(|| holds_one(holders)))
        };
        let mut chosen = Vec::from_iter(named.into_iter().filter(meets).map(|(_, interval)| interval));
        let all_keys = FxHashSet::from_iter(chosen.iter().filter_map(|interval| interval.key));
        let lies_in_another = |interval: &Interval| {
            let parent = interval.parent.filter(|key| all_keys.contains(key)).and_then(|key| self.tasks.interval(key));
            parent.is_some_and(|parent| parent.start < interval.start && interval.start < parent.end)
        };
        chosen.retain(|interval| !lies_in_another(interval));
        chosen.sort_by_key(|interval| (-interval.duration(), interval.start));
        Ok(match values.iter().position(BTreeSet::is_empty) {
            _ if !is_named => Err(NoInterval::Named(names)),
            Some(unknown) => Err(NoInterval::WithKey(conditions[unknown].key.clone(), keys)),
            None if chosen.is_empty() => Err(NoInterval::Matching(values)),
            None => Ok(chosen),
        })
    }
}
