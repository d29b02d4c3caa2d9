//! `TracingLayer`.

use std::fmt;
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, Waker};

use profiler::{TracingLayer, marker};
use serde_json::json;
use support::{Marker, Phase};
use tracing::{Instrument, Level, field, info, info_span, warn, warn_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::Identity;
use tracing_subscriber::prelude::*;

use crate::tools::{allocations_in, finish, on_thread, record, snapshot, start};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        fields_keep_their_types,
        stacks_start_at_the_chosen_level_and_end_in_the_caller,
        entered_spans_label_stacks_in_any_order,
        instrumented_tokio_tasks_get_an_interval_each,
        threads_share_a_span,
        an_exit_leaves_alone_the_label_that_has_its_old_cell,
        another_thread_exits_a_span_and_records_nothing,
        another_thread_exits_a_span_from_before_the_recording,
        a_field_that_is_recorded_again_takes_no_more_room,
        spans_of_an_earlier_recording_only_label,
        a_second_subscriber_is_refused_and_a_filter_is_obeyed,
        a_field_may_record_or_panic,
        many_spans_are_open_at_once,
        the_layer_does_not_allocate,
    ]
}

fn install() {
    tracing_subscriber::registry().with(TracingLayer::new().stacks_from(Level::WARN)).init();
}

fn labels(marker: &Marker) -> Vec<&str> {
    marker.stack.iter().filter(|frame| frame.address.is_none()).map(|frame| frame.function.as_str()).collect()
}

fn fields_keep_their_types() {
    install();
    let file = record(|| {
        let span = info_span!("query", late = field::Empty, table = "users", rows = 0, never = field::Empty).entered();
        let error: &dyn std::error::Error = &fmt::Error;
        info!(target: "db", count = 3u64, delta = -4, share = 0.5, hit = true, plan = ?[1], error, "took {}", 2);
        tracing::event!(name: "named", Level::DEBUG, big = u128::MAX);
        span.record("late", 1.5).record("rows", 9);
    });
    let expected = json!({
        "level": "INFO", "message": "took 2", "count": 3, "delta": -4, "share": 0.5, "hit": true, "plan": "[1]",
        "error": fmt::Error.to_string(),
    });
    let (event, span) = (file.marker("db"), file.marker("query"));
    assert_eq!((&event.data, event.category.as_str()), (&expected, "tracing"));
    assert!(event.schema["description"].as_str().unwrap().starts_with(file!()));
    assert_eq!(file.marker("named").data["big"], u128::MAX.to_string());
    let (busy, id) = (&span.data["busy"], &span.data["@id"]);
    assert_eq!(span.data, json!({"late": 1.5, "table": "users", "rows": 9, "entered": 1, "busy": busy, "@id": id}));
    assert!(span.start <= event.start && event.start <= span.end);
}

fn stacks_start_at_the_chosen_level_and_end_in_the_caller() {
    #[inline(never)]
    fn caller() {
        info!(target: "info", "");
        warn!(target: "warn", "");
        tracing::error!(target: "error", "");
        drop(warn_span!("span"));
    }
    install();
    let file = record(caller);
    assert!(file.marker("info").stack.is_empty());
    for name in ["warn", "error", "span"] {
        let stack = &file.marker(name).stack;
        assert!(stack[0].function.contains("::caller") && !stack.is_cut(), "{stack:?}");
    }
}

fn entered_spans_label_stacks_in_any_order() {
    #[inline(never)]
    fn owner() {
        let (outer, inner) = (info_span!("outer"), info_span!("inner"));
        marker!("not yet", stack: true);
        let (outer, inner) = (outer.enter(), inner.enter());
        callee();
        drop(outer);
        marker!("inner alone", stack: true);
        drop(inner);
        marker!("no more", stack: true);
    }
    #[inline(never)]
    fn callee() {
        marker!("both", stack: true);
    }
    install();
    let file = record(owner);
    let stack = &file.marker("both").stack;
    assert_eq!(
        ["callee", "owner", "inner", "outer"].map(|name| stack.position(name)),
        [0, 1, 2, 3].map(Some),
        "{stack:?}"
    );
    assert_eq!(labels(file.marker("inner alone")), ["inner"]);
    assert!(labels(file.marker("not yet")).is_empty() && labels(file.marker("no more")).is_empty());
}

fn instrumented_tokio_tasks_get_an_interval_each() {
    install();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let file = record(|| {
        let work = |n: u64| async move {
            tokio::task::yield_now().await;
            warn!(target: "working", n);
        };
        let tasks: Vec<_> = (0..100).map(|n| runtime.spawn(work(n).instrument(info_span!("request", n)))).collect();
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        drop(runtime);
    });
    let requests = file.main_thread().markers("request");
    assert_eq!((requests.len(), file.markers("working").len()), (100, 100));
    for event in file.markers("working") {
        let request = requests[event.data["n"].as_u64().unwrap() as usize];
        assert!(request.start <= event.start && event.start <= request.end && request.data["n"] == event.data["n"]);
        assert!(request.data["entered"].as_u64() >= Some(2));
        assert_eq!(labels(event), ["request"]);
    }
}

fn another_thread_exits_a_span_and_records_nothing() {
    install();
    let file = record(|| {
        let span = info_span!("moved", n = field::Empty);
        let entered = span.enter();
        on_thread("other", || (span.record("n", None::<u8>), drop(entered)));
        marker!("after", stack: true);
    });
    assert!(labels(file.marker("after")).is_empty());
    assert_eq!(file.marker("moved").data["entered"], 1);
}

fn another_thread_exits_a_span_from_before_the_recording() {
    tracing_subscriber::registry().with(TracingLayer::new()).with(Identity::new()).init();
    let span = info_span!("moved");
    let file = record(|| {
        let entered = span.enter();
        marker!("inside", stack: true);
        on_thread("other", || drop(entered));
        marker!("after", stack: true);
    });
    assert_eq!(["inside", "after"].map(|name| labels(file.marker(name))), [vec!["moved"], vec![]]);
}

fn an_exit_leaves_alone_the_label_that_has_its_old_cell() {
    install();
    let file = record(|| {
        let (span, task) = (info_span!("reentered"), profiler::task!("outer", n = 1));
        drop(span.enter());
        profiler::pause().unwrap();
        let entered_without_label = span.enter();
        profiler::resume().unwrap();
        let work = task.wrap(async {
            drop(entered_without_label);
            marker!("after the exit", stack: true);
        });
        assert!(pin!(work).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    });
    assert_eq!(labels(file.marker("after the exit")), ["outer"]);
}

fn threads_share_a_span() {
    install();
    let file = record(|| {
        let (span, both_in) = (info_span!("shared", last = field::Empty), Barrier::new(2));
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let _entered = span.enter();
                    both_in.wait();
                    (0..=20_000).for_each(|n| _ = span.record("last", n));
                    marker!("inside", stack: true);
                });
            }
        });
        span.record("last", "final");
    });
    assert_eq!(
        (&file.marker("shared").data["entered"], &file.marker("shared").data["last"]),
        (&2.into(), &"final".into())
    );
    assert!(file.markers("inside").into_iter().map(labels).eq([["shared"]; 2]));
}

fn a_field_that_is_recorded_again_takes_no_more_room() {
    install();
    start();
    let ours = profiler::span!("ours", first = 1);
    let theirs = info_span!("theirs", first = 1, once = field::Empty, n = field::Empty, text = field::Empty);
    ours.record("once", 0.5);
    theirs.record("once", 0.5);
    let text = |n: usize| "x".repeat(n % 200);
    std::thread::scope(|scope| {
        // A snapshot shows no field half replaced.
        let snapshots = scope.spawn(|| {
            for file in (0..10).map(|_| snapshot()) {
                for data in ["ours", "theirs"].map(|name| &file.marker(name).data) {
                    assert!(data["first"] == 1 && data["text"].as_str().unwrap_or("").bytes().all(|byte| byte == b'x'));
                }
            }
        });
        for n in (0..).take_while(|n| *n < 20_000 || !snapshots.is_finished()).chain([199]) {
            ours.record("n", n);
            ours.record("text", text(n));
            theirs.record("n", n).record("text", text(n));
        }
    });
    drop((ours, theirs));
    let file = finish();
    for data in ["ours", "theirs"].map(|name| &file.marker(name).data) {
        assert_eq!(json!([data["first"], data["once"], data["n"], data["text"]]), json!([1, 0.5, 199, text(199)]));
    }
}

fn spans_of_an_earlier_recording_only_label() {
    // Between recordings, only another layer keeps spans on.
    tracing_subscriber::registry().with(TracingLayer::new()).with(Identity::new()).init();
    let before = info_span!("before");
    start();
    let (entered, idle) = (info_span!("entered").entered(), info_span!("idle", n = 1));
    assert_eq!(snapshot().marker("idle").phase, Phase::Start);
    assert_eq!(finish().marker("entered").phase, Phase::Start);

    start();
    let fresh = info_span!("fresh", n = 2).entered();
    idle.record("n", 3);
    drop(entered);
    before.in_scope(|| idle.in_scope(|| marker!("inside", stack: true)));
    drop((before, idle));
    profiler::pause().unwrap();
    drop(fresh);
    profiler::resume().unwrap();
    marker!("after", stack: true);
    let file = finish();
    assert_eq!(labels(file.marker("inside")), ["idle", "before", "fresh"]);
    assert!(labels(file.marker("after")).is_empty());
    assert_eq!((file.marker("fresh").phase, &file.marker("fresh").data["n"]), (Phase::Interval, &2.into()));
    assert!(["before", "entered", "idle"].iter().all(|name| file.markers(name).is_empty()));
}

fn a_second_subscriber_is_refused_and_a_filter_is_obeyed() {
    tracing_subscriber::registry().with(TracingLayer::new().with_filter(LevelFilter::INFO)).init();
    assert!(tracing_subscriber::registry().with(TracingLayer::new()).try_init().is_err());
    let file = record(|| {
        info_span!("wanted").in_scope(|| info!(target: "once", ""));
        tracing::debug_span!("unwanted").in_scope(|| tracing::debug!(target: "unwanted", ""));
    });
    assert_eq!(["wanted", "once", "unwanted"].map(|name| file.markers(name).len()), [1, 1, 0]);
}

fn a_field_may_record_or_panic() {
    struct Runs(fn());
    impl fmt::Debug for Runs {
        fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
            self.0();
            out.write_str("ran")
        }
    }
    install();
    start();
    drop(info_span!("outer", field = ?Runs(|| info_span!("nested").in_scope(|| warn!(target: "inner", "")))));
    let panics = Runs(|| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(|| drop(info_span!("lost", field = ?panics))).is_err());
    drop(info_span!("later"));
    let profile = profiler::stop().unwrap();
    assert_eq!(profile.stats().dropped(), 1);
    profile.save("p.json").unwrap();
    let file = support::ProfileFile::read("p.json");
    assert_eq!(file.marker("outer").data["field"], "ran");
    assert_eq!(labels(file.marker("inner")), ["nested"]);
    assert_eq!(["nested", "lost", "later"].map(|name| file.markers(name).len()), [1, 0, 1]);
}

fn many_spans_are_open_at_once() {
    install();
    start();
    let open = || (0..20_000).map(|_| info_span!("open")).collect::<Vec<_>>();
    drop([open(), on_thread("one", open), std::thread::spawn(open).join().unwrap()]);
    assert_eq!(profiler::stop().unwrap().stats().kept(), 60_000);
}

fn the_layer_does_not_allocate() {
    let work = || warn_span!("span", n = 1).in_scope(|| warn!(target: "event", "{}", 1));
    install();
    // The registry allocates on first use.
    record(work);
    let file = record(|| assert_eq!(allocations_in(work), 0));
    assert_eq!(labels(file.marker("event")), ["span"]);
}
