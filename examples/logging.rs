//! Looks for long Collatz chains. The console gets the warnings, and the profile every line.
//!
//! `cargo run --release --example logging --features log`

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Console;

impl Log for Console {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, line: &Record) {
        eprintln!("{}: {}", line.level(), line.args());
    }

    fn flush(&self) {}
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    profiler::Logger::new(Console).stacks_from(Level::Warn).records_from(Level::Debug).install(LevelFilter::Warn)?;
    profiler::start(profiler::Config::default())?;
    let mut longest = 0;
    for start in 1..500_000u64 {
        let next = |&n: &u64| (n != 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        let steps = std::iter::successors(Some(start), next).count();
        if steps > longest {
            longest = steps;
            log::log!(if steps > 400 { Level::Warn } else { Level::Debug }, start, steps; "{start} takes longest so far");
        }
    }
    Ok(profiler::stop()?.save("profile.json.gz")?)
}
