//! The names of generic functions, closures and code without symbols, and the warnings about what they lack.

use std::backtrace::Backtrace;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::path::{self, Path, PathBuf};
use std::rc::Rc;
use std::{env, fmt, fs};

use profiler::Config;
use support::{Child, Frame, ProfileFile};

use crate::tools::allocator::harmless;
use crate::tools::native::{Library, compile};
use crate::tools::{finish, fixture, leaf};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        instances_and_closures_are_told_apart,
        v0_names_need_no_debug_information,
        with_less_debug_information_hashes_tell_them_apart,
        split_debug_information_is_used_or_asked_for,
        a_crate_without_debug_information_gets_a_warning,
        code_that_no_setting_gives_lines_gets_no_warning,
        the_manuals_flag_keeps_identical_functions_apart,
        code_without_symbols_is_grouped_by_function,
        the_c_library_gets_advice_only_if_time_is_spent_in_unnamed_code,
    ]
}

extern "C" fn callback() {
    harmless(|| leaf("called back", 0));
}

/// Records with the default settings while the function `enter` of a library calls back.
pub fn record_calls(body: impl FnOnce(&dyn Fn(&Library))) -> ProfileFile {
    profiler::start(Config::default()).unwrap();
    body(&|library| library.call_back(c"enter", callback));
    finish()
}

/// The frames that called `callback`, in order.
pub fn callers(file: &ProfileFile) -> Vec<&[Rc<Frame>]> {
    let stacks = file.markers("called back").into_iter().map(|marker| &marker.stack);
    stacks.map(|stack| &stack[stack.position("callback").unwrap() + 1..]).collect()
}

/// Those that name `text`.
pub fn warnings_about(file: &ProfileFile, text: &str) -> Vec<String> {
    let warnings = file.extra_section("Warnings").into_iter().map(|(_, warning)| warning.as_str().unwrap().to_owned());
    warnings.filter(|warning| warning.contains(text)).collect()
}

/// Builds the fixture's `instances.rs` in a new folder.
fn build(flags: &str) -> PathBuf {
    let folder = (0..).map(|n| path::absolute(format!("build-{n}")).unwrap()).find(|path| fs::create_dir(path).is_ok());
    let folder = folder.unwrap();
    let usual = "--edition=2024 --crate-type=cdylib --crate-name=app -Copt-level=3 -Cpanic=abort -Cforce-unwind-tables";
    let rustc = Child::program("rustc").args(usual.split(' ').chain(flags.split_whitespace()));
    rustc.args([fixture::dir().join("instances.rs")]).current_dir(&folder).run().assert_success();
    folder.join("libapp.so")
}

fn profile_of(library: &Path) -> ProfileFile {
    record_calls(|enter| enter(&Library::open(library)))
}

fn innermost(file: &ProfileFile) -> Vec<&str> {
    callers(file).into_iter().map(|frames| frames[0].function.as_str()).collect()
}

const WHOLE: [&str; 7] = [
    "app::encode::<app::Fast>",
    "app::encode::<app::Slow>",
    "app::inlined::<app::Fast>",
    "app::inlined::<app::Slow>",
    "app::work::{closure#0}",
    "app::work::{closure#1}",
    "app::work::{closure#2}::{closure#0}",
];

#[track_caller]
fn assert_whole(library: &Path) {
    let file = profile_of(library);
    assert_eq!(innermost(&file), WHOLE);
    assert_eq!(warnings_about(&file, "libapp"), [""; 0]);
}

fn instances_and_closures_are_told_apart() {
    assert_whole(&build("-Cdebuginfo=limited -Ccodegen-units=16"));
    assert_whole(&build("-Cdebuginfo=full -Cdwarf-version=5"));
}

fn v0_names_need_no_debug_information() {
    assert_whole(&build("-Cdebuginfo=limited -Csymbol-mangling-version=v0"));
    let file = profile_of(&build("-Csymbol-mangling-version=v0"));
    assert_eq!(innermost(&file), WHOLE.map(|name| if name.contains("inlined") { "app::work" } else { name }));
}

/// The callers, of which none has another's name, without the hashes that tell them apart.
#[track_caller]
fn without_hashes(file: &ProfileFile) -> Vec<&str> {
    let mut names = innermost(file);
    // Without DWARF, both inlined calls are their caller's.
    names.dedup_by(|one, other| one == other && *one == "app::work");
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len(), "{names:?}");
    names.into_iter().map(|name| name.split("::<#").next().unwrap()).collect()
}

fn with_less_debug_information_hashes_tell_them_apart() {
    let closures = ["app::work::{{closure}}", "app::work::{{closure}}", "app::work::{{closure}}::{{closure}}"];
    let file = profile_of(&build("-Cdebuginfo=line-tables-only"));
    let functions = [WHOLE[0], WHOLE[1], "inlined<app::Fast>", "inlined<app::Slow>"];
    assert_eq!(without_hashes(&file), [&functions[..], &closures].concat());
    assert!(warnings_about(&file, "libapp")[0].contains("debug = \"limited\""));

    let file = profile_of(&build(""));
    assert_eq!(without_hashes(&file), [&["app::encode", "app::encode", "app::work"][..], &closures].concat());
}

fn split_debug_information_is_used_or_asked_for() {
    for (kind, extension) in [("packed", "dwp"), ("unpacked", "dwo")] {
        let library = build(&format!("-Cdebuginfo=limited -Csplit-debuginfo={kind}"));
        let loaded = Library::open(&library);
        assert_whole(&library);
        // As after a deployment, which replaces the binary before its debug files.
        fs::remove_file(&library).unwrap();
        assert_whole(&library);

        let files = fs::read_dir(library.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().unwrap() == extension).for_each(|path| fs::remove_file(path).unwrap());
        let file = record_calls(|enter| enter(&loaded));
        assert_eq!(without_hashes(&file)[..3], ["app::encode", "app::encode", "app::work"]);
        let [warning] = &warnings_about(&file, "libapp")[..] else { panic!("{:?}", warnings_about(&file, "")) };
        assert!(warning.contains(&format!("{}.dwp", library.display())) && warning.contains(".dwo"), "{warning}");
    }
}

/// The library has debug information, but only that of its C code.
fn a_crate_without_debug_information_gets_a_warning() {
    let object = compile("plugin.c", "part", &["-c", "-DNAME=part", "-DFRAME_BYTES=8"]);
    let file = profile_of(&build(&format!("-Clink-arg={}", object.display())));
    let warnings = warnings_about(&file, "libapp");
    assert!(warnings.len() == 1 && warnings[0].contains("app::") && warnings[0].contains("Cargo.toml"), "{warnings:?}");
}

fn code_that_no_setting_gives_lines_gets_no_warning() {
    struct Marking;
    impl fmt::Write for Marking {
        fn write_str(&mut self, _: &str) -> fmt::Result {
            leaf("printing", 0);
            Ok(())
        }
    }
    profiler::start(Config::default()).unwrap();
    fmt::write(&mut Marking, format_args!("{}", Backtrace::force_capture())).unwrap();
    let file = finish();
    let mut frames = file.markers("printing").into_iter().flat_map(|marker| &marker.stack[..]);
    assert!(frames.any(|frame| frame.function.contains("rustc_demangle::") && frame.file.is_none()));
    assert_eq!(warnings_about(&file, "for some crates"), [""; 0]);
}

fn the_manuals_flag_keeps_identical_functions_apart() {
    let manual = include_str!("../../docs/symbols.md");
    let flag = manual.split(['`', '"', ' ']).find(|word| word.starts_with("-Cllvm-args=")).unwrap();
    for (flags, expected) in [("", true), (flag, false)] {
        let library = Library::open(&build(flags));
        // SAFETY: this is the signature in instances.rs, and the library outlives the call.
        let are_merged: extern "C" fn() -> bool = unsafe { library.function(c"are_twins_merged") };
        assert_eq!(are_merged(), expected, "{flags}");
    }
}

fn code_without_symbols_is_grouped_by_function() {
    let full = compile("private.c", "full", &["-DNAME=private"]);
    let symbols = Child::program("nm").args([&full]).run().stdout.clone();
    let start = symbols.lines().find_map(|line| line.strip_suffix(" t private")).unwrap().trim_start_matches('0');
    let file = profile_of(&compile("private.c", "bare", &["-DNAME=private", "-s"]));
    let [first, second] = callers(&file)[..] else { panic!() };
    assert_ne!(first[0].address, second[0].address);
    for frames in [first, second] {
        assert_eq!([&frames[0].function, &frames[1].function], [&format!("libbare.so+0x{start}"), "enter"]);
    }
    assert!(warnings_about(&file, "libbare")[0].contains("symbolicate"));
}

fn the_c_library_gets_advice_only_if_time_is_spent_in_unnamed_code() {
    fn record_while(mut work: impl FnMut()) -> ProfileFile {
        profiler::start(Config::default()).unwrap();
        let mut samples = 0;
        while samples < 100 {
            (0..20).for_each(|_| work());
            samples = profiler::snapshot().unwrap().stats().samples();
        }
        finish()
    }
    let scenario = || {
        let own = record_while(|| (0..200_000).for_each(|step| _ = black_box(step)));
        assert_eq!(warnings_about(&own, "libc.so"), [""; 0]);
        // The functions that `memset` picks from are not exported.
        let mut bytes = vec![0u8; 16 << 20];
        let fill: unsafe extern "C" fn(*mut c_void, c_int, usize) -> *mut c_void = black_box(libc::memset);
        // SAFETY: the length is that of the bytes.
        let file = record_while(|| _ = unsafe { fill(bytes.as_mut_ptr().cast(), 1, bytes.len()) });
        assert!(warnings_about(&file, "libc.so")[0].contains("libc6-dbg"));
    };
    // Under another build id, the C library has no debug file even where one is installed.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut bytes = fs::read(maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap()).unwrap();
    let note = bytes.windows(12).position(|bytes| bytes == b"\x14\0\0\0\x03\0\0\0GNU\0").unwrap();
    bytes[note + 12] ^= 1;
    fs::write("libc.so.6", bytes).unwrap();
    Child::scenario(scenario).env("LD_LIBRARY_PATH", env::current_dir().unwrap()).run().assert_success();
}
