//! Drops the frames that an integration adds to the stacks that it takes: its own, and those of the crate that called
//! it.

use super::stacks::with_frames;
use crate::profile::MALLOC_SHIM;
use crate::profile::timeline::{FrameKind, StackId, Stacks};

const INTEGRATIONS: [&str; 11] = [
    "profiler::",
    "tracing::",
    "tracing_core::",
    "tracing_log::",
    "tracing_subscriber::",
    "log::",
    "lock_api::",
    "alloc::alloc::",
    "__rustc::",
    "__rust_",
    "__rg_",
];
/// Frames of these modules are dropped only where an integration calls them.
pub(super) const STANDARD: [&str; 3] = ["core::", "std::", "alloc::"];

/// Whether the function's type or trait is in one of those modules.
pub(super) fn is_in(modules: &[&str], function: &str) -> bool {
    let function = function.trim_start_matches(['<', '&']);
    let paths = [Some(function), function.split_once(" as ").map(|(_, name)| name)];
    paths.into_iter().flatten().any(|path| modules.iter().any(|module| path.starts_with(module)))
}

/// `stack`, ending in the program's call of the integration.
pub(super) fn without_integration(stacks: &mut Stacks, stack: Option<StackId>) -> Option<StackId> {
    let mut kept = stack?;
    for callee in stacks.ancestry(kept) {
        let (Some(caller), frame) = (stacks.caller(callee), stacks.leaf(callee)) else { break };
        // A span whose guard was returned can have its label among the integration's frames.
        if frame.kind != FrameKind::Code {
            continue;
        }
        let is_in_shim = frame.place.is_some_and(|(library, _)| stacks.libraries[library as usize].name == MALLOC_SHIM);
        if is_in_shim || is_in(&INTEGRATIONS, frame.function) {
            kept = caller;
        } else if !is_in(&STANDARD, frame.function.split(" as ").next().unwrap_or(frame.function)) {
            break;
        }
    }
    cut_back(stacks, stack?, kept)
}

/// `stack` without the functions that `caller`, one of its callers, has called. Its labels stay.
fn cut_back(stacks: &mut Stacks, stack: StackId, caller: StackId) -> Option<StackId> {
    let is_code = |frame| stacks.kind_of(frame) == FrameKind::Code;
    let callees = stacks.ancestry(stack).take_while(|&callee| callee != caller);
    let mut frames = Vec::from_iter(callees.map(|callee| stacks.leaf_id(callee)).filter(|&frame| !is_code(frame)));
    frames.reverse();
    // After labels the leaf comes again, so that the stack ends in code.
    if !frames.is_empty() && is_code(stacks.leaf_id(caller)) {
        frames.push(stacks.leaf_id(caller));
    }
    frames.into_iter().try_fold(caller, |stack, frame| with_frames(stacks, Some(stack), &[frame]))
}
