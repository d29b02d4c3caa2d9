//! The wakers that a task's futures see, which tell where it waits and what wakes it.
//!
//! A future that returns `Pending` must keep a waker, so it clones the one on offer while the whole chain of awaits is on
//! the stack. The stack of that clone is the await's. Many futures skip the clone if the waker that they have is equal to
//! the one on offer. So a poll normally offers a *probe*, which equals no clone. The clones are *held* wakers. Each leads
//! to the task's [relay](super::relay), and is tagged with its arm.
//!
//! # Protocol
//!
//! A probe points to the poll's stack frame, and does its work only on the polling thread. Any other thread that borrows
//! it gets the runtime's waker. A held waker may be used anywhere, at any time. Of [`Shared`], a waker writes only the
//! mailbox, unless its thread is the one that is polling the task. What it reads of the rest may be stale, which at worst
//! leaves a wake undescribed.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::awaits::{Arms, Clones};
use super::mailbox::{Mailbox, Wake};
use super::relay::{Hold, Owner, Tag};
use super::tug_of_war::TugOfWar;
use crate::buffer::tasks::UNKNOWN_ARM;
use crate::os::cpu::{self, Registers};
use crate::os::{self, clock};
use crate::recording::entry::{Entry, Purpose};
use crate::recording::links::{InTask, Root};
use crate::recording::{Interval, is_on};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

/// What a task shares with its held wakers.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) mailbox: Mailbox,
    task: u64,
    site: AtomicU32,
    /// The task's cell, and the state that it was last parked with.
    pub(super) cell: AtomicU64,
    pub(super) parked: AtomicU64,
    /// The pointer of the thread that is polling the task, or 0.
    poller: AtomicUsize,
    /// Whether that poll has a held waker on offer.
    is_on_offer: AtomicBool,
    /// Whether it has woken one of the task's held wakers.
    pub(super) has_woken_itself: AtomicBool,
    pub(super) clones: Clones,
    pub(super) tug_of_war: TugOfWar,
}

impl Shared {
    /// Says that this thread has begun a poll, as `root`. Without a generation, the poll has a held waker on offer.
    #[inline]
    pub(super) fn begin_poll(&self, root: Root, generation: Option<u8>) {
        self.clones.begin_poll(generation);
        self.site.store(root.site, Relaxed);
        self.has_woken_itself.store(false, Relaxed);
        self.is_on_offer.store(generation.is_none(), Relaxed);
        self.poller.store(os::thread::pointer(), Relaxed);
    }

    #[inline]
    pub(super) fn end_poll(&self) {
        self.poller.store(0, Relaxed);
    }

    #[inline(always)]
    fn is_polled_here(&self) -> bool {
        self.poller.load(Relaxed) == os::thread::pointer()
    }

    #[inline(always)]
    fn is_on_offer_here(&self) -> bool {
        self.is_polled_here() && self.is_on_offer.load(Relaxed)
    }

    /// Runs `add` with the known stack of an await, whose clone is made `here`.
    #[inline(always)]
    fn with_await<R>(&self, here: &Registers, add: impl FnOnce(&Entry, u32) -> R) -> Option<R> {
        let entry = Entry::enter(Purpose::Event).ok()?;
        self.tug_of_war.note_clone(&entry, here);
        Some(add(&entry, entry.known_stack(here)))
    }
}

/// The state behind the probe of one poll.
pub(super) struct Probe<'a> {
    runtime: &'a Waker,
    thread: usize,
    pub(super) root: Root,
    /// Only the polling thread touches the rest.
    pub(super) relay: RefCell<Option<Owner<Shared>>>,
    pub(super) arms: Arms,
    /// The stack at which the poll has woken the probe itself, if it has.
    pub(super) yielded: Cell<Option<u32>>,
}

impl<'a> Probe<'a> {
    #[inline(always)]
    pub(super) fn new(runtime: &'a Waker, root: Root, relay: Option<Owner<Shared>>) -> Self {
        let (thread, relay) = (os::thread::pointer(), RefCell::new(relay));
        Self { runtime, thread, root, relay, arms: Arms::default(), yielded: Cell::new(None) }
    }

    /// # Safety
    /// The result must not be dropped, or outlive `self`.
    #[inline(always)]
    pub(super) unsafe fn waker(&self) -> ManuallyDrop<Waker> {
        // SAFETY: the functions of that table expect a probe, and are safe to call on any thread.
        ManuallyDrop::new(unsafe { Waker::new(std::ptr::from_ref(self).cast(), &PROBE) })
    }

    #[inline(always)]
    fn is_polled_here(&self) -> bool {
        self.thread == os::thread::pointer()
    }

    /// Makes the task's one allocation, if it has no relay that can wake the runtime's present waker.
    #[inline]
    fn hold(&self) -> Option<Hold<Shared>> {
        let mut relay = self.relay.try_borrow_mut().ok()?;
        if let Some(relay) = &mut *relay {
            // After this poll's first clone, the relay is known to be the right one.
            let tag = relay.clones.first_tag();
            let again = if relay.clones.count() == 0 { None } else { relay.hold_if_held(tag) };
            if let Some(hold) = again.or_else(|| relay.hold(self.runtime, tag)) {
                return Some(hold);
            }
            relay.end_poll();
        }
        *relay = Owner::new(Shared { task: self.root.id, ..Shared::default() });
        let relay = relay.as_mut()?;
        relay.begin_poll(self.root, Some(0));
        relay.hold(self.runtime, Tag::default())
    }
}

/// A waker that equals the held ones of the first arm.
///
/// # Safety
/// The result must not be dropped, or outlive `hold`.
#[inline(always)]
pub(super) unsafe fn borrow_as_waker(hold: &Hold<Shared>) -> ManuallyDrop<Waker> {
    // SAFETY: the functions of that table expect a hold, and are safe to call on any thread.
    ManuallyDrop::new(unsafe { Waker::new(hold.as_raw(), &HELD) })
}

/// Whether `waker` is on offer by a task that this thread is polling, so that a task which gets it is part of that one.
#[inline]
pub(super) fn is_on_offer(waker: &Waker) -> bool {
    if std::ptr::eq(waker.vtable(), &PROBE) {
        // SAFETY: a waker with that table points to a probe, which outlives it.
        return unsafe { probe(waker.data()) }.is_polled_here();
    }
    // SAFETY: a waker with that table has a hold, which is not dropped here.
    std::ptr::eq(waker.vtable(), &HELD) && unsafe { Hold::<Shared>::from_raw(waker.data()) }.is_on_offer_here()
}

// These are statics because a constant has no fixed address, and wakers are compared by the addresses of their tables.
// A probe is only ever borrowed, so it is never woken by value or dropped.
static PROBE: RawWakerVTable = RawWakerVTable::new(clone_probe, wake_probe, wake_probe, |_| ());
static HELD: RawWakerVTable = RawWakerVTable::new(clone_held, wake_held, wake_held_by_ref, drop_held);

/// # Safety
/// This and the next two functions must get the address of a probe that is still there.
#[inline(always)]
unsafe fn probe<'a>(data: *const ()) -> &'a Probe<'a> {
    // SAFETY: the caller vouches for it. Other threads read only the fields that never change.
    unsafe { &*data.cast() }
}

unsafe fn clone_probe(data: *const ()) -> RawWaker {
    // SAFETY: the caller vouches for it.
    let (probe, here) = (unsafe { probe(data) }, cpu::here());
    let Some(hold) = probe.is_polled_here().then(|| probe.hold()).flatten() else {
        let clone = ManuallyDrop::new(probe.runtime.clone());
        return RawWaker::new(clone.data(), clone.vtable());
    };
    let arm = hold.with_await(&here, |_, stack| hold.clones.add(&probe.arms, stack));
    RawWaker::new(hold.for_arm(arm.unwrap_or(UNKNOWN_ARM)).into_raw(), &HELD)
}

unsafe fn wake_probe(data: *const ()) {
    // SAFETY: the caller vouches for it.
    let (probe, here) = (unsafe { probe(data) }, cpu::here());
    if probe.is_polled_here() && probe.yielded.get().is_none() {
        let stack = Entry::enter(Purpose::Event).map_or(0, |entry| entry.known_stack(&here));
        probe.yielded.set(Some(stack));
    }
    probe.runtime.wake_by_ref();
}

/// # Safety
/// This and the next three functions must get the address of a hold, as its waker's methods do.
unsafe fn clone_held(data: *const ()) -> RawWaker {
    // SAFETY: the caller vouches for it, and it is not dropped.
    let (hold, here) = (unsafe { Hold::<Shared>::from_raw(data) }, cpu::here());
    if hold.is_on_offer_here() {
        hold.with_await(&here, |entry, stack| hold.clones.add_untagged(entry, stack));
    } else if hold.is_polled_here() {
        hold.clones.note_held(hold.tag(), 1);
    }
    RawWaker::new(Hold::clone(&hold).into_raw(), &HELD)
}

unsafe fn wake_held(data: *const ()) {
    // SAFETY: the caller gives its hold up.
    let (hold, here) = (unsafe { Hold::<Shared>::from_raw(data) }, cpu::here());
    let _in_task = note_wake(&hold, &here);
    ManuallyDrop::into_inner(hold).wake();
}

unsafe fn wake_held_by_ref(data: *const ()) {
    // SAFETY: the caller vouches for it, and it is not dropped.
    let (hold, here) = (unsafe { Hold::<Shared>::from_raw(data) }, cpu::here());
    let _in_task = note_wake(&hold, &here);
    hold.wake_by_ref();
}

unsafe fn drop_held(data: *const ()) {
    // SAFETY: the caller gives its hold up.
    let hold = ManuallyDrop::into_inner(unsafe { Hold::<Shared>::from_raw(data) });
    if hold.is_polled_here() {
        hold.clones.note_held(hold.tag(), -1);
    }
}

/// Describes a wake, if it is the first since the task's last poll began.
///
/// The runtime's waker may lead to another task's, as in a `FuturesUnordered`. That task's wake should name this one, so
/// the thread counts as being in this task while the result lives.
#[inline(always)]
fn note_wake(hold: &Hold<Shared>, here: &Registers) -> Option<InTask> {
    if !is_on() {
        return None;
    }
    if hold.is_polled_here() {
        hold.has_woken_itself.store(true, Relaxed);
    }
    if hold.mailbox.is_empty() { describe_wake(hold, here) } else { None }
}

#[inline(never)]
fn describe_wake(hold: &Hold<Shared>, here: &Registers) -> Option<InTask> {
    let entry = Entry::enter(Purpose::Upkeep).ok().filter(|entry| entry.session().records_awaits())?;
    let (recording, time, cell) = (entry.session().id, clock::now(), Interval::from_bits(hold.cell.load(Relaxed)));
    let cause = entry.cause_of_wake(hold.tag().bits(), here);
    if hold.mailbox.post(Wake { recording, time, cause }) {
        entry.mark_woken(cell, hold.parked.load(Relaxed), time);
    }
    let runtime_task = hold.runtime_task();
    if !hold.is_polled_here() {
        hold.tug_of_war.note_wake(&entry, here, runtime_task);
    }
    // The site's number is that of the recording in which the task was last polled.
    let root = Root { id: hold.task, recording: cell.recording(), site: hold.site.load(Relaxed), runtime_task };
    Some(InTask::enter(entry.slot, root.id, Some(root)))
}
