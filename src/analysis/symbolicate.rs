//! Gives frames the names, lines and inlined functions that their libraries' files have for them.

use std::collections::BTreeMap;

use super::rewrite::edit_frames;
use crate::profile::timeline::{Fact, Frame, Meaning, Symbol, Timeline};
use crate::symbols::{Located, Lookup, Symbols};

/// What has been looked up, by library and address.
#[derive(Default)]
pub(crate) struct Found(BTreeMap<(u32, u32), Located>);

fn has_lines(located: &Located) -> bool {
    located.frames.iter().any(|frame| frame.file.is_some())
}

impl Found {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Looks up the frames in one library. Returns for how many more addresses its files know at least as much as the
    /// timeline does.
    pub(crate) fn add(&mut self, timeline: &Timeline, library: u32) -> usize {
        let about = &timeline.stacks.libraries[library as usize];
        // Whether each address lacks a name. A function whose bounds alone are known is named after its start.
        let mut is_unnamed = BTreeMap::new();
        for frame in timeline.stacks.frames() {
            if let Some((_, address)) = frame.place.filter(|place| place.0 == library) {
                let lacks_name =
                    frame.symbol.is_none_or(|symbol| symbol.name == about.name_for_address(symbol.address));
                is_unnamed.insert(address, lacks_name);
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

    /// Also removes the warnings about libraries that now have their lines.
    pub(crate) fn apply(&self, timeline: &mut Timeline) {
        for (library, about) in (0..).zip(&timeline.stacks.libraries) {
            if self.0.range((library, 0)..=(library, u32::MAX)).any(|(_, located)| has_lines(located)) {
                timeline
                    .facts
                    .retain(|fact| !matches!(&fact.meaning, Meaning::LacksSymbols(path) if *path == about.path));
            }
        }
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
