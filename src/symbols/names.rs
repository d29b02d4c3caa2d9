//! Linker names as people write them.

use std::borrow::Cow;

use super::entries::SourceName;

/// Longer lists of generic arguments are abridged.
const MAX_ARGUMENTS: usize = 100;
/// How the legacy mangling spells any closure or `async` body.
pub(super) const ANY_CLOSURE: &str = "{{closure}}";

/// Demangles a Rust or C++ name, without its hash. `None` for any other name.
pub(super) fn demangle(raw: &str) -> Option<String> {
    let raw = without_llvm_suffix(raw);
    // Mach-O puts one more underscore before each name.
    let raw = if raw.starts_with("__") { &raw[1..] } else { raw };
    // The C++ demangler also takes bare types, and would turn a C function `f` into `float`.
    if !raw.starts_with("_Z") && !raw.starts_with("_R") {
        return None;
    }
    match addr2line::demangle_auto(Cow::Borrowed(raw), None) {
        Cow::Owned(name) if raw.starts_with("_R") => Some(abridge(&name)),
        Cow::Owned(name) => Some(name),
        Cow::Borrowed(_) => None,
    }
}

/// Any name, demangled if it is mangled.
pub(super) fn readable(raw: &str) -> String {
    // A symbol table may spell a versioned symbol `memcpy@@GLIBC_2.14`.
    let raw = raw.split_once('@').map_or(raw, |(name, _version)| name);
    demangle(raw).unwrap_or_else(|| without_llvm_suffix(raw).to_owned())
}

fn without_llvm_suffix(name: &str) -> &str {
    name.split_once(".llvm.").map_or(name, |(name, _)| name)
}

/// The path and the hash of a name in Rust's legacy mangling. The hash stands for all that the path leaves out.
pub(super) fn split_legacy(raw: &str) -> Option<(&str, &str)> {
    let (path, hash) = without_llvm_suffix(raw).strip_prefix("_ZN")?.strip_suffix('E')?.rsplit_once("17h")?;
    (hash.len() == 16 && hash.is_ascii()).then_some((path, hash))
}

pub(super) fn is_legacy(raw: &str) -> bool {
    split_legacy(raw).is_some()
}

pub(super) fn is_rust(raw: &str) -> bool {
    raw.starts_with("_R") || is_legacy(raw)
}

/// Completes a demangled legacy name, so that it reads as in the v0 mangling: `app::run::{{closure}}` with
/// `{closure#1}<u8>` becomes `app::run::<u8>::{closure#1}`.
pub(super) fn with_instance(path: &str, source: &SourceName) -> String {
    let (name, arguments) = source.name.split_at(source.name.find('<').unwrap_or(source.name.len()));
    // A shim's name is that of the function which it stands for, with a suffix.
    let (path, shim) = path.split_at(shim_start(path));
    let mut function = path;
    let mut closures = 0;
    while let Some(outer) = function.strip_suffix(ANY_CLOSURE).and_then(|rest| rest.strip_suffix("::")) {
        (function, closures) = (outer, closures + 1);
    }
    // The legacy name of drop glue has the type already, but not the number of a closure in it.
    let function = function
        .find("::drop_in_place<")
        .filter(|_| name == "drop_in_place")
        .map_or(function, |at| &function[..at + "::drop_in_place".len()]);
    let is_closure = name.starts_with('{');
    if is_closure != (closures != 0) || !(is_closure || function.ends_with(name)) {
        // The entry is that of another function, which the compiler has merged with this one.
        return format!("{path}{shim}");
    }
    let separator = if arguments.is_empty() { "" } else { "::" };
    let mut whole = format!(
        "{function}{separator}{}{}",
        tidy(arguments),
        &path[path.len() - closures * ("::".len() + ANY_CLOSURE.len())..]
    );
    if is_closure {
        whole.replace_range(whole.len() - ANY_CLOSURE.len().., name);
    }
    if whole.matches(ANY_CLOSURE).count() == source.outer_closures.len() {
        source.outer_closures.iter().for_each(|outer| whole = whole.replacen(ANY_CLOSURE, outer, 1));
    }
    abridge(&(whole + shim))
}

/// Where `{{vtable.shim}}` or the like begins, or else the end.
fn shim_start(path: &str) -> usize {
    path.rfind("{{").filter(|_| path.ends_with(".shim}}")).unwrap_or(path.len())
}

/// A name from DWARF that has no path, as with `debug = "line-tables-only"`.
pub(super) fn without_path(name: &str) -> String {
    abridge(&tidy(name))
}

/// DWARF names each collection's default allocator, and calls the type of `{closure#0}` `{closure_env#0}`.
fn tidy(arguments: &str) -> String {
    arguments.replace(", alloc::alloc::Global>", ">").replace("_env#", "#")
}

/// Abridges each long list of generic arguments. Those of an iterator or a future can take thousands of characters.
fn abridge(name: &str) -> String {
    let (mut short, mut rest) = (String::new(), name);
    while let Some(open) = rest.find('<') {
        short += &rest[..=open];
        rest = &rest[open + 1..];
        // Otherwise it opens `<Type as Trait>` or `<impl Type>`.
        let follows_name =
            short[..short.len() - 1].ends_with(|last: char| last.is_alphanumeric() || "_:}".contains(last));
        if follows_name && !rest.starts_with("impl ") {
            let arguments;
            (arguments, rest) = rest.split_at(end_of_arguments(rest));
            short += &abridge_arguments(arguments);
        }
    }
    short + rest
}

/// Where the `>` is that closes a list which has just been opened.
fn end_of_arguments(text: &str) -> usize {
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        match character {
            '<' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' if depth == 0 => return at,
            '>' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Drops the modules of types, and then the end. A sum of the whole list keeps it apart from others, in every build.
fn abridge_arguments(arguments: &str) -> Cow<'_, str> {
    if arguments.len() <= MAX_ARGUMENTS {
        return arguments.into();
    }
    let mut short = String::new();
    for piece in arguments.split_inclusive(|character: char| !character.is_alphanumeric() && !"_:".contains(character))
    {
        // A closure keeps the name of its function.
        let path = piece.strip_suffix("::{").unwrap_or(piece);
        short += &piece[path.rfind("::").filter(|_| !piece.starts_with("::")).map_or(0, |at| at + 2)..];
    }
    if short.len() > MAX_ARGUMENTS {
        short.truncate(short.floor_char_boundary(MAX_ARGUMENTS));
        let unclosed = short.matches('<').count().saturating_sub(short.replace("->", "").matches('>').count());
        short = format!("{short}…{}", ">".repeat(unclosed));
    }
    let mut sum = flate2::Crc::new();
    sum.update(arguments.as_bytes());
    format!("{short} #{:08x}", sum.sum()).into()
}

/// The first segment of each path in a function's name: `<a::Type as b::Trait>::f` has `a` and `b`.
pub(crate) fn crates_in(function: &str) -> impl Iterator<Item = &str> {
    let paths = function.split(|letter: char| !letter.is_alphanumeric() && letter != '_' && letter != ':');
    paths.filter_map(|path| Some(path.split_once("::")?.0)).filter(|name| !name.is_empty())
}
