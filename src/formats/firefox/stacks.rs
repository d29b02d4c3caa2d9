//! Turns recorded stacks into rows of the stack table, with each label at its place among the frames.

use std::rc::Rc;

use super::categories::{self, Categories};
use super::frames::Frames;
use super::json::Json;
use super::table::Table;
use crate::buffer::budget::Budget;
use crate::buffer::wire::{Cut, stack};
use crate::profile::catalog::Catalog;
use crate::profile::records::{Item, Items, Label, Stack};

/// A row of the stack table; `None` above the roots.
pub(super) type Node = Option<u32>;

/// A span's label, and the code at which it was opened if that may be in its frame's function.
type Opened<'a> = (Label<'a>, Option<u64>);

/// A chunk's latest stack, which the next builds on.
#[derive(Default)]
pub(super) struct Trail<'a> {
    flags: u8,
    codes: Vec<u64>,
    /// Outermost first.
    labels: Vec<Opened<'a>>,
    /// For as many frames as have been resolved since they last changed, the node that ends with each.
    nodes: Vec<Node>,
}

impl<'a> Trail<'a> {
    fn advance(&mut self, stack: Stack<'a>) {
        let shared = stack.shared.min(self.codes.len());
        let has_same_labels = stack.flags & stack::SAME_LABELS != 0;
        self.nodes.truncate(if has_same_labels && (stack.flags ^ self.flags) & stack::CUT == 0 { shared } else { 0 });
        if (stack.flags | self.flags) & stack::OUR_LEAF != 0 {
            self.nodes.truncate(shared.saturating_sub(1));
        }
        self.flags = stack.flags;
        self.codes.truncate(shared);
        self.codes.extend(stack.frames(self.codes.last().copied().unwrap_or(0)).take(stack::MAX_FRAMES - shared));
        if !has_same_labels {
            self.labels.clear();
            self.labels.extend(stack.labels.map(|label| {
                let frame = self.codes.get(label.depth.wrapping_sub(1)).filter(|_| label.distance != stack::ELSEWHERE);
                let opening = frame.map(|frame| frame.wrapping_add_signed(label.distance));
                (label, opening)
            }));
            self.labels.reverse();
            self.labels.sort_by_key(|(label, _)| label.depth);
        }
    }

    /// For a record that is not exported.
    pub(super) fn skip(&mut self, items: Items<'a>) {
        if let Some(stack) = stack_among(items).filter(|stack| stack.flags & stack::ALONE == 0) {
            self.advance(stack);
        }
    }
}

#[inline]
fn stack_among(mut items: Items<'_>) -> Option<Stack<'_>> {
    items.find_map(|item| if let Item::Stack(stack) = item { Some(stack) } else { None })
}

pub(super) struct Stacks<'a> {
    catalog: &'a Catalog,
    pub(super) frames: Frames<'a>,
    pub(super) categories: Categories<'a>,
    /// The caller's node, and the frame.
    nodes: Table<'a, (Node, u32)>,
}

impl<'a> Stacks<'a> {
    pub(super) fn new(catalog: &'a Catalog, budget: &'a Budget) -> Self {
        Self {
            catalog,
            frames: Frames::new(catalog, budget),
            categories: Categories::new(budget),
            nodes: Table::new(budget),
        }
    }

    pub(super) fn with_label(&mut self, caller: Node, name: &str, category: Option<u32>) -> Node {
        Some(self.nodes.index((caller, self.frames.label(name, category))))
    }

    /// A node's caller, and the name of its own function unless it is a label.
    pub(super) fn leaf(&self, node: u32) -> (Node, Option<&str>) {
        let (caller, frame) = self.nodes.rows[node as usize];
        (caller, (!self.frames.is_label(frame)).then(|| self.frames.name(frame)))
    }

    /// Notes the stack of a sample of a running thread.
    pub(super) fn count_sample(&mut self, stack: u32) {
        self.frames.count_sample(self.nodes.rows[stack as usize].1);
    }

    /// `stack` without the functions that `caller`, one of its nodes, has called. Its labels stay.
    pub(super) fn cut_back(&mut self, stack: Node, caller: Node) -> Node {
        let row = |node: u32| self.nodes.rows[node as usize];
        let callees = std::iter::successors(stack, |&node| row(node).0).take_while(|&node| Some(node) != caller);
        let labels = Vec::from_iter(callees.map(|node| row(node).1).filter(|&frame| self.frames.is_label(frame)));
        // After labels the leaf comes again, so that the stack ends in code.
        let leaf = caller.map(|node| row(node).1).filter(|&leaf| !labels.is_empty() && !self.frames.is_label(leaf));
        labels.into_iter().rev().chain(leaf).fold(caller, |node, frame| self.with_frames(node, &[frame]))
    }

    /// The node of the stack among `items`, if they have one. `trail` is their chunk's.
    #[inline]
    pub(super) fn of_record<'b>(&mut self, items: Items<'b>, trail: &mut Trail<'b>) -> Node {
        let stack = stack_among(items)?;
        let mut alone = Trail::default();
        let trail = if stack.flags & stack::ALONE != 0 { &mut alone } else { trail };
        trail.advance(stack);
        self.resolve(trail)
    }

    fn resolve(&mut self, trail: &mut Trail) -> Node {
        let done = trail.nodes.len();
        let mut labels = &trail.labels[trail.labels.partition_point(|(label, _)| done != 0 && label.depth <= done)..];
        let mut take_labels =
            |depth: usize| labels.split_off(..labels.partition_point(|(label, _)| label.depth <= depth)).unwrap_or(&[]);
        let mut node = trail.nodes.last().copied().unwrap_or_else(|| {
            let root = Cut::from_flags(trail.flags).and_then(|cut| self.with_label(None, cut_name(cut), None));
            take_labels(0).iter().fold(root, |node, (label, _)| self.with_span(node, label))
        });
        for (index, &code) in trail.codes.iter().enumerate().skip(done) {
            let (chain, len) = self.visible_chain(code, trail.flags, index + 1 == trail.codes.len());
            node = self.with_chain(node, &chain[..len], take_labels(index + 1));
            trail.nodes.push(node);
        }
        // A stack ends in code, so that self time belongs to a function and a line rather than to a span.
        match node.zip(trail.codes.last()) {
            Some((leaf, &code))
                if !trail.labels.is_empty() && self.frames.is_label(self.nodes.rows[leaf as usize].1) =>
            {
                let (chain, len) = self.visible_chain(code, trail.flags, true);
                self.with_frames(node, &chain[len - 1..len])
            }
            _ => node,
        }
    }

    /// The chain at `code`, and how much of it is the application's.
    fn visible_chain(&mut self, code: u64, flags: u8, is_leaf: bool) -> (Rc<[u32]>, usize) {
        let chain = self.frames.chain(code);
        let len = chain.len() - usize::from(is_leaf && flags & stack::OUR_LEAF != 0 && chain.len() > 1);
        (chain, len)
    }

    /// A span's label goes after the inlined functions that hold both its opening and the frame. If there are none, the
    /// function that opened it has returned its guard, and this frame lies inside the span.
    fn with_chain(&mut self, mut node: Node, chain: &[u32], labels: &[Opened]) -> Node {
        let mut done = 0;
        for (label, opening) in labels {
            let opening = opening.map(|code| self.frames.chain(code));
            let until = opening.map_or(0, |opening| self.frames.shared_functions(chain, &opening)).max(done);
            node = self.with_frames(node, &chain[done..until]);
            node = self.with_span(node, label);
            done = until;
        }
        self.with_frames(node, &chain[done..])
    }

    /// Part of a chain becomes a chain of its own, as an inlined frame must follow the one that it is inlined into.
    fn with_frames(&mut self, node: Node, frames: &[u32]) -> Node {
        (0..)
            .zip(frames)
            .fold(node, |node, (depth, &frame)| Some(self.nodes.index((node, self.frames.at_depth(frame, depth)))))
    }

    fn with_span(&mut self, node: Node, label: &Label) -> Node {
        let Some(site) = self.catalog.sites.get(&label.site) else { return node };
        let category = Some(self.categories.index(&site.category)).filter(|&category| category != categories::OTHER);
        match &site.name {
            Some(name) => self.with_label(node, name, category),
            None => self.with_label(node, &String::from_utf8_lossy(label.name), category),
        }
    }

    pub(super) fn write(&mut self, out: &mut Json, embed_sources: bool) {
        let rows = &self.nodes.rows;
        out.key("stackTable").object(|out| {
            out.column("frame", rows.iter().map(|(_, frame)| Some(*frame)));
            out.column(
                "prefixOffset",
                (0u32..).zip(rows).map(|(row, (caller, _))| Some(caller.map_or(0, |caller| row - caller))),
            );
            out.key("length").integer(rows.len());
        });
        self.frames.write(out, embed_sources);
    }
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
