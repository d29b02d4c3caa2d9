//! Puts the parts of an explanation into words.

use crate::analysis::explain::{Meanwhile, Note, Part, PartState, Party, Reason};
use crate::analysis::slowest::spell;
use crate::cli::figures::duration;
use crate::cli::terminal::Page;
use crate::profile::timeline::JsonObject;

/// Smaller parts are not shown, unless all is.
pub const LEAST_SHARE: f64 = 0.01;
/// The same for the parts of another task or thread.
const LEAST_SHARE_MEANWHILE: f64 = 0.1;

/// The profiler adds these to tasks and spans, and an explanation says more than they do.
const OUR_FIELDS: [&str; 6] = ["busy", "polls", "entered", "flow", "ended_on", "cancelled"];

/// Such as `method=GET status=200`, after two spaces unless there are none.
pub fn describe_fields(fields: &JsonObject) -> String {
    // An id comes last, as it is only there to be asked about.
    let (ids, others): (Vec<_>, Vec<_>) = fields.iter().partition(|(key, _)| key.starts_with('@'));
    let shown = others.into_iter().filter(|(key, _)| !OUR_FIELDS.contains(&key.as_str())).chain(ids);
    let text = String::from_iter(shown.map(|(key, value)| format!(" {key}={}", spell(value))));
    if text.is_empty() { text } else { format!(" {text}") }
}

fn describe_party(party: Party) -> String {
    match party {
        Party::Task(name) => format!("task {name}"),
        Party::Thread(name) => format!("thread {name}"),
        Party::Driver(driver) => driver.name().to_owned(),
    }
}

/// Such as `awaiting Sleep in app::lookup (main.rs:47)`.
pub fn describe_reason(reason: &Reason) -> String {
    let (place, call) = (reason.place, reason.place.short_call());
    match (reason.state, call) {
        (PartState::Running, _) if reason.note == Some(Note::WaitingForCpu) => format!("waiting for a CPU in {place}"),
        (PartState::Running, _) if reason.note == Some(Note::NotSampled) => format!("running in {place}, not sampled"),
        (PartState::Running, _) if reason.note == Some(Note::NoSamples) => format!("running or blocked in {place}"),
        (PartState::Blocked, _) if reason.note == Some(Note::OffCpu) => format!("off the CPU in {place}"),
        (PartState::Running, _) => format!("running in {place}"),
        (PartState::Blocked, Some(call)) => format!("blocked on {call} in {place}"),
        (PartState::Blocked, None) => format!("blocked in {place}"),
        (PartState::Awaiting, Some(_)) => format!("awaiting {}", place.with_call()),
        (PartState::Awaiting, None) => format!("awaiting in {place}"),
        (PartState::Queued, _) => {
            let bound = if reason.note == Some(Note::AtMost) { " at most this long" } else { "" };
            let behind = match reason.behind {
                Some(Party::Thread(name)) => format!(" on thread {name}"),
                party => party.map_or(String::new(), |party| format!(" behind {}", describe_party(party))),
            };
            format!("queued{bound}{behind}, to resume {place}")
        }
    }
}

fn describe_note(reason: &Reason) -> Option<&'static str> {
    Some(match reason.note? {
        Note::NotSampled if reason.state == PartState::Blocked => "no sample shows in which call",
        Note::NotSampled | Note::WaitingForCpu => return None,
        Note::NoSamples => "the profile has no samples that could tell which",
        Note::OffCpu => "only running threads were sampled",
        Note::WorkerBusy => "it may have been due earlier: its worker was busy with futures that are not tasks",
        Note::WakerIsNoTask => "the future that woke it is not a task; to follow it, use #[profile] or task! on that",
        Note::TimedOut => "a timeout cut it short",
        Note::ProcessStopped => "the whole process was stopped",
        Note::Yielded => "it had yielded",
        Note::AtMost => "the busy worker could not run its timers and I/O, and nothing tells when those were due",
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
