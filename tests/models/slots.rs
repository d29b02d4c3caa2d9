//! The registry: claiming a slot, and reusing one.

use crate::machine::explore;
use crate::machine::threads::spawn;
use crate::os::thread::{give_exit_notice, tid};
use crate::thread::{Slot, registry};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        new_threads_get_slots_of_their_own,
        a_thread_and_the_sampler_agree_on_its_slot,
        a_slot_is_not_reused_while_its_thread_can_record,
        a_vacant_slot_goes_to_one_thread,
        the_sampler_retires_no_slot_that_has_been_reused,
    ]
}

fn own_slot() -> &'static Slot {
    let slot = registry::current().unwrap();
    assert_eq!(slot.tid(), tid());
    slot
}

fn new_threads_get_slots_of_their_own() {
    explore(3, || {
        let other = spawn(own_slot);
        let (ours, theirs) = (own_slot(), other.join());
        assert!(ours.index() != theirs.index() && ours.serial() != theirs.serial());
        assert_eq!(registry::slots().iter().count(), 2, "they are in one arena");
    });
}

fn a_thread_and_the_sampler_agree_on_its_slot() {
    explore(3, || {
        let us = tid();
        let sampler = spawn(move || registry::watch(us).unwrap());
        let ours = own_slot();
        assert!(std::ptr::eq(ours, sampler.join()));
        assert_eq!(ours.tid(), us);
    });
}

fn a_slot_is_not_reused_while_its_thread_can_record() {
    explore(1, || {
        let open = start(pool(512, 4));
        crate::recording::is_wanted(&NUMBERED);
        let ending = spawn(|| {
            numbered(1);
            give_exit_notice();
            numbered(2);
        });
        let new = spawn(|| numbered(3));
        let tids = [ending.tid, ending.tid, new.tid];
        ending.join();
        new.join();
        let seen: Vec<_> = events(&stop(open).0).iter().map(|event| (event.numbers[0], event.tid)).collect();
        assert_eq!(seen, (1..).zip(tids).collect::<Vec<_>>());
    });
}

fn a_vacant_slot_goes_to_one_thread() {
    explore(3, || {
        let vacant = spawn(|| (own_slot(), give_exit_notice()).0).join();
        let other = spawn(|| (own_slot(), own_slot().serial()));
        let (ours, (theirs, serial)) = (own_slot(), other.join());
        assert!(!std::ptr::eq(ours, theirs) && theirs.serial() == serial);
        assert!(std::ptr::eq(ours, vacant) || std::ptr::eq(theirs, vacant));
    });
}

fn the_sampler_retires_no_slot_that_has_been_reused() {
    explore(3, || {
        let (slot, serial) = spawn(|| (own_slot(), own_slot().serial())).join();
        let sampler = spawn(move || registry::unwatch(slot, serial));
        // As a sweep does.
        registry::unwatch(slot, serial);
        let ours = own_slot();
        sampler.join();
        assert!(registry::watch(ours.tid()).is_some(), "it passes for a thread that is ending");
    });
}
