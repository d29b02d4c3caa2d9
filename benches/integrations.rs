//! What each integration costs beside its baseline. Contenders take turns in many short rounds.
//!
//! With `--features usdt` every event here has a probe, which the last table needs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use profiler::{Allocator, Config, Sampling, TracingLayer, marker, span, task};
use tracing::Dispatch;
use tracing_subscriber::prelude::*;

const ROUNDS: usize = 400;

/// Runs one round, and returns the nanoseconds for each repetition.
type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

#[inline(always)]
fn time(repetitions: u32, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..repetitions).for_each(|_| work());
    start.elapsed().as_nanos() as f64 / f64::from(repetitions)
}

/// Prints the table, then `verdict` of the best times and of the medians.
fn compare<const N: usize>(title: &str, mut all: [Contender; N], target: &str, verdict: fn([f64; N]) -> f64) {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        times.iter_mut().zip(&mut all).for_each(|(times, (_, round))| times.push(round()));
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let [best, median] = [0, ROUNDS / 2].map(|rank| times.each_ref().map(|times| times[rank]));
    println!("\n{title:<52}{:>9}{:>9}", "best", "median");
    for (index, (name, _)) in all.iter().enumerate() {
        println!("  {name:<50}{:>9.2}{:>9.2}", best[index], median[index]);
    }
    println!("  {target:<50}{:>9.2}{:>9.2}", verdict(best), verdict(median));
}

fn polls() {
    let pending = || std::future::poll_fn(|_| black_box(std::task::Poll::<()>::Pending));
    let (mut future, mut context) = (pin!(task!("task").wrap(pending())), Context::from_waker(Waker::noop()));
    compare(
        "async, ns",
        [
            ("span", &mut || time(2000, || drop(span!("span")))),
            ("span with two integers and 16 bytes of text", &mut || {
                time(2000, || {
                    drop(span!("fields", a = black_box(1), b = black_box(1000), s = black_box("0123456789abcdef")))
                })
            }),
            ("poll", &mut || time(2000, || _ = future.as_mut().poll(&mut context))),
            ("a future's whole life, with one poll", &mut || {
                time(2000, || _ = pin!(task!("short").wrap(async {})).poll(&mut Context::from_waker(Waker::noop())))
            }),
        ],
        "poll / span (target: 1.5)",
        |[span, _, poll, _]| poll / span,
    );
}

fn tracing_layer(title: &str, work: fn()) {
    let (chrome, flusher) = tracing_chrome::ChromeLayerBuilder::new().writer(io::sink()).include_args(true).build();
    let (plain_chrome, plain_flusher) = tracing_chrome::ChromeLayerBuilder::new().writer(io::sink()).build();
    let registry = tracing_subscriber::registry;
    let bare = Dispatch::new(registry());
    let ours = Dispatch::new(registry().with(TracingLayer::new()));
    let (chrome, plain_chrome) = (Dispatch::new(registry().with(chrome)), Dispatch::new(registry().with(plain_chrome)));
    let round = |dispatch: &Dispatch| {
        // tracing-chrome's own thread catches up meanwhile, and its time is not counted.
        thread::sleep(Duration::from_millis(1));
        tracing::dispatcher::with_default(dispatch, || (time(50, work), time(500, work)).1)
    };
    compare(
        title,
        [
            ("bare registry", &mut || round(&bare)),
            ("with TracingLayer", &mut || round(&ours)),
            ("with tracing-chrome, which omits the fields", &mut || round(&plain_chrome)),
            ("with tracing-chrome, fields included", &mut || round(&chrome)),
        ],
        "ours added / the cheaper one added (target: 0.25)",
        |[bare, ours, plain, chrome]| (ours - bare) / (plain.min(chrome) - bare),
    );
    drop((flusher, plain_flusher));
}

fn allocator() {
    #[inline(never)]
    fn round(allocator: &impl GlobalAlloc) -> f64 {
        let layout = Layout::new::<[u64; 4]>();
        // SAFETY: the layout is not empty, and the block is freed once.
        time(5000, || unsafe { allocator.dealloc(black_box(allocator.alloc(layout)), layout) })
    }
    let sampling = Allocator::new(System);
    compare(
        "32 bytes allocated and freed, ns",
        [("System", &mut || round(&System)), ("Allocator, its samples included", &mut || round(&sampling))],
        "added (target: 3)",
        |[system, ours]| ours - system,
    );
}

fn locks() {
    macro_rules! uncontended {
        ($title:literal, $lock:ident, $take:ident) => {
            let (theirs, ours) = (parking_lot::$lock::new(0), profiler::locks::$lock::new(0));
            compare(
                $title,
                [
                    ("parking_lot", &mut || time(5000, || _ = black_box(*black_box(&theirs).$take()))),
                    ("profiler::locks", &mut || time(5000, || _ = black_box(*black_box(&ours).$take()))),
                ],
                "added (target: 2)",
                |[theirs, ours]| ours - theirs,
            );
        };
    }
    uncontended!("uncontended Mutex, ns", Mutex, lock);
    uncontended!("uncontended RwLock::read, ns", RwLock, read);
    uncontended!("uncontended RwLock::write, ns", RwLock, write);

    /// The mean time in `lock`, as the callers see it.
    fn hot<G>(lock: impl Fn() -> G + Sync) -> f64 {
        let (barrier, rounds) = (std::sync::Barrier::new(2), 5000);
        let wait = |_| {
            let asked = Instant::now();
            let _guard = lock();
            asked.elapsed().as_nanos() as f64
        };
        let work = || (barrier.wait(), (0..rounds).map(wait).sum::<f64>()).1;
        thread::scope(|scope| {
            let other = scope.spawn(work);
            (work() + other.join().unwrap()) / f64::from(2 * rounds)
        })
    }
    let (theirs, ours) = (parking_lot::Mutex::new(()), profiler::locks::Mutex::new(()));
    compare(
        "a hot Mutex on two threads, ns in `lock`",
        [("parking_lot", &mut || hot(|| theirs.lock())), ("profiler::locks", &mut || hot(|| ours.lock()))],
        "ratio",
        |[theirs, ours]| ours / theirs,
    );
}

/// An event whose name is not a literal has no probe.
fn probes() {
    macro_rules! eight_times {
        ($($event:tt)*) => {
            time(2000, || { $($event)*; $($event)*; $($event)*; $($event)*; $($event)*; $($event)*; $($event)*; $($event)*; }) / 8.0
        };
    }
    compare(
        "a marker while nothing records, ns",
        [
            ("without a probe", &mut || eight_times!(marker!(stringify!(plain), n = black_box(1)))),
            ("with an unattached probe", &mut || eight_times!(marker!("probed", n = black_box(1)))),
        ],
        "added (target: 0.5)",
        |[plain, probed]| probed - plain,
    );
}

fn main() -> Result<(), profiler::Error> {
    // Small enough to wrap at once: the steady state has no page faults.
    let config = || Config::default().sampling(Sampling::Off).capacity(4 << 20);
    // What a suspension adds to a poll is measured in the benchmark `awaits`.
    profiler::start(config().awaits(false))?;
    polls();
    drop(profiler::stop()?);
    profiler::start(config())?;
    tracing_layer("tracing span: new, enter, exit, close; ns", || drop(tracing::info_span!("span").entered()));
    tracing_layer("the same with two fields, ns", || drop(tracing::info_span!("span", n = 1, s = "abc").entered()));
    tracing_layer("tracing event with two fields, ns", || tracing::info!(n = 1, s = "abc"));
    allocator();
    locks();
    drop(profiler::stop()?);
    if cfg!(feature = "usdt") {
        probes();
    }
    Ok(())
}
