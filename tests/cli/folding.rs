//! What `report` makes of library frames, and `--focus` and `--callers`.

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::report::assert_line;
use crate::{columns, fails, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        inlined_library_code_is_its_holders,
        runs_of_dependencies_take_one_line,
        a_dependency_that_takes_the_time_is_named,
        a_wide_tree_is_cut_to_40_lines,
        a_deep_tree_is_cut_to_40_lines,
        totals_have_what_is_folded_away,
        our_wrappers_of_the_c_library_take_no_blame,
        focus_shows_what_a_function_calls,
        callers_shows_what_calls_a_function,
    ]
}

/// What the text shows.
fn own_code(arguments: &str, table: &str, keys: &[&str]) -> Value {
    columns(&json(&format!("report p.json {arguments}"))["own_code"][table], keys)
}

const SELF: &[&str] = &["function", "self_ms"];
const TREE: &[&str] = &["depth", "function", "total_ms"];

fn inlined_library_code_is_its_holders() {
    let mut fixture = Fixture::new();
    fixture.sample("main|parse|+core::iter::fold|+<u64>::wrapping_add", 0.0);
    fixture.sample("main|parse|+core::iter::fold|+core::num::add", 50.0);
    fixture.sample("main|parse|+bytes::Buf::get_u8|+core::ptr::read", 20.0);
    fixture.sample("main|parse|+core::iter::fold|+digit|+core::num::mul", 10.0);
    fixture.sample("main|print|+alloc::fmt::format|core::fmt::write|+core::ptr::copy", 20.0).save("p.json");
    let functions = own_code("", "functions", &["function", "self_ms", "mostly_in"]);
    assert_eq!(functions, json!([["parse", 70.0, null], ["print", 20.0, "alloc::fmt::format"], ["digit", 10.0, null]]));
    assert_line(&text("report p.json"), "20.0% 20.0 ms 20.0% 20.0 ms print, in format");

    assert_eq!(json("report p.json")["functions"][0]["function"], "core::num::add");
    assert_line(&text("report p.json --full"), "50.0% 50.0 ms 50.0% 50.0 ms core::num::add");
}

fn runs_of_dependencies_take_one_line() {
    let mut fixture = Fixture::new();
    for depth in 1..=10 {
        let joins = "rayon_core::join|std::panic::catch_unwind|rayon::helper|".repeat(depth);
        fixture.sample(&format!("std::thread::start|rayon_core::main_loop|{joins}step|step|step"), 10.0);
    }
    fixture.save("p.json");
    assert_eq!(own_code("", "tree", TREE), json!([[0, "[via rayon_core]", 100.0], [1, "step", 100.0]]));
    assert_eq!(own_code("--sort total", "functions", SELF), json!([["step", 100.0]]));
}

fn a_dependency_that_takes_the_time_is_named() {
    let mut fixture = Fixture::new();
    fixture.sample("main|fetch|hyper::send|hyper::encode|http::Headers::insert|+bytes::copy|core::ptr::copy", 40.0);
    fixture.sample("main|fetch|core::ptr::drop_in_place|+bytes::release", 30.0);
    fixture.sample("tokio::worker|tokio::steal", 20.0).sample("std::rt::start|std::rt::init", 10.0).save("p.json");
    let expected =
        [("http::Headers::insert", 40.0), ("bytes::release", 30.0), ("tokio::steal", 20.0), ("std::rt::init", 10.0)];
    assert_eq!(own_code("", "functions", SELF), json!(expected));
    #[rustfmt::skip]
    assert_eq!(own_code("--min-percent 35", "tree", TREE), json!([
        [0, "main", 70.0], [1, "fetch", 70.0], [2, "[via hyper]", 40.0], [3, "http::Headers::insert", 40.0],
        [4, "core::ptr::copy", 40.0],
    ]));
}

/// The lines of the call tree, with its headings.
pub fn tree_of(report: &str) -> Vec<&str> {
    report.lines().skip_while(|line| *line != "Call tree").take_while(|line| !line.is_empty()).collect()
}

fn a_wide_tree_is_cut_to_40_lines() {
    let mut fixture = Fixture::new();
    for branch in 0..24 {
        fixture.sample(&format!("main|a{branch}|b{branch}|c{branch}"), 30.0 + f64::from(branch));
    }
    fixture.save("p.json");
    let report = text("report p.json");
    assert_eq!(tree_of(&report).len(), 40, "{report}");
    assert!(report.contains("Branches under 4.2% are left out") && report.contains("- a23\n"), "{report}");
    assert_eq!(tree_of(&text("report p.json --min-percent 2")).len(), 2 + 1 + 24 * 3);
}

fn a_deep_tree_is_cut_to_40_lines() {
    let chain = Vec::from_iter((0..60).map(|depth| format!("eval{depth}"))).join("|");
    Fixture::new()
        .sample(&format!("main|{chain}|sort"), 60.0)
        .sample(&format!("main|{chain}|hash"), 40.0)
        .save("p.json");
    let expected = json!([["main"], ["[59 more calls]"], ["eval59"], ["sort"], ["hash"]]);
    assert_eq!(own_code("", "tree", &["function"]), expected);
}

fn totals_have_what_is_folded_away() {
    Fixture::new().sample("main|hyper::parse", 30.0).sample("main|hyper::parse|hyper::token", 20.0).save("p.json");
    let costs = own_code("", "functions", &["function", "self_ms", "total_ms"]);
    assert_eq!(costs, json!([["hyper::parse", 30.0, 50.0], ["hyper::token", 20.0, 20.0]]));
}

fn our_wrappers_of_the_c_library_take_no_blame() {
    let stack = "update|std::Mutex::lock|profiler::engine::preload::making_way::replacement|std::syscall|[blocked]";
    Fixture::new().sample(stack, 30.0).save("p.json");
    assert_eq!(
        own_code("--time off-cpu", "functions", &["function", "mostly_in"]),
        json!([["update", "std::Mutex::lock"]])
    );
}

fn service() {
    let mut fixture = Fixture::new();
    fixture.sample("main|{request}|app::load|app::parse::<u8>|std::alloc::malloc", 30.0);
    fixture.sample("rayon::run|app::load::{closure#0}|app::parse::<u16>", 20.0);
    fixture.sample("main|app::reload|hyper::send|bytes::grow|std::alloc::malloc", 10.0);
    fixture.sample("main|app::other", 40.0).save("p.json");
}

fn focus_shows_what_a_function_calls() {
    service();
    #[rustfmt::skip]
    assert_eq!(own_code("--focus load", "tree", TREE), json!([
        [0, "app::load", 30.0], [1, "app::parse::<u8>", 30.0], [2, "std::alloc::malloc", 30.0],
        [0, "app::load::{closure#0}", 20.0], [1, "app::parse::<u16>", 20.0],
    ]));
    assert_line(&text("report p.json --focus parse"), "50.0 ms of CPU time, 50.0% of all, in app::parse");
    assert_eq!(json("report p.json --focus request")["total_ms"], 30.0);
    assert_eq!(own_code("--focus hyper::se", "functions", SELF), json!([["bytes::grow", 10.0]]));
    fails("report p.json --focus nothing", 1, "no function or span in the profile matches nothing");
}

fn callers_shows_what_calls_a_function() {
    service();
    #[rustfmt::skip]
    assert_eq!(own_code("--callers malloc", "tree", TREE), json!([
        [0, "std::alloc::malloc", 40.0],
        [1, "app::parse::<u8>", 30.0], [2, "app::load", 30.0], [3, "request", 30.0], [4, "main", 30.0],
        [1, "bytes::grow", 10.0], [2, "[via hyper]", 10.0], [3, "app::reload", 10.0], [4, "main", 10.0],
    ]));
    assert_line(&text("report p.json --callers malloc"), "25.0% 10.0 ms - bytes::grow");
    fails("report p.json --callers malloc --focus load", 2, "cannot be used with");
}
