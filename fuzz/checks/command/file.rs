//! Makes a file of an input. Changed bytes are rarely still JSON, so most inputs are edits to the tree of a profile.

use std::io::Write;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::Input;
use super::recording::{export, whole};

pub const SMALL: &str = include_str!("../../../tests/support/tests/small.json");
/// After this choice, the rest of the input is the file.
pub const VERBATIM: u8 = 7;

/// A profile with little in it, and one with all that the exporter writes.
static BASES: LazyLock<[Value; 2]> = LazyLock::new(|| {
    [SMALL.as_bytes(), &export(&whole()).unwrap().1].map(|json| serde_json::from_slice(json).unwrap())
});

/// Texts that the command treats specially.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "[blocked]", "[waiting for a CPU]", "[stack cut: no room]", "0x10", "On CPU", "Scheduling", "Profiler", "cpu",
    "query", "Query", "Query-2", "dyn#1", "gauge#0", "type", "cause", "stack", "time", "timeDeltas", "tid", "pid",
    "unique-string", "flow-id", "samples", "tracing-ms", "bytes", "nativeAllocations", "Warnings", "Events dropped",
    "blocked", "cut", "crash", "on-cpu", "gauge", "lost", "warning", "git:a:b:c", "cargo:a:b-1.0.0:../c",
    "7", "7.2", "a::outer", "# a;b 1.5", "a\n\tb\r\n\x1b[2J\u{9b}\u{202e}", "1\n2\n3\n4\n5\n6\n7\n8\n9",
];

pub fn make(input: &mut Input) -> Vec<u8> {
    let base = match input.below(8) as u8 {
        VERBATIM => return input.0.to_vec(),
        choice => usize::from(choice == 6),
    };
    let (mut tree, encoding, damage) = (BASES[base].clone(), input.below(32), input.one_in(8).then(|| input.bytes(4)));
    // Each edit can double the tree.
    for _ in 0..12 {
        if !input.is_empty() {
            edit(&mut tree, input);
        }
    }
    let mut bytes = encode(tree.to_string(), encoding);
    if let Some(mut damage) = damage.map(Input) {
        let at = damage.number(2) as usize % bytes.len();
        bytes[at] ^= damage.number(1) as u8;
        bytes.truncate(if damage.one_in(2) { at } else { usize::MAX });
    }
    bytes
}

fn encode(json: String, encoding: usize) -> Vec<u8> {
    let marked = || format!("\u{feff}{json}");
    match encoding {
        1 => marked().into(),
        2 => marked().encode_utf16().flat_map(u16::to_le_bytes).collect(),
        3 => marked().encode_utf16().flat_map(u16::to_be_bytes).collect(),
        4 => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
            encoder.write_all(json.as_bytes()).unwrap();
            encoder.finish().unwrap()
        }
        _ => json.into(),
    }
}

/// Goes down from `node`, mostly to a leaf.
fn find<'a>(node: &'a mut Value, input: &mut Input) -> &'a mut Value {
    let len = node.as_array().map(Vec::len).or(node.as_object().map(|members| members.len())).unwrap_or(0);
    let choice = if len == 0 { usize::MAX } else { input.below(256) };
    if choice >= 240 {
        return node;
    }
    match node {
        Value::Array(items) => find(&mut items[choice % len], input),
        Value::Object(members) => find(members.values_mut().nth(choice % len).unwrap(), input),
        _ => unreachable!(),
    }
}

fn edit(tree: &mut Value, input: &mut Input) {
    let choice = input.below(16);
    let copy = (choice == 15).then(|| find(tree, input).clone());
    let node = find(tree, input);
    match (choice, node) {
        (15, node) => *node = copy.unwrap(),
        (14, node) => *node = [Value::Null, json!([]), json!({}), json!(true), text(input)][input.below(5)].take(),
        (13, Value::Object(members)) => drop(members.insert(input.pick(WORDS).into(), number(input))),
        (12, Value::Object(members)) if !members.is_empty() => {
            let key = members.keys().nth(input.below(members.len())).unwrap().clone();
            members.remove(&key);
        }
        (_, Value::Object(table)) => {
            let Some(length) = table.get("length").and_then(Value::as_u64) else { return };
            let (row, is_added) = (input.below(256), !input.one_in(3));
            table.values_mut().filter_map(Value::as_array_mut).for_each(|column| resize(column, row, is_added));
            table["length"] = if is_added { length.saturating_add(1) } else { length.saturating_sub(1) }.into();
        }
        (_, Value::Array(items)) => resize(items, input.below(256), !input.one_in(3)),
        (_, Value::Bool(flag)) => *flag ^= true,
        (_, node @ Value::String(_)) | (0..4, node @ Value::Null) => *node = text(input),
        (_, node) => *node = number(input),
    }
}

/// Repeats an item at the end, or removes it.
fn resize(items: &mut Vec<Value>, index: usize, is_added: bool) {
    match index.checked_rem(items.len()) {
        Some(index) if is_added => items.push(items[index].clone()),
        Some(index) => drop(items.remove(index)),
        None => {}
    }
}

fn text(input: &mut Input) -> Value {
    if input.one_in(4) { String::from_utf8_lossy(input.short(16)).into() } else { input.pick(WORDS).into() }
}

fn number(input: &mut Input) -> Value {
    match input.below(8) {
        0..4 => (input.below(8) as i64 - 1).into(),
        4 => input.below(256).into(),
        5 => input.pick(&[i32::MAX as u64, u32::MAX as u64 - 1, u32::MAX.into(), 1 << 32, 1 << 53, u64::MAX]).into(),
        6 => input.pick(&[0.5, -0.0, 1e-9, 5e-324, 1e15, -1e15, f64::MAX, f64::MIN]).into(),
        _ => f64::from_bits(input.number(8)).into(),
    }
}
