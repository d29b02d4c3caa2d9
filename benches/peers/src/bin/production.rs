//! What we, pprof-rs, rpprof and `pyroscope` cost when left on, at 100 samples a second and a profile each 10 s.

#[path = "../../../production/measure.rs"]
mod measure;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

/// It has no loop of its own. This one resolves each profile's symbols, but neither encodes nor sends it.
fn start_pprof(_store: &str) {
    thread::spawn(|| {
        loop {
            let guard = pprof::ProfilerGuard::new(100).unwrap();
            thread::sleep(Duration::from_secs(10));
            std::hint::black_box(guard.report().build().unwrap());
        }
    });
}

/// The other two are copies of pprof-rs with the same symbols, and so each needs a program of its own.
fn hand_over_to(name: &str) {
    let program = env::current_exe().unwrap().with_file_name(name);
    panic!("cannot run {}: {}", program.display(), Command::new(&program).args(env::args().skip(1)).exec());
}

fn main() {
    measure::main(&[
        measure::OURS,
        ("pprof-rs", start_pprof),
        ("rpprof", |_| hand_over_to("production-rpprof")),
        ("pyroscope", |_| hand_over_to("production-pyroscope")),
    ]);
}
