//! `stop`, and the next `start`, against a writer. The machine fails a run that touches an unmapped recording.

use crate::event;
use crate::machine::explore;
use crate::machine::threads::spawn;
use crate::os::barrier;
use crate::recording::session::Takes;
use crate::sync::Rank;
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        stop_never_unmaps_under_the_fast_path,
        nor_without_membarrier,
        nor_as_the_fences_are_dropped,
        a_pause_holds_although_a_span_ends,
        nor_under_a_threads_first_event,
        a_restart_gives_an_event_to_one_recording,
        a_span_ends_in_no_recording_but_its_own,
        stop_finds_a_deferred_event_once,
    ]
}

fn stop_against_a_bare_marker() {
    let open = start(pool(256, 4));
    event::bare_marker(&BARE);
    let stopper = spawn(move || stop(open).0.stats().kept());
    event::bare_marker(&BARE);
    assert!(matches!(stopper.join(), 1 | 2));
}

fn stop_never_unmaps_under_the_fast_path() {
    explore(3, stop_against_a_bare_marker);
}

fn nor_without_membarrier() {
    barrier::IS_REFUSED.set(true);
    explore(3, stop_against_a_bare_marker);
}

fn nor_as_the_fences_are_dropped() {
    explore(2, || {
        let open = start_with_fences(pool(256, 4));
        event::bare_marker(&BARE);
        let session = open.session().clone();
        let helper = spawn(move || session.drop_fences(barrier::prepare));
        let stopper = spawn(move || {
            let closed = open.close();
            helper.join();
            drop(closed);
        });
        event::bare_marker(&BARE);
        event::bare_marker(&BARE);
        stopper.join();
    });
}

/// The end of the span clears the flags of the lease, among them the one that the pause has set.
fn a_pause_holds_although_a_span_ends() {
    explore(2, || {
        let open = start(pool(512, 4));
        event::bare_marker(&BARE);
        let span = event::bare_span(&SPAN);
        let pauser = spawn(move || (open.set(Takes::Nothing), open).1);
        drop(span);
        let open = pauser.join();
        event::bare_marker(&BARE);
        assert_eq!(stop(open).0.stats().kept(), 2);
    });
}

fn nor_under_a_threads_first_event() {
    explore(2, || {
        let open = start(pool(256, 4));
        numbered(1);
        let writer = spawn(|| numbered(2));
        let (profile, closed) = stop(open);
        writer.join();
        assert!(matches!(numbers(&profile)[..], [1] | [1, 2]));
        assert!(closed.is_none_or(|mut closed| closed.has_no_writers()));
    });
}

fn a_restart_gives_an_event_to_one_recording() {
    explore(2, || {
        let open = start(pool(256, 4));
        numbered(1);
        let control = spawn(move || (stop(open), start(pool(256, 4))));
        numbered(2);
        let ((first, _closed), open) = control.join();
        numbered(3);
        let (first, second) = (numbers(&first), numbers(&stop(open).0));
        assert!(matches!((&first[..], &second[..]), ([1] | [1, 2], [3]) | ([1], [2, 3])), "{first:?}, {second:?}");
    });
}

fn a_span_ends_in_no_recording_but_its_own() {
    explore(2, || {
        let open = start(pool(512, 4));
        numbered(1);
        let span = event::bare_span(&SPAN);
        let control = spawn(move || (stop(open), start(pool(512, 4))));
        drop(span);
        let ((first, _closed), open) = control.join();
        assert_eq!((events(&first).len(), events(&stop(open).0).len()), (2, 0));
    });
}

fn stop_finds_a_deferred_event_once() {
    explore(2, || {
        let open = start(pool(512, 4));
        numbered(1);
        // As in a callback that is still running when `stop` has returned.
        let _lock = crate::thread::current().unwrap().held.hold(Rank::Thread).unwrap();
        numbered(2);
        let stopper = spawn(move || stop(open));
        numbered(3);
        let (profile, _closed) = stopper.join();
        assert!(matches!(numbers(&profile)[..], [1, 2] | [1, 2, 3]));
        assert!(matches!(profile.stats().deferred(), 1 | 2));
    });
}
