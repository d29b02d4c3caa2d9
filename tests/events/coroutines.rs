//! Stacks and labels of code that runs on another stack than its thread's, wherever that lies.

use std::arch::naked_asm;
use std::cell::Cell;
use std::hint::black_box;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use corosensei::Coroutine;
use corosensei::stack::StackPointer;
use profiler::{Config, Span, scope, span};
use support::{ProfileFile, Stack};

use crate::tools::allocator::harmless;
use crate::tools::native::{handle, raise};
use crate::tools::{finish, leaf, no_tail_call, on_thread, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_markers_stack_crosses_each_kind_of_switch,
        nested_coroutines_keep_their_order,
        a_suspended_coroutines_span_labels_no_other_stack,
        a_returned_guard_still_labels_its_stack,
        #[cfg(target_env = "gnu")]
        the_threads_spans_lie_outside_a_stack_from_makecontext,
        #[cfg(feature = "tracing")]
        tracing_spans_go_with_their_coroutine,
        samples_cross_to_the_threads_stack,
    ]
}

const SIZE: usize = 64 << 10;

/// Memory for a stack. Its owner outlives all that runs on it.
#[derive(Clone, Copy, Debug)]
struct Area {
    top: usize,
}

impl Area {
    fn of(memory: &mut [u8]) -> Self {
        assert!(memory.len() >= SIZE + 16);
        Self { top: memory.as_mut_ptr_range().end.expose_provenance() & !15 }
    }

    /// Two with nothing between them, the lower one first.
    fn neighbours() -> [Self; 2] {
        let upper = Self::of(vec![0; 2 * SIZE + 16].leak());
        [Self { top: upper.top - SIZE }, upper]
    }

    fn bounds(self) -> libc::stack_t {
        libc::stack_t { ss_sp: ptr::with_exposed_provenance_mut(self.top - SIZE), ss_flags: 0, ss_size: SIZE }
    }
}

// SAFETY: the memory is ours. It has no guard page, but the tests take only a part of it.
unsafe impl corosensei::stack::Stack for Area {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.top).unwrap()
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.top - SIZE).unwrap()
    }
}

/// Runs `body` on the main thread and on a spawned one, with each place that a stack can be in.
#[inline(never)]
fn everywhere(body: impl Fn(Area) + Sync) {
    let with_own_areas = || {
        let mut local = [0; SIZE + 16];
        // The allocator gives the second a mapping of its own.
        let (mut in_heap, mut mapped) = (vec![0; SIZE + 16], vec![0; 1 << 20]);
        [&mut local[..], &mut in_heap, &mut mapped].map(Area::of).into_iter().for_each(&body);
    };
    with_own_areas();
    // Nothing lies above the main thread's stack, and that lies above any other.
    let (mut high, mut low) = ([0; SIZE + 16], vec![0; SIZE + 16]);
    on_thread("worker", || {
        with_own_areas();
        [&mut high[..], &mut low].map(Area::of).into_iter().for_each(&body);
    });
}

const PLACES: usize = 8;

type Work<'a> = &'a mut dyn FnMut();
type Switch = fn(Area, Work);

fn by_resuming(area: Area, work: Work) {
    // SAFETY: the coroutine ends before `work` does.
    unsafe { Coroutine::<(), (), (), _>::with_stack_unchecked(area, |_, ()| work()) }.resume(());
}

fn by_a_marked_call(area: Area, work: Work) {
    corosensei::on_stack(area, work);
}

extern "C" fn call(work: &mut Work) {
    work();
}

/// As `psm` and `stacker` switch.
fn by_the_frame_pointer(area: Area, mut work: Work) {
    // SAFETY: it keeps to the calling convention.
    #[unsafe(naked)]
    unsafe extern "C" fn switch(work: &mut Work, top: usize) {
        #[cfg(target_arch = "x86_64")]
        naked_asm!(
            ".cfi_startproc; push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "mov rbp, rsp; .cfi_def_cfa_register rbp",
            "mov rsp, rsi; call {}; leave; ret; .cfi_endproc",
            sym call,
        );
        #[cfg(target_arch = "aarch64")]
        naked_asm!(
            ".cfi_startproc; stp x29, x30, [sp, #-16]!; mov x29, sp",
            ".cfi_def_cfa x29, 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
            "mov sp, x1; bl {}; mov sp, x29; ldp x29, x30, [sp], #16; ret; .cfi_endproc",
            sym call,
        );
    }
    // SAFETY: nothing else runs on the area.
    unsafe { switch(&mut work, area.top) }
}

/// As Wasmtime's fibers do: the old stack pointer lies at the top of the new stack.
fn by_a_saved_stack_pointer(area: Area, mut work: Work) {
    // SAFETY: it keeps to the calling convention. The escapes say that CFA = `*sp + 16`.
    #[unsafe(naked)]
    unsafe extern "C" fn switch(work: &mut Work, top: usize) {
        #[cfg(target_arch = "x86_64")]
        naked_asm!(
            ".cfi_startproc; push rbp; mov [rsi - 16], rsp; lea rsp, [rsi - 16]",
            ".cfi_escape 0x0f, 4, 0x57, 0x06, 0x23, 16; .cfi_offset rbp, -16",
            "call {}; mov rsp, [rsp]; pop rbp; ret; .cfi_endproc",
            sym call,
        );
        #[cfg(target_arch = "aarch64")]
        naked_asm!(
            ".cfi_startproc; stp x29, x30, [sp, #-16]!; mov x9, sp; str x9, [x1, #-16]!; mov sp, x1",
            ".cfi_escape 0x0f, 4, 0x6f, 0x06, 0x23, 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
            "bl {}; ldr x9, [sp]; mov sp, x9; ldp x29, x30, [sp], #16; ret; .cfi_endproc",
            sym call,
        );
    }
    // SAFETY: nothing else runs on the area.
    unsafe { switch(&mut work, area.top) }
}

thread_local! {
    /// For the switches that pass no argument: the address of a `Work`.
    static WORK: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) };
}

extern "C" fn call_pending() {
    // SAFETY: the function that has set it is waiting for this call.
    call(unsafe { &mut *WORK.get().cast() });
}

fn by_a_signal(area: Area, mut work: Work) {
    extern "C" fn handler(_: i32, _: &libc::siginfo_t, _: &mut libc::ucontext_t) {
        call_pending();
    }
    WORK.set((&raw mut work).cast());
    handle(libc::SIGUSR1, libc::SA_ONSTACK, handler);
    // SAFETY: nothing else runs on the area, and the earlier signal stack is put back.
    unsafe {
        let mut earlier = mem::zeroed();
        assert_eq!(libc::sigaltstack(&area.bounds(), &mut earlier), 0);
        raise(libc::SIGUSR1);
        assert_eq!(libc::sigaltstack(&earlier, ptr::null_mut()), 0);
    }
}

const CALLS: [Switch; 4] = [by_resuming, by_a_marked_call, by_the_frame_pointer, by_a_saved_stack_pointer];

#[inline(never)]
fn outer(switch: Switch, area: Area, work: Work) {
    scope!("outer span");
    switch(area, &mut || inner(work));
}

#[inline(never)]
fn inner(work: Work) {
    scope!("inner span");
    work();
}

fn record(body: impl FnOnce()) -> ProfileFile {
    profiler::start(Config::default()).unwrap();
    body();
    finish()
}

/// Asserts which of the functions `outer`, `inner` and `leaf`, and which spans, a stack has, from its root.
#[track_caller]
fn assert_outline(stack: &Stack, expected: &[&str]) {
    let names = stack.names().into_iter().rev().map(|name| name.rsplit("::").next().unwrap());
    let found = names.filter(|name| ["outer", "inner", "leaf"].contains(name) || name.ends_with(" span"));
    assert_eq!(Vec::from_iter(found), expected, "{stack:?}");
}

const BOTH: [&str; 4] = ["outer", "outer span", "inner", "inner span"];

#[track_caller]
fn assert_whole(file: &ProfileFile, name: &str, count: usize, outline: &[&str]) {
    assert_eq!(file.markers(name).len(), count, "{name}");
    for marker in file.markers(name) {
        assert!(!marker.stack.is_cut(), "{marker:?}");
        assert_outline(&marker.stack, &[outline, &["leaf"]].concat());
    }
}

fn a_markers_stack_crosses_each_kind_of_switch() {
    let file = record(|| {
        everywhere(|area| {
            for switch in CALLS.into_iter().chain([by_a_signal as Switch]) {
                // The second walk may build on the first.
                outer(switch, area, &mut || (0..2).for_each(|n| harmless(|| leaf("across", n))));
                leaf("back", 0);
            }
        });
    });
    assert_whole(&file, "across", PLACES * 5 * 2, &BOTH);
    assert_whole(&file, "back", PLACES * 5, &[]);
}

fn nested_coroutines_keep_their_order() {
    let [lower, upper] = Area::neighbours();
    let file = record(|| {
        everywhere(|area| {
            for (first, second) in [(area, lower), (upper, area), (lower, upper), (upper, lower)] {
                for switch in CALLS {
                    outer(switch, first, &mut || outer(switch, second, &mut || leaf("nested", 0)));
                }
            }
        });
    });
    assert_whole(&file, "nested", PLACES * 4 * 4, &[BOTH, BOTH].concat());
}

/// Has a coroutine on `area` suspended inside a span that `open` has opened, while others run, and then resumes it
/// inside a newer span.
fn suspend_in<Guard>(area: Area, open: fn() -> Guard) {
    let body = move |yielder: &corosensei::Yielder<(), ()>, ()| {
        let _guard = open();
        yielder.suspend(());
        leaf("resumed", 0);
    };
    // SAFETY: the coroutine ends in this function.
    let mut coroutine = unsafe { Coroutine::with_stack_unchecked(area, body) };
    coroutine.resume(());
    leaf("on the thread", 0);
    scope!("resumer's span");
    for neighbour in [area.top - SIZE, area.top + SIZE] {
        CALLS.into_iter().for_each(|switch| outer(switch, Area { top: neighbour }, &mut || leaf("in another", 0)));
    }
    coroutine.resume(());
}

fn check_suspension<Guard>(open: fn() -> Guard) {
    let middle_of = |memory: &mut [u8]| Area { top: Area::of(memory).top - SIZE };
    let on_its_own = || suspend_in(middle_of(&mut vec![0; 3 * SIZE + 16]), open);
    let file = record(|| {
        on_its_own();
        let mut high = [0; 3 * SIZE + 16];
        on_thread("worker", || {
            on_its_own();
            suspend_in(middle_of(&mut high), open);
        });
    });
    assert_whole(&file, "on the thread", 3, &[]);
    assert_whole(&file, "in another", 3 * 2 * 4, &[&["resumer's span"][..], &BOTH].concat());
    assert_whole(&file, "resumed", 3, &["resumer's span", "suspended span"]);
}

fn a_suspended_coroutines_span_labels_no_other_stack() {
    check_suspension(|| span!("suspended span"));
}

#[cfg(feature = "tracing")]
fn tracing_spans_go_with_their_coroutine() {
    use tracing_subscriber::layer::SubscriberExt;
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(profiler::TracingLayer::new()))
        .unwrap();
    check_suspension(|| tracing::info_span!("suspended span").entered());
    let file = record(|| {
        everywhere(|area| {
            outer(by_resuming, area, &mut || {
                let in_heap = Box::new(tracing::info_span!("boxed span"));
                in_heap.in_scope(|| leaf("boxed", 0));
                tracing::info_span!("local span").in_scope(|| leaf("local", 0));
            });
        });
    });
    assert_whole(&file, "boxed", PLACES, &[&BOTH[..], &["boxed span"]].concat());
    assert_whole(&file, "local", PLACES, &[&BOTH[..], &["local span"]].concat());
}

fn a_returned_guard_still_labels_its_stack() {
    #[inline(never)]
    fn open_below<const BYTES: usize>() -> Span {
        black_box(&mut [0_u8; BYTES]);
        span!("returned span")
    }
    let file = record(|| {
        everywhere(|area| {
            let far_below = open_below::<100_000>();
            leaf("on the thread", 0);
            outer(by_resuming, area, &mut || leaf("across", 0));
            drop(far_below);
            outer(by_resuming, area, &mut || {
                let _guard = open_below::<1000>();
                leaf("in the coroutine", 0);
            });
        });
    });
    for name in ["on the thread", "across", "in the coroutine"] {
        assert_eq!(file.markers(name).iter().filter(|marker| marker.stack.has("returned span")).count(), PLACES);
    }
    for marker in file.markers("in the coroutine") {
        assert!(marker.stack.position("returned span") < marker.stack.position("inner span"), "{marker:?}");
    }
}

/// Nothing on such a stack leads back to the thread's, so no unwinder gets there.
#[cfg(target_env = "gnu")]
fn the_threads_spans_lie_outside_a_stack_from_makecontext() {
    fn by_makecontext(area: Area, mut work: Work) {
        WORK.set((&raw mut work).cast());
        // SAFETY: both contexts stay in place until the new one has ended, and nothing else runs on the area.
        unsafe {
            let [mut back, mut context]: [libc::ucontext_t; 2] = mem::zeroed();
            libc::getcontext(&mut context);
            (context.uc_stack, context.uc_link) = (area.bounds(), &raw mut back);
            libc::makecontext(&mut context, call_pending, 0);
            libc::swapcontext(&raw mut back, &context);
        }
    }
    let file = record(|| everywhere(|area| outer(by_makecontext, area, &mut || leaf("inside", 0))));
    assert_eq!(file.markers("inside").len(), PLACES);
    for marker in file.markers("inside") {
        assert_outline(&marker.stack, &["outer span", "inner", "inner span", "leaf"]);
    }
}

fn samples_cross_to_the_threads_stack() {
    #[inline(never)]
    fn compute() {
        let cpu_time = || {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `time` is writable.
            unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
            time.tv_sec * 1000 + time.tv_nsec / 1_000_000
        };
        let end = cpu_time() + 15;
        while cpu_time() < end {
            (0..10_000).for_each(|_| no_tail_call());
        }
    }
    /// The C library is called directly, so that no frame need save the frame pointer.
    #[inline(never)]
    fn wait_for_byte(pipe: &io::PipeReader) {
        // SAFETY: the buffer holds the one byte.
        assert_eq!(unsafe { libc::read(pipe.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1) }, 1);
    }
    let (mut high, mut low) = ([[0; SIZE + 16]; 3], [(); 3].map(|()| vec![0; SIZE + 16]));
    let (high, low) = (high.each_mut().map(|array| Area::of(array)), low.each_mut().map(|heap| Area::of(heap)));
    let (pipe, mut writer) = io::pipe().unwrap();
    let (by_pipe, barrier) = (|| wait_for_byte(&pipe), Barrier::new(4));
    let by_barrier = || _ = barrier.wait();
    let (computed, has_computed) = mpsc::channel();
    let is_done = AtomicBool::new(false);
    let run = |switch, area, wait: &dyn Fn()| {
        outer(switch, area, &mut || {
            while !is_done.load(SeqCst) {
                compute();
                computed.send(()).unwrap();
                wait();
            }
        });
    };
    let cases: [(Switch, Area, &(dyn Fn() + Sync)); 5] = [
        (by_resuming, high[0], &by_pipe),
        (by_a_saved_stack_pointer, high[1], &by_pipe),
        (by_the_frame_pointer, high[2], &by_barrier),
        (by_the_frame_pointer, low[0], &by_barrier),
        (by_resuming, low[1], &by_barrier),
    ];
    let is_waiting = |stack: &Stack| stack.has("[blocked]") && (stack.has("wait_for_byte") || stack.has("wait"));
    let is_computing = |stack: &Stack| stack.has("compute");
    let is_seen = |thread: &&support::Thread| {
        let inside = || thread.samples.iter().map(|sample| &sample.stack).filter(|stack| stack.has("inner"));
        inside().any(is_waiting) && inside().any(is_computing)
    };
    let observe = || {
        let (has_computed, mut json) = (has_computed, None);
        // The threads go round until the sampler has seen each both ways. Reading a profile is slow, so it is done seldom.
        for round in (1..).take_while(|_| !is_done.load(SeqCst)) {
            has_computed.iter().take(cases.len() + 1).for_each(drop);
            thread::sleep(Duration::from_millis(100));
            if round % 2 == 0 {
                let file = read(&profiler::snapshot().unwrap());
                is_done.store(file.threads.iter().filter(is_seen).count() > cases.len(), SeqCst);
                json = Some(file.json);
            }
            writer.write_all(&[0; 3]).unwrap();
            barrier.wait();
        }
        json.unwrap().to_string()
    };
    profiler::start(Config::default()).unwrap();
    let file = thread::scope(|scope| {
        for (switch, area, wait) in cases {
            scope.spawn(move || run(switch, area, wait));
        }
        let observer = scope.spawn(observe);
        run(by_resuming, low[2], &by_pipe);
        ProfileFile::from_bytes(observer.join().unwrap().as_bytes())
    });
    assert_eq!(file.threads.iter().filter(is_seen).count(), cases.len() + 1);
    for stack in file.threads.iter().flat_map(|thread| &thread.samples).map(|sample| &sample.stack) {
        if stack.has("inner") && (is_computing(stack) || is_waiting(stack)) {
            assert!(!stack.is_cut(), "{stack:?}");
            assert_outline(stack, &BOTH);
        }
    }
}
