//! Where `tracing` spans sit: under their parents, among the frames of spawned futures, and behind the `profiling` facade.

use profiler::{TracingLayer, marker, task};
use support::Phase;
use tracing::{Instrument, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::Identity;
use tracing_subscriber::prelude::*;

use crate::task_tools::{start, workers};
use crate::tools::{finish, on_thread};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        spans_keep_their_parents,
        labels_sit_inside_their_spawned_futures,
        also_under_a_filter_and_other_layers,
        the_profiling_facade_names_functions_and_gives_frames,
    ]
}

fn spans_keep_their_parents() {
    tracing_subscriber::registry().with(TracingLayer::new()).init();
    start();
    let (runtime, top) = (workers(), info_span!("top").entered());
    drop(info_span!(parent: None, "orphan"));
    on_thread("other", || drop(info_span!(parent: &*top, "explicit")));
    let spawned = task!("task").wrap(async { async {}.instrument(info_span!("in task")).await });
    runtime.block_on(runtime.spawn(spawned.instrument(info_span!("spawned")))).unwrap();
    drop(top);
    let file = finish();
    for (child, parent) in [("explicit", "top"), ("spawned", "top"), ("task", "spawned"), ("in task", "task")] {
        assert_eq!(file.marker(child).data["@parent"], file.marker(parent).data["@id"], "{child}");
    }
    assert!(["top", "orphan"].iter().all(|name| file.marker(name).data.get("@parent").is_none()));
    assert_eq!(file.marker("in task").data["@task"], file.marker("task").data["@id"]);
    assert!(file.marker("spawned").data.get("@task").is_none());
}

fn check_labels_in_spawned_futures() {
    async fn handle() {
        marker!("in handle", stack: true);
        query().instrument(info_span!("inner")).await;
    }
    async fn query() {
        for _ in 0..2 {
            marker!("in query", stack: true);
            tokio::task::yield_now().await;
        }
    }
    start();
    let runtime = workers();
    runtime.block_on(runtime.spawn(handle().instrument(info_span!("outer")))).unwrap();
    let file = finish();
    let in_query = file.markers("in query").into_iter().map(|marker| (marker, "inner", "query"));
    for (marker, label, function) in in_query.chain([(file.marker("in handle"), "outer", "handle")]) {
        let names = marker.stack.names();
        let at = names.iter().position(|name| *name == label).unwrap();
        assert!(
            names[at - 1].contains(&format!("::{function}::")) && names[at + 1].contains("Instrumented"),
            "{names:#?}"
        );
    }
}

fn labels_sit_inside_their_spawned_futures() {
    tracing_subscriber::registry().with(TracingLayer::new()).init();
    check_labels_in_spawned_futures();
}

fn also_under_a_filter_and_other_layers() {
    let layer = TracingLayer::new().with_filter(LevelFilter::INFO);
    tracing_subscriber::registry().with(layer).with(Identity::new()).with(Identity::new()).init();
    check_labels_in_spawned_futures();
}

fn the_profiling_facade_names_functions_and_gives_frames() {
    fn physics() {
        profiling::function_scope!();
        marker!("step", stack: true);
    }
    fn draw() {
        profiling::function_scope!("main pass");
    }
    tracing_subscriber::registry().with(TracingLayer::new()).init();
    start();
    for _ in 0..4 {
        physics();
        draw();
        profiling::finish_frame!();
    }
    let file = finish();
    let [physics, draw] = [std::any::type_name_of_val(&physics), std::any::type_name_of_val(&draw)];
    assert!(file.markers(physics).len() == 4 && file.markers("function_scope").is_empty());
    assert!(file.markers(draw).len() == 4 && file.markers(draw)[0].data["tag"] == "main pass");
    assert!(file.markers("step")[0].stack.iter().any(|frame| frame.address.is_none() && frame.function == physics));
    let frames = file.markers("frame");
    assert!(frames.len() == 3 && frames.iter().all(|frame| frame.phase == Phase::Interval));
    assert!(frames[0].start < file.markers(physics)[1].start && file.markers(draw)[1].end < frames[0].end);
}
