//! The records that the sampler writes.

use crate::buffer::Counts;
use crate::buffer::layout::Word;
use crate::buffer::wire::{Cut, Identity, Sample, Slice, note, tag};
use crate::os::clock;
use crate::os::cpu::Registers;
use crate::recording::entry::{Entry, Purpose};
use crate::recording::record::Record;
use crate::recording::session;
use crate::recording::stacks::{Walked, mix};
use crate::stack::{RemoteStack, SideStack};
use crate::sync::SAMPLE_LANE;
use crate::thread::Slot;

/// Runs `work` in the sample lane and on a side stack, if the recording takes this thread's events.
///
/// # Safety
/// `slot` must be this thread's, and all signals blocked.
#[inline(always)]
pub(crate) unsafe fn in_sample_lane(slot: &'static Slot, work: &mut dyn FnMut(&Entry)) {
    if !session::is_on() || slot.held.has_lane(SAMPLE_LANE) {
        return;
    }
    let mut hold = Some(slot.held.hold_lane(SAMPLE_LANE));
    // SAFETY: we hold a lane until `enter` has ended, and do not use the session after that.
    if let Some(session) = unsafe { session::current() } {
        let Some(mut stack) = SideStack::take() else { return session.pool.count(Word::LostSamples) };
        let mut enter = || {
            let Some(hold) = hold.take() else { return };
            let entry = Entry::unattached(hold, slot, SAMPLE_LANE);
            if entry.make_ready(Purpose::Event) {
                work(&entry);
            }
        };
        // SAFETY: signals are blocked.
        unsafe { stack.run(&mut enter) };
    }
}

/// Where a thread is blocked.
pub(crate) enum Place<'a> {
    Unknown,
    At(Walked<'a>),
}

impl Place<'_> {
    /// A hash that tells one place from another.
    pub(crate) fn fingerprint(&self) -> u64 {
        match self {
            Self::Unknown => 0,
            Self::At(walked) => walked.walker.frames().iter().fold(walked.labels, |hash, frame| mix(hash, frame.code)),
        }
    }

    pub(super) fn is_cut(&self) -> bool {
        match self {
            Self::Unknown => true,
            Self::At(walked) => walked.walker.cut().is_some(),
        }
    }
}

impl Record<'_> {
    /// Adds the stack of a place, which must be the record's last item.
    pub(super) fn place(&mut self, place: &Place) -> Option<()> {
        match place {
            Place::At(walked) => self.stack(walked, 0),
            Place::Unknown => self.no_stack(Cut::Unreadable),
        }
    }
}

impl Entry {
    /// Writes a sample of this thread.
    pub(crate) fn write_running(&self, sample: Sample, at: Registers) {
        self.write_sample(clock::now(), note::RUNNING, |record| {
            record.numbers(sample.numbers())?;
            record.stack_from(at, 0)
        });
    }

    /// Walks the stack of another thread, which is blocked.
    pub(crate) fn walk_other<'a>(&'a self, thread: &'a Slot, at: Registers, memory: &mut RemoteStack) -> Place<'a> {
        memory.forget_stack();
        self.walk_in(at, memory).map_or(Place::Unknown, |walker| Place::At(Walked::new(self.session(), thread, walker)))
    }

    /// Writes a slice, which accounts for another thread's time since its last one. It ends at `time`, with the thread
    /// blocked in `place` or not blocked. `is_still_true` is called last of all, and its answer returned: if that is
    /// false, nothing is written.
    pub(crate) fn write_slice(
        &self,
        time: u64,
        who: &Identity,
        slice: Slice,
        place: Option<&Place>,
        is_still_true: impl FnOnce() -> bool,
    ) -> bool {
        let mut is_true = true;
        self.write_sample(time, note::SLICE, |record| {
            record.thread(who)?;
            record.numbers(slice.numbers())?;
            if let Some(place) = place {
                record.place(place)?;
            }
            is_true = is_still_true();
            if !is_true {
                record.abandon();
            }
            Some(())
        });
        is_true
    }

    /// Writes a note that holds numbers about the process, or about one of its threads.
    pub(crate) fn write_numbers<const N: usize>(&self, which: u32, about: Option<&Identity>, numbers: [u64; N]) {
        self.write_note(which, |record| {
            if let Some(thread) = about {
                record.thread(thread)?;
            }
            record.numbers(numbers)
        });
    }

    /// Says how much of a thread's time since the tick `since` may be elsewhere than its samples say.
    pub(crate) fn write_doubt(&self, who: &Identity, since: u64, share_and_check: [u64; 2]) {
        self.write_note(note::IN_STEP, |record| {
            record.thread(who)?;
            record.word(tag::SINCE_TICKS, since)?;
            record.numbers(share_and_check)
        });
    }

    fn write_sample(&self, time: u64, which: u32, items: impl FnOnce(&mut Record) -> Option<()>) {
        if self.write(time, which, Counts::Sample, items).is_none() {
            self.session().pool.count(Word::LostSamples);
        }
    }
}
