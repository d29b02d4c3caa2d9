//! `symbolicate` on a profile that was recorded from a stripped library.

use std::path::Path;

use profiler::{Config, marker};
use support::ProfileFile;
use support::native::{Library, compile};

use crate::{fails, shell, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![functions_that_are_known_by_their_bounds_get_names_from_that_build_alone]
}

fn functions_that_are_known_by_their_bounds_get_names_from_that_build_alone() {
    extern "C" fn callback() {
        marker!("called back", stack: true);
    }
    let flags = ["-DNAME=private", "-Wl,--build-id=none"];
    compile("private.c", "full", &flags);
    // Its code differs, but only beyond the first page.
    compile("private.c", "other", &[&flags[..], &["-Dlong=unsigned"]].concat());
    shell("strip libfull.so -o libbare.so; strip --strip-debug libfull.so -o names");
    profiler::start(Config::default()).unwrap();
    Library::open(Path::new("./libbare.so")).call_back(c"enter", callback);
    profiler::stop().unwrap().save("p.json").unwrap();

    let function = |path| {
        let file = ProfileFile::read(path);
        let stack = &file.markers("called back")[0].stack;
        stack[stack.position("enter").unwrap() - 1].function.clone()
    };
    assert!(function("p.json").starts_with("libbare.so+0x"));
    text("symbolicate p.json --binary names -o named.json");
    assert_eq!(function("named.json"), "private");
    fails("symbolicate p.json --binary libother.so", 1, "another build");
}
