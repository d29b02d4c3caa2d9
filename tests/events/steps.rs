//! Single-steps through events with the trap flag. Between every two instructions, a signal handler either records
//! events of its own, or copies the recording as a crash would leave it.

use std::cell::Cell;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use profiler::{Profile, marker, span};
use serde_json::{Value, json};
use support::{Marker, Phase, ProfileFile, Thread};

use crate::tools::allocator::harmless;
use crate::tools::native::{self, TRAP_FLAG, with_trap_flag};
use crate::tools::{assert_called_from, assert_numbered, config, leaf, on_thread, read, record};

/// Gives each instruction a run of its own. That takes minutes, even with `--release`.
fn is_exhaustive() -> bool {
    std::env::var_os("EVERY_STEP").is_some()
}

pub fn tests() -> Vec<support::Test> {
    let seconds = if is_exhaustive() { 3600 } else { 180 };
    support::tests![
        a_bare_marker_is_interrupted,
        a_bare_marker_is_copied,
        a_marker_with_a_stack_is_interrupted: seconds,
        a_marker_with_a_stack_is_copied,
        a_first_event_is_interrupted: seconds,
        a_first_event_is_copied,
        spans_are_interrupted: seconds,
        spans_are_copied,
        the_quick_ways_are_interrupted: seconds,
        the_quick_ways_are_copied,
        a_chunk_change_is_interrupted: seconds,
        a_chunk_change_is_copied,
        a_deferred_event_is_interrupted: seconds,
        a_deferred_event_is_copied,
        the_reuse_of_a_block_is_copied: seconds,
    ]
}

/// What a new thread does: `warm_up` at full speed, then `body` in steps. That records events named "body".
struct Scene {
    warm_up: fn(),
    body: fn(),
    /// The fields of those events, in order.
    fields: fn() -> Value,
    has_stack: bool,
}

macro_rules! scenes {
    ($($interrupted:ident, $copied:ident: $scene:expr;)*) => {$(
        fn $interrupted() {
            interrupt_every_instruction($scene);
        }

        fn $copied() {
            copy_at_every_instruction($scene);
        }
    )*};
}

const BARE: Scene =
    Scene { warm_up: || marker!("first"), body: || marker!("body"), fields: || json!([{}]), has_stack: false };
const STACK: Scene =
    Scene { warm_up: || leaf("first", 0), body: || leaf("body", 7), fields: || json!([{"n": 7}]), has_stack: true };
/// More than a thread's first chunk holds.
const LONG: &str = match str::from_utf8(&[b'x'; 300]) {
    Ok(text) => text,
    Err(_) => unreachable!(),
};

scenes! {
    a_bare_marker_is_interrupted, a_bare_marker_is_copied:
        BARE;
    a_marker_with_a_stack_is_interrupted, a_marker_with_a_stack_is_copied: STACK;
    a_first_event_is_interrupted, a_first_event_is_copied: Scene { warm_up: || (), ..STACK };
    spans_are_interrupted, spans_are_copied: Scene {
        body: two_spans_in_one_cell,
        fields: || json!([{"early": "text", "late": 2}, {"other": 3}]),
        ..BARE
    };
    the_quick_ways_are_interrupted, the_quick_ways_are_copied: Scene {
        warm_up: || plain_events("first"),
        body: || plain_events("body"),
        fields: || json!([{"n": 1}, {"text": "some"}]),
        ..BARE
    };
    a_chunk_change_is_interrupted, a_chunk_change_is_copied: Scene {
        body: || marker!("body", n = 1, text = LONG),
        fields: || json!([{"n": 1, "text": LONG}]),
        ..BARE
    };
    a_deferred_event_is_interrupted, a_deferred_event_is_copied: Scene { body: under_two_locks, ..STACK };
}

fn two_spans_in_one_cell() {
    span!("body", early = "text").record("late", 2);
    drop(span!("body", other = 3));
}

fn plain_events(name: &str) {
    marker!(name, n = 1);
    drop(span!(name, text = "some"));
}

fn under_two_locks() {
    let once = Cell::new(true);
    let section = |_: &mut profiler::ThreadData| leaf("body", 7);
    profiler::for_each_thread(|_| {
        if once.take() {
            profiler::with_current_thread(section).unwrap()
        }
    })
    .unwrap();
}

impl Scene {
    fn play(&self, thread: &str, flag: i64, then: fn()) {
        on_thread(thread, || {
            (self.warm_up)();
            with_trap_flag(flag, self.body);
            then();
        });
    }

    /// Derives the unwind rules, which takes too many instructions to step through.
    fn rehearse(&self) {
        self.play("rehearsal", 0, || ());
    }

    /// Asserts that a thread's events so far are whole, and returns how many are still to come.
    fn missing(&self, file: &ProfileFile, name: &str) -> usize {
        let threads = file.threads.iter().filter(|thread| thread.name == name);
        let events: Vec<&Marker> = threads.flat_map(|thread| thread.markers("body")).collect();
        let expected = (self.fields)().as_array().unwrap().clone();
        assert!(events.len() <= expected.len(), "{events:?}");
        for (event, fields) in events.iter().zip(&expected) {
            let is_to_get_more = event.phase == Phase::Start && event.data == json!({"early": "text"});
            assert!(event.data == *fields || is_to_get_more, "{event:?}");
            if self.has_stack {
                assert_called_from(event, "with_trap_flag");
            }
        }
        expected.len() - events.len()
    }
}

/// A trap with SIGTRAP blocked kills the process. So this plays the kernel's part in setting the signal mask, and
/// tells whether another signal would have to wait at this instruction.
fn would_be_blocked(context: &mut libc::ucontext_t) -> bool {
    static MASK: AtomicU64 = AtomicU64::new(0);
    let registers = &mut context.uc_mcontext.gregs;
    let [pc, call, how, new, old] = [libc::REG_RIP, libc::REG_RAX, libc::REG_RDI, libc::REG_RSI, libc::REG_RDX]
        .map(|name| registers[name as usize]);
    let was_blocked = MASK.load(Relaxed) != 0;
    // SAFETY: the interrupted code is readable, and it passes valid masks to the system call.
    unsafe {
        let is_syscall = *(pc as *const [u8; 2]) == [0x0f, 0x05];
        if is_syscall && call == libc::SYS_rt_sigprocmask && how == i64::from(libc::SIG_SETMASK) {
            let previous = MASK.swap(*(new as *const u64), Relaxed);
            if let Some(old) = (old as *mut u64).as_mut() {
                *old = previous;
            }
            (registers[libc::REG_RIP as usize], registers[libc::REG_RAX as usize]) = (pc + 2, 0);
            return true;
        }
    }
    was_blocked
}

/// Plays a scene with events at the steps in `window`, and returns at which there were any.
fn interrupt(scene: &Scene, thread: &str, window: Range<u64>) -> Range<u64> {
    static STEPS: AtomicU64 = AtomicU64::new(0);
    static WINDOW: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    extern "C" fn step(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
        if would_be_blocked(context) {
            return;
        }
        let n = STEPS.fetch_add(1, Relaxed);
        if n >= WINDOW[0].load(Relaxed) {
            harmless(|| {
                let _span = span!("step span");
                marker!("step", stack: true, n);
            });
        }
        if n + 1 == WINDOW[1].load(Relaxed) {
            context.uc_mcontext.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
        }
    }

    native::handle(libc::SIGTRAP, 0, step);
    STEPS.store(0, Relaxed);
    WINDOW[0].store(window.start, Relaxed);
    WINDOW[1].store(window.end, Relaxed);
    scene.play(thread, TRAP_FLAG, || leaf("after", 0));
    window.start..STEPS.load(Relaxed)
}

fn interrupt_every_instruction(scene: Scene) {
    const ALL: Range<u64> = 0..200_000;
    let mut runs = Vec::new();
    let file = record(|| {
        scene.rehearse();
        runs.push(interrupt(&scene, "0", ALL));
        // The handler's first events register the thread and change its chunk, and so leave the scene less to do.
        // So each stretch of instructions also gets a run that is undisturbed until then.
        let mut start = 0;
        while runs.last().is_some_and(|run| !run.is_empty()) {
            let end = start + if is_exhaustive() { 1 } else { (start / 2).max(8) };
            runs.push(interrupt(&scene, &runs.len().to_string(), start..end));
            start = end;
        }
    });
    assert!((20..ALL.end).contains(&runs[0].end), "{:?} were interrupted", runs[0]);
    println!("{} steps, {} runs", runs[0].end, runs.len());
    runs.pop();
    for (number, steps) in runs.into_iter().enumerate() {
        assert_eq!(scene.missing(&file, &number.to_string()), 0);
        assert_steps_are_whole(file.thread(&number.to_string()), steps);
    }
}

fn assert_steps_are_whole(thread: &Thread, steps: Range<u64>) {
    assert_numbered(&thread.markers("step"), steps.clone());
    assert_eq!(thread.markers("step span").len(), steps.count());
    for marker in thread.markers("step") {
        // The linker gives PLT stubs neither names nor unwind rules.
        let stack = &marker.stack;
        let outermost = stack.iter().rfind(|frame| frame.address.is_some()).unwrap();
        let in_stub = stack.is_cut() && outermost.function.contains("+0x");
        assert!(in_stub || (stack.has("with_trap_flag") && !stack.is_cut()), "{stack:?}");
    }
    let after = &thread.marker("after").stack;
    assert!(after.position("leaf") == Some(0) && !after.is_cut(), "{after:?}");
    assert!(!after.has("step span") && !after.has("body"), "{after:?}");
}

/// Each state that the recording is in while `play` is stepped through, recovered.
fn states(play: impl FnOnce()) -> Vec<Profile> {
    const CAPACITY: usize = 64 << 10;
    const MOST: usize = 2000;
    struct Copies {
        file: File,
        len: usize,
        /// Made beforehand, as the handler may interrupt the allocator.
        bytes: Vec<u8>,
        count: usize,
    }
    static COPIES: Mutex<Option<Copies>> = Mutex::new(None);
    extern "C" fn step(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
        would_be_blocked(context);
        let mut copies = COPIES.lock().unwrap();
        let Copies { file, len, bytes, count } = copies.as_mut().unwrap();
        let (earlier, rest) = bytes.split_at_mut(*count * *len);
        file.read_exact_at(&mut rest[..*len], 0).unwrap();
        *count += usize::from(!earlier.ends_with(&rest[..*len]));
    }

    native::handle(libc::SIGTRAP, 0, step);
    profiler::start(config().capacity(CAPACITY).recording_file("live.rec")).unwrap();
    let file = File::open("live.rec").unwrap();
    let len = file.metadata().unwrap().len() as usize;
    *COPIES.lock().unwrap() = Some(Copies { file, len, bytes: vec![0; MOST * len], count: 0 });
    play();
    drop(profiler::stop().unwrap());

    let Copies { bytes, count, .. } = COPIES.lock().unwrap().take().unwrap();
    println!("{count} states");
    let recover = |(number, bytes): (usize, &[u8])| {
        let path = format!("{number}.rec");
        fs::write(&path, bytes).unwrap();
        let profile = Profile::recover(&path).unwrap();
        fs::remove_file(&path).unwrap();
        let stats = profile.stats();
        assert!(stats.damaged_chunks() == 0 && stats.dropped() == 0, "state {number}: {stats:?}");
        profile
    };
    bytes.chunks(len).take(count).enumerate().map(recover).collect()
}

fn copy_at_every_instruction(scene: Scene) {
    let states = states(|| {
        scene.rehearse();
        scene.play("stepped", TRAP_FLAG, || ());
    });
    let mut missing = Vec::new();
    for (number, profile) in states.iter().enumerate() {
        // Symbols are slow to find, so only a state with a new event or a stack-free scene is exported.
        if number == 0 || !scene.has_stack || profile.stats().kept() != states[number - 1].stats().kept() {
            missing.push(scene.missing(&read(profile), "stepped"));
        }
    }
    assert!(missing.is_sorted_by(|a, b| a >= b), "an event came and went: {missing:?}");
    assert!(missing[0] > 0 && missing.ends_with(&[0]), "{missing:?}");
}

fn the_reuse_of_a_block_is_copied() {
    const BEFORE: u64 = 1000;
    const STEPPED: u64 = 16;
    let write = |numbers: std::ops::Range<u64>| numbers.for_each(|n| marker!("body", n, text = LONG));
    let states = states(|| {
        write(0..BEFORE);
        with_trap_flag(TRAP_FLAG, || write(BEFORE..BEFORE + STEPPED));
    });
    let mut counts: Vec<_> = states.iter().map(|state| (state.stats().recorded(), state.stats().kept())).collect();
    counts.dedup();
    assert!(counts.is_sorted_by_key(|count| count.0), "{counts:?}");
    assert_eq!((counts[0].0, counts[counts.len() - 1].0), (BEFORE, BEFORE + STEPPED));
    assert!(!counts.is_sorted_by_key(|count| count.1), "no block was reused: {counts:?}");
    for (before, state) in states.iter().zip(&states[1..]) {
        let (recorded, kept) = (state.stats().recorded(), state.stats().kept());
        if kept != before.stats().kept() {
            assert_numbered(&read(state).markers("body"), recorded - kept..recorded);
        }
    }
}
