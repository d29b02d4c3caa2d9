//! A stack that an integration takes ends in its own frames, and in those of the crate that called it. They are dropped.

use super::stacks::{Node, Stacks};

const PLUMBING: [&str; 11] = [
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
/// Plumbing only where that calls it.
const STANDARD: [&str; 3] = ["core::", "std::", "alloc::"];

/// Whether the function's type or trait is in one of those modules.
fn is_in(modules: &[&str], function: &str) -> bool {
    let function = function.trim_start_matches(['<', '&']);
    let paths = [Some(function), function.split_once(" as ").map(|(_, name)| name)];
    paths.into_iter().flatten().any(|path| modules.iter().any(|module| path.starts_with(module)))
}

pub(super) fn without_plumbing(stacks: &mut Stacks, stack: Node) -> Node {
    let (mut kept, mut next) = (stack, stack);
    while let Some((caller @ Some(_), function)) = next.map(|node| stacks.leaf(node)) {
        match function {
            Some(function) if is_in(&PLUMBING, function) => kept = caller,
            Some(function) if !is_in(&STANDARD, function.split(" as ").next().unwrap_or(function)) => break,
            // A span whose guard was returned can have its label among the plumbing.
            _ => {}
        }
        next = caller;
    }
    stacks.cut_back(stack, kept)
}
