//! Each integration against the real crate or tool. Each test has a process of its own.

mod allocations;
mod awaits;
mod benchmarks;
mod futures;
mod locks;
mod logger;
mod probes;
mod returned_futures;
mod task_dumps;
mod task_tools;
mod tools;
mod tower_layer;
mod tracing_layer;
mod tracing_levels;
mod tracing_trees;
mod wakers;
mod windows;

fn main() -> std::process::ExitCode {
    support::main([
        allocations::tests(),
        awaits::tests(),
        benchmarks::tests(),
        futures::tests(),
        locks::tests(),
        logger::tests(),
        probes::tests(),
        returned_futures::tests(),
        task_dumps::tests(),
        tower_layer::tests(),
        tracing_layer::tests(),
        tracing_levels::tests(),
        tracing_trees::tests(),
        wakers::tests(),
        windows::tests(),
    ])
}
