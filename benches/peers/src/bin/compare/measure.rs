//! Interleaves contenders, so that the machine's moods hit all alike.

use std::path::PathBuf;
use std::time::Instant;

use profiler::{Config, Sampling};

/// A name, and a round that returns its figure.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

pub struct Figure {
    pub name: String,
    pub best: f64,
    pub median: f64,
}

pub fn interleave(rounds: usize, contenders: &mut [Contender]) -> Vec<Figure> {
    let mut all = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for (figures, (_, round)) in all.iter_mut().zip(contenders.iter_mut()) {
            figures.push(round());
        }
    }
    let figure = |(mut figures, (name, _)): (Vec<f64>, &Contender)| {
        figures.sort_by(f64::total_cmp);
        Figure { name: (*name).to_owned(), best: figures[0], median: figures[figures.len() / 2] }
    };
    all.into_iter().zip(contenders.iter()).map(figure).collect()
}

/// Leaves what each contender adds to `base`.
pub fn subtract(figures: &mut [Figure], base: &Figure) {
    for figure in figures {
        (figure.best, figure.median) = (figure.best - base.best, figure.median - base.median);
    }
}

/// Ratios are to the first row.
pub fn print(title: &str, unit: &str, figures: &[Figure]) {
    println!("\n| {title} | best, {unit} | median, {unit} | best ratio | median ratio |\n|---|--:|--:|--:|--:|");
    for Figure { name, best, median } in figures {
        let ratios = (best / figures[0].best, median / figures[0].median);
        println!("| {name} | {best:.1} | {median:.1} | {:.2} | {:.2} |", ratios.0, ratios.1);
    }
}

/// Nanoseconds for each of `count` calls.
#[inline(always)]
pub fn each(count: u32, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..count {
        work();
    }
    start.elapsed().as_nanos() as f64 / f64::from(count)
}

/// The same after as many calls that are not timed. The other contenders have had the caches, and to get them back
/// takes some microseconds, which shows in the fastest.
#[inline(always)]
pub fn warmed(count: u32, mut work: impl FnMut()) -> f64 {
    each(count, &mut work);
    each(count, &mut work)
}

pub fn milliseconds<R>(work: impl FnOnce() -> R) -> (f64, R) {
    let (start, result) = (Instant::now(), work());
    (start.elapsed().as_secs_f64() * 1e3, result)
}

#[inline(always)]
pub fn rdtsc() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

pub fn config() -> Config {
    Config::default().sampling(Sampling::Off)
}

/// Starts recording, and fills the ring so that it wraps from now on. Returns how many events that took.
pub fn start_wrapped(config: Config) -> u64 {
    const EVENTS: u64 = 9_000_000;
    profiler::start(config).expect("cannot start");
    (0..EVENTS).for_each(|_| profiler::marker!("filler"));
    EVENTS
}

/// Stops recording, and checks that no event went missing.
pub fn stop_having(events: u64) -> profiler::Profile {
    let profile = profiler::stop().expect("cannot stop");
    assert_eq!((profile.stats().recorded(), profile.stats().dropped()), (events, 0));
    profile
}

/// On the disk that the build is on, as `/tmp` may be in memory.
pub fn scratch_file(name: &str) -> PathBuf {
    let path = std::env::current_exe().expect("no path to this program").with_file_name(name);
    let _ = std::fs::remove_file(&path);
    path
}
