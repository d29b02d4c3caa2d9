//! Black-box tests of the sampler. Each test has a process of its own.
//!
//! They hold on a loaded machine: work is measured in CPU time, and shares are compared with clocks read in the same run.

mod accuracy;
mod blocked;
mod books;
mod control;
mod cpus;
mod harm;
mod health;
mod limits;
mod loader;
mod our_memory;
mod sandboxes;
mod shares;
mod slow_kernel;
mod stacks;
mod threads;
mod tools;
mod windows;

fn main() -> std::process::ExitCode {
    support::main([
        accuracy::tests(),
        blocked::tests(),
        books::tests(),
        control::tests(),
        cpus::tests(),
        harm::tests(),
        health::tests(),
        limits::tests(),
        loader::tests(),
        our_memory::tests(),
        sandboxes::tests(),
        shares::tests(),
        slow_kernel::tests(),
        stacks::tests(),
        threads::tests(),
        windows::tests(),
    ])
}
