//! Files as users have them, and files that are no profile.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::fixture::{Fixture, server};
use crate::{fails, json, profiler, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        files_are_recognised_by_content,
        cut_files_say_so,
        other_formats_are_named,
        indexes_out_of_range_are_named,
        no_damaged_number_makes_a_command_panic,
        a_gzip_bomb_stops_at_the_limit,
        names_cannot_control_the_terminal,
        many_markers_pass_through_a_temporary_file,
    ]
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn refused(bytes: impl AsRef<[u8]>, cause: &str) {
    fs::write("bad", bytes).unwrap();
    fails("report bad", 1, cause);
}

fn files_are_recognised_by_content() {
    let fixture = server();
    fixture.save("p.json");
    let (compact, pretty) = (fixture.json.to_string(), format!("{:#}\n", fixture.json));
    let windows = format!("\u{feff}{}", pretty.replace('\n', "\r\n"));
    let (head, tail) = compact.as_bytes().split_at(100);
    for (name, bytes) in [
        ("gzipped.json", gzip(compact.as_bytes())),
        ("plain.json.gz", compact.clone().into_bytes()),
        ("pretty", format!("\n  {pretty}").into_bytes()),
        ("bom-crlf", windows.clone().into_bytes()),
        ("gzipped-bom", gzip(windows.as_bytes())),
        ("two-members", [gzip(head), gzip(tail)].concat()),
        ("utf-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ] {
        fs::write(name, bytes).unwrap();
        for view in ["", "--slowest query"] {
            assert_eq!(text(&format!("report {name} {view}")), text(&format!("report p.json {view}")), "{name}");
        }
    }
}

fn cut_files_say_so() {
    let plain = server().json.to_string().into_bytes();
    let mut gzipped = gzip(&plain);
    for whole in [&plain, &gzipped] {
        for length in [5, whole.len() / 3, whole.len() / 2, whole.len() - 1] {
            refused(&whole[..length], "cut short");
        }
    }
    refused("", "empty");
    let checksum = gzipped.len() - 6;
    gzipped[checksum] ^= 1;
    refused(gzipped, "gzip data is damaged");
}

fn other_formats_are_named() {
    refused(r#"{"traceEvents": []}"#, "Chrome trace");
    refused(r#"[{"ph": "X"}]"#, "Chrome trace");
    refused(r#"{"meta": {"version": 36}, "threads": []}"#, "Gecko profile");
    refused(r#"{"name": "left-pad"}"#, "JSON, but not a profile");
    refused(r#"{"a": nope}"#, "not valid JSON");
    refused("main;work 12\n", "not a JSON profile");
    let older = r#"{"threads": [{}], "meta": {"preprocessedProfileVersion": 48}}"#;
    refused(older, "format version 48, and this command reads 49 to 75; load it at https://profiler.firefox.com");
    let mut newer = server().json;
    newer["meta"]["preprocessedProfileVersion"] = 76.into();
    refused(newer.to_string(), "format version 76, and this command reads 49 to 75; install a newer release");
    fails("report .", 1, "it is a folder");
}

fn indexes_out_of_range_are_named() {
    let whole = server().json;
    for (pointer, cause) in [
        ("/shared/stackTable/frame/1", "stackTable.frame has the index 9999"),
        ("/shared/stackTable/prefixOffset/1", "prefixOffset is out of range"),
        ("/shared/stackTable/length", "stackTable has the length 9999"),
        ("/shared/frameTable/func/1", "frameTable.func has the index"),
        ("/shared/frameTable/lib/1", "frameTable.lib has the index"),
        ("/shared/funcTable/name/1", "funcTable.name has the index"),
        ("/threads/1/samples/stack/0", "threads[1]: samples.stack has the index"),
        ("/threads/1/markers/name/0", "markers.name has the index"),
        ("/threads/1/markers/data/0/cause/stack", "cause.stack has the index"),
        ("/counters/0/mainThreadIndex", "mainThreadIndex has the index 9999"),
    ] {
        let mut damaged = whole.clone();
        *damaged.pointer_mut(pointer).unwrap() = 9999.into();
        refused(damaged.to_string(), cause);
    }
    let mut damaged = whole;
    damaged["threads"][1]["markers"]["data"][0]["table"] = 9999.into();
    fs::write("bad", damaged.to_string()).unwrap();
    fails("scrub bad", 1, "table is string 9999, which is out of range");
}

/// The pointer of each number, or of the first in an array.
fn numbers(value: &Value, pointer: String, found: &mut Vec<String>) {
    match value {
        Value::Number(_) => found.push(pointer),
        Value::Array(items) if !items.is_empty() => numbers(&items[0], pointer + "/0", found),
        Value::Object(members) => members.iter().for_each(|(key, one)| numbers(one, format!("{pointer}/{key}"), found)),
        _ => {}
    }
}

fn no_damaged_number_makes_a_command_panic() {
    let whole: Value = serde_json::from_str(include_str!("../support/tests/small.json")).unwrap();
    let mut pointers = Vec::new();
    numbers(&whole, String::new(), &mut pointers);
    assert!(pointers.len() > 50);
    for pointer in pointers {
        for number in [json!(u32::MAX), json!(-1e308)] {
            let mut damaged = whole.clone();
            *damaged.pointer_mut(&pointer).unwrap() = number;
            fs::write("bad", damaged.to_string()).unwrap();
            for command in ["report", "report --annotate outer", "merge bad -o -", "convert --to pprof -o -"] {
                let ending = profiler(&format!("{command} bad")).run();
                assert!(matches!(ending.status.code(), Some(0 | 1)), "{command} with {pointer}: {ending}");
                if ending.stderr.contains("cannot read") {
                    break;
                }
            }
        }
    }
}

fn a_gzip_bomb_stops_at_the_limit() {
    let padded = server().json.to_string() + &" ".repeat(2 << 20);
    // With a second member, the size at the end of the file is a small one.
    for bytes in [gzip(padded.as_bytes()), [gzip(padded.as_bytes()), gzip(b" ")].concat()] {
        fs::write("bomb", bytes).unwrap();
        fails("report bomb --max-size 1MiB", 1, "inflates to more than 1048576 bytes");
        text("report bomb --max-size 3MiB");
    }
    assert!(text("report --help").contains("[default: 2GiB]"));
}

fn names_cannot_control_the_terminal() {
    let name = "a\x1b[2J\u{9b}1m\x07\r\n\u{202e}\x7f;z";
    let mut fixture = Fixture::new();
    fixture.json["meta"]["product"] = name.into();
    fixture.thread(name).sample(name, 1.0).in_file(name, name, 1).extra("Warnings", name, name.into());
    fixture.schema("S", &[(name, "string")]);
    fixture.marker(name, 1, (0.0, 1.0), Value::Null).marker("m", 1, (0.0, 1.0), json!({ "type": "S", name: name }));
    fixture.save("p.json");
    for command in [
        "report",
        "report --json",
        "report --by thread",
        "report --slowest m",
        "report --slowest unknown",
        "report --annotate z",
        "diff p.json",
        "convert --threads --to folded",
    ] {
        let ending = profiler(&format!("{command} p.json")).run();
        let all = ending.stdout + &ending.stderr;
        assert!(all.contains("[2J"), "{command}: {all}");
        assert!(!all.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')), "{command}: {all:?}");
    }
    assert_eq!(json("report p.json")["functions"][0]["function"], name);
}

fn many_markers_pass_through_a_temporary_file() {
    let mut fixture = Fixture::new();
    fixture.schema("Long", &[("text", "string")]);
    let long = |n: u32| format!("{n}:{}", "x".repeat(1 << 20));
    for n in 0..20 {
        fixture.marker("m", 1, (0.0, f64::from(n * 7 % 20)), json!({ "type": "Long", "text": long(n) }));
    }
    fs::write("p.json", fixture.json.to_string()).unwrap();
    let slowest = json("report p.json --slowest m -n 2");
    assert!([0, 1].map(|row| &slowest["markers"][row]["fields"]["text"]) == [&long(17), &long(14)]);
    let ending = profiler("report p.json").env("TMPDIR", "missing").run();
    assert!(ending.assert_code(1).stderr.contains("cannot keep its markers in missing"), "{ending}");
}
