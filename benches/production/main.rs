//! What the preset costs when it is left on. The argument `soak` shows its memory over an hour instead.

mod measure;
mod soak;

#[global_allocator]
static ALLOCATOR: profiler::Allocator = profiler::Allocator::new(std::alloc::System);

fn main() {
    if std::env::args().any(|argument| argument == "soak") {
        soak::run(&measure::start_store());
    } else {
        measure::main(&[measure::OURS]);
    }
}
