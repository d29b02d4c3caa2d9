//! Decodes the stacks of one chunk, each of which is stored as its difference from the one before.

use crate::buffer::wire::stack;
use crate::profile::records::{Item, Items, Label, Stack};
use crate::profile::timeline::StackId;

/// A span's label, and the code address at which the span was opened, if that may be in its frame's function.
pub(super) type OpenSpan<'a> = (Label<'a>, Option<u64>);

/// A chunk's latest stack.
#[derive(Default)]
pub(super) struct Trail<'a> {
    pub(super) flags: u8,
    /// The code address of each frame, from the root.
    pub(super) codes: Vec<u64>,
    /// Outermost first.
    pub(super) spans: Vec<OpenSpan<'a>>,
    /// For as many frames as have been built into stacks since they last changed, the stack that ends with each.
    pub(super) built: Vec<Option<StackId>>,
    /// How many of `codes` have been collected since they last changed.
    pub(super) collected: usize,
}

impl<'a> Trail<'a> {
    /// Has `work` read the stack among `items`, if they have one.
    #[inline]
    pub(super) fn with_stack<R>(&mut self, items: Items<'a>, work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        let stack = stack_among(items)?;
        let mut alone = Trail::default();
        let trail = if stack.flags & stack::ALONE != 0 { &mut alone } else { self };
        trail.advance(stack);
        Some(work(trail))
    }

    /// For a record that is not in the timeline. The next stack may still build on its stack.
    pub(super) fn skip(&mut self, items: Items<'a>) {
        self.with_stack(items, |_| ());
    }

    fn advance(&mut self, stack: Stack<'a>) {
        let shared = stack.shared.min(self.codes.len());
        let has_same_labels = stack.flags & stack::SAME_LABELS != 0;
        self.built.truncate(if has_same_labels && (stack.flags ^ self.flags) & stack::CUT == 0 { shared } else { 0 });
        if (stack.flags | self.flags) & stack::OUR_LEAF != 0 {
            self.built.truncate(shared.saturating_sub(1));
        }
        self.collected = self.collected.min(shared);
        self.flags = stack.flags;
        self.codes.truncate(shared);
        self.codes.extend(stack.frames(self.codes.last().copied().unwrap_or(0)).take(stack::MAX_FRAMES - shared));
        if !has_same_labels {
            self.spans.clear();
            self.spans.extend(stack.labels.map(|label| {
                let frame = self.codes.get(label.depth.wrapping_sub(1)).filter(|_| label.distance != stack::ELSEWHERE);
                let opening = frame.map(|frame| frame.wrapping_add_signed(label.distance));
                (label, opening)
            }));
            self.spans.reverse();
            self.spans.sort_by_key(|(label, _)| label.depth);
        }
    }
}

#[inline]
fn stack_among(mut items: Items<'_>) -> Option<Stack<'_>> {
    items.find_map(|item| if let Item::Stack(stack) = item { Some(stack) } else { None })
}
