//! The command's profile reader, and what it makes of a profile.
#![no_main]

mod corpus;

use checks::command::{check, seeds};

fn prepare() {
    // SAFETY: no other thread reads the environment yet. A made-up build id must not reach a real server.
    unsafe { std::env::remove_var("DEBUGINFOD_URLS") };
    corpus::sow(seeds());
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| { check(input); });
