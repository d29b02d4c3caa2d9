//! Encodes a stack, with a label for each of its thread's open spans. The spans of a suspended coroutine are left out.

use super::anchored::Anchored;
use super::back_end::depth_of;
use super::entry::Entry;
use super::items::cut_to;
use super::open_spans;
use super::record::Record;
use super::session::Session;
use crate::buffer::cells::Cell;
use crate::buffer::layout::Word;
use crate::buffer::wire::{Cut, Reader, Writer, stack, tag};
use crate::os::cpu::Registers;
use crate::stack::{Frame, Walker};
use crate::sync::atomic::Ordering::Relaxed;
use crate::thread::Slot;

/// The bytes that every stack takes: its flags, two counts, and the end of the labels.
const FIXED: usize = 6;
const LABEL_NAME_LIMIT: usize = 120;
/// The most that a label takes, its name aside.
const LABEL: usize = 2 + 4 + 3 + 1;

impl Entry {
    /// The lane's walker, which lives as long as the session.
    #[inline(always)]
    pub(super) fn walker(&self) -> Option<*mut Walker> {
        if self.lane.walker.get().is_null() {
            self.lane.walker.set(Walker::at(self.session().walkers.take()?, self.session().stack_depth));
        }
        Some(self.lane.walker.get())
    }
}

/// A walk, and the open spans of its thread.
pub(crate) struct Walked<'a> {
    session: &'a Session,
    thread: &'a Slot,
    pub(super) walker: &'a Walker,
    /// A hash of the labels, or 0 if there are none.
    pub(super) labels: u64,
    /// The most bytes that the labels take.
    labels_len: usize,
    /// Whether labels show the names that spans were given at run time.
    has_names: bool,
}

impl<'a> Walked<'a> {
    #[inline]
    pub(crate) fn new(session: &'a Session, thread: &'a Slot, walker: &'a Walker) -> Self {
        Self::with_names(session, thread, walker, true)
    }

    #[inline]
    pub(super) fn with_names(session: &'a Session, thread: &'a Slot, walker: &'a Walker, has_names: bool) -> Self {
        let (labels, labels_len) = match open_spans::has_any(thread) {
            true => Self::hash_labels(session, thread, walker, has_names),
            false => (0, 0),
        };
        Self { session, thread, walker, labels, labels_len, has_names }
    }

    /// Returns `labels` and `labels_len`.
    #[inline(never)]
    fn hash_labels(session: &Session, thread: &Slot, walker: &Walker, has_names: bool) -> (u64, usize) {
        let (mut labels, mut labels_len) = (0u64, 0);
        open_spans::of_thread(thread, &session.pool, session.id, |cell| {
            let Some((depth, opening)) = place_of_span(cell, thread, walker) else { return };
            let has_name = has_names && has_name(session, cell);
            let place = (depth as u64) << 32 | u64::from(cell.index());
            for word in [place, if has_name { cell.stamp.load(Relaxed) } else { opening }] {
                labels = mix(labels, word);
            }
            labels_len += LABEL + if has_name { LABEL_NAME_LIMIT } else { 0 };
        });
        (labels, labels_len)
    }

    /// The most that the stack takes if `shared` frames are left out.
    #[inline]
    fn max_len(&self, shared: usize) -> usize {
        FIXED + (self.walker.frames().len() - shared) * Writer::MAX_FRAME + self.labels_len
    }

    /// Encodes the stack without reference to the previous one, and leaves out the outer frames and labels that do not
    /// fit. Returns where the labels begin.
    pub(super) fn write_alone(&self, out: &mut Writer, flags: u8) -> usize {
        let frames = self.walker.frames();
        let mut room = out.room().saturating_sub(FIXED + Writer::MAX_FRAME + self.labels_len.min(out.room() / 3));
        let fitting = frames.windows(2).rev().take_while(|pair| {
            let len = (pair[0].code.abs_diff(pair[1].code) << 1 | 1).ilog2() as usize / 7 + 1;
            room.checked_sub(len).inspect(|&left| room = left).is_some()
        });
        let skipped = frames.len().saturating_sub(fitting.count() + 1);
        let cut = if skipped == 0 { self.walker.cut() } else { Some(Cut::NoRoom) };
        self.write_frames(out, flags | stack::ALONE, cut, 0, &frames[skipped..]);
        let labels = out.len();
        self.write_labels(out, skipped);
        labels
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    fn write_frames(&self, out: &mut Writer, flags: u8, cut: Option<Cut>, shared: usize, frames: &[Frame]) {
        if cut.is_some() {
            self.session.pool.count(Word::CutStacks);
        }
        out.byte(flags | cut.map_or(0, |cut| cut as u8));
        out.varint(shared as u64);
        out.varint((frames.len() - shared) as u64);
        let mut previous = shared.checked_sub(1).map_or(0, |last| frames[last].code);
        for frame in &frames[shared..] {
            self.session.publish_module_of(frame.code);
            out.zigzag(frame.code.wrapping_sub(previous) as i64);
            previous = frame.code;
        }
    }

    fn write_labels(&self, out: &mut Writer, skipped: usize) {
        open_spans::of_thread(self.thread, &self.session.pool, self.session.id, |cell| {
            let Some((depth, opening)) = place_of_span(cell, self.thread, self.walker) else { return };
            let mut start = [0; 3 + LABEL_NAME_LIMIT + 1];
            let len = self.session.pool.read_blob(cell, &mut start);
            let mut items = Reader(&start[..len]);
            let name = match (items.byte(), items.u16()) {
                (Some(tag::NAME), Some(len)) if self.has_names => {
                    cut_to(items.0, usize::from(len).min(LABEL_NAME_LIMIT))
                }
                _ => &[],
            };
            if out.room() <= LABEL + name.len() {
                return;
            }
            // Where in its frame's function the span was opened, which places the label among inlined functions.
            let frame = depth.checked_sub(1).map_or(0, |last| self.walker.frames()[last].code);
            let distance = opening.wrapping_sub(frame) as i64;
            out.varint(depth.saturating_sub(skipped) as u64 + 1);
            out.varint(cell.index().into());
            let is_near = distance.unsigned_abs() < stack::ELSEWHERE as u64;
            out.zigzag(if is_near {
                distance
            } else if frame & stack::RELATIVE != 0 {
                0
            } else {
                stack::ELSEWHERE
            });
            out.byte(name.len() as u8);
            out.bytes(name);
        });
        out.byte(0);
    }
}

/// How many frames lie outside an open span, and the code address at which it was opened. `None` if its stack is not
/// running.
#[inline(never)]
fn place_of_span(cell: &Cell, thread: &Slot, walker: &Walker) -> Option<(usize, u64)> {
    match Anchored::in_cell(cell) {
        Some(label) => label.place(cell, thread, walker),
        None => Some((depth_of(cell.span_sp().load(Relaxed), thread, walker)?, cell.span_pc().load(Relaxed))),
    }
}

#[inline]
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn has_name(session: &Session, cell: &Cell) -> bool {
    let mut first = [0];
    cell.len.load(Relaxed) != 0 && session.pool.read_blob(cell, &mut first) == 1 && first == [tag::NAME]
}

impl Record<'_> {
    /// Adds this thread's stack from `here`, whose `pc` is a return address.
    pub(super) fn stack_here(&mut self, here: &Registers) -> Option<()> {
        self.stack_from(Registers { pc: here.pc - 1, ..*here }, 0)
    }

    /// Walks this thread's stack from `leaf` and adds it. It must be the record's last item.
    #[inline]
    pub(super) fn stack_from(&mut self, leaf: Registers, flags: u8) -> Option<()> {
        let entry = self.entry;
        let Some(walker) = entry.walk(leaf) else { return self.no_stack(Cut::NoRoom) };
        self.stack(&Walked::new(entry.session(), entry.slot, walker), flags)
    }

    /// Adds a stack, which must be the record's last item. `walked` must be the lane's last walk.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn stack(&mut self, walked: &Walked, flags: u8) -> Option<()> {
        let (cursor, walker) = (&self.entry.lane.cursor, walked.walker);
        if !self.has_room(1 + walked.max_len(cursor.shared_frames.get())) || self.is_draft() {
            if self.is_draft() || walked.max_len(0) >= self.budget() {
                return self.stack_alone(walked, flags);
            }
            // A new chunk shares nothing with the last stack.
            self.reserve(1 + walked.max_len(0))?;
        }
        let shared = cursor.shared_frames.replace(walker.frames().len());
        let has_same_labels = cursor.labels.replace(walked.labels) == walked.labels;
        let mut out = Writer::new(self.reserve(1 + walked.max_len(shared))?);
        out.byte(tag::STACK);
        let flags = flags | if has_same_labels { stack::SAME_LABELS } else { 0 };
        walked.write_frames(&mut out, flags, walker.cut(), shared, walker.frames());
        let mut len = out.len();
        if !has_same_labels {
            // With a writer of its own for this call, the first one can stay in registers.
            let mut out = Writer::new(out.into_room());
            walked.write_labels(&mut out, 0);
            len += out.len();
        }
        self.add(len);
        Some(())
    }

    #[inline(never)]
    pub(super) fn stack_alone(&mut self, walked: &Walked, flags: u8) -> Option<()> {
        let room = (1 + walked.max_len(0) + walked.labels_len * 2 + Writer::MAX_FRAME).min(self.budget());
        if room <= 1 + FIXED + Writer::MAX_FRAME {
            return None;
        }
        let mut out = Writer::new(self.reserve(room)?);
        out.byte(tag::STACK);
        walked.write_alone(&mut out, flags);
        let len = out.len();
        self.add(len);
        Some(())
    }

    /// Adds a stack that has no frames, and says why.
    pub(super) fn no_stack(&mut self, why: Cut) -> Option<()> {
        self.entry.session().pool.count(Word::CutStacks);
        self.item(tag::STACK, &[stack::ALONE | why as u8, 0, 0, 0])
    }
}
