//! Markers grouped, filtered and sorted by a field, and the units of figures.

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::report::assert_line;
use crate::{columns, fails, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![grouped_by_a_field, filtered_by_a_field, sorted_by_a_field, figures_have_their_units]
}

fn requests() {
    let mut fixture = Fixture::new();
    fixture
        .schema("Request", &[("route", "string"), ("status", "integer"), ("size", "bytes"), ("busy", "microseconds")]);
    for (route, status, size, ms) in
        [("/a", 200, 2048, 10.0), ("/b", 500, 10, 40.0), ("/a", 200, 300, 20.0), ("/a", 404, 70_000, 5.0)]
    {
        let data = json!({ "type": "Request", "route": route, "status": status, "size": size, "busy": 1500 });
        fixture.marker("request", 1, (0.0, ms), data);
    }
    fixture.marker("request", 1, (0.0, 1.0), Value::Null).marker("tick", 0, (1.0, 0.0), Value::Null);
    // Only its start has fields.
    fixture.marker("job", 2, (0.0, 0.0), json!({ "type": "Request", "status": 500 }));
    fixture.marker("job", 3, (0.0, 7.0), Value::Null).save("p.json");
}

fn grouped_by_a_field() {
    requests();
    let groups = |options: &str| {
        columns(&json(&format!("report p.json {options}"))["markers"], &["name", "value", "count", "total_ms"])
    };
    #[rustfmt::skip]
    assert_eq!(groups("--group-by route"), json!([
        ["request", "/b", 1, 40.0], ["request", "/a", 3, 35.0], ["request", "(none)", 1, 1.0],
    ]));
    assert_eq!(groups("--group-by status --marker job"), json!([["job", "500", 1, 7.0]]));
    assert_eq!(groups("--group-by route --where status<300"), json!([["request", "/a", 2, 30.0]]));
    assert_line(&text("report p.json --group-by route"), "3 35.0 ms 10.0 ms 20.0 ms 20.0 ms request route=/a");
    fails("report p.json --group-by rout", 1, "the field rout; there are busy, route, size, status");
    fails("report p.json --group-by route --marker tick", 1, "the field route, or any other");
}

fn filtered_by_a_field() {
    requests();
    for (conditions, durations) in [
        ("route=/a", json!([[20.0], [10.0], [5.0]])),
        ("route=/a --where status!=200", json!([[5.0]])),
        ("status>404", json!([[40.0]])),
        ("status>=404", json!([[40.0], [5.0]])),
        ("size<300", json!([[40.0]])),
        ("size<=300", json!([[40.0], [20.0]])),
        ("route=/a=b", json!([])),
    ] {
        let listed = json(&format!("report p.json --slowest request --where {conditions}"));
        assert_eq!(columns(&listed["markers"], &["duration_ms"]), durations, "{conditions}");
    }
    let failed = columns(&json("report p.json --where status=500")["markers"], &["name", "total_ms"]);
    assert_eq!(failed, json!([["request", 40.0], ["job", 7.0]]));
    assert_line(&text("report p.json --where status=418"), "No marker matches.");
    fails("report p.json --where state=500", 1, "the field state");
    fails("report p.json --where size>1KiB", 2, "a plain number");
    fails("report p.json --where status", 2, "KEY=VALUE");
}

fn sorted_by_a_field() {
    requests();
    let order = |options: &str| {
        columns(&json(&format!("report p.json --marker request {options}"))["markers"], &["duration_ms"])
    };
    assert_eq!(order("--sort-by size"), json!([[5.0], [10.0], [20.0], [40.0], [1.0]]));
    assert_eq!(order("--sort-by size -n 1"), json!([[5.0]]));
    assert_eq!(order("--sort-by route"), json!([[20.0], [10.0], [5.0], [40.0], [1.0]]));
    fails("report p.json --marker request --sort-by sise", 1, "the field sise");
    fails("report p.json --sort-by size", 2, "--slowest");
}

fn figures_have_their_units() {
    requests();
    let listed = text("report p.json --slowest request");
    assert_line(&listed, "10.0 ms 0.000000 s main (7) busy=1.50 ms route=/a size=2.00 KiB status=200");
    assert_line(&text("report p.json"), "3 3/s sent");
}
