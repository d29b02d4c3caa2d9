//! What the product runs on in a model: loom's memory, and an operating system whose threads are loom's.

#[allow(dead_code)]
pub mod atomic;
pub mod memory;
#[allow(dead_code, unused_imports, unused_macros)]
pub mod os;
pub mod threads;

#[allow(dead_code, unused_imports)]
#[path = "../../../src/sync/held.rs"]
mod held;

pub mod sync {
    pub(crate) use super::atomic::{self, OwnWord};
    pub(crate) use super::held::*;
}

/// Runs `scenario` in every way that needs at most `preemptions` involuntary changes of thread.
pub fn explore(preemptions: usize, scenario: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 50_000;
    static RUNS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    model.check(move || {
        RUNS.fetch_add(1, atomic::Ordering::Relaxed);
        memory::power_on();
        threads::power_on();
        os::clock::power_on();
        // loom's first thread has a tiny stack.
        threads::spawn(scenario).join();
        memory::power_off();
    });
    let runs = RUNS.load(atomic::Ordering::Relaxed);
    println!("{runs} runs");
    assert!(runs > 1, "the threads share nothing");
}
