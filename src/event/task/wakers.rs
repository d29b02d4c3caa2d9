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

use super::mailbox::{Mailbox, Wake};
use super::relay::{Hold, Owner};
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
    pub(super) awaits: Awaits,
    pub(super) tug_of_war: TugOfWar,
}

/// The clones of the waker on offer during one poll.
#[derive(Default)]
pub(super) struct Awaits {
    pub(super) clones: AtomicU32,
    /// The known stack that stands for all of theirs, the number of arms in it, and the last arm's stack.
    pub(super) stacks: AtomicU32,
    arms: AtomicU32,
    last: AtomicU32,
}

impl Shared {
    /// Says that this thread has begun a poll, as `root`.
    #[inline]
    pub(super) fn begin_poll(&self, root: Root, is_on_offer: bool) {
        for count in [&self.awaits.clones, &self.awaits.stacks, &self.awaits.arms, &self.awaits.last] {
            count.store(0, Relaxed);
        }
        self.site.store(root.site, Relaxed);
        self.has_woken_itself.store(false, Relaxed);
        self.is_on_offer.store(is_on_offer, Relaxed);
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

    /// Takes note of an await, whose clone is made `here`. Returns its arm.
    #[inline]
    fn add_await(&self, here: &Registers) -> u8 {
        let Awaits { clones, stacks, arms, last } = &self.awaits;
        clones.store(clones.load(Relaxed).saturating_add(1), Relaxed);
        let count = arms.load(Relaxed);
        if count == u32::from(UNKNOWN_ARM) {
            return UNKNOWN_ARM;
        }
        let Ok(entry) = Entry::enter(Purpose::Event) else { return UNKNOWN_ARM };
        self.tug_of_war.note_clone(&entry, here);
        match entry.known_stack(here) {
            0 => UNKNOWN_ARM,
            // Many futures of one kind, as in a `join_all`, are one arm.
            stack if stack == last.load(Relaxed) => count as u8 - 1,
            stack => {
                last.store(stack, Relaxed);
                stacks.store(entry.known_pair(stacks.load(Relaxed), stack), Relaxed);
                arms.store(count + 1, Relaxed);
                count as u8
            }
        }
    }
}

/// The state behind the probe of one poll.
pub(super) struct Probe<'a> {
    runtime: &'a Waker,
    thread: usize,
    pub(super) root: Root,
    /// Only the polling thread touches the rest.
    pub(super) relay: RefCell<Option<Owner<Shared>>>,
    /// The stack at which the poll has woken the probe itself, if it has.
    pub(super) yielded: Cell<Option<u32>>,
}

impl<'a> Probe<'a> {
    #[inline(always)]
    pub(super) fn new(runtime: &'a Waker, root: Root, relay: Option<Owner<Shared>>) -> Self {
        Self { runtime, thread: os::thread::pointer(), root, relay: RefCell::new(relay), yielded: Cell::new(None) }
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
            let is_checked = relay.awaits.clones.load(Relaxed) != 0;
            let again = if is_checked { relay.hold_if_held() } else { None };
            if let Some(hold) = again.or_else(|| relay.hold(self.runtime)) {
                return Some(hold);
            }
            relay.end_poll();
        }
        *relay = Owner::new(Shared { task: self.root.id, ..Shared::default() });
        let relay = relay.as_mut()?;
        relay.begin_poll(self.root, false);
        relay.hold(self.runtime)
    }
}

/// A waker that equals the held ones of the first arm.
///
/// # Safety
/// The result must not be dropped, or outlive `hold`.
#[inline(always)]
pub(super) unsafe fn borrow_as_waker(hold: &Hold<Shared>) -> ManuallyDrop<Waker> {
    // SAFETY: the functions of that table expect a hold, and are safe to call on any thread.
    ManuallyDrop::new(unsafe { Waker::new(hold.as_raw(0), &HELD) })
}

/// Whether `waker` is on offer by a task that this thread is polling, so that a task which gets it is part of that one.
#[inline]
pub(super) fn is_on_offer(waker: &Waker) -> bool {
    if std::ptr::eq(waker.vtable(), &PROBE) {
        // SAFETY: a waker with that table points to a probe, which outlives it.
        return unsafe { probe(waker.data()) }.is_polled_here();
    }
    // SAFETY: a waker with that table has a hold, which is not dropped here.
    std::ptr::eq(waker.vtable(), &HELD) && unsafe { Hold::<Shared>::from_raw(waker.data()) }.0.is_on_offer_here()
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
    let arm = hold.add_await(&here);
    RawWaker::new(hold.into_raw(arm), &HELD)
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
    let ((hold, arm), here) = (unsafe { Hold::<Shared>::from_raw(data) }, cpu::here());
    if hold.is_on_offer_here() {
        hold.add_await(&here);
    }
    RawWaker::new(Hold::clone(&hold).into_raw(arm), &HELD)
}

unsafe fn wake_held(data: *const ()) {
    // SAFETY: the caller gives its hold up.
    let ((hold, arm), here) = (unsafe { Hold::<Shared>::from_raw(data) }, cpu::here());
    let _in_task = note_wake(&hold, arm, &here);
    ManuallyDrop::into_inner(hold).wake();
}

unsafe fn wake_held_by_ref(data: *const ()) {
    // SAFETY: the caller vouches for it, and it is not dropped.
    let ((hold, arm), here) = (unsafe { Hold::<Shared>::from_raw(data) }, cpu::here());
    let _in_task = note_wake(&hold, arm, &here);
    hold.wake_by_ref();
}

unsafe fn drop_held(data: *const ()) {
    // SAFETY: the caller gives its hold up.
    drop(ManuallyDrop::into_inner(unsafe { Hold::<Shared>::from_raw(data) }.0));
}

/// Describes a wake, if it is the first since the task's last poll began.
///
/// The runtime's waker may lead to another task's, as in a `FuturesUnordered`. That task's wake should name this one, so
/// the thread counts as being in this task while the result lives.
#[inline(always)]
fn note_wake(hold: &Hold<Shared>, arm: u8, here: &Registers) -> Option<InTask> {
    if !is_on() {
        return None;
    }
    if hold.is_polled_here() {
        hold.has_woken_itself.store(true, Relaxed);
    }
    if hold.mailbox.is_empty() { describe_wake(hold, arm, here) } else { None }
}

#[inline(never)]
fn describe_wake(hold: &Hold<Shared>, arm: u8, here: &Registers) -> Option<InTask> {
    let entry = Entry::enter(Purpose::Upkeep).ok().filter(|entry| entry.session().records_awaits())?;
    let (recording, time, cell) = (entry.session().id, clock::now(), Interval::from_bits(hold.cell.load(Relaxed)));
    let cause = entry.cause_of_wake(arm, here);
    if hold.mailbox.post(Wake { recording, time, cause }) {
        entry.mark_woken(cell, hold.parked.load(Relaxed), time);
    }
    let runtime_task = hold.runtime_task();
    if !hold.is_polled_here() {
        hold.tug_of_war.note_wake(&entry, here, runtime_task);
    }
    // The site's number holds only in the recording in which the task was last polled.
    let root = Root { id: hold.task, site: hold.site.load(Relaxed), runtime_task };
    cell.is_current().then(|| InTask::enter(entry.slot, root.id, Some(root)))
}
