//! Each integration against the real crate or tool. Each test has a process of its own.

mod allocations;
mod benchmarks;
mod futures;
mod locks;
mod logger;
mod probes;
mod returned_futures;
mod tools;
mod tracing_layer;
mod tracing_levels;
mod windows;

fn main() -> std::process::ExitCode {
    support::main([
        allocations::tests(),
        benchmarks::tests(),
        futures::tests(),
        locks::tests(),
        logger::tests(),
        probes::tests(),
        returned_futures::tests(),
        tracing_layer::tests(),
        tracing_levels::tests(),
        windows::tests(),
    ])
}
