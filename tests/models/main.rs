//! Checks the lock-free protocols with loom: every order of their steps, and every stale value that a load may give.
//!
//! The product's own modules are compiled here a second time, on top of `machine` instead of the real one.
//! `LOOM_MAX_PREEMPTIONS=3` looks further than the suite does; see docs/guarantees.md.

#[allow(dead_code, unused_imports)]
#[path = "../../src/buffer/mod.rs"]
mod buffer;
#[allow(dead_code, unused_imports)]
#[path = "../../src/event/mod.rs"]
mod event;
#[allow(dead_code, unused_imports)]
#[path = "../../src/flow.rs"]
mod flow;
#[allow(dead_code, unused_imports)]
#[path = "../../src/profile/mod.rs"]
mod profile;
#[allow(dead_code, unused_imports)]
#[path = "../../src/recording/mod.rs"]
mod recording;
#[allow(dead_code, unused_imports)]
#[path = "../../src/site.rs"]
mod site;
#[allow(dead_code, unused_imports)]
#[path = "../../src/stack/mod.rs"]
mod stack;
#[allow(dead_code, unused_imports)]
#[path = "../../src/symbols/mod.rs"]
mod symbols;
#[allow(dead_code, unused_imports)]
#[path = "../../src/thread/mod.rs"]
mod thread;
#[allow(dead_code, unused_imports)]
#[path = "../../src/value.rs"]
mod value;

mod chunks;
mod machine;
mod slots;
mod spans;
mod stops;
mod tools;
mod wakers;

use machine::{os, sync};
use os::cpu as __private;
use recording::{Stack, ThreadHandle, Timestamp};

fn main() -> std::process::ExitCode {
    support::main([chunks::tests(), slots::tests(), spans::tests(), stops::tests(), wakers::tests()])
}
