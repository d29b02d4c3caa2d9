//! Where a stack is in the program's own code, as opposed to that of its libraries.

use std::fmt;

use super::names::without_generic_arguments;
use super::origin::{is_in_own_file, is_own};
use super::{FrameKind, StackId, Stacks};

/// These only pass a poll on, and so say nothing about what is awaited.
const WRAPPERS: [&str; 5] = ["profiler::", "tracing::instrument::", "core::pin::", "core::future::", "core::task::"];

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
pub(crate) struct Place<'a> {
    /// The program's own innermost function or, if the stack has none, its innermost span or function.
    pub function: &'a str,
    #[cfg_attr(feature = "cli", serde(skip_serializing_if = "Option::is_none"))]
    pub file: Option<&'a str>,
    #[cfg_attr(feature = "cli", serde(skip_serializing_if = "Option::is_none"))]
    pub line: Option<u32>,
    /// What that function has called in a library.
    #[cfg_attr(feature = "cli", serde(skip_serializing_if = "Option::is_none"))]
    pub call: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub fn named(function: &'a str) -> Self {
        Self { function, ..Self::default() }
    }

    /// `None` if the stack has neither code nor a label.
    pub fn of(stacks: &'a Stacks, stack: StackId) -> Option<Self> {
        let mut call = None;
        let mut code = stacks.walk(stack).filter(|frame| matches!(frame.kind, FrameKind::Code | FrameKind::JitCode));
        while let Some(frame) = code.next() {
            let function = without_async_parts(frame.function);
            if is_own(stacks, &frame) {
                // Code from a library's macro, such as `select!`, has the lines of that macro.
                let same_function = code.take_while(|outer| without_async_parts(outer.function) == function);
                let in_own_file = [frame].into_iter().chain(same_function).find(|it| is_in_own_file(stacks, it));
                return Some(Self {
                    function,
                    file: in_own_file.and_then(|it| it.file),
                    line: in_own_file.and_then(|it| it.line),
                    call,
                });
            }
            if !WRAPPERS.iter().any(|module| frame.function.trim_start_matches('<').starts_with(module)) {
                call = Some(function);
            }
        }
        let innermost = |kind| stacks.walk(stack).find(|frame| frame.kind == kind);
        let call = stacks.walk(stack).map(|frame| frame.function).find(|function| function.contains("::Future>::poll"));
        let label = innermost(FrameKind::Label).map(|label| Self { call, ..Self::named(label.function) });
        label.or_else(|| innermost(FrameKind::Code).map(|leaf| Self::named(leaf.function)))
    }

    pub fn short_call(&self) -> Option<String> {
        self.call.map(shorten_call)
    }

    /// Such as `Sleep in app::lookup (main.rs:47)`.
    pub fn with_call(&self) -> String {
        self.short_call().map_or_else(|| self.to_string(), |call| format!("{call} in {self}"))
    }
}

/// Such as `app::lookup (main.rs:47)`.
impl fmt::Display for Place<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&without_generic_arguments(self.function))?;
        match self.file.and_then(|file| file.rsplit(['/', '\\']).next()).zip(self.line) {
            Some((file, line)) => write!(out, " ({file}:{line})"),
            None => Ok(()),
        }
    }
}

/// `<tokio::time::sleep::Sleep as Future>::poll` becomes `Sleep`, and `tokio::sync::mutex::Mutex<T>::lock`
/// `Mutex::lock`.
fn shorten_call(call: &str) -> String {
    let call = without_generic_arguments(call);
    let (path, method) = match call.strip_prefix('<').and_then(|rest| rest.split_once(" as ")) {
        Some((own_type, rest)) => (own_type, rest.rsplit("::").next().filter(|&method| method != "poll")),
        None => (call.as_str(), None),
    };
    let mut segments = Vec::from_iter(path.split("::").filter(|it| !it.starts_with('{')).chain(method));
    let first_type = segments.iter().position(|segment| segment.starts_with(char::is_uppercase));
    // Of a free function, the crate, the outermost module and the name say enough.
    match first_type {
        Some(first) => drop(segments.drain(..first)),
        None if segments.len() > 3 => drop(segments.drain(2..segments.len() - 1)),
        None => {}
    }
    segments.join("::")
}

/// Whether a span or a task with this name was open.
pub(crate) fn has_label(stacks: &Stacks, stack: StackId, name: &str) -> bool {
    stacks.walk(stack).any(|frame| frame.kind == FrameKind::Label && frame.function == name)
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
