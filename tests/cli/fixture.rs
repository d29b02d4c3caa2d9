//! Profiles with chosen numbers, written without the profiler's exporter.

use std::fs;

use serde_json::{Value, json};
use support::ProfileFile;

const SMALL: &str = include_str!("../support/tests/small.json");

pub struct Fixture {
    pub json: Value,
    thread: Value,
}

/// Appends a row to a table and returns its index. A column that the row lacks gets null.
fn push(table: &mut Value, row: Value) -> usize {
    let index = table["length"].as_u64().unwrap() as usize;
    for (name, column) in table.as_object_mut().unwrap() {
        if let Some(column) = column.as_array_mut() {
            column.push(row[name].clone());
        }
    }
    table["length"] = (index + 1).into();
    index
}

fn clear(table: &mut Value) {
    table.as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut).for_each(Vec::clear);
    table["length"] = 0.into();
}

impl Fixture {
    /// One second of one empty thread, `main`.
    pub fn new() -> Self {
        let mut json: Value = serde_json::from_str(SMALL).unwrap();
        for table in ["stackTable", "frameTable", "funcTable", "nativeSymbols", "sources"] {
            clear(&mut json["shared"][table]);
        }
        json["shared"]["stringArray"] = json!(["small"]);
        json["meta"]["profilingEndTime"] = 1000.into();
        let mut thread = json["threads"][0].take();
        clear(&mut thread["samples"]);
        clear(&mut thread["markers"]);
        thread["samples"]["weightType"] = "tracing-ms".into();
        json["threads"] = json!([]);
        let mut fixture = Fixture { json, thread };
        fixture.thread("main");
        fixture
    }

    /// Adds a thread, which gets the samples and markers that follow.
    pub fn thread(&mut self, name: &str) -> &mut Self {
        let threads = self.json["threads"].as_array_mut().unwrap();
        let mut thread = self.thread.clone();
        thread["name"] = name.into();
        thread["tid"] = (7 + threads.len()).into();
        thread["isMainThread"] = threads.is_empty().into();
        threads.push(thread);
        self
    }

    pub fn string(&mut self, text: &str) -> usize {
        let strings = self.json["shared"]["stringArray"].as_array_mut().unwrap();
        strings.iter().position(|known| known == text).unwrap_or_else(|| {
            strings.push(text.into());
            strings.len() - 1
        })
    }

    /// Root first, split at `|`. `name@0x10` is an address in the library, `+name` is inlined into the frame before
    /// it, and `[name]` and `{name}` are labels, the second without its braces.
    pub fn stack(&mut self, path: &str) -> usize {
        let (mut parent, mut depth) = (None, 0);
        for frame in path.split('|') {
            depth = if frame.starts_with('+') { depth + 1 } else { 0 };
            let (name, address) = frame.split_once("@0x").unwrap_or((frame, "1000"));
            let lib = if name.starts_with(['[', '{']) { -1 } else { 0 };
            let address = if lib == 0 { i64::from_str_radix(address, 16).unwrap() } else { -1 };
            let name = self.string(if lib == 0 { name.trim_start_matches('+') } else { name.trim_matches(['{', '}']) });
            let shared = &mut self.json["shared"];
            let func = json!({ "name": name, "isJS": false, "relevantForJS": false, "resource": lib });
            let func = push(&mut shared["funcTable"], func);
            let frame = json!({ "address": address, "lib": lib, "inlineDepth": depth, "func": func });
            let frame = push(&mut shared["frameTable"], frame);
            let stack = json!({ "frame": frame, "prefixOffset": usize::from(parent.is_some()) });
            parent = Some(push(&mut shared["stackTable"], stack));
        }
        parent.unwrap()
    }

    /// Gives the function that was added last a source file.
    pub fn in_file(&mut self, file: &str, content: &str, line: u32) -> &mut Self {
        let source = json!({ "filename": self.string(file), "startLine": 1, "startColumn": 1, "content": content });
        let shared = &mut self.json["shared"];
        let source = push(&mut shared["sources"], source);
        *shared["funcTable"]["source"].as_array_mut().unwrap().last_mut().unwrap() = source.into();
        *shared["frameTable"]["line"].as_array_mut().unwrap().last_mut().unwrap() = line.into();
        self
    }

    fn current(&mut self) -> &mut Value {
        self.json["threads"].as_array_mut().unwrap().last_mut().unwrap()
    }

    /// The thread's samples are at 0, 1, 2... ms, whatever they weigh.
    pub fn sample(&mut self, path: &str, ms: f64) -> &mut Self {
        let stack = self.stack(path);
        let samples = &mut self.current()["samples"];
        push(samples, json!({ "time": samples["length"], "stack": stack, "weight": ms }));
        self
    }

    /// The sample follows the thread's last one, and ends when it has lasted as long as it weighs.
    pub fn then(&mut self, path: &str, ms: f64) -> &mut Self {
        let start = self.current()["samples"]["time"].as_array().unwrap().last().map_or(0.0, |it| it.as_f64().unwrap());
        *self.sample(path, ms).current()["samples"]["time"].as_array_mut().unwrap().last_mut().unwrap() =
            (start + ms).into();
        self
    }

    /// An allocation, or with negative bytes the free of that block.
    pub fn allocation(&mut self, path: &str, at_ms: f64, block: u64, bytes: i64) -> &mut Self {
        let (stack, tid) = (self.stack(path), self.current()["tid"].clone());
        let table = &mut self.current()["nativeAllocations"];
        if table.is_null() {
            *table = json!({
                "length": 0, "weightType": "bytes", "time": [], "weight": [], "stack": [], "memoryAddress": [], "threadId": [],
            });
        }
        push(table, json!({ "time": at_ms, "weight": bytes, "stack": stack, "memoryAddress": block, "threadId": tid }));
        self
    }

    pub fn lasting(&mut self, ms: f64) -> &mut Self {
        self.json["meta"]["profilingEndTime"] = ms.into();
        self
    }

    /// Phase 0 or 2 has no end, and phase 3 no start.
    pub fn marker(&mut self, name: &str, phase: u8, (start, end): (f64, f64), data: Value) -> &mut Self {
        let (start, end) = ((phase != 3).then_some(start), (phase % 2 == 1).then_some(end));
        let name = self.string(name);
        let row =
            json!({ "name": name, "phase": phase, "startTime": start, "endTime": end, "category": 1, "data": data });
        push(&mut self.current()["markers"], row);
        self
    }

    pub fn schema(&mut self, name: &str, fields: &[(&str, &str)]) -> &mut Self {
        let fields = Vec::from_iter(fields.iter().map(|(key, format)| json!({ "key": key, "format": format })));
        let schema = json!({ "name": name, "display": ["marker-table"], "fields": fields });
        self.json["meta"]["markerSchema"].as_array_mut().unwrap().push(schema);
        self
    }

    pub fn extra(&mut self, section: &str, label: &str, value: Value) -> &mut Self {
        let format = if value.is_number() { "integer" } else { "string" };
        let section = json!({ "label": section, "entries": [{ "label": label, "format": format, "value": value }] });
        self.json["meta"]["extra"].as_array_mut().unwrap().push(section);
        self
    }

    pub fn save(&self, path: &str) {
        fs::write(path, self.json.to_string()).unwrap();
        ProfileFile::read(path);
    }
}

/// 100 ms on a CPU and 310 ms off it, on two threads.
pub fn server() -> Fixture {
    let mut fixture = Fixture::new();
    fixture
        .sample("main|{request}|parse|+next_token", 40.0)
        .sample("main|{request}|parse", 10.0)
        .sample("main|walk|walk|walk", 20.5)
        .sample("main|walk|{visit}", 4.5)
        .sample("main|read|[blocked]", 300.0)
        .thread("worker")
        .sample("run|parse", 25.0)
        .sample("run|parse|[waiting for a CPU]", 10.0);
    let (stack, table) = (fixture.stack("run|query"), fixture.string("users"));
    for rows in 1..=200 {
        let data =
            json!({ "type": "Query", "rows": rows, "table": table, "cause": { "stack": stack, "time": 5, "tid": 8 } });
        fixture.marker("query", 1, (5.0, 5.0 + f64::from(rows * 7 % 200 + 1)), data);
    }
    fixture.marker("tick", 0, (9.0, 0.0), Value::Null);
    fixture
}
