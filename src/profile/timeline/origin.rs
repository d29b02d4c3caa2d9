//! Whose code a frame is: the program's own, a dependency's or a standard library's.

use super::names::without_generic_arguments;
use super::{Frame, FrameKind, Stacks};
use crate::profile::MALLOC_SHIM;
use crate::symbols::crates_in;

const STANDARD_CRATES: [&str; 4] = ["std::", "core::", "alloc::", "__rust"];
const STANDARD_FOLDERS: [&str; 2] = ["/rustc/", "/rust/deps/"];
const STANDARD_LIBRARIES: [&str; 5] = ["libc.so", "libpthread", "ld-linux", "linux-vdso", "[vdso]"];
/// Cargo keeps the sources of dependencies in these folders.
const DEPENDENCY_FOLDERS: [&str; 3] = ["registry/src/", "/git/checkouts/", "/vendor/"];
/// A build without debug information has no paths, so the commonest crates are also known by name.
#[rustfmt::skip]
const LIBRARY_CRATES: &[&str] = &[
    "async_channel", "async_executor", "async_io", "async_lock", "async_task", "axum", "axum_core", "bytes",
    "crossbeam_channel", "crossbeam_deque", "crossbeam_epoch", "crossbeam_utils", "event_listener", "futures_channel",
    "futures_core", "futures_executor", "futures_lite", "futures_util", "hashbrown", "http", "hyper", "hyper_util",
    "lock_api", "mio", "parking_lot", "parking_lot_core", "profiler", "rayon", "rayon_core", "tokio", "tower",
    "tower_http", "tracing", "tracing_core", "tracing_subscriber",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin<'a> {
    Own,
    /// The name is that of the crate or of the shared library.
    Dependency(&'a str),
    Standard,
    /// A span, a state or another frame that is no code.
    NoCode,
}

impl<'a> Origin<'a> {
    pub fn of(stacks: &'a Stacks, frame: &Frame<&'a str>) -> Self {
        if !frame.kind.is_code() {
            return Self::NoCode;
        }
        if frame.kind != FrameKind::Code || is_own(stacks, frame) {
            return Self::Own;
        }
        let library = frame.place.map(|(library, _)| stacks.libraries[library as usize].name.as_str());
        // The C library starts each program through `_start`. An allocator's wrapper only passes a call on to that library,
        // and so do the functions that `profiler record` puts in front of it.
        let is_glue = frame.function == "_start"
            || frame.function.contains("::GlobalAlloc>::")
            || frame.function.starts_with("profiler::engine::preload::")
            || library == Some(MALLOC_SHIM);
        if is_glue || is_standard(stacks, frame) {
            return Self::Standard;
        }
        Self::Dependency(crate_of(frame.function).or(library).unwrap_or(frame.function))
    }
}

/// The first crate that a function's path names, other than those of the standard library.
fn crate_of(function: &str) -> Option<&str> {
    let plain = without_generic_arguments(function);
    let name = crates_in(&plain).find(|name| !matches!(*name, "std" | "core" | "alloc"))?;
    function.matches(name).next()
}

/// Whether it is code of Rust's standard library or of the C library.
pub(crate) fn is_standard(stacks: &Stacks, frame: &Frame<&str>) -> bool {
    let library = frame.place.map_or("", |(library, _)| &stacks.libraries[library as usize].name);
    // `<alloc::vec::Vec<T> as app::Trait>::f` is the application's.
    let function = without_generic_arguments(frame.function);
    let mut paths = function.trim_start_matches(['<', '&']).split(" as ");
    let file = frame.file.unwrap_or_default();
    STANDARD_FOLDERS.iter().any(|folder| file.starts_with(folder))
        || file.contains("/rustlib/src/rust/")
        || STANDARD_LIBRARIES.iter().any(|name| library.starts_with(name))
        || paths.all(|path| STANDARD_CRATES.iter().any(|name| path.starts_with(name)))
}

fn program_name(stacks: &Stacks) -> Option<&str> {
    stacks.libraries.iter().find(|library| library.is_main_program).map(|library| library.name.as_str())
}

/// `cargo install` builds the program itself in a folder for dependencies.
pub(super) fn is_in_own_file(stacks: &Stacks, frame: &Frame<&str>) -> bool {
    let is_programs = |file: &str| program_name(stacks).is_some_and(|name| file.contains(&format!("/{name}-")));
    frame.file.is_some_and(|file| is_programs(file) || !DEPENDENCY_FOLDERS.iter().any(|folder| file.contains(folder)))
}

pub(super) fn is_own(stacks: &Stacks, frame: &Frame<&str>) -> bool {
    let (function, program) =
        (without_generic_arguments(frame.function), program_name(stacks).map(|it| it.replace('-', "_")));
    let mut crates = function.split(" as ").map(|path| path.trim_start_matches(['<', '&']).split("::").next());
    if function.contains("::") && crates.clone().any(|name| name == program.as_deref()) {
        return true;
    }
    let is_library = |name: &str| LIBRARY_CRATES.contains(&name) || matches!(name, "std" | "core" | "alloc");
    // Another profiler's file may not say which library is the program.
    let is_in_program =
        program.is_none() || frame.place.is_none_or(|(library, _)| stacks.libraries[library as usize].is_main_program);
    // Without a file, `<F as axum::Handler>::call` could pass for a function of a crate named `F`.
    let is_type_parameter = |name: &str| name.len() <= 2 && name.starts_with(char::is_uppercase);
    !is_standard(stacks, frame)
        && !crates.all(|name| name.is_some_and(|name| is_library(name) || is_type_parameter(name)))
        && if frame.file.is_some() { is_in_own_file(stacks, frame) } else { is_in_program && function != "_start" }
}
