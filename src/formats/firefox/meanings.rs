//! The meanings that the viewer's format has no place for, and the words that stand for them in our files.
//!
//! The viewer renumbers frames and drops unknown columns when it saves a profile, but leaves `meta` as it is. So all of
//! them are there:
//!
//! | Of | Where | Holds |
//! |---|---|---|
//! | the file | `meta.hasMeanings` | `true`. Without it, the reader takes them from the names that earlier releases used |
//! | a frame | `meanings` of its category | a word for each subcategory that has a meaning, by that one's name |
//! | a marker | `role` and `hasLiteralName` of its schema | a word, and a flag |
//! | an entry of `meta.extra` | `meaning`; `library`; `process` of its section | a word; a path; a program and pid |

use crate::profile::timeline::{FrameKind, Meaning, Role, State};

/// A kind of frame, and the subcategory that marks it.
pub(super) struct FrameMeaning {
    pub(super) kind: FrameKind,
    pub(super) word: &'static str,
    pub(super) category: &'static str,
    pub(super) subcategory: &'static str,
}

pub(super) const FRAMES: [FrameMeaning; 10] = {
    const fn row(kind: FrameKind, word: &'static str, category: &'static str, name: &'static str) -> FrameMeaning {
        FrameMeaning { kind, word, category, subcategory: name }
    }
    [
        row(FrameKind::State(State::Blocked), "blocked", "Idle", "Blocked"),
        row(FrameKind::State(State::Stopped), "stopped", "Idle", "Process stopped"),
        row(FrameKind::State(State::WaitingForCpu), "waiting-for-cpu", "Waiting for a CPU", "Runnable"),
        row(FrameKind::State(State::Unsampled), "unsampled", "Other", "Running, not sampled"),
        row(FrameKind::State(State::Awaiting), "awaiting", "Other", "Task awaiting"),
        row(FrameKind::State(State::Queued), "queued", "Other", "Task queued"),
        row(FrameKind::UnseenWait, "unseen-wait", "Other", "Wait not sampled"),
        row(FrameKind::Cut, "cut", "Other", "Stack cut"),
        row(FrameKind::UnknownCode, "unknown-code", "Other", "Outside any library"),
        row(FrameKind::JitCode, "jit-code", "Other", "JIT code"),
    ]
};

pub(super) const ROLES: [(Role, &str); 12] = [
    (Role::Event, "event"),
    (Role::Crash, "crash"),
    (Role::Panic, "panic"),
    (Role::OnCpu, "on-cpu"),
    (Role::Scheduling, "scheduling"),
    (Role::GaugePoint, "gauge"),
    (Role::LockWait, "lock-wait"),
    (Role::Task, "task"),
    (Role::Poll, "poll"),
    (Role::Await, "await"),
    (Role::OtherAwait, "other-await"),
    (Role::Wake, "wake"),
];

/// A warning about symbols is a `warning` that has a `library`.
pub(super) const FACTS: [(Meaning, &str); 6] = [
    (Meaning::Sampler, "sampler"),
    (Meaning::SamplesKept, "samples-kept"),
    (Meaning::Overwritten, "overwritten"),
    (Meaning::Lost, "lost"),
    (Meaning::Warning, "warning"),
    (Meaning::RestatedLoss, "restated-loss"),
];

pub(super) fn word_for<T: PartialEq>(table: &[(T, &'static str)], meaning: &T) -> Option<&'static str> {
    table.iter().find(|(known, _)| known == meaning).map(|(_, word)| *word)
}

#[cfg(feature = "cli")]
pub(super) fn meaning_of<T: Clone>(table: &[(T, &str)], word: Option<&str>) -> Option<T> {
    table.iter().find(|(_, known)| Some(*known) == word).map(|(meaning, _)| meaning.clone())
}
