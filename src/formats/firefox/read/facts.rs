//! Reads `meta.extra`.

use super::document::{Entry, Meta, Section};
use super::{Origin, earlier_releases};
use crate::formats::firefox::meanings::{FACTS, meaning_of};
use crate::profile::timeline::{Fact, Library, Meaning};

/// Takes the sections out of `meta`.
pub(super) fn read(meta: &mut Meta, libraries: &[Library]) -> Vec<Fact> {
    let (origin, mut facts) = (meta.origin(), Vec::new());
    for Section { label: heading, mut process, entries } in std::mem::take(&mut meta.extra) {
        if origin == Origin::EarlierRelease {
            process = earlier_releases::process_of_section(&heading).map(str::to_owned);
        }
        let section = process.as_ref().and_then(|process| heading.strip_suffix(&format!(" ({process})")));
        let section = section.unwrap_or(&heading);
        for Entry { label, format, value, meaning, library } in entries {
            let meaning = match (origin, library) {
                (Origin::WithMeanings, Some(path)) => Meaning::LacksSymbols(path),
                (Origin::WithMeanings, None) => meaning_of(&FACTS, meaning.as_deref()).unwrap_or(Meaning::Other),
                (Origin::EarlierRelease, _) => {
                    earlier_releases::meaning_of_fact(section, &label, value.as_str(), libraries)
                }
                (Origin::AnotherProgram, _) => Meaning::Other,
            };
            facts.push(Fact { section: section.to_owned(), process: process.clone(), label, format, value, meaning });
        }
    }
    facts
}
