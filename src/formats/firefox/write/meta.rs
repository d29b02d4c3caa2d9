//! Writes `meta`: what the file is, its times, and its counts and warnings.

use serde_json::json;

use super::Thread;
use super::categories::Categories;
use super::json::Json;
use super::schemas::Schemas;
use crate::formats::firefox::WRITER;
use crate::formats::firefox::meanings::{FACTS, word_for};
use crate::profile::timeline::{Fact, Meaning, Timeline, milliseconds};

pub(super) fn write(
    out: &mut Json,
    timeline: &Timeline,
    threads: &[Thread],
    categories: &Categories,
    schemas: &Schemas,
) {
    let ours = json!({
        "version": 36,
        "preprocessedProfileVersion": 70,
        "importedFrom": format!("{WRITER} {}", env!("CARGO_PKG_VERSION")),
        "hasMeanings": true,
        "product": timeline.program,
        "interval": milliseconds(timeline.interval),
        "startTime": timeline.start_unix_ms,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        // Only on Firefox's public channels does the viewer leave text fields out of an upload by default.
        "updateChannel": "release",
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "keepProfileThreadOrder": true,
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "\u{b5}s"},
    });
    out.key("meta").object(|out| {
        out.members(&ours);
        for (key, value) in timeline.other_facts.iter().filter(|(key, _)| ours.get(key).is_none()) {
            out.key(key).value(value);
        }
        if let Some(system) = &timeline.system {
            out.key("oscpu").string(system);
        }
        out.key("profilingStartTime").time(timeline.range.0);
        out.key("profilingEndTime").time(timeline.range.1);
        let visible = threads.iter().filter(|thread| thread.track.is_visible).count();
        out.column("initialVisibleThreads", (0..visible).map(Some));
        let selected = threads.iter().position(|thread| thread.track.is_selected).unwrap_or(0);
        out.column("initialSelectedThreads", [Some(selected)]);
        categories.write(out.key("categories"));
        schemas.write(out.key("markerSchema"));
        let sections = timeline.facts.chunk_by(|a, b| (&a.section, &a.process) == (&b.section, &b.process));
        out.key("extra").array(sections, write_section);
    });
}

fn write_section(out: &mut Json, facts: &[Fact]) {
    out.object(|out| {
        out.key("label").string(&facts[0].heading());
        if let Some(process) = &facts[0].process {
            out.key("process").string(process);
        }
        out.key("entries").array(facts, |out, Fact { label, format, value, meaning, .. }| {
            let mut entry = json!({"label": label, "format": format, "value": value});
            if let Meaning::LacksSymbols(path) = meaning {
                (entry["meaning"], entry["library"]) =
                    (word_for(&FACTS, &Meaning::Warning).into(), path.as_str().into());
            } else if let Some(word) = word_for(&FACTS, meaning) {
                entry["meaning"] = word.into();
            }
            out.value(&entry);
        });
    });
}
