//! What we, pprof-rs and the `pyroscope` crate cost when left on, at 100 samples a second and a profile each 10 s.

#[path = "../../../production/measure.rs"]
mod measure;

use std::thread;
use std::time::Duration;

use pyroscope::backend::{BackendConfig, PprofConfig, pprof_backend};
use pyroscope::pyroscope::PyroscopeAgentBuilder;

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

fn start_pyroscope(store: &str) {
    let back_end = pprof_backend(PprofConfig { sample_rate: 100 }, BackendConfig::default());
    let agent = PyroscopeAgentBuilder::new(store, "peers", 100, "pyroscope-rs", "2", back_end).build().unwrap();
    std::mem::forget(agent.start().unwrap());
}

fn main() {
    measure::main(&[measure::OURS, ("pprof-rs", start_pprof), ("pyroscope", start_pyroscope)]);
}
