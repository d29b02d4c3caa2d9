//! The `profiler` command. Its code is in the library's `cli` folder, where tests can reach it.

#[cfg(not(engine))]
compile_error!("the `profiler` command needs Linux, macOS or Windows (MSVC) on x86-64 or aarch64; build without `cli`");

fn main() -> std::process::ExitCode {
    #[cfg(all(interposes, not(portable)))]
    let libraries = marker_profiler_preload::libraries!();
    #[cfg(not(all(interposes, not(portable))))]
    let libraries = Err("it is not linked dynamically to glibc");
    profiler::__cli::main(libraries)
}
