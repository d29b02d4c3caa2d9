//! Gives the threads of Rust's test harness their tests' whole names, of which the kernel keeps only 15 bytes.

use rustc_hash::FxHashSet;

use crate::profile::timeline::{StackId, Stacks, Timeline};

const KEPT_BY_KERNEL: usize = 15;

pub(crate) fn name_test_threads(timeline: &mut Timeline) {
    for track in timeline.tracks.iter_mut().filter(|track| track.name.len() >= KEPT_BY_KERNEL) {
        let mut seen = FxHashSet::default();
        let mut stacks = track.samples.iter().filter_map(|sample| sample.stack).filter(|stack| seen.insert(*stack));
        let name = stacks.find_map(|stack| test_in(&timeline.stacks, stack, &track.name));
        drop(stacks);
        if let Some(name) = name {
            track.name = name.into();
        }
    }
}

/// A test is named after its function, without the crate. That is the outermost one that the harness has called, and
/// whose name fits.
fn test_in<'a>(stacks: &'a Stacks, stack: StackId, start_of_name: &str) -> Option<&'a str> {
    // The kernel may have cut a character in two.
    let start_of_name = start_of_name.trim_end_matches(char::REPLACEMENT_CHARACTER);
    let functions = Vec::from_iter(stacks.walk(stack).map(|frame| frame.function));
    let called = functions.into_iter().rev().skip_while(|function| !function.starts_with("test::"));
    let path =
        called.filter_map(|function| Some(function.split_once("::")?.1)).find(|it| it.starts_with(start_of_name))?;
    path.split("::{").next()?.split("::<").next()
}
