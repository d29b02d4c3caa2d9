//! `--memory`, in `report` and `convert`.

use serde_json::{Value, json};

use crate::convert::pprof;
use crate::fixture::{Fixture, server};
use crate::report::assert_line;
use crate::{columns, fails, json, need, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        bytes_by_function_and_stack,
        what_was_freed_before_the_end_is_pointed_to,
        a_range_and_a_thread_have_their_own_blocks,
        convert_exports_both_kinds: 400,
        a_profile_without_allocations_says_how_to_get_them,
    ]
}

const MIB: i64 = 1 << 20;

fn heap() {
    let mut fixture = Fixture::new();
    fixture.allocation("main|older", 0.0, 1, MIB).allocation("main|cache|+alloc::vec::grow", 100.0, 2, 2 * MIB);
    // An address is used again, and a free has a stack of its own, as in Firefox's profiles.
    for at_ms in [200.0, 400.0] {
        fixture.allocation("main|scratch", at_ms, 3, 8 * MIB).allocation("main|free", at_ms + 100.0, 3, -8 * MIB);
    }
    fixture.thread("worker").allocation("run|leak", 600.0, 3, 4 * MIB).save("p.json");
}

fn mebibytes(options: &str) -> Value {
    let functions = json(&format!("report p.json {options}"))["own_code"]["functions"].take();
    let row = |row: &Value| json!([row["function"], row["self_bytes"].as_f64().unwrap() as i64 / MIB]);
    functions.as_array().unwrap().iter().map(row).collect()
}

fn bytes_by_function_and_stack() {
    heap();
    assert_eq!(mebibytes("--memory allocated"), json!([["scratch", 16], ["leak", 4], ["cache", 2]]));
    assert_eq!(mebibytes("--memory retained"), json!([["leak", 4], ["cache", 2], ["older", 1]]));
    let retained = text("report p.json --memory retained");
    assert_line(&retained, "small: 7.00 MiB of retained memory, estimated from samples");
    assert_line(&retained, "42.9% 3.00 MiB - main");
    assert_eq!(json("report p.json --memory allocated --focus main")["total_bytes"], (18 * MIB) as f64);
    assert_line(&text("report p.json"), "57.1% 4.00 MiB leak");
}

fn what_was_freed_before_the_end_is_pointed_to() {
    let mut fixture = Fixture::new();
    fixture
        .allocation("main|append", 700.1234, 1, 20 * MIB)
        .allocation("main|exit", 700.125, 1, -20 * MIB)
        .save("p.json");
    let advice = "The heap peaked at 20.0 MiB; `--memory retained --to 0.700124s` has the stacks";
    assert_line(&text("report p.json"), advice);
    assert_line(&text("report p.json --memory retained"), advice);
    assert_eq!(mebibytes("--memory retained --to 0.700124s"), json!([["append", 20]]));
}

fn a_range_and_a_thread_have_their_own_blocks() {
    heap();
    assert_eq!(mebibytes("--memory retained --to 250ms"), json!([["scratch", 8], ["cache", 2], ["older", 1]]));
    assert_eq!(mebibytes("--memory retained --from 250ms"), json!([["leak", 4]]));
    assert_eq!(mebibytes("--memory allocated --from 250ms --to 550ms"), json!([["scratch", 8]]));
    assert_eq!(mebibytes("--memory allocated --thread worker"), json!([["leak", 4]]));
    let groups = columns(&json("report p.json --memory retained --by thread")["groups"], &["name", "total_bytes"]);
    assert_eq!(groups, json!([["worker (8)", (4 * MIB) as f64], ["main (7)", (3 * MIB) as f64]]));
}

fn convert_exports_both_kinds() {
    heap();
    let retained = "main;cache;alloc::vec::grow 2097152\nmain;older 1048576\nrun;leak 4194304\n";
    assert_eq!(text("convert p.json --to folded --memory retained"), retained);
    assert!(text("convert p.json --to folded --memory allocated --threads").ends_with("worker;run;leak 4194304\n"));
    assert!(text("convert p.json --to svg --memory allocated -o -").contains("scratch (16,777,216 bytes, 72.73%)"));

    need("go");
    text("convert p.json --to pprof --memory allocated -o allocated.pb.gz");
    text("convert p.json --to pprof --memory retained --until 450ms -o retained.pb.gz");
    for (file, kind, total) in [("allocated", "alloc_space", "22MB"), ("retained", "inuse_space", "11MB")] {
        let lines = pprof(&format!("-top {file}.pb.gz"));
        let summary = format!("Showing nodes accounting for {total}, 100% of {total} total");
        assert!(lines.contains(&format!("Type: {kind}")) && lines.contains(&summary), "{lines:#?}");
    }
}

fn a_profile_without_allocations_says_how_to_get_them() {
    server().save("p.json");
    fails("report p.json --memory retained", 1, "record with `--memory`");
    fails("convert p.json --to svg --memory allocated", 1, "no allocations");
    fails("report p.json --memory retained --time wall", 2, "cannot be used with");
}
