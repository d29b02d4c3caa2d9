//! The steps that changes to a timeline are made of.

use std::mem;

use crate::profile::timeline::{CategoryId, Cause, Frame, Marker, Sample, Samples, StackId, Stacks, Timeline};

/// Has each marker pass through `edit`, which gives the marker that takes its place to its second argument.
pub(super) fn edit_markers<'a>(timeline: &mut Timeline<'a>, edit: impl Fn(&Marker, &mut dyn FnMut(&Marker)) + 'a) {
    let source = mem::replace(&mut timeline.markers, Box::new(|_, _, _| Ok(())));
    timeline.markers = Box::new(move |key, wanted, visit| source(key, wanted, &mut |marker| edit(marker, visit)));
}

pub(super) fn edit_samples(timeline: &mut Timeline, edit: impl Fn(Sample) -> Sample) {
    edit_samples_where(timeline, |sample| Some(edit(sample)));
}

/// Leaves out the samples for which `edit` gives `None`.
pub(super) fn edit_samples_where(timeline: &mut Timeline, edit: impl Fn(Sample) -> Option<Sample>) {
    for track in &mut timeline.tracks {
        let mut edited = Samples::default();
        track.samples.iter().filter_map(&edit).for_each(|sample| edited.push(sample, &timeline.budget));
        track.samples = edited;
    }
}

/// Gives the frames that take the place of a frame to its second argument, outermost first.
pub(super) trait EditFrame: Fn(Frame<&str>, &mut dyn FnMut(Frame<&str>)) {}

impl<F: Fn(Frame<&str>, &mut dyn FnMut(Frame<&str>))> EditFrame for F {}

/// Edits each frame. The tables are made anew, so that no text stays behind that nothing uses any more.
pub(super) fn edit_frames(timeline: &mut Timeline, edit: impl EditFrame) {
    let mut stacks = Stacks::new(&timeline.budget);
    move_stacks(timeline, &mut stacks, edit);
    timeline.stacks = stacks;
}

/// Copies the timeline's stacks into `into`, with edits, and points everything in the timeline at the copies.
pub(super) fn move_stacks(timeline: &mut Timeline, into: &mut Stacks, edit: impl EditFrame) {
    let from = &timeline.stacks;
    let libraries = Vec::from_iter(from.libraries.iter().map(|library| into.add_library(library)));
    let categories: Vec<CategoryId> = from.categories().iter().map(|category| into.add_category(category)).collect();
    let frames = Vec::from_iter(from.frames().map(|frame| {
        let mut replacements = Vec::new();
        edit(frame, &mut |frame| {
            if let Some(file) = frame.file.filter(|file| into.source(file).is_none())
                && let Some(text) = from.source(file)
            {
                into.embed_source(file, text.to_owned());
            }
            let place = frame.place.map(|(library, address)| (libraries[library as usize], address));
            let category = frame.category.map(|category| categories[category as usize]);
            replacements.push(into.add_frame(Frame { place, category, ..frame }));
        });
        replacements
    }));
    let mut stacks: Vec<Option<StackId>> = Vec::with_capacity(from.stacks().len());
    for &(caller, frame) in from.stacks() {
        let caller = caller.and_then(|caller| stacks[caller as usize]);
        stacks.push(frames[frame as usize].iter().fold(caller, |stack, &frame| Some(into.add_stack(stack, frame))));
    }

    let moved = move |stack: Option<StackId>| stacks[stack? as usize];
    edit_samples(timeline, |sample| Sample { stack: moved(sample.stack), ..sample });
    for allocation in timeline.processes.iter_mut().flat_map(|process| &mut process.allocations) {
        allocation.stack = moved(allocation.stack);
    }
    edit_markers(timeline, move |marker, emit| {
        let cause = marker.cause.and_then(|cause| Some(Cause { stack: moved(Some(cause.stack))?, ..cause }));
        emit(&Marker { category: categories[marker.category as usize], cause, ..*marker });
    });
}
