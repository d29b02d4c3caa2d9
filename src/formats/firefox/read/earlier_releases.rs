//! Finds the meanings in a file that does not state them, from the names under which release 0.1.0 showed things.

use crate::profile::timeline::{Frame, FrameKind, Library, Meaning, Role, State};

/// The category of the profiler's own markers.
pub(super) const OUR_CATEGORY: &str = "Profiler";

/// The labels of the counts of what was lost contain one of these.
const LOSS_WORDS: [&str; 6] = ["dropped", "lost", "missed", "damaged", "cut", "expired"];

/// For a frame that lies in no library.
pub(super) fn kind_of_frame(name: &str) -> FrameKind {
    let states = [State::Unsampled, State::WaitingForCpu, State::Blocked, State::Stopped].map(Frame::of_state);
    match states.into_iter().flatten().chain([Frame::UNSEEN_WAIT]).find(|known| known.function == name) {
        Some(known) => known.kind,
        None if name.starts_with("[stack cut") => FrameKind::Cut,
        None if name.starts_with("0x") => FrameKind::UnknownCode,
        None => FrameKind::Label,
    }
}

/// For a marker of [`OUR_CATEGORY`].
pub(super) fn role_of_marker(name: &str) -> Option<Role> {
    match name {
        "Crash" => Some(Role::Crash),
        "Panic" => Some(Role::Panic),
        "On CPU" => Some(Role::OnCpu),
        "Scheduling" => Some(Role::Scheduling),
        _ => None,
    }
}

/// The role of the markers of a type, and whether their names are literals.
pub(super) fn meaning_of_type(name: Option<&str>) -> (Role, bool) {
    match name {
        Some(name) if name.starts_with("gauge") => (Role::GaugePoint, false),
        Some(name) if name.starts_with("dyn") => (Role::Event, false),
        _ => (Role::Event, true),
    }
}

/// `merge` added the process to the name of each section, in brackets.
pub(super) fn process_of_section(label: &str) -> Option<&str> {
    label.split_once(" (")?.1.strip_suffix(')')
}

pub(super) fn meaning_of_fact(section: &str, label: &str, text: Option<&str>, libraries: &[Library]) -> Meaning {
    let lower_case = label.to_lowercase();
    let has_word = |word: &&str| lower_case.split(|c: char| !c.is_alphabetic()).any(|found| found == *word);
    let is_about = |library: &&Library| text.is_some_and(|text| text.starts_with(&format!("{} ", library.path)));
    match section {
        "Warnings" => {
            libraries.iter().find(is_about).map_or(Meaning::Warning, |one| Meaning::LacksSymbols(one.path.clone()))
        }
        _ if has_word(&"overwritten") => Meaning::Overwritten,
        _ if LOSS_WORDS.iter().any(has_word) => Meaning::Lost,
        _ if label == "Samples kept" => Meaning::SamplesKept,
        "Sampler" => Meaning::Sampler,
        _ => Meaning::Other,
    }
}
