//! Function names: whose they are, and how to make them shorter.

use std::borrow::Cow;

use super::{Frame, Stacks};

const STANDARD_CRATES: [&str; 4] = ["std::", "core::", "alloc::", "__rust"];
const STANDARD_FOLDERS: [&str; 2] = ["/rustc/", "/rust/deps/"];
const STANDARD_LIBRARIES: [&str; 5] = ["libc.so", "libpthread", "ld-linux", "linux-vdso", "[vdso]"];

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

/// `name` in at most `room` characters. The modules of types go first, then generic arguments, then the start.
pub(crate) fn shorten(name: &str, room: usize) -> Cow<'_, str> {
    if name.chars().count() <= room {
        return name.into();
    }
    let mut short = without_modules_of_types(name);
    if short.chars().count() > room {
        short = without_generic_arguments(&short);
    }
    match short.chars().count().saturating_sub(room) {
        0 => short.into(),
        excess => ['…'].into_iter().chain(short.chars().skip(excess + 1)).collect(),
    }
}

/// `<a::b::Type<c::Item> as d::Trait>::f` becomes `<Type<Item> as Trait>::f`.
fn without_modules_of_types(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for piece in name.split_inclusive(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | ':')) {
        let path = piece.rsplit_once("::").filter(|_| depth > 0 && !piece.starts_with("::"));
        short += path.map_or(piece, |(_, last)| last);
        match piece.chars().next_back() {
            Some('<') => depth += 1,
            Some('>') if !short.ends_with("->") => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    short
}

/// `<Type<Item> as Trait>::f::<u8>` becomes `<Type as Trait>::f`.
pub(crate) fn without_generic_arguments(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for (at, c) in name.char_indices() {
        let follows_name = || short.ends_with(|last: char| last.is_alphanumeric() || matches!(last, '_' | ':'));
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name() && !short.ends_with("operator") && !name[at..].starts_with("<impl ") => {
                short.truncate(short.trim_end_matches(':').len());
                depth = 1;
            }
            '>' if depth > 0 && !name[..at].ends_with('-') => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    short
}

/// `std::sync::Mutex<T>::lock::<app::State>` becomes `lock`.
pub(crate) fn last_segment(name: &str) -> &str {
    let mut depth = 0_usize;
    let outermost = name.split("::").filter(|segment| {
        let is_plain = depth == 0 && segment.chars().all(|c| c.is_alphanumeric() || c == '_');
        let closed = segment.matches('>').count() - segment.matches("->").count();
        depth = (depth + segment.matches('<').count()).saturating_sub(closed);
        is_plain
    });
    outermost.last().unwrap_or(name)
}
