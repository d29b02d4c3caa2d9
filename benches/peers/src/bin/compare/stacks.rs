//! The cost of a marker with a stack, beside unwinders that only walk one.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::path::Path;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, MustNotAllocateDuringUnwind, Unwinder};
use profiler::marker;

use crate::allocator::HOOK;
use crate::measure::{self, each, interleave, print};

const DEPTH: usize = 32;

type Framehop = UnwinderX86_64<&'static [u8], MustNotAllocateDuringUnwind>;

thread_local! {
    static FRAMEHOP: RefCell<(Framehop, CacheX86_64<MustNotAllocateDuringUnwind>)> = RefCell::new((load_modules(), CacheX86_64::new_in()));
    /// Frames walked, or markers recorded.
    static COUNT: Cell<u64> = const { Cell::new(0) };
}

pub fn run() {
    let before = measure::start_wrapped(measure::config());
    for (walk, own_frames) in [(with_framehop as fn(), 0), (with_backtrace, 1)] {
        let mut frames = 0;
        deep(&mut || frames = counting(walk));
        assert!((frames as usize - own_frames).abs_diff(DEPTH) <= 1, "a walk of {frames} frames");
    }
    let recorded = Cell::new(0);
    let ours = |round: &dyn Fn() -> f64| {
        let (start, figure) = (COUNT.get(), round());
        recorded.set(recorded.get() + COUNT.get() - start);
        figure
    };
    let repeated = |count: u32, capture: fn()| {
        let mut figure = 0.0;
        deep(&mut || figure = each(count, capture));
        figure
    };
    print(
        "A repeated 32-frame stack",
        "ns",
        &interleave(
            200,
            &mut [
                ("`marker!(stack: true)`", &mut || ours(&|| repeated(10_000, with_marker))),
                ("the same, deferred", &mut || {
                    ours(&|| profiler::with_current_thread(|_| repeated(10_000, with_marker)).expect("cannot lock"))
                }),
                ("`trigger`", &mut || ours(&|| repeated(10_000, with_trigger))),
                ("framehop", &mut || repeated(1000, with_framehop)),
                ("`backtrace::trace`", &mut || repeated(100, with_backtrace)),
            ],
        ),
    );

    let mut source = String::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src/recording"), &mut source);
    let parse = |hook: fn()| {
        HOOK.set(Some(hook));
        let (time, file) = measure::milliseconds(|| syn::parse_file(&source));
        HOOK.set(None);
        file.expect("cannot parse our own source");
        time * 1e6
    };
    let allocations = counting(|| _ = parse(|| COUNT.set(COUNT.get() + 1))) as f64;
    let mut figures = interleave(
        15,
        &mut [
            ("`marker!(stack: true)`", &mut || ours(&|| parse(with_marker) / allocations)),
            ("framehop", &mut || parse(with_framehop) / allocations),
            ("`backtrace::trace`", &mut || parse(with_backtrace) / allocations),
            ("nothing", &mut || parse(|| ()) / allocations),
        ],
    );
    let base = figures.pop().expect("it is the last");
    measure::subtract(&mut figures, &base);
    print(
        &format!("Added to each of {allocations} allocations while syn parses {} KB", source.len() / 1000),
        "ns",
        &figures,
    );
    assert_eq!(measure::stop_having(before + recorded.get()).stats().cut_stacks(), 0);

    profiler::start(measure::config()).expect("cannot start");
    parse(with_marker);
    let (profile, path) = (profiler::stop().expect("cannot stop"), measure::scratch_file("stacks.json.gz"));
    let time = measure::milliseconds(|| profile.save(path).expect("cannot save")).0;
    let size = std::env::current_exe().and_then(std::fs::metadata).map_or(0, |about| about.len() >> 20);
    println!("\nSaving those stacks, with symbols from this {size} MiB program and the C library: {time:.0} ms");
}

fn counting(work: impl FnOnce()) -> u64 {
    let (before, ()) = (COUNT.get(), work());
    COUNT.get() - before
}

fn read_sources(path: &Path, all: &mut String) {
    if let Ok(entries) = std::fs::read_dir(path) {
        entries.flatten().for_each(|entry| read_sources(&entry.path(), all));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        *all += &format!("mod file {{\n{}}}\n", std::fs::read_to_string(path).expect("cannot read our own source"));
    }
}

/// Runs `work` so that a function that it calls is at [`DEPTH`].
#[inline(never)]
fn deep(work: &mut dyn FnMut()) {
    #[inline(never)]
    fn descend(levels: usize, work: &mut dyn FnMut()) {
        if levels == 0 {
            work()
        } else {
            descend(levels - 1, work)
        }
        black_box(levels);
    }
    let depth = counting(with_framehop);
    COUNT.set(COUNT.get() - depth);
    descend(DEPTH.saturating_sub(depth as usize + 2), work);
    black_box(());
}

#[inline(never)]
fn with_marker() {
    marker!("stack", stack: true);
    COUNT.set(COUNT.get() + 1);
}

#[inline(never)]
fn with_trigger() {
    profiler::trigger("slow");
    COUNT.set(COUNT.get() + 1);
}

#[inline(never)]
fn with_backtrace() {
    let mut frames = 0;
    backtrace::trace(|frame| {
        frames += u64::from(!black_box(frame.ip()).is_null());
        true
    });
    COUNT.set(COUNT.get() + frames);
}

#[inline(never)]
fn with_framehop() {
    let (pc, sp, fp): (u64, u64, u64);
    // SAFETY: only copies registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") fp)
    };
    FRAMEHOP.with_borrow_mut(|(unwinder, cache)| {
        // SAFETY: all code here has unwind information, which leads only to this thread's stack.
        let mut read = |address: u64| Ok(unsafe { (address as *const u64).read() });
        let mut frames = unwinder.iter_frames(pc, UnwindRegsX86_64::new(pc, sp, fp), cache, &mut read);
        COUNT.set(COUNT.get() + std::iter::from_fn(|| frames.next().ok()?.map(black_box)).count() as u64);
    });
}

fn load_modules() -> Framehop {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, unwinder: *mut c_void) -> c_int {
        // SAFETY: the loader's headers are valid, nothing is unloaded, and `.eh_frame_hdr` points to `.eh_frame` with a
        // 32-bit offset, within one segment.
        unsafe {
            let (info, unwinder) = (&*info, &mut *unwinder.cast::<Framehop>());
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let of_kind = |kind| {
                headers
                    .iter()
                    .filter(move |header| header.p_type == kind)
                    .map(|header| header.p_vaddr..header.p_vaddr + header.p_memsz)
            };
            let bytes = |range: &std::ops::Range<u64>| {
                std::slice::from_raw_parts(
                    (info.dlpi_addr + range.start) as *const u8,
                    (range.end - range.start) as usize,
                )
            };
            let Some(header) = of_kind(libc::PT_GNU_EH_FRAME).next() else { return 0 };
            let start =
                (header.start + 4).wrapping_add_signed(bytes(&header)[4..].as_ptr().cast::<i32>().read().into());
            let Some(frames) =
                of_kind(libc::PT_LOAD).find(|segment| segment.contains(&start)).map(|segment| start..segment.end)
            else {
                return 0;
            };
            let sections = ExplicitModuleSectionInfo {
                eh_frame_hdr: Some(bytes(&header)),
                eh_frame: Some(bytes(&frames)),
                eh_frame_hdr_svma: Some(header),
                eh_frame_svma: Some(frames),
                ..Default::default()
            };
            let end = of_kind(libc::PT_LOAD).map(|segment| segment.end).max().unwrap_or(0);
            unwinder.add_module(Module::new(
                String::new(),
                info.dlpi_addr..info.dlpi_addr + end,
                info.dlpi_addr,
                sections,
            ));
        }
        0
    }
    let mut unwinder = Framehop::new();
    // SAFETY: `add` expects this unwinder.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut unwinder).cast()) };
    unwinder
}
