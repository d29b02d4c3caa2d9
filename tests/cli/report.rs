//! `profiler report`

use serde_json::{Value, json};

use crate::fixture::{Fixture, server};
use crate::{columns, fails, json, native, profiler, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        functions_by_self_and_total_time,
        time_off_the_cpu_is_kept_apart,
        the_call_tree,
        names_are_shortened_to_fit,
        the_tree_folds_the_standard_library,
        the_longest_wait_in_each_place,
        many_short_waits_are_listed_too,
        marker_percentiles,
        an_outlier_is_one_of_five_finished_intervals,
        starts_and_ends_pair_up,
        the_slowest_markers,
        by_thread,
        by_cpu,
        losses_and_warnings,
        annotate_lines_and_instructions,
        annotate_never_shows_another_build,
    ]
}

fn times(functions: &Value) -> Value {
    columns(functions, &["function", "self_ms", "total_ms"])
}

/// Asserts that a line of `text` has these words.
#[track_caller]
pub fn assert_line(text: &str, words: &str) {
    assert!(text.lines().any(|line| line.split_whitespace().eq(words.split(' '))), "no {words:?} in:\n{text}");
}

fn functions_by_self_and_total_time() {
    server().save("p.json");
    // `walk` recurses, and one of its samples ends in a span's label.
    let by_self = json!([["next_token", 40.0, 40.0], ["parse", 35.0, 75.0], ["walk", 25.0, 25.0]]);
    assert_eq!(times(&json("report p.json")["functions"]), by_self);
    let report = json("report p.json --sort total --limit 3");
    assert_eq!(
        times(&report["functions"]),
        json!([["parse", 35.0, 75.0], ["main", 0.0, 75.0], ["request", 0.0, 50.0]])
    );
    assert_eq!(report["omitted_functions"], 4);
    assert_line(&text("report p.json"), "35.0% 35.0 ms 75.0% 75.0 ms parse");
}

fn time_off_the_cpu_is_kept_apart() {
    server().save("p.json");
    assert_line(&text("report p.json"), "On a CPU: 100 ms, blocked: 300 ms, waiting for a CPU: 10.0 ms");
    let off = json("report p.json --time off-cpu");
    assert_eq!(times(&off["functions"]), json!([["read", 300.0, 300.0], ["parse", 10.0, 10.0]]));
    assert_eq!(json("report p.json --time wall")["total_ms"], 410.0);
}

fn the_call_tree() {
    server().save("p.json");
    let tree = columns(&json("report p.json --min-percent 21%")["tree"], &["depth", "function", "total_ms"]);
    #[rustfmt::skip]
    assert_eq!(tree, json!([
        [0, "main", 75.0], [1, "request", 50.0], [2, "parse", 50.0], [3, "next_token", 40.0], [1, "walk", 25.0],
        [0, "run", 25.0], [1, "parse", 25.0],
    ]));
    let shown = "  75.0%  75.0 ms         - main
  50.0%  50.0 ms           - request
  50.0%  50.0 ms  10.0%      parse
  40.0%  40.0 ms  40.0%      - next_token
";
    assert!(text("report p.json").contains(shown), "{}", text("report p.json"));
}

fn names_are_shortened_to_fit() {
    let name = "<grep::searcher::LineReader<grep::Sink> as io::BufferedFill>::fill::<fn() -> u8>";
    Fixture::new().sample(name, 10.0).save("p.json");
    let row = |options: &str, columns: &str| {
        let ending = profiler(&format!("report p.json --by thread {options}")).env("COLUMNS", columns).run();
        ending.assert_success().stdout.lines().last().unwrap().to_owned()
    };
    let start = "  100.0%  10.0 ms  100.0%  10.0 ms  ";
    assert_eq!(row("", "116"), format!("{start}{name}"));
    assert_eq!(row("", "115"), format!("{start}<grep::LineReader<Sink> as BufferedFill>::fill::<fn() -> u8>"));
    assert_eq!(row("", "89"), format!("{start}<grep::LineReader as BufferedFill>::fill"));
    assert_eq!(row("", "61"), format!("{start}grep::LineReader::fill"));
    assert_eq!(row("--full", "61"), format!("{start}{name}"));
    for (name, short) in [
        ("grep::searcher::core::Lines::next::{closure#0}", "grep::…::Lines::next::{closure#0}"),
        ("<F as axum::handler::Handler<(M, T1, T2), S>>::call_with_state", "axum::Handler::call_with_state"),
        ("app::layer::<impl tower::Layer<S> for app::Limit>::poll", "app::layer::Limit::poll"),
        ("<&mut json::de::Reader<R> as serde::Deserializer>::read_any", "json::Reader::read_any"),
        ("<<json::Value as serde::De>::de::Visitor as serde::Visitor>::map", "json::Value::de::Visitor::map"),
        ("a_function_whose_name_has_no_parts_at_all", "…on_whose_name_has_no_parts_at_all"),
    ] {
        Fixture::new().sample(name, 10.0).save("p.json");
        assert_eq!(row("", "70"), format!("{start}{short}"));
    }
}

fn the_tree_folds_the_standard_library() {
    let mut fixture = Fixture::new();
    fixture.sample("main|std::rt::run|<core::Map<I> as core::Iterator>::fold|<alloc::Vec<T> as app::Save>::save", 6.0);
    fixture.sample("main|core::call|<alloc::Vec<T> as app::Save>::save|std::write|core::copy", 3.0);
    fixture.sample("main|std::lock|std::futex|[blocked]", 1.0).save("p.json");
    let folded = "  100.0%  10.0 ms         - main
   90.0%  9.00 ms  60.0%    - <alloc::Vec<T> as app::Save>::save
   30.0%  3.00 ms  30.0%      - std::write
   10.0%  1.00 ms           - std::lock
   10.0%  1.00 ms  10.0%      [blocked]

";
    let report = text("report p.json --time wall");
    assert!(report.contains(folded), "{report}");
    assert_line(&report, "10.0% 1.00 ms 100.0% 10.0 ms main, in lock");
    assert_line(&text("report p.json --time wall --full"), "30.0% 3.00 ms 30.0% 3.00 ms core::copy");
    assert_line(&text("report p.json --time wall --full"), "60.0% 6.00 ms - std::rt::run");
}

fn the_longest_wait_in_each_place() {
    let mut fixture = Fixture::new();
    let lock = fixture.stack("main|save|{span}|std::Mutex<T>::lock|std::futex_wait|[blocked]");
    let (read, work) = (fixture.stack("main|read|[blocked]"), fixture.stack("main|work"));
    let stacks = [lock, lock, work, lock, lock, lock, read, work, read, read];
    let times = Vec::from_iter((1..=10).map(|row| row * 10));
    fixture.json["threads"][0]["samples"] =
        json!({ "length": 10, "stack": stacks, "time": times, "weight": vec![10; 10], "weightType": "tracing-ms" });
    fixture.sample("main|work|[waiting for a CPU]", 99.0).json["threads"][0]["samples"]["time"][10] = 199.into();
    fixture.save("p.json");
    let waits = columns(&json("report p.json")["waits"], &["start_ms", "duration_ms", "function", "call"]);
    assert_eq!(waits, json!([[30.0, 30.0, "save", "std::Mutex<T>::lock"], [80.0, 20.0, "read", null]]));
    assert_line(&text("report p.json"), "50.0 ms 30.0 ms 30.0 ms main (7) save, in lock");
}

fn many_short_waits_are_listed_too() {
    let mut fixture = Fixture::new();
    (0..6).for_each(|file| _ = fixture.then(&format!("read{file}|[blocked]"), 20.0));
    (0..50).for_each(|_| _ = fixture.then("lock|[blocked]", 2.0).then("work", 1.0));
    fixture.save("p.json");
    assert_eq!(columns(&json("report p.json")["waits"], &["function", "total_ms"])[4], json!(["lock", 100.0]));
}

const STATISTICS: &[&str] = &["name", "count", "unfinished", "p50_ms", "p99_ms", "max_ms"];

fn marker_percentiles() {
    server().save("p.json");
    let expected = json!([["query", 200, 0, 100.0, 198.0, 200.0], ["tick", 1, 0, null, null, null]]);
    assert_eq!(columns(&json("report p.json")["markers"], STATISTICS), expected);
    assert_line(&text("report p.json"), "200 20.1 s 100 ms 198 ms 200 ms query");
}

fn starts_and_ends_pair_up() {
    let mut fixture = Fixture::new();
    fixture.marker("job", 2, (10.0, 0.0), Value::Null).marker("job", 2, (20.0, 0.0), Value::Null);
    fixture.marker("job", 3, (0.0, 25.0), Value::Null).save("p.json");
    assert_eq!(columns(&json("report p.json")["markers"], STATISTICS), json!([["job", 2, 1, 5.0, 5.0, 5.0]]));
    let slowest = columns(&json("report p.json --slowest job")["markers"], &["duration_ms", "unfinished"]);
    assert_eq!(slowest, json!([[990.0, true], [5.0, false]]));
}

fn the_slowest_markers() {
    server().save("p.json");
    let slowest = json("report p.json --slowest query -n 2");
    assert_eq!(slowest["count"], 200);
    #[rustfmt::skip]
    assert_eq!(columns(&slowest["markers"], &["duration_ms", "thread", "fields", "stack"]), json!([
        [200.0, "worker (8)", { "rows": 57, "table": "users" }, ["query", "run"]],
        [199.0, "worker (8)", { "rows": 114, "table": "users" }, ["query", "run"]],
    ]));
    assert_eq!(
        columns(&json("report p.json --slowest tick")["markers"], &["start_ms", "duration_ms"]),
        json!([[9.0, 0.0]])
    );
    fails("report p.json --slowest qeury", 1, "there are query");
}

fn by_thread() {
    server().save("p.json");
    let groups = &json("report p.json --by thread")["groups"];
    assert_eq!(columns(groups, &["name", "total_ms"]), json!([["main (7)", 75.0], ["worker (8)", 25.0]]));
    assert_eq!(times(&groups[1]["functions"]), json!([["parse", 25.0, 25.0]]));
    assert_eq!(json("report p.json --thread work")["total_ms"], 25.0);
    fails("report p.json --thread nobody", 1, "no thread matches");
}

fn by_cpu() {
    let mut fixture = Fixture::new();
    fixture.sample("a", 1.0).sample("b", 2.0).sample("b|[blocked]", 50.0).sample("c", 4.0).sample("d", 8.0);
    fixture.save("no-cpus.json");
    fails("report no-cpus.json --by cpu", 1, "no samples with a known CPU");
    fixture.json["meta"]["categories"][1]["name"] = "Profiler".into();
    fixture.schema("Cpu", &[("cpu", "integer")]);
    for (cpu, stay) in [(2, (1.0, 3.5)), (10, (0.0, 1.0))] {
        fixture.marker("On CPU", 1, stay, json!({ "type": "Cpu", "cpu": cpu }));
    }
    fixture.save("p.json");
    let groups = &json("report p.json --by cpu")["groups"];
    assert_eq!(columns(groups, &["name", "total_ms"]), json!([["CPU 2", 6.0], ["CPU 10", 1.0], ["CPU unknown", 8.0]]));
    assert_eq!(times(&groups[0]["functions"]), json!([["c", 4.0, 4.0], ["b", 2.0, 2.0]]));
    assert_eq!(json("report p.json")["markers"], json!([]));
}

fn losses_and_warnings() {
    let mut fixture = server();
    fixture.extra("Recording", "Events dropped", 0.into()).save("whole.json");
    assert_line(&text("report whole.json"), "No events were lost.");
    fixture.extra("Recording", "Events overwritten", 12.into()).extra("Warnings", "Symbols", "Add:\ndebug = 1".into());
    fixture.sample("[stack cut: too deep]|f", 25.0).save("p.json");
    let report = text("report p.json");
    for line in ["Events overwritten: 12", "Symbols: Add:", "debug = 1", "20.0% of the time has cut stacks."] {
        assert_line(&report, line);
    }
    assert!(!report.contains("dropped") && !report.contains("No events"), "{report}");
}

/// The rows of a listing that have samples.
fn sampled(listing: &Value, keys: &[&str]) -> Value {
    columns(&listing["rows"].as_array().unwrap().iter().filter(|row| row["total_ms"] != 0.0).cloned().collect(), keys)
}

fn annotate_lines_and_instructions() {
    let hot = native::build_symbolicated();
    let (imul, call) = (hot.address_of("imul"), hot.address_of("call"));
    let annotation = json("report p.json --annotate hot");
    let lines = sampled(&annotation["files"][0], &["line", "total_ms", "text"]);
    assert_eq!(lines, json!([[6, 40.0, "        store(cube(i));"]]));
    let instructions = sampled(&annotation["symbols"][0], &["address", "total_ms"]);
    assert_eq!(instructions, json!([[imul, 30.0], [call, 10.0]]));
    let listing = text("report p.json --annotate hot");
    assert!(listing.lines().any(|line| line.contains("25.0%") && line.ends_with("<store>")), "{listing}");

    let inlined = json("report p.json --annotate cub");
    assert_eq!(sampled(&inlined["files"][0], &["line", "self_ms"]), json!([[2, 30.0]]));
    assert_eq!(inlined["symbols"][0]["name"], "hot");
    fails("report p.json --annotate t", 1, "several functions: hot, store");
    fails("report p.json --annotate cold", 1, "no function");
}

fn annotate_never_shows_another_build() {
    let hot = native::build_symbolicated();
    native::rebuild();
    let annotation = json("report p.json --annotate cube");
    assert_eq!(columns(&annotation["files"][0]["rows"], &["line", "text"]), json!([[2, null]]));
    assert_eq!(
        columns(&annotation["symbols"][0]["rows"], &["address", "text"]),
        json!([[hot.address_of("imul"), null]])
    );
    assert!(annotation["symbols"][0]["note"].as_str().unwrap().contains("rebuilt"));
}

fn an_outlier_is_one_of_five_finished_intervals() {
    let mut fixture = Fixture::new();
    for ms in [1.0, 2.0, 3.0, 90.0] {
        fixture.marker("job", 1, (0.0, ms), Value::Null).marker("job", 0, (ms, 0.0), Value::Null);
    }
    fixture.save("p.json");
    assert_eq!(json("report p.json")["outlier"], Value::Null);
    fixture.marker("job", 1, (0.0, 4.0), Value::Null).save("p.json");
    assert_line(&text("report p.json"), "Outlier: job took 90.0 ms, and the median of 5 is 3.00 ms");
}
