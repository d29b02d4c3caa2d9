//! Gives frames the names, lines and inlined functions that their libraries' files have for them.

use std::collections::BTreeMap;

use super::rewrite::edit_frames;
use crate::profile::timeline::{Fact, Frame, Library, Meaning, Stacks, Symbol, Timeline};
use crate::symbols::{Located, Lookup, Symbols};

/// What has been looked up, by library and address.
#[derive(Default)]
pub(crate) struct Found(BTreeMap<(u32, u32), Located>);

fn has_lines(located: &Located) -> bool {
    located.frames.iter().any(|frame| frame.file.is_some())
}

/// A function whose bounds alone are known is named after its start.
fn lacks_name(frame: &Frame<&str>, library: &Library) -> bool {
    let is_made_up = |symbol: Symbol<&str>| {
        symbol.name.starts_with(&library.name) && symbol.name == library.name_for_address(symbol.address)
    };
    frame.symbol.is_none_or(is_made_up)
}

/// The addresses without names in each library that has any. A library with lines has had its debug information read,
/// so nothing more can be found for it.
pub(crate) fn unnamed_addresses(stacks: &Stacks) -> BTreeMap<u32, Vec<u32>> {
    let (mut unnamed, mut has_lines) = (BTreeMap::<_, Vec<_>>::new(), vec![false; stacks.libraries.len()]);
    for frame in stacks.frames() {
        let Some((library, address)) = frame.place else { continue };
        has_lines[library as usize] |= frame.line.is_some();
        if lacks_name(&frame, &stacks.libraries[library as usize]) {
            unnamed.entry(library).or_default().push(address);
        }
    }
    unnamed.retain(|&library, _| !has_lines[library as usize]);
    unnamed
}

impl Found {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Looks up the frames in one library. Returns for how many more addresses its files know at least as much as the
    /// timeline does.
    pub(crate) fn add(&mut self, timeline: &Timeline, library: u32) -> usize {
        let about = &timeline.stacks.libraries[library as usize];
        // Whether each address lacks a name.
        let mut is_unnamed = BTreeMap::new();
        for frame in timeline.stacks.frames() {
            if let Some((_, address)) = frame.place.filter(|place| place.0 == library) {
                is_unnamed.insert(address, lacks_name(&frame, about));
            }
        }
        let (before, mut symbols) = (self.0.len(), Symbols::load(&about.binary()));
        symbols.expect_only(&Vec::from_iter(is_unnamed.keys().copied()));
        for (address, is_unnamed) in is_unnamed {
            if let Some(located) = symbols.lookup(address).filter(|located| is_unnamed || has_lines(located)) {
                self.0.insert((library, address), located);
            }
        }
        self.0.len() - before
    }

    /// A library that has gained something loses its warnings. A program that still has no lines gets one about that.
    fn update_warnings(&self, timeline: &mut Timeline) {
        for (library, about) in (0..).zip(&timeline.stacks.libraries) {
            let mut found = self.0.range((library, 0)..=(library, u32::MAX));
            if found.clone().next().is_none() {
                continue;
            }
            let meaning = Meaning::LacksSymbols(about.path.clone());
            let had_warnings = timeline.facts.extract_if(.., |fact| fact.meaning == meaning).count() != 0;
            if had_warnings && !found.any(|(_, located)| has_lines(located)) {
                let warning = Symbols::load(&about.binary()).warning(about.is_main_program);
                timeline.facts.extend(warning.map(|text| Fact::warning(text, meaning)));
            }
        }
    }

    pub(crate) fn apply(&self, timeline: &mut Timeline) {
        self.update_warnings(timeline);
        edit_frames(timeline, |frame, emit| {
            let Some(Located { symbol, frames }) = frame.place.and_then(|place| self.0.get(&place)) else {
                return emit(frame);
            };
            // The outermost frame of the old chain brings the whole new one.
            if frame.inline_depth > 0 {
                return;
            }
            let symbol = Some(Symbol { address: symbol.address, size: symbol.size, name: symbol.name.as_str() });
            for (inline_depth, new) in (0..).zip(frames) {
                let (function, file) = (new.function.as_str(), new.file.as_deref());
                emit(Frame { function, file, line: new.line, inline_depth, symbol, ..frame });
            }
        });
    }
}

/// For a timeline that has only addresses: looks them up in the files that it names, and warns of those that are gone.
pub(crate) fn from_own_paths(timeline: &mut Timeline) {
    let mut found = Found::default();
    for library in 0..timeline.stacks.libraries.len() as u32 {
        if timeline.stacks.frames().all(|frame| frame.place.is_none_or(|place| place.0 != library)) {
            continue;
        }
        let about = &timeline.stacks.libraries[library as usize];
        if found.add(timeline, library) == 0
            && let Some(text) = Symbols::load(&about.binary()).warning(false)
        {
            timeline.facts.push(Fact::warning(text, Meaning::LacksSymbols(about.path.clone())));
        }
    }
    found.apply(timeline);
    timeline.is_symbolicated = true;
}
