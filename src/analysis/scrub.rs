//! Removes run-time strings, paths and sources from a timeline.
//!
//! It works by keeping what is known to come from the program's code, so that text of a new kind is removed.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value as JsonValue;

use super::rewrite::{edit_frames, edit_markers};
use crate::profile::timeline::{
    Format, Frame, FrameKind, GraphKind, Marker, MarkerType, Meaning, Stacks, Timeline, Value,
};
use crate::symbols::source_paths::{from_fetchable, to_fetchable};

const SCRUBBED: &str = "[scrubbed]";
const KEPT_FACTS: [&str; 2] = ["physicalCPUs", "logicalCPUs"];

/// `keep_track_names` keeps the names of threads, gauges and counters.
pub(crate) fn scrub(timeline: &mut Timeline, keep_track_names: bool) -> io::Result<()> {
    scrub_facts(timeline);
    scrub_frames(timeline)?;
    scrub_markers(timeline);
    for graph in timeline.processes.iter_mut().flat_map(|process| &mut process.graphs) {
        // The description holds the call site's path.
        (graph.description, graph.stored_display) = (String::new(), None);
    }
    if !keep_track_names {
        scrub_track_names(timeline);
    }
    Ok(())
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn scrub_facts(timeline: &mut Timeline) {
    timeline.program = file_name(&timeline.program).to_owned();
    timeline.other_facts.retain(|key, _| KEPT_FACTS.contains(&key.as_str()));
    // Each fact stays, so that a reader still sees that there was a warning.
    for fact in &mut timeline.facts {
        let is_own_text = fact.meaning == Meaning::Sampler && !fact.value.to_string().contains('/');
        if !is_own_text {
            scrub_json(&mut fact.value);
        }
        if matches!(fact.meaning, Meaning::LacksSymbols(_)) {
            fact.meaning = Meaning::Warning;
        }
    }
}

fn scrub_frames(timeline: &mut Timeline) -> io::Result<()> {
    // A span's label has the name of its marker.
    let mut literal_names = FxHashSet::default();
    for track in &timeline.tracks {
        timeline.for_each_marker(track, |marker| {
            if marker.marker_type.has_literal_name && !literal_names.contains(marker.name) {
                literal_names.insert(marker.name.to_owned());
            }
        })?;
    }
    timeline.stacks.remove_sources();
    for library in &mut timeline.stacks.libraries {
        for path in [&mut library.name, &mut library.debug_name, &mut library.path, &mut library.debug_path] {
            *path = file_name(path).to_owned();
        }
    }
    let jit_names = numbered_jit_functions(&timeline.stacks);
    edit_frames(timeline, |frame, emit| {
        let function = match frame.kind {
            FrameKind::Code => frame.function,
            FrameKind::JitCode => &jit_names[frame.function],
            FrameKind::Label if literal_names.contains(frame.function) => frame.function,
            FrameKind::Label | FrameKind::UnknownCode => SCRUBBED,
            FrameKind::State(state) => Frame::of_state(state).map_or(SCRUBBED, |leaf| leaf.function),
            FrameKind::UnseenWait => Frame::UNSEEN_WAIT.function,
            FrameKind::Cut => "[stack cut]",
        };
        let file = frame.file.map(public_part);
        emit(Frame { function, file: file.as_deref(), ..frame });
    });
    Ok(())
}

/// Their names are made at run time, and may hold paths or a guest's text. Numbers still keep the functions apart.
fn numbered_jit_functions(stacks: &Stacks) -> FxHashMap<String, String> {
    let mut names = FxHashMap::default();
    for frame in stacks.frames().filter(|frame| frame.kind == FrameKind::JitCode) {
        let number = names.len() + 1;
        names.entry(frame.function.to_owned()).or_insert_with(|| format!("[JIT function {number}]"));
    }
    names
}

/// A published source keeps its path within its crate, so that the viewer can still fetch it.
fn public_part(path: &str) -> String {
    let fetchable = to_fetchable(path);
    if fetchable == path { file_name(path).to_owned() } else { from_fetchable(&fetchable).into_owned() }
}

fn scrub_markers(timeline: &mut Timeline) {
    // Each type by its address, which stays its own while it is held here, and its scrubbed twin.
    let types = RefCell::<FxHashMap<*const MarkerType, [Rc<MarkerType>; 2]>>::default();
    edit_markers(timeline, move |marker, emit| {
        let mut types = types.borrow_mut();
        let [_, marker_type] = types.entry(Rc::as_ptr(marker.marker_type)).or_insert_with(|| {
            // The description holds the call site's path.
            [marker.marker_type.clone(), Rc::new(MarkerType { description: None, ..(**marker.marker_type).clone() })]
        });
        let name = if marker_type.has_literal_name { marker.name } else { SCRUBBED };
        let values = Vec::from_iter(marker.fields().map(|(field, value)| scrubbed(value, field.format)));
        emit(&Marker { name, marker_type, values: &values, ..*marker });
    });
}

fn scrubbed<'a>(value: &Value<'a>, format: Format) -> Value<'a> {
    match value {
        Value::Text(_) if matches!(format, Format::Flow | Format::EndOfFlow) => value.clone(),
        // NaN and long integers are spelled out.
        Value::Text(text) if format.is_number() && text.parse::<f64>().is_ok() => value.clone(),
        Value::Text(_) => Value::Text(SCRUBBED.into()),
        Value::Json(text) => {
            let mut json = serde_json::from_str(text).unwrap_or_default();
            scrub_json(&mut json);
            Value::Json(json.to_string().into())
        }
        Value::Null
        | Value::Bool(_)
        | Value::Integer(_)
        | Value::Float(_)
        | Value::Flow(_)
        | Value::Id(_)
        | Value::Time(_) => value.clone(),
    }
}

fn scrub_json(value: &mut JsonValue) {
    match value {
        JsonValue::Array(items) => items.iter_mut().for_each(scrub_json),
        JsonValue::String(_) | JsonValue::Object(_) => *value = SCRUBBED.into(),
        JsonValue::Null | JsonValue::Bool(_) | JsonValue::Number(_) => {}
    }
}

fn scrub_track_names(timeline: &mut Timeline) {
    for (index, track) in timeline.tracks.iter_mut().enumerate() {
        track.name = if track.is_main_thread { "main".into() } else { format!("thread {index}").into() };
    }
    for process in &mut timeline.processes {
        process.name = format!("process {}", process.pid);
    }
    for (index, graph) in timeline.processes.iter_mut().flat_map(|process| &mut process.graphs).enumerate() {
        graph.name = format!("{} {index}", if graph.kind == GraphKind::Gauge { "gauge" } else { "counter" });
    }
}
