//! Makes a recording that uses every kind of record, item and blob, and names no folder of the machine.

use std::cell::Cell;
use std::fs::{self, File};
use std::future::poll_fn;
use std::io::Read;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use profiler::{Bytes, Flow, Fraction, Sampling, Stack, Timestamp, Url, counter, frame, gauge, marker, span, task};
use support::Child;

use super::format::{Parts, number};
use super::{RECORDING, config, system};

pub fn fixture_path(version: usize) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/version-{version}.rec.gz"))
}

/// The committed result of [`generate`].
pub fn fixture(version: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(File::open(fixture_path(version)).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn generate() -> Vec<u8> {
    let ending = Child::scenario(record).run();
    let mut bytes = fs::read(ending.assert_signal(libc::SIGKILL).dir().join(RECORDING)).unwrap();
    // Only a cgroup's quota brings a THROTTLED note about. It is spelt like a RESIDENT note, so one of those serves.
    let mut records = Parts::of(&bytes).chunks.into_iter().flat_map(|chunk| chunk.records);
    let resident = records.find(|&at| number(&bytes, at, 4) == 0x0684).unwrap();
    bytes[resident + 1] = 7;
    // It takes seconds of a paced loop to bring an IN_STEP note about. A marker with the same items serves.
    for chunk in Parts::of(&bytes).chunks {
        let has_doubt =
            |pair: &&[usize]| bytes[pair[0]..pair[1]].windows(5).any(|found| found == b"\x12\xf4\x01\x11\x01");
        let bounds = [&chunk.records[..], &[chunk.bytes.end]].concat();
        if let Some(&[at, _]) = bounds.windows(2).filter(|pair| bytes[pair[0]] == 0x81).find(has_doubt) {
            bytes[at..at + 4].copy_from_slice(&[0x84, 11, 0, 0]);
            bytes[chunk.bytes.start + 4..][..2].copy_from_slice(&(chunk.events as u16 - 1).to_le_bytes());
        }
    }
    bytes
}

#[derive(profiler::Marker)]
#[profiler(label = "{size} sent")]
struct Payload {
    #[profiler(label = "Size", format = "bytes", graph = "bar", color = "blue")]
    size: u64,
}

fn record() {
    // A program in memory has no path to record.
    system::move_to(|original| {
        // SAFETY: a plain system call on a C string; the new descriptor has no other owner.
        let mut copy = unsafe { File::from_raw_fd(libc::memfd_create(c"generator".as_ptr(), 0)) };
        io::copy(&mut File::open(original).unwrap(), &mut copy).unwrap();
        format!("/proc/self/fd/{}", copy.into_raw_fd())
    });
    let config = config().capacity(256 << 10).sampling(Sampling::Wall).interval(Duration::from_millis(50));
    // Only an `Instant` from before the start is recorded in nanoseconds.
    let before = Instant::now();
    let mut late = pin!(task!("late").wrap(keep_waker(0)));
    poll_once(late.as_mut());
    profiler::start(config.recording_file(RECORDING)).unwrap();
    let since = Timestamp::now();
    let long = span!("long");

    marker!(
        "numbers",
        none = None::<u8>,
        no = false,
        yes = true,
        single = 1.5f32,
        double = 2.25,
        zero = 0,
        minus = -300
    );
    marker!("wide", unsigned = u128::MAX, signed = i128::MIN, largest = u64::MAX);
    marker!("texts", text = "é\"", path = Path::new("a/b"), url = Url("https://example.com/"), cut = "x".repeat(5000));
    marker!("units", size = Bytes(1024), share = Fraction(0.5), wait = Duration::from_micros(2500));
    marker!(String::from("made at run time").as_str(), category: "IO", data: &Payload { size: 9 });
    marker!("since ticks", since: since);
    marker!("since ns", since: before);
    marker!("at ticks", at: since);
    marker!("at ns", at: before);
    span!("closed", n = 1).record("added", 2);
    gauge!("gauge", 7);
    (0..3).for_each(|_| counter!("counter", 2));
    // More names than there is room to keep the levels of.
    (0..100).for_each(|n| gauge!(&format!("gauge {n}"), n));
    (0..3).for_each(|_| frame!("frame"));
    (0..300).for_each(|n| marker!("step", n));

    let (main, kept, flow) = (profiler::current_thread(), Stack::capture(), Flow::from_id(0xf10));
    marker!("flow", flow: flow, stack: true);
    let work = move || {
        marker!("for main", thread: main, end_flow: flow, stack: &kept);
        profiler::with_current_thread(|thread| {
            thread.set_name("renamed");
            marker!("deferred", stack: true);
        })?;
        // That has the sampler find this thread, which is a short one.
        profiler::snapshot().map(drop)
    };
    thread::Builder::new().name("worker".into()).spawn(work).unwrap().join().unwrap().unwrap();
    poll_once(task!("task").wrap(async {}));
    poll_once(late.as_mut());
    WAKER.take().unwrap().wake();
    poll_once(late);
    // More stacks than there is room to keep in blobs.
    (0..80).for_each(|depth| poll_once(task!("outer").wrap(task!("inner").wrap(keep_waker(depth)))));
    #[cfg(all(feature = "allocator", feature = "locks"))]
    use_integrations();
    profiler::pause().and_then(|()| profiler::resume()).unwrap();

    thread::Builder::new()
        .name("parked".into())
        .spawn(|| {
            loop {
                thread::park()
            }
        })
        .unwrap();
    while support::process::clock(libc::CLOCK_THREAD_CPUTIME_ID) < Duration::from_millis(500) {}
    marker!("doubt", thread: main, since: since, share = 500u64, check = 1u64);
    // Beyond 32 bits of ticks, even of nanoseconds: that takes a CLOCK record and a BEGAN item.
    thread::sleep(Duration::from_millis(4400));
    drop(long);

    // Taking the sampler's signal away earns a warning.
    system::ignore(libc::SIGURG);
    while profiler::snapshot().unwrap().warnings().iter().all(|warning| !warning.contains("SIGURG")) {}
    let _open = span!("open", job = "unfinished");
    marker!("last", stack: true);
    // In the middle of a poll, so that its label is left too.
    poll_once(task!("pending").wrap(async { system::die() }));
}

fn poll_once(future: impl Future<Output = ()>) {
    let _ = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
}

thread_local! {
    static WAKER: Cell<Option<Waker>> = const { Cell::new(None) };
}

/// Waits for ever, at a stack that has `depth` more frames.
fn keep_waker(depth: u32) -> impl Future<Output = ()> {
    fn descend(depth: u32, waker: &Waker) -> Waker {
        std::hint::black_box(if depth == 0 { waker.clone() } else { descend(depth - 1, waker) })
    }
    poll_fn(move |context| (WAKER.set(Some(descend(depth, context.waker()))), Poll::Pending).1)
}

/// Whether [`generate`] has the features that it needs for the kinds that only integrations write.
pub const HAS_INTEGRATIONS: bool = cfg!(all(feature = "allocator", feature = "locks"));

#[cfg(all(feature = "allocator", feature = "locks"))]
fn use_integrations() {
    use std::alloc::{GlobalAlloc, Layout, System};

    let lock = profiler::locks::Mutex::new(());
    let _held = lock.lock();
    assert!(lock.try_lock_for(Duration::from_millis(1)).is_none());

    let (allocator, layout) = (profiler::Allocator::new(System).sample_every(1), Layout::new::<[u8; 4096]>());
    for _ in 0..3 {
        // SAFETY: the layout is not empty, and the block goes back with it.
        unsafe { allocator.dealloc(allocator.alloc(layout), layout) };
    }
    // SAFETY: the layout is not empty. The block stays live.
    std::hint::black_box(unsafe { allocator.alloc(layout) });
}
