//! The relay behind a task's wakers, and the mailbox in which a wake is described.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

use loom::cell::UnsafeCell;

use crate::buffer::tasks::Cause;
use crate::event::task::mailbox::{Mailbox, Wake};
use crate::event::task::relay::{Owner, Tag};
use crate::machine::explore;
use crate::machine::threads::spawn;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_relay_is_freed_once_after_its_last_use,
        a_new_hold_races_with_the_last_old_one,
        a_relay_is_never_held_for_another_runtime_waker,
        a_wake_is_read_whole_and_once,
    ]
}

/// Counts the clones of a runtime's waker, and its wakes. loom runs one thread at a time, so plain counts do.
#[derive(Default)]
struct Runtime {
    clones: std::cell::Cell<i32>,
    wakes: std::cell::Cell<u32>,
}

impl Runtime {
    fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    /// One that the runtime itself keeps.
    fn waker(&'static self) -> ManuallyDrop<Waker> {
        // SAFETY: the table's functions get the address of a runtime, which is never freed.
        ManuallyDrop::new(unsafe { Waker::new(std::ptr::from_ref(self).cast(), &VTABLE) })
    }

    fn count(data: *const (), clones: i32, wakes: u32) {
        // SAFETY: as above.
        let runtime = unsafe { &*data.cast::<Self>() };
        assert!(clones == 1 || runtime.clones.get() > 0, "a waker is used after it has been dropped");
        runtime.clones.set(runtime.clones.get() + clones);
        runtime.wakes.set(runtime.wakes.get() + wakes);
    }

    fn totals(&self) -> (i32, u32) {
        (self.clones.get(), self.wakes.get())
    }
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(
    |data| (Runtime::count(data, 1, 0), RawWaker::new(data, &VTABLE)).1,
    |data| Runtime::count(data, -1, 1),
    |data| Runtime::count(data, 0, 1),
    |data| Runtime::count(data, -1, 0),
);

/// loom reports a use that is not ordered before the drop. The `Arc` counts the drops.
struct Payload(UnsafeCell<()>, #[allow(dead_code)] Arc<()>);

// SAFETY: loom checks each access.
unsafe impl Sync for Payload {}

impl Payload {
    fn touch(&self) {
        self.0.with(|_| ());
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        self.0.with_mut(|_| ());
    }
}

fn relay() -> (Owner<Payload>, Arc<()>) {
    let alive = Arc::new(());
    (Owner::new(Payload(UnsafeCell::new(()), alive.clone())).unwrap(), alive)
}

fn a_relay_is_freed_once_after_its_last_use() {
    explore(3, || {
        let (runtime, (mut owner, alive)) = (Runtime::new(), relay());
        let first = owner.hold(&runtime.waker(), Tag::default()).unwrap();
        let second = owner.hold(&runtime.waker(), Tag { arm: 1, generation: Tag::MIXED }).unwrap();
        let waker = spawn(move || (first.touch(), first.wake()));
        let dropper = spawn(move || (second.touch(), second.clone().wake_by_ref()));
        owner.touch();
        drop(owner);
        waker.join();
        dropper.join();
        assert_eq!((runtime.totals(), Arc::strong_count(&alive)), ((0, 2), 1));
    });
}

fn a_new_hold_races_with_the_last_old_one() {
    explore(3, || {
        let (runtime, (mut owner, _)) = (Runtime::new(), relay());
        let old = owner.hold(&runtime.waker(), Tag::default()).unwrap();
        let waker = spawn(move || old.wake());
        let generation = owner.free_generation();
        let new = owner.hold(&runtime.waker(), Tag { arm: 0, generation }).unwrap();
        spawn(move || new.wake()).join();
        waker.join();
        // The task is still there, but nothing of it keeps the runtime's task alive.
        assert_eq!((runtime.totals(), owner.holds(), owner.free_generation()), ((0, 2), 0, 0));
    });
}

fn a_relay_is_never_held_for_another_runtime_waker() {
    fn race(use_old: fn(crate::event::task::relay::Hold<Payload>), old_wakes: u32) {
        let (old_runtime, new_runtime, (mut owner, _)) = (Runtime::new(), Runtime::new(), relay());
        let old = owner.hold(&old_runtime.waker(), Tag::default()).unwrap();
        let other = spawn(move || use_old(old));
        let new = owner.hold(&new_runtime.waker(), Tag::default());
        let new_wakes = new.map(|hold| hold.wake()).is_some().into();
        other.join();
        assert_eq!((old_runtime.totals(), new_runtime.totals()), ((0, old_wakes), (0, new_wakes)));
    }
    explore(3, || race(|hold| hold.wake(), 1));
    explore(3, || race(drop, 0));
}

fn a_wake_is_read_whole_and_once() {
    fn wake(number: u8) -> Wake {
        let cause = Cause {
            arm: number,
            stack: number.into(),
            thread: number.into(),
            task: number.into(),
            site: number.into(),
        };
        Wake { recording: number.into(), time: number.into(), cause }
    }
    explore(2, || {
        let mailbox = Arc::new(Mailbox::default());
        let wakers = [1, 2].map(|number| {
            let mailbox = mailbox.clone();
            spawn(move || mailbox.post(wake(number)).then(|| wake(number)))
        });
        let mut taken = Vec::from_iter(mailbox.take(9));
        let posted = Vec::from_iter(wakers.into_iter().filter_map(|waker| waker.join()));
        taken.extend(mailbox.take(9));
        taken.sort_by_key(|wake| wake.time);
        assert!(!posted.is_empty() && taken == posted, "{taken:?} {posted:?}");
    });
}
