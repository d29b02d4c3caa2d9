//! A recording that is left on: the preset, windows, the endpoint and the push.

mod books;
mod command;
mod endpoint;
mod guards;
mod labels;
mod pprof;
mod push;
mod settings;
mod store;
mod tools;

#[global_allocator]
static ALLOCATOR: profiler::Allocator = profiler::Allocator::new(std::alloc::System);

fn main() -> std::process::ExitCode {
    support::main([
        books::tests(),
        command::tests(),
        endpoint::tests(),
        guards::tests(),
        labels::tests(),
        push::tests(),
        settings::tests(),
    ])
}
