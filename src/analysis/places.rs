//! Where a stack is in the program's own code, as opposed to that of its libraries.

use serde::Serialize;

use super::names::{is_standard, without_generic_arguments};
use crate::profile::timeline::{Frame, FrameKind, StackId, Stacks, Timeline};

/// Cargo keeps the sources of dependencies in these folders.
const DEPENDENCY_FOLDERS: [&str; 3] = ["registry/src/", "/git/checkouts/", "/vendor/"];
/// A build without debug information has no paths, so the commonest crates are also known by name.
const LIBRARY_CRATES: [&str; 24] = [
    "async_channel",
    "async_executor",
    "async_io",
    "async_lock",
    "async_task",
    "axum",
    "axum_core",
    "event_listener",
    "futures_channel",
    "futures_core",
    "futures_executor",
    "futures_lite",
    "futures_util",
    "hyper",
    "hyper_util",
    "lock_api",
    "mio",
    "parking_lot",
    "parking_lot_core",
    "profiler",
    "tokio",
    "tower",
    "tower_http",
    "tracing",
];
/// These only pass a poll on, and so say nothing about what is awaited.
const WRAPPERS: [&str; 5] =
    ["profiler::event::", "tracing::instrument::", "core::pin::", "core::future::", "core::task::"];

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub(crate) struct Place<'a> {
    /// The program's own innermost function or, if the stack has none, its innermost span or function.
    pub function: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// What that function has called in a library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub fn named(function: &'a str) -> Self {
        Self { function, ..Self::default() }
    }

    /// `None` if the stack has neither code nor a label.
    pub fn of(timeline: &'a Timeline, stack: StackId) -> Option<Self> {
        let (stacks, mut call) = (&timeline.stacks, None);
        for frame in stacks.walk(stack).filter(|frame| frame.kind == FrameKind::Code) {
            if is_own(timeline, &frame) {
                let function = without_async_parts(frame.function);
                return Some(Self { function, file: frame.file, line: frame.line, call });
            }
            if !WRAPPERS.iter().any(|module| frame.function.trim_start_matches('<').starts_with(module)) {
                call = Some(without_async_parts(frame.function));
            }
        }
        let innermost = |kind| stacks.walk(stack).find(|frame| frame.kind == kind);
        innermost(FrameKind::Label).or_else(|| innermost(FrameKind::Code)).map(|frame| Self::named(frame.function))
    }
}

/// Whether a span or a task with this name was open.
pub(crate) fn has_label(stacks: &Stacks, stack: StackId, name: &str) -> bool {
    stacks.walk(stack).any(|frame| frame.kind == FrameKind::Label && frame.function == name)
}

fn is_own(timeline: &Timeline, frame: &Frame<&str>) -> bool {
    let function = without_generic_arguments(frame.function);
    let mut crates = function.split(" as ").map(|path| path.trim_start_matches(['<', '&']).split("::").next());
    // `cargo install` builds the program itself in one of those folders.
    if function.contains("::") && crates.clone().any(|name| name == Some(&timeline.program.replace('-', "_"))) {
        return true;
    }
    let is_library = |name: &str| LIBRARY_CRATES.contains(&name) || matches!(name, "std" | "core" | "alloc");
    let is_in_dependency = |file: &str| DEPENDENCY_FOLDERS.iter().any(|folder| file.contains(folder));
    let is_in_program =
        frame.place.is_none_or(|(library, _)| timeline.stacks.libraries[library as usize].is_main_program);
    !is_standard(&timeline.stacks, frame)
        && !crates.all(|name| name.is_some_and(is_library))
        && frame.file.map_or(is_in_program && function != "_start", |file| !is_in_dependency(file))
}

/// `app::load::{async_fn#0}::{async_block#0}` becomes `app::load`.
fn without_async_parts(function: &str) -> &str {
    let is_outside_brackets = |&at: &usize| {
        let before = &function[..at];
        before.matches('<').count() + before.matches("->").count() == before.matches('>').count()
    };
    let starts = ["::{async_", "::{{closure}}"].into_iter().flat_map(|part| function.match_indices(part));
    &function[..starts.map(|(at, _)| at).filter(is_outside_brackets).min().unwrap_or(function.len())]
}
