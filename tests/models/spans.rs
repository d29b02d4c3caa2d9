//! The cells of open spans, against a snapshot and against other threads.

use std::sync::Arc;

use crate::buffer::Pool;
use crate::buffer::cells::{DATA, blob};
use crate::buffer::copy::Contents;
use crate::buffer::layout::CELL;
use crate::machine::explore;
use crate::machine::threads::spawn;
use crate::os::{clock, thread};
use crate::recording::Interval;
use crate::recording::plain::Item;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::tools::*;
use crate::value::Value;
use crate::{event, recording};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_span_that_ends_during_a_snapshot_shows_once,
        a_reused_cell_is_never_half_of_each_span,
        nor_when_both_begin_in_one_tick,
        a_replaced_field_is_old_new_or_absent,
        a_cell_that_another_thread_frees_is_lent_once,
        a_free_cell_goes_to_one_taker_and_is_empty,
        a_cell_that_leaves_its_chain_spoils_no_snapshot,
    ]
}

fn a_span_that_ends_during_a_snapshot_shows_once() {
    explore(1, || {
        let open = start(pool(512, 4));
        let span = event::bare_span(&SPAN);
        let session = open.session().clone();
        let reader = spawn(move || events(&snapshot(&session)));
        drop(span);
        assert_eq!(reader.join().len(), 1);
    });
}

fn a_reused_cell_is_never_half_of_each_span() {
    explore(1, || reuse_a_cell(false));
}

fn nor_when_both_begin_in_one_tick() {
    explore(1, || reuse_a_cell(true));
}

fn reuse_a_cell(is_clock_coarse: bool) {
    let open = start(pool(512, 4));
    recording::is_wanted(&OTHER_SPAN);
    clock::IS_STANDING.set(is_clock_coarse);
    let first = event::plain_span(&SPAN, &[Item::of(&Value::Unsigned(1))]);
    let session = open.session().clone();
    let reader = spawn(move || events(&snapshot(&session)));
    drop(first);
    let _second = event::plain_span(&OTHER_SPAN, &[Item::of(&Value::Unsigned(2))]);
    let seen: Vec<_> = reader.join().into_iter().map(|event| (event.name, event.numbers[0])).collect();
    let [first, second] = [("s".to_owned(), 1), ("o".to_owned(), 2)];
    assert!(seen == [first.clone()] || seen == [second, first], "{seen:?}");
}

fn a_replaced_field_is_old_new_or_absent() {
    const OLD: u64 = 0x0101_0101_0101_0101;
    const NEW: u64 = 0x0202_0202_0202_0202;
    explore(1, || {
        let open = start(pool(2048, 4));
        let span = event::plain_span(&SPAN, &[Item::of(&Value::Unsigned(1))]);
        span.record("k", OLD);
        let session = open.session().clone();
        let reader = spawn(move || events(&snapshot(&session)));
        span.record("k", NEW);
        let seen = reader.join();
        assert!(matches!(seen[..], [Event { numbers: [1, OLD | NEW | 0], .. }]), "{seen:x?}");
        assert_eq!(events(&stop(open).0)[0].numbers, [1, NEW]);
    });
}

fn a_cell_that_another_thread_frees_is_lent_once() {
    explore(1, || {
        let begin = |number: u64| Interval::new(&SPAN, true, |fields| fields.put(Value::Unsigned(number)));
        let open = start(pool(1024, 8));
        let first = begin(1);
        let elsewhere = spawn(move || begin(2));
        first.end(None);
        // This gives the thread's spare cells to the recording.
        thread::give_exit_notice();
        elsewhere.join();
        begin(3);
        let seen: Vec<_> = events(&stop(open).0).iter().map(|event| (event.numbers[0], event.is_open)).collect();
        assert_eq!(seen, [(1, false), (2, true), (3, true)]);
    });
}

/// One thread is about to take the first of three free cells. Meanwhile another takes two, and gives the first back.
fn a_free_cell_goes_to_one_taker_and_is_empty() {
    explore(2, || {
        let pool = Arc::new(pool(512, 4));
        let all = [(); 3].map(|()| pool.take_cells(1, true).unwrap());
        all.into_iter().for_each(|index| pool.free_blob(index));
        let take = |pool: &Pool| {
            let index = pool.take_free_cells(1)?;
            assert_eq!(pool.cell(index).unwrap().len.load(Relaxed), 0);
            pool.cell(index).unwrap().len.store(1, Relaxed);
            Some(index)
        };
        let shared = pool.clone();
        let other = spawn(move || {
            let (first, second) = (take(&shared), take(&shared));
            shared.free_blob(first.unwrap());
            second
        });
        let mut taken = Vec::from_iter([take(&pool), other.join()].into_iter().flatten());
        taken.extend(std::iter::from_fn(|| take(&pool)));
        taken.sort_unstable();
        assert_eq!(taken, all);
    });
}

/// The second cell of a long span becomes the first of the next.
fn a_cell_that_leaves_its_chain_spoils_no_snapshot() {
    const LONG: [u8; DATA + 1] = [1; _];
    const SHORT: [u8; 1] = [2];
    explore(1, || {
        let pool = Arc::new(pool(512, 2));
        pool.publish(blob::SPAN, 0, |blob| blob.bytes(&LONG)).unwrap();
        let shared = pool.clone();
        let reader = spawn(move || Contents::of(&shared).unwrap());
        let first = (pool.geometry().block(0) / CELL) as u32;
        pool.cell(first).unwrap().stamp.store(0, Release);
        pool.free_blob(first);
        pool.publish(blob::SPAN, 0, |blob| blob.bytes(&SHORT)).unwrap();
        let seen = reader.join();
        assert_eq!(seen.damaged, 0);
        assert!(seen.blobs.iter().all(|blob| blob.bytes == LONG || blob.bytes == SHORT));
    });
}
