//! The part of `production` that measures rpprof.

#[path = "../../../production/measure.rs"]
mod measure;

use std::thread;
use std::time::Duration;

/// Like pprof-rs, of which it is a fork, it has no loop of its own.
fn start_rpprof(_store: &str) {
    thread::spawn(|| {
        loop {
            let guard = rpprof::ProfilerGuard::new(100).unwrap();
            thread::sleep(Duration::from_secs(10));
            std::hint::black_box(guard.report().build().unwrap());
        }
    });
}

fn main() {
    measure::main(&[measure::OURS, ("rpprof", start_rpprof)]);
}
