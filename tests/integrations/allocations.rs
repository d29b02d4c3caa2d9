//! `Allocator`, which is this binary's global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::time::Duration;

use profiler::{Allocator, Config, Sampling};
use support::{ProfileFile, Viewer};

use crate::tools::{allocations_in, finish, on_thread};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        estimates_are_within_five_percent,
        the_viewer_shows_allocated_and_retained_bytes,
        frees_pair_up_across_realloc_pause_and_restart,
        a_leak_beyond_its_room_keeps_its_bytes_and_leaves_room_for_spans,
        samples_are_merged_while_other_threads_free_them,
        the_samples_of_earlier_recordings_make_way,
        saving_a_trigger_is_not_in_the_programs_heap,
        sampling_does_not_allocate,
        control_calls_and_the_sampler_work_under_it,
    ]
}

/// Samples every allocation, with its own size as its weight.
static EXACT: Allocator = Allocator::new(System).sample_every(0);

fn start() {
    profiler::start(Config::default().sampling(Sampling::Off)).unwrap();
}

/// The bytes allocated under `function`, and those of them that were not freed.
fn bytes(file: &ProfileFile, function: &str) -> (f64, f64) {
    let weights = file.main_thread().allocations.iter().filter(|row| row.stack.has(function)).map(|row| row.weight);
    (weights.clone().filter(|weight| *weight > 0.0).sum(), weights.sum())
}

#[inline(never)]
fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

/// Each estimate rests on at least 16,000 samples, so 5% is more than six standard deviations.
fn estimates_are_within_five_percent() {
    const TOTAL: usize = 1 << 30;
    #[inline(never)]
    fn small() {
        (0..TOTAL / 512).for_each(|_| drop(block(512)));
    }
    #[inline(never)]
    fn near_the_interval() {
        (0..TOTAL / 50_000).for_each(|_| drop(block(50_000)));
    }
    /// Its pages are never touched.
    #[inline(never)]
    fn half_kept(kept: &mut Vec<Vec<u8>>) {
        for _ in 0..1024 {
            kept.push(block(TOTAL / 2048));
            drop(block(TOTAL / 2048));
        }
    }
    let mut kept = Vec::with_capacity(1024);
    start();
    on_thread("small", small);
    near_the_interval();
    on_thread("large", || half_kept(&mut kept));
    let file = finish();
    let is_near = |estimate: f64, truth: usize| (estimate / truth as f64 - 1.0).abs() < 0.05;
    for (function, retained) in [("small", 0), ("near_the_interval", 0), ("half_kept", TOTAL / 2)] {
        let found = bytes(&file, function);
        assert!(
            is_near(found.0, TOTAL) && (found.1 == retained as f64 || is_near(found.1, retained)),
            "{function}: {found:?}"
        );
    }
    assert!(is_near(file.counter("Heap").total(), TOTAL / 2));
    let sample = file.main_thread().allocations.iter().find(|row| row.stack.has("small")).unwrap();
    let ours = |frame: &str| frame.contains("profiler::") || frame.contains("__rust_alloc");
    assert!(!sample.stack.names().into_iter().any(ours) && sample.stack.has("block"), "{:?}", sample.stack);
}

fn the_viewer_shows_allocated_and_retained_bytes() {
    start();
    let freed_elsewhere = block(30 << 20);
    let _kept = on_thread("worker", || (drop(freed_elsewhere), block(10 << 20)));
    profiler::stop().unwrap().save("p.json").unwrap();
    let viewer = Viewer::load("p.json");
    for (strategy, truth) in [("native-allocations", 40), ("native-retained-allocations", 10)] {
        let answer = viewer.query(&format!("thread samples-top-down --thread t-0 --strategy {strategy}"));
        let roots = answer["regularCallTree"]["children"].as_array().unwrap();
        let total: f64 = roots.iter().map(|root| root["totalSamples"].as_f64().unwrap()).sum();
        assert_eq!((total / f64::from(1 << 20)).round(), f64::from(truth), "{strategy}: {answer}");
    }
}

fn frees_pair_up_across_realloc_pause_and_restart() {
    let layout = |size| Layout::from_size_align(size, 1).unwrap();
    let exact = |file: &ProfileFile| -> Vec<f64> {
        // The global allocator's samples stand for 64 KiB at least.
        file.main_thread().allocations.iter().map(|row| row.weight).filter(|weight| weight.abs() < 1e4).collect()
    };
    // SAFETY: each block is freed once, with the layout that it last had.
    unsafe {
        start();
        let (earlier, grown) = (EXACT.alloc(layout(7)), EXACT.alloc_zeroed(layout(10)));
        let grown = EXACT.realloc(grown, layout(10), 5000);
        assert!(black_box(EXACT.realloc(grown, layout(5000), 1 << 60)).is_null());
        assert!(black_box(EXACT.alloc(layout(1 << 60))).is_null());
        profiler::pause().unwrap();
        EXACT.dealloc(grown, layout(5000));
        assert_eq!(exact(&finish()), [7.0, 10.0, -10.0, 5000.0, -5000.0]);

        start();
        EXACT.dealloc(earlier, layout(7));
        EXACT.dealloc(EXACT.alloc(layout(8)), layout(8));
        let file = finish();
        assert_eq!(exact(&file), [8.0, -8.0]);
        assert!(file.counter("Heap").changes.iter().all(|change| change.1 != -7.0));
    }
}

/// An exactly sampled block of this size, which is never freed unless it is given to [`free_exact`].
#[inline(always)]
fn leak_exact(size: usize) -> usize {
    // SAFETY: no caller asks for an empty block.
    black_box(unsafe { EXACT.alloc(Layout::from_size_align(size, 1).unwrap()) }).expose_provenance()
}

fn free_exact(address: usize, size: usize) {
    // SAFETY: callers pass what `leak_exact` gave them for this size, once.
    unsafe { EXACT.dealloc(std::ptr::with_exposed_provenance_mut(address), Layout::from_size_align(size, 1).unwrap()) }
}

/// Some 500 samples stay, so a share has a standard deviation of about 0.02.
fn a_leak_beyond_its_room_keeps_its_bytes_and_leaves_room_for_spans() {
    #[inline(never)]
    fn early() {
        (0..4000).for_each(|_| _ = leak_exact(25));
    }
    #[inline(never)]
    fn late() {
        (0..3000).for_each(|_| _ = leak_exact(100));
    }
    profiler::start(Config::default().capacity(2 << 20)).unwrap();
    early();
    late();
    // Of 8,000 cells in all.
    (0..3000).for_each(|_| std::mem::forget(profiler::span!("open")));
    profiler::marker!("last");
    let file = finish();
    let (early, late) = (bytes(&file, "early").1, bytes(&file, "late").1);
    assert!(early + late == 400_000.0 && (early / 400_000.0 - 0.25).abs() < 0.13, "{early} and {late}");
    assert!((100..2000).contains(&file.main_thread().allocations.len()));
    assert!(file.markers("open").len() == 3000 && file.markers("last").len() == 1);
    assert!(file.extra("Sampler", "Live allocations").as_str().unwrap().contains("fewer samples"));
}

fn samples_are_merged_while_other_threads_free_them() {
    #[inline(never)]
    fn churn(blocks: &mut [usize]) {
        for _ in 0..4 {
            blocks.iter_mut().for_each(|block| *block = leak_exact(8));
            blocks.iter().for_each(|block| free_exact(*block, 8));
        }
    }
    #[inline(never)]
    fn afterwards() {
        (0..20).for_each(|_| _ = leak_exact(7));
    }
    profiler::start(Config::default().capacity(512 << 10)).unwrap();
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| churn(&mut [0; 400])))));
    afterwards();
    let file = finish();
    assert!(file.extra_section("Sampler").iter().any(|fact| fact.0 == "Live allocations"));
    assert_eq!(bytes(&file, "churn").1, 0.0);
    let kept = file.main_thread().allocations.iter().filter(|row| row.stack.has("afterwards"));
    assert_eq!(kept.map(|row| row.weight).collect::<Vec<_>>(), [7.0; 20], "all the room is free again");
}

fn the_samples_of_earlier_recordings_make_way() {
    let mut blocks = Vec::with_capacity(2000);
    start();
    blocks.extend((0..2000).map(|_| leak_exact(8)));
    drop(profiler::stop().unwrap());

    #[inline(never)]
    fn later() {
        (0..300).for_each(|_| _ = leak_exact(9));
    }
    profiler::start(Config::default().capacity(256 << 10)).unwrap();
    later();
    blocks.into_iter().for_each(|block| free_exact(block, 8));
    assert_eq!(bytes(&finish(), "later").1, 2700.0);
}

fn saving_a_trigger_is_not_in_the_programs_heap() {
    profiler::start(Config::default().trigger_folder("slow").trigger_after(Duration::ZERO)).unwrap();
    profiler::trigger("slow");
    let is_saved = |entry: std::fs::DirEntry| entry.path().extension().is_some_and(|extension| extension == "gz");
    while !std::fs::read_dir("slow").unwrap().flatten().any(is_saved) {
        std::thread::sleep(Duration::from_millis(5));
    }
    let file = finish();
    let others = file.main_thread().allocations.iter().filter(|row| row.weight > 0.0 && !row.stack.has("main"));
    assert_eq!(others.map(|row| &row.stack).next(), None);
}

fn sampling_does_not_allocate() {
    start();
    assert_eq!(on_thread("new", || allocations_in(|| drop(block(10 << 20)))), 1);
    assert_eq!(bytes(&finish(), "block"), (f64::from(10 << 20), 0.0));
}

fn control_calls_and_the_sampler_work_under_it() {
    let is_done = std::sync::atomic::AtomicBool::new(false);
    let _subscription = profiler::on_state_change(|_| drop(block(10 << 20)));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(std::sync::atomic::Ordering::Relaxed) {
                    drop(block(1000));
                    std::thread::yield_now();
                }
            });
        }
        let kept = (0..20).map(|_| {
            profiler::start(Config::default().capacity(4 << 20)).unwrap();
            drop(profiler::snapshot().unwrap());
            profiler::stop().unwrap().stats().deferred()
        });
        let fewest = kept.min();
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        assert!(fewest >= Some(2), "the callback's blocks are sampled under the control lock");
    });
}
