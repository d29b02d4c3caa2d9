//! Builds a timeline's stacks from recorded ones, with the label of each open span at its place among the frames.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::category_of;
use super::frames::Chains;
use super::tail_calls::Callees;
use super::trail::{OpenSpan, Trail};
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::wire::{Cut, stack};
use crate::profile::catalog::Catalog;
use crate::profile::records::{Items, Label};
use crate::profile::timeline::{CategoryId, Frame, FrameId, FrameKind, StackId, Stacks};

/// A span of this category leaves its frames in their caller's.
const DEFAULT_CATEGORY: &str = "Other";

pub(super) struct StackBuilder<'a> {
    catalog: &'a Catalog,
    pub(super) stacks: Stacks,
    chains: Chains,
    callees: Callees,
    /// By the number of the site.
    site_categories: FxHashMap<u32, CategoryId>,
}

impl<'a> StackBuilder<'a> {
    pub(super) fn new(
        catalog: &'a Catalog,
        mut stacks: Stacks,
        (chains, callees): (Chains, Callees),
        budget: &Budget,
    ) -> Result<Self, OutOfMemory> {
        let (mut sites, mut site_categories) = (Vec::new(), FxHashMap::default());
        budget.reserve(&mut sites, catalog.sites.len())?;
        sites.extend(&catalog.sites);
        // Categories get their colours in the order of their ids, which this makes the same in each run.
        budget.sort_by_key(&mut sites, |&(_, site)| &site.category);
        for (&number, site) in sites {
            budget.reserve_entry(&mut site_categories)?;
            site_categories.insert(number, category_of(site, &mut stacks));
        }
        Ok(Self { catalog, stacks, chains, callees, site_categories })
    }

    /// Also returns the category of each site.
    pub(super) fn finish(self) -> (Stacks, FxHashMap<u32, CategoryId>) {
        (self.stacks, self.site_categories)
    }

    /// The stack among `items`, if they have one. `trail` is their chunk's.
    #[inline]
    pub(super) fn of_record<'b>(&mut self, items: Items<'b>, trail: &mut Trail<'b>) -> Option<StackId> {
        trail.with_stack(items, |trail| self.build(trail))?
    }

    /// The same for the stack of a blocked thread.
    pub(super) fn of_wait<'b>(&mut self, items: Items<'b>, trail: &mut Trail<'b>) -> Option<StackId> {
        self.of_record(items, trail).map(|stack| self.callees.restore(&mut self.stacks, stack))
    }

    pub(super) fn build(&mut self, trail: &mut Trail) -> Option<StackId> {
        let done = trail.built.len();
        let mut spans = &trail.spans[trail.spans.partition_point(|(label, _)| done != 0 && label.depth <= done)..];
        let mut take_spans =
            |depth: usize| spans.split_off(..spans.partition_point(|(label, _)| label.depth <= depth)).unwrap_or(&[]);
        let mut stack = trail.built.last().copied().unwrap_or_else(|| {
            let cut = Cut::from_flags(trail.flags).map(|cut| Frame::named(FrameKind::Cut, cut_name(cut)));
            let root = cut.map(|frame| self.stacks.add_call(None, frame));
            take_spans(0).iter().fold(root, |stack, (label, _)| self.with_span(stack, label))
        });
        for (index, &code) in trail.codes.iter().enumerate().skip(done) {
            let (chain, len) = self.visible_chain(code, trail.flags, index + 1 == trail.codes.len());
            stack = self.with_chain(stack, &chain[..len], take_spans(index + 1));
            trail.built.push(stack);
        }
        // A stack ends in code, so that self time belongs to a function and a line rather than to a span.
        if !trail.spans.is_empty()
            && let Some((leaf, &code)) = stack.zip(trail.codes.last())
            && self.stacks.kind_of(self.stacks.leaf_id(leaf)) == FrameKind::Label
        {
            let (chain, len) = self.visible_chain(code, trail.flags, true);
            return with_frames(&mut self.stacks, stack, &chain[len.saturating_sub(1)..len]);
        }
        stack
    }

    /// Every address has been looked up, unless memory has run out.
    fn chain(&self, code: u64) -> Rc<[FrameId]> {
        self.chains.get(&code).cloned().unwrap_or_else(|| Rc::new([]))
    }

    /// The chain at `code`, and how much of it is the application's.
    fn visible_chain(&self, code: u64, flags: u8, is_leaf: bool) -> (Rc<[FrameId]>, usize) {
        let chain = self.chain(code);
        let len = chain.len() - usize::from(is_leaf && flags & stack::OUR_LEAF != 0 && chain.len() > 1);
        (chain, len)
    }

    /// A span's label goes after the inlined functions that hold both its opening and the frame. If there are none, the
    /// function that opened it has returned its guard, and this frame lies inside the span.
    fn with_chain(&mut self, mut stack: Option<StackId>, chain: &[FrameId], spans: &[OpenSpan]) -> Option<StackId> {
        let mut done = 0;
        for (label, opening) in spans {
            let until = opening.map_or(0, |code| self.shared_functions(chain, &self.chain(code))).max(done);
            stack = with_frames(&mut self.stacks, stack, &chain[done..until]);
            stack = self.with_span(stack, label);
            done = until;
        }
        with_frames(&mut self.stacks, stack, &chain[done..])
    }

    /// How many functions two chains share from the outside in.
    fn shared_functions(&self, one: &[FrameId], other: &[FrameId]) -> usize {
        one.iter().zip(other).take_while(|&(&one, &other)| self.stacks.have_same_function(one, other)).count()
    }

    fn with_span(&mut self, caller: Option<StackId>, label: &Label) -> Option<StackId> {
        let Some(site) = self.catalog.sites.get(&label.site) else { return caller };
        let category = (site.category != DEFAULT_CATEGORY).then(|| self.site_categories[&label.site]);
        // The stack of an await or a wake has no names from run time.
        let name = if label.name.is_empty() { site.name_or_place() } else { String::from_utf8_lossy(label.name) };
        Some(self.stacks.add_call(caller, Frame { category, ..Frame::named(FrameKind::Label, &*name) }))
    }
}

/// Part of a chain becomes a chain of its own, as an inlined frame must follow the one that it is inlined into.
pub(super) fn with_frames(stacks: &mut Stacks, mut stack: Option<StackId>, frames: &[FrameId]) -> Option<StackId> {
    for (depth, &frame) in (0..).zip(frames) {
        let frame = stacks.frame_at_depth(frame, depth);
        stack = Some(stacks.add_stack(stack, frame));
    }
    stack
}

fn cut_name(cut: Cut) -> &'static str {
    match cut {
        Cut::TooDeep => "[stack cut: deeper than the stack depth]",
        Cut::NoUnwindInfo => "[stack cut: no unwind information]",
        Cut::Unreadable => "[stack cut: unreadable frame]",
        Cut::NoRoom => "[stack cut: no room]",
        Cut::NotRecording => "[stack cut: captured while the profiler was off]",
        Cut::NoFramePointer => "[stack cut: frame pointer of a blocked thread unknown]",
    }
}
