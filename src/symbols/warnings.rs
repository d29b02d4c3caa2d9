//! What a binary's frames lack, and what to do about it.

use std::cell::{Cell, OnceCell};
use std::path::Path;

use super::elf::Elf;
use super::names::crates_in;
use super::search::{Files, is_vdso};
use super::{Symbols, Usage};

const LIMITED: &str = "debug = \"limited\"";
const BUILD_AGAIN: &str = "Build it with -g, or debug = \"limited\" in Cargo.toml, and do not strip it";
const SYMBOLICATE: &str = "`profiler symbolicate --binary`";
const ASK_A_SERVER: &str = "run `profiler symbolicate`, which also reads MiniDebugInfo and asks DEBUGINFOD_URLS";

/// What look-ups have found to be missing.
#[derive(Default)]
pub(super) struct Gaps {
    pub has_unnamed_code: Cell<bool>,
    pub has_damage: Cell<bool>,
    /// The first Rust function that the DWARF does not cover.
    pub without_lines: OnceCell<String>,
    /// The first with inlined functions that DWARF gives no paths.
    pub without_paths: OnceCell<String>,
}

/// Whether a setting in the user's Cargo.toml could give this Rust function lines. The standard library comes without
/// them for the code that prints its backtraces, and our own functions in assembly have none.
pub(super) fn could_have_lines(function: &str) -> bool {
    const NOT_THE_USERS: [&str; 11] = [
        "addr2line",
        "adler2",
        "alloc",
        "core",
        "gimli",
        "memchr",
        "miniz_oxide",
        "object",
        "profiler",
        "rustc_demangle",
        "std",
    ];
    crates_in(function).any(|name| !NOT_THE_USERS.contains(&name))
}

/// What the headers of a binary's files show to be missing.
pub(super) fn about_files(path: &Path, files: &Files, is_main_program: bool) -> Option<String> {
    let Some(elf) = files.with_symbols() else {
        let remedy = format!("Give the build that was recorded to {SYMBOLICATE}.");
        let why = files.why_missing();
        return (!is_vdso(path))
            .then(|| format!("{} {why}, so its frames show as addresses. {remedy}", path.display()));
    };
    if !is_main_program || files.with_dwarf().is_some() || is_systems_program(path, elf) {
        return None;
    }
    let advice = || match elf.is_from_rustc() {
        true => cargo_advice(path, elf.has_private_names()),
        false => format!("{} {}. {BUILD_AGAIN}.", path.display(), lack(elf.has_private_names())),
    };
    Some(missing_debug_file(path, elf).unwrap_or_else(advice))
}

/// A program such as `sh` is, like a system library, worth a warning only if time is spent in its unnamed code.
fn is_systems_program(path: &Path, elf: &Elf) -> bool {
    is_of_the_system(path) && !elf.is_from_rustc()
}

fn lack(has_names: bool) -> &'static str {
    if has_names {
        "has no line information, so the profile lacks files, lines, inlined functions and generic arguments"
    } else {
        "is stripped, so its frames show as addresses"
    }
}

fn cargo_lines(path: &Path) -> String {
    let profile = if path.components().any(|part| part.as_os_str() == "debug") { "dev" } else { "release" };
    format!("Add to Cargo.toml:\n[profile.{profile}]\n{LIMITED}\nstrip = false")
}

pub(super) fn cargo_advice(path: &Path, has_names: bool) -> String {
    format!("{} {}. {}", path.display(), lack(has_names), cargo_lines(path))
}

fn missing_debug_file(path: &Path, elf: &Elf) -> Option<String> {
    let (name, _) = elf.debug_link()?;
    Some(format!(
        "{} {}. Its debug file {} is missing or of another build: put it beside the binary, or give it to \
        {SYMBOLICATE}.",
        path.display(),
        lack(elf.has_private_names()),
        name.display()
    ))
}

/// Whether it comes with the system, so that the user has not built it and has little interest in its lines.
pub(crate) fn is_of_the_system(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folders =
        ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/sbin", "/usr/bin", "/usr/sbin"];
    folders.iter().any(|folder| path.starts_with(folder))
        || ["libc.so", "ld-linux", "ld-musl", "libgcc_s.so"].iter().any(|start| name.starts_with(start))
}

impl Symbols {
    /// What the look-ups so far have lacked, beyond [`about_files`]. Each starts with the binary's path.
    pub(super) fn warnings_of_lookups(&self, usage: Usage) -> Vec<String> {
        let Some(elf) = self.files.with_symbols().filter(|_| !is_vdso(&self.path)) else { return Vec::new() };
        match self.files.with_dwarf() {
            Some(_) => {
                self.about_dwarf(usage).into_iter().map(|rest| format!("{} {rest}", self.path.display())).collect()
            }
            None if usage.is_main_program && !is_systems_program(&self.path, elf) => Vec::new(),
            None => Vec::from_iter(self.about_library_without_dwarf(elf, usage)),
        }
    }

    /// Nearly every stack has a few unnamed frames of the C library, so only time that is spent in such code counts.
    fn about_library_without_dwarf(&self, elf: &Elf, usage: Usage) -> Option<String> {
        let path = self.path.display();
        let unnamed = "is stripped, so the functions that it does not export are named after their addresses";
        if is_of_the_system(&self.path) {
            let remedy = "Install its debug symbols (for the C library, libc6-dbg or glibc-debuginfo) and record again";
            return (usage.is_busy_in_unnamed_code && !elf.has_private_names())
                .then(|| format!("{path} {unnamed}. {remedy}, or {ASK_A_SERVER}."));
        }
        let lacks_names = self.gaps.has_unnamed_code.get() && !elf.has_private_names();
        if !lacks_names && !usage.is_busy {
            return None;
        }
        let lack = if lacks_names { unnamed } else { lack(true) };
        missing_debug_file(&self.path, elf)
            .or_else(|| Some(format!("{path} {lack}. {BUILD_AGAIN}; or give its debug file to {SYMBOLICATE}.")))
    }

    /// Each is the rest of a sentence that starts with the path.
    fn about_dwarf(&self, usage: Usage) -> Vec<String> {
        let lacks = "lacks files, lines and inlined functions";
        if self.lacks_room {
            return vec![format!("{lacks} in this profile, as memory was short. Give it to {SYMBOLICATE}.")];
        }
        let mut warnings = Vec::new();
        if self.gaps.has_damage.get() {
            warnings
                .push(format!("{lacks}, as its debug information is damaged or of an unknown kind. Build it again."));
        }
        if let Some(link) = self.files.missing_shared_dwarf() {
            warnings
                .push(format!("lacks the names of inlined functions, which are in {}. Install that.", link.display()));
        }
        if let Some(unit) = self.dwarf.get().and_then(|dwarf| dwarf.as_ref()?.missing_unit()) {
            warnings.push(format!(
                "lacks inlined functions and generic arguments, as its split debug information is missing or of \
                 another build. Put the build's package at {}, or keep its .dwo files such as {}; or build with \
                 split-debuginfo = \"off\".",
                self.path.with_added_extension("dwp").display(),
                unit.display()
            ));
        }
        if is_of_the_system(&self.path) && !usage.is_main_program {
            return warnings;
        }
        if let Some(function) = self.gaps.without_lines.get() {
            warnings.push(format!("{lacks} for some crates, as in {function}. {}", cargo_lines(&self.path)));
        }
        if let Some(function) = self.gaps.without_paths.get() {
            warnings.push(format!(
                "has line tables only, so inlined functions lack their paths, as in {function}, and those of one name \
                 show as one. {}",
                cargo_lines(&self.path)
            ));
        }
        warnings
    }
}
