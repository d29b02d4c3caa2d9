//! How a timeline holds the polls and waits of tasks: the keys of their markers' fields, and what their stacks tell.

use super::{FrameKind, StackId, Stacks};

/// Those that begin with `@` hold ids, which are unique within a process. No field of a macro can have such a key.
pub(crate) mod key {
    /// Of a task or a `tracing` span: its own id, and that of the one that it began in.
    pub(crate) const ID: &str = "@id";
    pub(crate) const PARENT: &str = "@parent";
    /// The root task that a poll, a wait or a wake is of, or whose polls and waits an interval shares.
    pub(crate) const TASK: &str = "@task";
    /// That task's name.
    pub(crate) const TASK_NAME: &str = "task";
    /// Of a wait or a wake: its place, in words.
    pub(crate) const AT: &str = "at";
    /// Of a poll: `true` if the task has ended with it.
    pub(crate) const IS_LAST: &str = "last";
    /// Of a wait: the time from its wake to its end. It is absent if no wake was seen.
    pub(crate) const QUEUED: &str = "queued";
    /// The task and the thread that have woken it, and a text that says so.
    pub(crate) const WAKER: &str = "@waker";
    pub(crate) const WAKER_THREAD: &str = "woken_on";
    pub(crate) const WOKEN_BY: &str = "woken_by";
    /// `true` if the task has waited at several places, and the wake was for the place in this marker's stack.
    pub(crate) const ENDED_HERE: &str = "ended_here";
    /// The thread that has then polled the task, or `true` if it was dropped instead.
    pub(crate) const RESUMED_ON: &str = "resumed_on";
    pub(crate) const CANCELLED: &str = "cancelled";
    /// Of a task or a `tracing` span: the time inside its polls or entries.
    pub(crate) const BUSY: &str = "busy";
    /// Of a `tracing` span: how often it was entered.
    pub(crate) const ENTERED: &str = "entered";
    /// Of a task: how often it was polled.
    pub(crate) const POLLS: &str = "polls";
    /// Of a task: the thread that it has ended on, if that is not its marker's.
    pub(crate) const ENDED_ON: &str = "ended_on";
    /// Of a wait for a lock: the thread that held it.
    pub(crate) const HOLDER_TID: &str = "holder_tid";
}

/// A part of a runtime that wakes tasks by itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "cli", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub(crate) enum Driver {
    Timer,
    Io,
    /// One that serves both timers and I/O.
    Reactor,
    /// It wakes the tasks that have yielded.
    Scheduler,
}

impl Driver {
    const MODULES: [(&str, Self); 4] = [
        ("tokio::runtime::time::", Self::Timer),
        ("tokio::runtime::io::", Self::Io),
        ("async_io::reactor::", Self::Reactor),
        ("tokio::runtime::scheduler::defer::", Self::Scheduler),
    ];

    /// The driver in the stack of a wake, if there is one. Nothing but its functions' names tells.
    pub(crate) fn of(stacks: &Stacks, wake: StackId) -> Option<Self> {
        stacks.walk(wake).filter(|frame| frame.kind == FrameKind::Code).find_map(|frame| {
            let function = frame.function.trim_start_matches('<');
            Self::MODULES.into_iter().find(|(module, _)| function.starts_with(module)).map(|(_, driver)| driver)
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Timer => "the timer",
            Self::Io => "the I/O driver",
            Self::Reactor => "the reactor",
            Self::Scheduler => "the scheduler",
        }
    }
}
