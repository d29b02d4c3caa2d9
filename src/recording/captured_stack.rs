//! Stacks that are taken now and recorded later.

use std::fmt;
use std::mem::MaybeUninit;

use super::entry::{Entry, Purpose};
use super::record::Record;
use super::session;
use super::stacks::Walked;
use crate::buffer::wire::{Cut, Writer, stack, tag};
use crate::os::clock;
use crate::os::cpu::{self, Registers};

/// The bytes for frames and labels, which hold about 300 frames.
const ROOM: usize = 1000;

/// A stack kept for a later event's `stack:` option: where a task was queued, say, for when it runs.
///
/// It takes 1 KiB and no heap. One of more than about 300 frames is cut.
///
/// ```
/// let queued_at = profiler::Stack::capture();
/// profiler::marker!("task ran", stack: &queued_at);
/// ```
#[derive(Clone)]
pub struct Stack {
    /// The recording that it was taken in; 0 if it holds nothing.
    id: u32,
    tid: u32,
    time: u64,
    /// The offsets in `bytes` at which the labels begin, and at which they end.
    labels: u16,
    len: u16,
    /// These are initialised only if `id` is not 0.
    bytes: MaybeUninit<[u8; ROOM]>,
}

impl Stack {
    /// The caller's stack. While the profiler is off it costs nothing, and holds no frames.
    #[inline(always)]
    pub fn capture() -> Self {
        let mut stack = Self { id: 0, tid: 0, time: 0, labels: 0, len: 0, bytes: MaybeUninit::uninit() };
        if session::is_on() {
            stack.fill(&cpu::here());
        }
        stack
    }

    #[inline(never)]
    fn fill(&mut self, here: &Registers) {
        let Ok(entry) = Entry::enter(Purpose::Upkeep) else { return };
        let Some(walker) = entry.walk(Registers { pc: here.pc - 1, ..*here }) else { return };
        let mut out = Writer::new(self.bytes.write([0; ROOM]));
        self.labels = Walked::new(entry.session(), entry.slot, walker).write_alone(&mut out, stack::OUR_LEAF) as u16;
        self.len = out.len() as u16;
        (self.id, self.tid, self.time) = (entry.session().id, entry.slot.tid(), clock::now());
    }
}

impl Record<'_> {
    pub(super) fn captured_stack(&mut self, captured: &Stack) -> Option<()> {
        if captured.id == 0 {
            return self.no_stack(Cut::NotRecording);
        }
        // SAFETY: `id` is not 0.
        let bytes = unsafe { captured.bytes.assume_init_ref() };
        let mut origin = [0; 12];
        origin[..4].copy_from_slice(&captured.tid.to_le_bytes());
        origin[4..].copy_from_slice(&captured.time.to_le_bytes());
        self.item(tag::ORIGIN, &origin)?;
        let session = self.entry.session();
        if captured.id == session.id {
            return self.item(tag::STACK, &bytes[..captured.len.into()]);
        }
        // Its frames are still good, but its labels name the sites of another recording.
        session.publish_late_modules();
        self.item(tag::STACK, &bytes[..captured.labels.into()])?;
        self.item(0, &[])
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stack").field("is_captured", &(self.id != 0)).finish_non_exhaustive()
    }
}
