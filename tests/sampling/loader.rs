//! Sampling while the loader and the allocator hold their locks, and while libraries come and go.

use std::backtrace::Backtrace;
use std::ffi::CStr;
use std::fs;
use std::hint::black_box;

use support::ProfileFile;
use support::fixture::{Build, SECONDS};
use support::native::{Library, compile_plugin, under_loader_lock};
use support::process::{on_thread, with_background};

use crate::tools::allocator::{harmless, on_allocation};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        samples_inside_the_loader_are_kept,
        an_allocator_that_locks_and_asks_the_loader_does_not_hang,
        plugins_that_take_turns_are_never_confused,
        a_loaded_library_gives_an_ending_thread_one_track: SECONDS,
        the_sampler_can_live_in_a_loaded_library: SECONDS,
    ]
}

fn samples_inside_the_loader_are_kept() {
    profiler::start(fastest()).unwrap();
    let work = || {
        under_loader_lock(&mut || count_down(50_000));
        drop(black_box(Backtrace::force_capture()));
    };
    with_background(2, |_, _| work(), || repeat_for(200.0, work));
    let file = finish();
    let in_loader = |stack: &support::Stack| stack.iter().any(|frame| frame.function.contains("dl_iterate_phdr"));
    assert!(weight(file.main_thread(), |stack| is_running(stack) && in_loader(stack) && stack.has("main")) > 5.0);
    // `force_capture` may make a tail call.
    running_in(file.main_thread(), "create");
}

fn an_allocator_that_locks_and_asks_the_loader_does_not_hang() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    on_allocation(|_| {
        let _held = LOCK.lock();
        under_loader_lock(&mut || ());
    });
    let allocate = |_, round| (drop(black_box(vec![round; 9])), count_down(20_000)).0;
    let cycle = |_| {
        profiler::start(fastest().capacity(256 << 10)).unwrap();
        spin(1.0);
        profiler::stop().unwrap().stats().samples()
    };
    assert!(with_background(1, allocate, || (0..50).map(cycle).sum::<u64>()) >= 50);
}

/// The two have the same size and return address but different frames, so a remembered rule or name is a wrong one.
fn plugins_that_take_turns_are_never_confused() {
    extern "C" fn from_alpha() {
        count_down(2_000_000);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    extern "C" fn from_omega() {
        count_down(2_000_001);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let plugins: [(&CStr, _, extern "C" fn()); 2] = [(c"alpha", 256, from_alpha), (c"omega", 512, from_omega)];
    let plugins = plugins.map(|(name, frame, call)| (name, compile_plugin(name.to_str().unwrap(), frame, &[]), call));
    profiler::start(fastest().capacity(4 << 20)).unwrap();
    let snapshot = |_, _| (drop(profiler::snapshot().unwrap()), let_sampler_run(20)).0;
    with_background(1, snapshot, || {
        plugins.iter().cycle().take(300).for_each(|(name, path, call)| Library::open(path).call_back(name, *call));
    });
    let file = finish();
    for (callback, plugin) in [("from_alpha", "alpha"), ("from_omega", "omega")] {
        running_in(file.main_thread(), callback);
        assert!(weight(file.main_thread(), |stack| stack.has(BLOCKED) && stack.has(plugin)) > 0.0);
        for stack in file.main_thread().samples.iter().map(|sample| &sample.stack) {
            if let Some(at) = stack.position(callback) {
                assert!(stack[at + 1].is(plugin) && stack.has("main"), "{stack:?}");
            }
        }
    }
}

/// There, glibc allocates a thread's TLS at its first use, and again when other libraries with TLS have been loaded.
fn the_sampler_can_live_in_a_loaded_library() {
    let library = Library::open(&Build::DEBUG.artifact("libfixture.so"));
    // SAFETY: these are the signatures in the fixture's lib.rs, and the library outlives the calls.
    let [start, save]: [extern "C" fn(); 2] =
        unsafe { [library.function(c"guest_start_sampling"), library.function(c"guest_save")] };
    let with_tls = compile_plugin("with_tls", 64, &["-DWITH_TLS"]);
    start();
    let load = |n: u32| {
        let copy = with_tls.with_extension(n.to_string());
        fs::copy(&with_tls, &copy).unwrap();
        let library = Library::open(&copy);
        harmless(|| spin(4.0));
        library
    };
    let allocate = |_, round| drop(black_box(vec![round; 10]));
    let _loaded: Vec<_> = with_background(1, allocate, || (0..20).map(load).collect());
    on_thread("newer", || harmless(|| spin(60.0)));
    save();
    let file = ProfileFile::read("guest.json");
    running_in(file.main_thread(), "spin");
    running_in(file.thread("newer"), "spin");
}

/// After its last round of destructors, the C library clears a thread's keys and runs on. This makes that moment long.
fn a_loaded_library_gives_an_ending_thread_one_track() {
    extern "C" fn after_the_keys(own_key: *mut libc::c_void) {
        for key in 0..own_key.addr() as libc::pthread_key_t {
            // SAFETY: a null value only keeps the key's destructor from being called.
            unsafe { libc::pthread_setspecific(key, std::ptr::null()) };
        }
        black_box(spin(60.0));
    }
    let library = Library::open(&Build::DEBUG.artifact("libfixture.so"));
    // SAFETY: these are the signatures in the fixture's lib.rs, and the library outlives the calls.
    let [start, save]: [extern "C" fn(); 2] =
        unsafe { [library.function(c"guest_start_sampling"), library.function(c"guest_save")] };
    start();
    on_thread("ending", || {
        spin(60.0);
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor does not read through its value.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(after_the_keys)), 0);
            libc::pthread_setspecific(key, std::ptr::without_provenance(key as usize));
        }
    });
    save();
    running_in(ProfileFile::read("guest.json").thread("ending"), "after_the_keys");
}
