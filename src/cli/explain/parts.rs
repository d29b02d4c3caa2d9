//! Puts the parts of an explanation into words.

use serde_json::Value as JsonValue;

use crate::analysis::explain::{Meanwhile, Note, Part, PartState, Party, Reason};
use crate::cli::terminal::{Page, duration};
use crate::profile::timeline::JsonObject;

/// Smaller parts are not shown, unless all is.
pub const LEAST_SHARE: f64 = 0.01;
/// The same for the parts of another task or thread.
const LEAST_SHARE_MEANWHILE: f64 = 0.1;

/// The profiler adds these to tasks and spans, and an explanation says more than they do.
const OUR_FIELDS: [&str; 6] = ["busy", "polls", "entered", "flow", "ended_on", "cancelled"];

/// Such as `method=GET status=200`, after two spaces unless there are none.
pub fn describe_fields(fields: &JsonObject) -> String {
    let is_shown = |(key, value): &(&String, &JsonValue)| !OUR_FIELDS.contains(&key.as_str()) || **value == true;
    let spell = |(key, value): (&String, &JsonValue)| {
        format!(" {key}={}", value.as_str().map_or(value.to_string(), str::to_owned))
    };
    let text = String::from_iter(fields.iter().filter(is_shown).map(spell));
    if text.is_empty() { text } else { format!(" {text}") }
}

fn describe_party(party: Party) -> String {
    match party {
        Party::Task(name) => format!("task {name}"),
        Party::Thread(name) => format!("thread {name}"),
        Party::Driver(name) => name.to_owned(),
    }
}

/// Such as `awaiting Sleep in app::lookup (main.rs:47)`.
pub fn describe_reason(reason: &Reason) -> String {
    let (place, call) = (reason.place, reason.place.short_call());
    match (reason.state, call) {
        (PartState::Running, _) if reason.note == Some(Note::WaitingForCpu) => format!("waiting for a CPU in {place}"),
        (PartState::Running, _) if reason.note == Some(Note::NotSampled) => format!("running in {place}, not sampled"),
        (PartState::Running, _) => format!("running in {place}"),
        (PartState::Blocked, Some(call)) => format!("blocked on {call} in {place}"),
        (PartState::Blocked, None) => format!("blocked in {place}"),
        (PartState::Awaiting, Some(_)) => format!("awaiting {}", place.with_call()),
        (PartState::Awaiting, None) => format!("awaiting in {place}"),
        (PartState::Queued, _) => match reason.behind {
            Some(Party::Thread(name)) => format!("queued on thread {name}, after {place}"),
            Some(party) => format!("queued behind {}, after {place}", describe_party(party)),
            None => format!("queued after {place}"),
        },
    }
}

fn describe_note(reason: &Reason) -> Option<&'static str> {
    Some(match reason.note? {
        Note::NotSampled if reason.state == PartState::Blocked => "no sample shows in which call",
        Note::NotSampled | Note::WaitingForCpu => return None,
        Note::ProcessStopped => "the whole process was stopped",
        Note::Yielded => "it had yielded",
        Note::AtMost => "at most: the busy worker could not run its timers and I/O, which may have been due later",
        Note::Pending => "it was still waiting when the profile ended",
        Note::Cancelled => "it was cancelled there",
        Note::NoWakeSeen => "it was polled again without a wake of its own",
        Note::NotRecorded => "the profile lacks its polls and waits of that time",
        Note::NoTask => "to see the line and the waker, use TowerLayer, #[profile] or task!, and leave awaits on",
    })
}

/// The lines that go under a part. They begin with `indent`.
pub fn show_details(part: &Part, indent: &str, page: &mut Page) {
    if let Some(party) = part.reason.woken_by {
        let place = part.woken_in.map_or(String::new(), |place| format!(", in {place}"));
        page.line(format_args!("{indent}woken by {}{place}", describe_party(party)));
    }
    if let Some(note) = describe_note(&part.reason) {
        page.line(format_args!("{indent}{note}"));
    }
    for &place in &part.also_awaiting {
        page.line(format_args!(
            "{indent}also {}",
            describe_reason(&Reason { state: PartState::Awaiting, place, ..part.reason })
        ));
    }
    if let Some(meanwhile) = &part.meanwhile {
        show_meanwhile(meanwhile, indent, page);
    }
}

fn show_meanwhile(Meanwhile { party, fields, tasks_between, parts, .. }: &Meanwhile, indent: &str, page: &mut Page) {
    let ahead =
        if *tasks_between == 0 { String::new() } else { format!(", {} places ahead in line,", tasks_between + 1) };
    let fields = Some(describe_fields(fields))
        .filter(|it| !it.is_empty())
        .map_or(String::new(), |it| format!(" ({})", it.trim_start()));
    page.line(format_args!("{indent}meanwhile {}{fields}{ahead} was:", describe_party(*party)));
    let least =
        if page.is_full() { 0.0 } else { parts.iter().map(|part| part.ms).sum::<f64>() * LEAST_SHARE_MEANWHILE };
    for part in parts.iter().filter(|part| part.ms >= least.min(parts[0].ms)) {
        page.line(format_args!("{indent}{:>9}  {}", duration(part.ms), describe_reason(&part.reason)));
        show_details(part, &format!("{indent}{:13}", ""), page);
    }
}
