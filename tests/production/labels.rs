//! The span names and trace ids of samples.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::time::Duration;

use axum::routing::get;
use profiler::{TowerLayer, scope, task};
use tracing_subscriber::layer::SubscriberExt;

use crate::pprof::{Pprof, Sample, sum};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        requests_that_overlap_keep_their_routes_and_traces,
        spans_give_their_names_and_trace_ids,
        requests_within_one_task_are_never_confused,
        endless_names_make_few_series,
    ]
}

const FIRST: &str = "11111111111111111111111111111111";
const SECOND: &str = "22222222222222222222222222222222";

#[inline(never)]
fn first_work() {
    black_box(spin(30.0 * MS));
}

#[inline(never)]
fn second_work() {
    black_box(spin(30.0 * MS));
}

#[inline(never)]
fn third_work() {
    black_box(spin(30.0 * MS));
}

async fn in_turns(work: fn()) {
    for _ in 0..8 {
        work();
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
}

/// The span names and trace ids of the samples that were running in `function`.
fn labels_in(windows: &[Pprof], function: &str) -> Vec<(Option<String>, Option<String>)> {
    let is_in_it = |sample: &&Sample| sample.has(function) && sample.values[0] > 0;
    let samples = windows.iter().flat_map(|window| &window.samples).filter(is_in_it);
    let labels =
        samples.map(|sample| (sample.labels.get("span_name").cloned(), sample.labels.get("trace_id").cloned()));
    Vec::from_iter(BTreeSet::from_iter(labels))
}

#[track_caller]
fn assert_labels(windows: &[Pprof], function: &str, name: Option<&str>, trace_id: Option<&str>) {
    assert_eq!(labels_in(windows, function), [(name.map(Into::into), trace_id.map(Into::into))], "{function}");
}

fn requests_that_overlap_keep_their_routes_and_traces() {
    start(short_windows());
    let app = axum::Router::new()
        .route("/first/{id}", get(|| in_turns(first_work)))
        .route("/second", get(|| in_turns(second_work)))
        .route("/third", get(async || (third_work(), let_a_window_pass(), third_work()).0));
    let runtime = runtime();
    let port = serve(&runtime, app.layer(TowerLayer::new()));
    let_a_window_pass();
    let request =
        |(path, trace)| send(port, path, &format!("Host: a\r\ntraceparent: 00-{trace}-1234567812345678-01\r\n"));
    let streams = [("GET /first/7", FIRST), ("GET /second", SECOND), ("GET /third", "junk")].map(request);
    assert_eq!(streams.map(|stream| Reply::read(stream).status), [200; 3]);
    stop();
    let windows = windows_in(FOLDER);
    assert_labels(&windows, "first_work", Some("/first/{id}"), Some(FIRST));
    assert_labels(&windows, "second_work", Some("/second"), Some(SECOND));
    assert_labels(&windows, "third_work", Some("/third"), None);
    let is_firsts = |it: &Sample| it.label("span_name") == Some("/first/{id}") && it.label("trace_id") == Some(FIRST);
    assert_eq!(sum(&windows, "task_waits", is_firsts), 8.0);
}

fn spans_give_their_names_and_trace_ids() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(profiler::TracingLayer::new()))
        .unwrap();
    start(short_windows().window(NEVER));
    for _ in 0..5 {
        {
            scope!("job", trace_id = FIRST);
            (0..100).for_each(|_| drop(profiler::span!("other", trace_id = SECOND)));
            scope!("step");
            first_work();
        }
        tracing::info_span!("traced", trace_id = SECOND).in_scope(second_work);
        third_work();
    }
    stop();
    let windows = windows_in(FOLDER);
    assert_labels(&windows, "first_work", Some("job"), Some(FIRST));
    assert_labels(&windows, "second_work", Some("traced"), Some(SECOND));
    assert_labels(&windows, "third_work", None, None);
}

fn requests_within_one_task_are_never_confused() {
    start(short_windows().window(NEVER));
    let request = |trace_id: &str, work| task!("request", route = "/same", trace_id).wrap(in_turns(work));
    runtime().block_on(task!("connection").wrap(async {
        tokio::join!(request(FIRST, first_work), request(SECOND, second_work));
        request(SECOND, third_work).await;
    }));
    stop();
    let windows = windows_in(FOLDER);
    for (function, own) in [("first_work", FIRST), ("second_work", SECOND)] {
        let labels = labels_in(&windows, function);
        assert!(labels.contains(&(Some("/same".into()), None)), "{labels:?}");
        assert!(labels.iter().all(|(_, trace_id)| trace_id.as_deref().is_none_or(|it| it == own)), "{labels:?}");
    }
    assert_labels(&windows, "third_work", Some("/same"), Some(SECOND));
}

fn endless_names_make_few_series() {
    start(short_windows().window(NEVER).listen("127.0.0.1:0"));
    for number in 0..500 {
        let name = format!("user {number}");
        scope!(&name);
        drop(black_box(Vec::<u8>::with_capacity(64 << 20)));
    }
    let totals = crate::tools::get("allocs").pprof();
    assert_eq!(["user ", "[other spans]"].map(|name| totals.sum("alloc_objects", |it| it.has(name))), [256.0, 244.0]);
    stop();
    let windows = windows_in(FOLDER);
    let names = BTreeSet::from_iter(windows[0].samples.iter().filter_map(|sample| sample.label("span_name")));
    assert!(names.contains("[other]") && (100..=129).contains(&names.len()), "{names:?}");
    assert_eq!(sum(&windows, "alloc_objects", |sample| sample.has("user ")), 500.0);
}
