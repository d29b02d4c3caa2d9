//! How an event enters a recording: it picks a lane, and is deferred if its thread holds one of the profiler's locks.
//!
//! # Protocol
//!
//! An event of a thread that holds nothing takes the main lane. Any other event is *deferred*: it may have interrupted
//! the main lane's holder at any instruction, or been called from under a lock, so it takes the first free spare lane.
//! A lane has its own chunk, walker and spans, so a deferred event takes its time and stack on the spot and waits for
//! nothing. It joins its thread's other events, in order of time, when the recording is read.
//!
//! A lane is ready if its lease equals the active recording's id. Whoever wants it to look again sets a flag in the
//! lease, and the lane's holder clears them all with one swap. A main lane's lease always has a flag while its
//! recording is not the active one (`session`), so the *quick ways* of [`in_main_lane`] need to look at nothing else.

use super::catalog::Unlisted;
use super::open_spans::OpenSpans;
use super::session::{self, Session};
use crate::buffer::layout::Word;
use crate::os::clock;
use crate::site::Site;
use crate::stack::Walker;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::fence;
use crate::sync::{DEFERRED_LANES, Hold, MAIN_LANE};
use crate::thread::{self, Lane, Slot, lease};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A new event, which is refused during a pause and on a thread that is filtered out.
    Event,
    /// The end of a span or one of the profiler's own records, which are taken whenever a session is running.
    Upkeep,
}

/// Why a thread has got no [`Entry`]. It fills a word, or a result would be copied in pieces, which stalls the processor.
#[repr(usize)]
pub(crate) enum Refusal {
    /// The recording does not want the event, so this is no loss.
    Unwanted,
    /// The thread holds all of its lanes, as events have interrupted each other.
    TooDeep,
    /// There was no memory for the thread's slot.
    NoSlot,
}

impl Refusal {
    /// Counts a lost event. If the running session can be reached, `is_wanted` says whether the event would have gone
    /// to it.
    #[cold]
    pub(crate) fn count(self, is_wanted: impl FnOnce(&Session) -> bool) {
        match self {
            Self::Unwanted => {}
            Self::NoSlot => session::count_event_without_slot(),
            Self::TooDeep => {
                // SAFETY: the events that this one interrupts hold lanes.
                if let Some(session) = unsafe { session::current() }
                    && is_wanted(session)
                {
                    session.pool.count(Word::DroppedTooDeep);
                }
            }
        }
    }

    /// Counts a field that a span of recording `id` has lost.
    #[cold]
    pub(crate) fn count_field(self, id: u32) {
        if matches!(self, Self::TooDeep)
            // SAFETY: as above.
            && let Some(session) = unsafe { session::current() }
            && session.id == id
        {
            session.pool.count(Word::CutFields);
        }
    }
}

/// Proof that the thread holds a lane, and that the lane belongs to a session that is not yet freed.
pub(crate) struct Entry {
    pub(crate) slot: &'static Slot,
    pub(super) lane: &'static Lane,
    pub(crate) index: usize,
    _hold: Hold<'static>,
}

impl Entry {
    #[inline(always)]
    pub(crate) fn enter(purpose: Purpose) -> Result<Self, Refusal> {
        let slot = thread::current().ok_or(Refusal::NoSlot)?;
        let index = if slot.held.is_empty() { MAIN_LANE } else { spare_lane(slot)? };
        Self::enter_lane(slot, index, purpose)
    }

    /// Enters a given lane. `slot` must be the calling thread's, which must not hold that lane yet.
    #[inline(always)]
    pub(crate) fn enter_lane(slot: &'static Slot, index: usize, purpose: Purpose) -> Result<Self, Refusal> {
        let entry = Self::unattached(slot.held.hold_lane(index), slot, index);
        if entry.make_ready(purpose) { Ok(entry) } else { Err(Refusal::Unwanted) }
    }

    /// An entry that must not be used until [`make_ready`](Self::make_ready) has returned true.
    #[inline(always)]
    pub(super) fn unattached(hold: Hold<'static>, slot: &'static Slot, index: usize) -> Self {
        Self { slot, lane: &slot.lanes[index], index, _hold: hold }
    }

    #[inline(always)]
    pub(super) fn make_ready(&self, purpose: Purpose) -> bool {
        let active = session::active();
        (active != 0 && self.lane.lease.load(Relaxed) == active) || self.attach(purpose)
    }

    #[inline(always)]
    pub(crate) fn session(&self) -> &Session {
        // SAFETY: the lane is held and attached.
        unsafe { session_of(self.lane) }
    }

    #[inline(always)]
    pub(crate) fn is_deferred(&self) -> bool {
        DEFERRED_LANES.contains(&self.index)
    }

    /// Whether the thread filter lets this thread's events through.
    #[inline(always)]
    pub(super) fn is_admitted(&self) -> bool {
        self.lane.refusals.get() == 0
    }

    #[inline(always)]
    pub(crate) fn spans(&self) -> OpenSpans<'_> {
        OpenSpans { pool: &self.session().pool, slot: self.slot, lane: self.lane }
    }

    /// The slow way in: ties the lane to the running session and to this thread, and handles the flags in its lease.
    /// Returns whether the lane may be written to.
    #[cold]
    fn attach(&self, purpose: Purpose) -> bool {
        // SAFETY: we hold a lane.
        let Some(session) = (unsafe { session::current() }) else { return false };
        if purpose == Purpose::Event && !session.takes_events_from(self.slot) {
            return false;
        }
        let lane = self.lane;
        if lane.lease.load(Relaxed) & !lease::FLAGS != session.id {
            lane.session.set(std::ptr::from_ref(session).cast());
            lane.owner.set(0);
            lane.cursor.forget();
            lane.walker.set(Walker::at(std::ptr::null_mut(), 0));
            #[cfg(not(portable))]
            lane.recall.set(std::ptr::null_mut());
            self.spans().forget(self.index);
        }
        let is_slow = session.is_fenced() || !clock::is_tsc();
        let old = lane.lease.swap(session.id | if is_slow { lease::SLOW } else { 0 }, SeqCst);
        if !is_slow {
            // Whoever switches the session off after this fence knows that its writers have no fences any more.
            fence(SeqCst);
            if session::active() != session.id {
                lane.lease.fetch_or(lease::SLOW, Relaxed);
            }
        }
        if old & lease::TAKEN != 0 {
            lane.cursor.forget();
        }
        self.end_doze();
        let is_new = lane.owner.replace(self.slot.serial()) != self.slot.serial();
        if is_new {
            lane.cursor.release(&session.pool);
            self.spans().change_owner();
            self.forget_stack();
        } else if old & lease::RENAMED != 0 {
            self.spans().rename();
        }

        // A thread may record before it has its name. So one that the filter has refused is checked again on each of
        // its first 64 events, and then on every 1,024th.
        let refusals = lane.refusals.get();
        if is_new || old & lease::RENAMED != 0 || (1..64).contains(&refusals) || refusals % 1024 == 64 {
            let is_admitted = session.threads.is_open() || session.threads.admits_thread(&self.slot.own_identity());
            lane.refusals.set(if is_admitted { 0 } else { refusals.max(1) });
        }
        if lane.refusals.get() == 0 {
            return true;
        }
        lane.refusals.set(lane.refusals.get().checked_add(1).unwrap_or(1));
        lane.lease.fetch_or(lease::SLOW, Relaxed);
        purpose == Purpose::Upkeep
    }
}

#[inline(never)]
fn spare_lane(slot: &Slot) -> Result<usize, Refusal> {
    DEFERRED_LANES.into_iter().find(|&lane| !slot.held.has_lane(lane)).ok_or(Refusal::TooDeep)
}

/// # Safety
/// The thread must hold the lane for as long as it uses the result, and have found its lease current since taking it.
#[inline(always)]
pub(super) unsafe fn session_of(lane: &Lane) -> &Session {
    // SAFETY: the session is not freed while the lane is held (`session`).
    unsafe { &*lane.session.get().cast() }
}

/// Runs `work` in the main lane without an [`Entry`], which is quicker. It is only for events that run no application
/// code, and returns `None` if the slow way is needed.
///
/// `work` gets the slot and the lease. The lane is ready if that has no flag, so `work` must compare it with a
/// recording's id before it writes. It may read `clock::tsc`, since with any other clock the lease always has a flag.
#[inline(always)]
pub(crate) fn in_main_lane<R>(work: impl FnOnce(&'static Slot, u32) -> Option<R>) -> Option<R> {
    // SAFETY: the switch has the offset of the thread word, or 0.
    unsafe {
        thread::with_idle_slot(
            session::word_offset(),
            #[inline(always)]
            |slot| work(slot, slot.lanes[MAIN_LANE].lease.load(Relaxed)),
        )
    }
}

/// Enters a lane for a new event, has `write` write it, and counts what became of it.
#[cfg_attr(not(unoptimized), inline(always))]
pub(crate) fn record_event<R>(site: &Site, write: impl FnOnce(&Entry, u32) -> Option<R>) -> Option<R> {
    let entry = Entry::enter(Purpose::Event).map_err(|refusal| refusal.count(|session| session.admits(site))).ok()?;
    #[cfg(unoptimized)]
    return entry.off_signal_stack(|| write_and_count(&entry, site, write));
    #[cfg(not(unoptimized))]
    write_and_count(&entry, site, write)
}

#[cfg_attr(not(unoptimized), inline(always))]
fn write_and_count<R>(entry: &Entry, site: &Site, write: impl FnOnce(&Entry, u32) -> Option<R>) -> Option<R> {
    let written = match entry.session().site_index(site) {
        Ok(site) => write(entry, site),
        Err(Unlisted::NoRoom) => None,
        Err(Unlisted::SwitchedOff) => return None,
    };
    if written.is_none() {
        entry.session().pool.count(Word::DroppedBufferFull);
    } else if entry.is_deferred() {
        entry.session().pool.count(Word::Deferred);
    }
    written
}
