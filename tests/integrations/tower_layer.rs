//! `TowerLayer`.
#![forbid(unsafe_code)]

use std::io::{Read, Write};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{Request, Response, StatusCode};
use profiler::TowerLayer;
use serde_json::{Value, json};
use support::{Marker, ProfileFile};
use tower_layer::Layer;
use tower_service::Service;

use crate::task_tools::{config, poll, start, workers};
use crate::tools::{allocations_in, finish};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        an_axum_request_is_a_task_with_its_route_and_nothing_private,
        only_a_valid_traceparent_is_recorded,
        other_services_have_their_path_and_their_failures,
        a_request_from_before_the_recording_keeps_its_status_apart,
        a_slow_or_cancelled_request_fires_a_trigger,
        an_outlier_of_its_own_route_fires_a_trigger,
    ]
}

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn own_fields(request: &Marker) -> Value {
    let is_own = |key: &str| ["method", "route", "status", "trace_id", "grpc_status", "failed"].contains(&key);
    request
        .data
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| is_own(key))
        .map(|(k, v)| (k.clone(), v.clone()))
        .collect()
}

fn an_axum_request_is_a_task_with_its_route_and_nothing_private() {
    start();
    let handler = async || (tokio::task::yield_now().await, StatusCode::IM_A_TEAPOT).1;
    let (runtime, routes) = (workers(), Router::new().route("/user/{name}", get(handler)).layer(TowerLayer::new()));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    runtime.spawn(axum::serve(listener, routes).into_future());
    let headers = format!("cookie: {}\r\ntraceparent: 00-{TRACE_ID}-00f067aa0ba902b7-01", "secret".to_uppercase());
    write!(client, "GET /user/SECRET?token=SECRET HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
    client.read_to_end(&mut Vec::new()).unwrap();

    let file = finish();
    let request = file.marker("request");
    assert_eq!(
        own_fields(request),
        json!({"method": "GET", "route": "/user/{name}", "status": 418, "trace_id": TRACE_ID})
    );
    assert!(request.category == "HTTP" && file.marker("task awaits").data["@task"] == request.data["@id"]);
    assert!(!file.json.to_string().contains("SECRET"));
}

/// Answers with what the request's body gives.
#[derive(Clone)]
struct Echo;

impl<F: Future<Output = Result<Response<()>, ()>>> Service<Request<F>> for Echo {
    type Response = Response<()>;
    type Error = ();
    type Future = F;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<F>) -> F {
        request.into_body()
    }
}

async fn answer_after(time: Duration) -> Result<Response<()>, ()> {
    std::thread::sleep(time);
    Ok(Response::new(()))
}

fn serve<F: Future<Output = Result<Response<()>, ()>>>(layer: &TowerLayer, request: http::Result<Request<F>>) {
    _ = poll(pin!(layer.layer(Echo).call(request.unwrap())));
}

fn only_a_valid_traceparent_is_recorded() {
    start();
    let invalid = [
        "password".to_owned(),
        format!("00-{}-00f067aa0ba902b7-01", "0".repeat(32)),
        format!("00-{}-00f067aa0ba902b7-01", "z".repeat(32)),
        format!("ff-{TRACE_ID}-00f067aa0ba902b7-01"),
        format!("00-{TRACE_ID}"),
    ];
    for header in invalid.iter().chain([&format!("01-{TRACE_ID}-00f067aa0ba902b7-01-later")]) {
        serve(&TowerLayer::new(), Request::get("/").header("traceparent", header).body(answer_after(Duration::ZERO)));
    }
    let file = finish();
    let ids = Vec::from_iter(file.markers("request").iter().map(|request| request.data["trace_id"].as_str()));
    assert_eq!(ids, [None, None, None, None, None, Some(TRACE_ID)]);
    assert!(file.markers("request").iter().all(|request| request.data["status"] == 200));
}

fn other_services_have_their_path_and_their_failures() {
    start();
    let not_found = async { Ok(Response::builder().header("grpc-status", 5).body(()).unwrap()) };
    serve(&TowerLayer::new(), Request::post("/shop.v1.Carts/Get?key=1").body(not_found));
    let (layer, failing) = (TowerLayer::new(), Request::put("/broken").body(async { Err(()) }));
    assert_eq!(allocations_in(|| serve(&layer, failing)), 0);
    let file = finish();
    let expected = [
        json!({"method": "POST", "route": "/shop.v1.Carts/Get", "status": 200, "grpc_status": 5}),
        json!({"method": "PUT", "route": "/broken", "failed": true}),
    ];
    assert_eq!(Vec::from_iter(file.markers("request").into_iter().map(own_fields)), expected);
}

fn a_request_from_before_the_recording_keeps_its_status_apart() {
    let pause_and_answer = async { (profiler::pause().unwrap(), answer_after(Duration::ZERO).await).1 };
    let future = TowerLayer::new().layer(Echo).call(Request::new(pause_and_answer));
    start();
    assert!(poll(pin!(future)).is_ready());
    assert_eq!(own_fields(finish().marker("request")), json!({"status": 200}));
}

fn a_slow_or_cancelled_request_fires_a_trigger() {
    profiler::start(config().trigger_folder("triggers").trigger_after(Duration::ZERO)).unwrap();
    let [patient, hasty] =
        [Duration::from_secs(3600), Duration::from_millis(1)].map(|it| TowerLayer::new().trigger_above(it));
    serve(&patient, Request::get("/patient").body(answer_after(Duration::from_millis(2))));
    serve(&hasty, Request::get("/hasty").body(answer_after(Duration::from_millis(2))));
    let hang = async { (answer_after(Duration::from_millis(2)).await, std::future::pending().await).1 };
    serve(&hasty, Request::get("/hung").body(hang));
    let file = finish();
    let (triggers, requests) = (file.markers("Trigger"), file.markers("request"));
    assert!(
        triggers.len() == 2
            && triggers[0].data["reason"] == format!("slow request @id={}", requests[1].data["@id"])
            && requests[2].data["cancelled"] == true
    );
    let saved = ProfileFile::read(std::fs::read_dir("triggers").unwrap().next().unwrap().unwrap().path());
    assert_eq!(own_fields(saved.markers("request")[1]), json!({"method": "GET", "route": "/hasty", "status": 200}));
}

fn an_outlier_of_its_own_route_fires_a_trigger() {
    start();
    let layer = TowerLayer::new().trigger_on_outliers();
    let request = |path: &str, ms| serve(&layer, Request::get(path).body(answer_after(Duration::from_millis(ms))));
    // Paths that differ only in an id are one route, and rare ones do not push that out.
    for n in 0..3000 {
        request(&format!("/quick/{n}"), 0);
        request(&format!("/scan/{n}.php"), 0);
    }
    (0..100).for_each(|_| request("/slow", 20));
    profiler::marker!("trained");
    for (path, ms) in [("/slow", 20), ("/new", 200), ("/quick/7", 200)] {
        request(path, ms);
    }
    let file = finish();
    let (trained, requests) = (file.marker("trained").start, file.markers("request"));
    let triggers = Vec::from_iter(file.markers("Trigger").into_iter().filter(|trigger| trigger.start > trained));
    let [.., usual, _, outlier] = requests[..] else { panic!("too few requests") };
    // A busy machine can make the usual one an outlier too.
    assert!(triggers.len() == 1 || (triggers.len() == 2 && usual.end - usual.start > 64.0), "{triggers:?}");
    assert!(
        triggers
            .last()
            .is_some_and(|it| it.start >= outlier.end && it.data["reason"].to_string().contains("outlier request"))
    );
}
