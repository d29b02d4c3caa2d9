//! The part of `production` that measures the `pyroscope` crate.

#[path = "../../../production/measure.rs"]
mod measure;

use pyroscope::backend::{BackendConfig, PprofConfig, pprof_backend};
use pyroscope::pyroscope::PyroscopeAgentBuilder;

fn start_pyroscope(store: &str) {
    let back_end = pprof_backend(PprofConfig { sample_rate: 100 }, BackendConfig::default());
    let agent = PyroscopeAgentBuilder::new(store, "peers", 100, "pyroscope-rs", "2", back_end).build().unwrap();
    std::mem::forget(agent.start().unwrap());
}

fn main() {
    measure::main(&[measure::OURS, ("pyroscope", start_pyroscope)]);
}
