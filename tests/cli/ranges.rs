//! `--from` and `--to`

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::report::assert_line;
use crate::{columns, fails, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![ranges_that_meet_hold_all_time_once, markers_that_reach_into_a_range_count_whole, bad_ranges]
}

fn phases() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.then("main|load", 300.0).then("main|read|[blocked]", 400.0).then("main|save", 300.0);
    fixture
}

fn ranges_that_meet_hold_all_time_once() {
    phases().save("p.json");
    let times = |range: &str| {
        columns(&json(&format!("report p.json --time wall {range}"))["functions"], &["function", "self_ms"])
    };
    assert_eq!(times("--to 250ms"), json!([["load", 250.0]]));
    assert_eq!(times("--from 250ms --to 0.6s"), json!([["read", 300.0], ["load", 50.0]]));
    assert_eq!(times("--from 600ms --to 1h"), json!([["save", 300.0], ["read", 100.0]]));
    let middle = text("report p.json --from 250ms --to 0.6s");
    assert_line(&middle, "small: 350 ms from 250 ms, threads: 1, samples: 2");
    assert_line(&middle, "300 ms 300 ms 300 ms main (7) read");
    assert_eq!(text("convert p.json --to folded --from 250ms --until 750ms"), "main;load 50000\nmain;save 50000\n");
}

fn markers_that_reach_into_a_range_count_whole() {
    let mut fixture = phases();
    fixture.marker("before", 1, (10.0, 90.0), Value::Null).marker("across", 1, (50.0, 900.0), Value::Null);
    fixture.marker("within", 0, (150.0, 0.0), Value::Null).marker("after", 0, (250.0, 0.0), Value::Null);
    for (start, end) in [(20.0, 30.0), (80.0, 120.0)] {
        fixture.marker("paired", 2, (start, 0.0), Value::Null).marker("paired", 3, (0.0, end), Value::Null);
    }
    fixture.marker("only ended", 3, (0.0, 50.0), Value::Null).save("p.json");
    let markers = columns(&json("report p.json --from 100ms --to 200ms")["markers"], &["name", "count", "max_ms"]);
    assert_eq!(markers, json!([["across", 1, 850.0], ["paired", 1, 40.0], ["within", 1, null]]));
    assert_eq!(json("report p.json --from 100ms --slowest paired")["count"], 1);
    assert_line(&text("report p.json --from 100ms --slowest before"), "No marker named before matches.");
}

fn bad_ranges() {
    phases().save("p.json");
    fails("report p.json --from 2s", 1, "outside the profile, which is from 0 ms to 1.00 s");
    fails("report p.json --from 0.5s --to 100ms", 2, "ends before it begins");
    fails("report p.json --from 5", 2, "a time such as");
}
