//! Libraries that are loaded and unloaded while recording, and a profiler that lives in one.

use std::ffi::CStr;
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, thread};

use profiler::marker;
use support::{Marker, ProfileFile};

use crate::tools::allocator::harmless;
use crate::tools::fixture::{Build, SECONDS};
use crate::tools::native::{Library, compile_plugin};
use crate::tools::{
    assert_called_from, assert_numbered, finish, leaf, on_thread, read, record, start, with_background,
};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_library_loaded_late_has_names_and_lines,
        a_library_without_unwind_tables_cuts_the_stack,
        plugins_that_take_turns_at_one_address_are_never_confused,
        the_profiler_can_live_in_a_loaded_library: SECONDS,
        a_thread_can_outlive_the_library_that_held_the_profiler: SECONDS,
    ]
}

extern "C" fn callback() {
    harmless(|| leaf("called back", 0));
}

/// The frame that called `callback`.
fn plugin_frame(marker: &Marker) -> &support::Frame {
    &marker.stack[marker.stack.position("callback").unwrap() + 1]
}

fn a_library_loaded_late_has_names_and_lines() {
    let path = compile_plugin("late", 64, &["-Wl,--build-id=0x101112131415161718191a1b1c1d1e1f20212223"]);
    let file = record(|| {
        leaf("before", 0);
        Library::open(&path).call_back(c"late", callback);
    });
    assert_called_from(file.marker("called back"), "main");
    let frame = plugin_frame(file.marker("called back"));
    assert_eq!((frame.function.as_str(), frame.lib.as_deref()), ("late", Some("liblate.so")));
    assert!(frame.file.as_ref().unwrap().ends_with("plugin.c") && frame.line.is_some(), "{frame:?}");
    let lib = file.json["libs"].as_array().unwrap().iter().find(|lib| lib["name"] == "liblate.so").unwrap();
    assert_eq!(lib["codeId"], "101112131415161718191a1b1c1d1e1f20212223");
    assert_eq!(lib["breakpadId"], "131211101514171618191A1B1C1D1E1F0");
}

fn a_library_without_unwind_tables_cuts_the_stack() {
    let path = compile_plugin("bare", 64, &["-g0", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
    let file = record(|| Library::open(&path).call_back(c"bare", callback));
    let stack = &file.marker("called back").stack;
    assert!(stack.position("leaf") == Some(0) && stack.is_cut(), "{stack:?}");
    assert_eq!(stack.position("bare"), Some(stack.len() - 2), "{stack:?}");
}

/// The two have the same size and return address but different frames, so a remembered rule or name is a wrong one.
fn plugins_that_take_turns_at_one_address_are_never_confused() {
    const PLUGINS: [(&CStr, usize); 2] = [(c"alpha", 256), (c"omega", 512)];
    const TURNS: u64 = 400;
    static TURN: AtomicU64 = AtomicU64::new(0);
    extern "C" fn callback() {
        harmless(|| leaf("turn", TURN.fetch_add(1, Relaxed)));
    }

    let paths = PLUGINS.map(|(name, frame)| compile_plugin(name.to_str().unwrap(), frame, &[]));
    start();
    let snapshot = parking_lot::Mutex::new(None);
    let take_snapshot = |_, _| *snapshot.lock() = Some(profiler::snapshot().unwrap());
    with_background(1, take_snapshot, || {
        for turn in (0..2).cycle().take(TURNS as usize) {
            Library::open(&paths[turn]).call_back(PLUGINS[turn].0, callback);
        }
    });
    let file = finish();
    assert_numbered(&file.markers("turn"), 0..TURNS);
    for file in [file, read(&snapshot.into_inner().unwrap())] {
        for (marker, (name, _)) in file.markers("turn").iter().zip(PLUGINS.iter().cycle()) {
            assert_called_from(marker, "call_back");
            assert_eq!(plugin_frame(marker).function, name.to_str().unwrap());
        }
    }
}

/// The functions of the fixture's library, which holds a profiler of its own.
#[derive(Clone, Copy)]
struct Guest {
    start: extern "C" fn(),
    mark: extern "C" fn(u64),
    save: extern "C" fn(),
}

impl Guest {
    /// # Safety
    ///
    /// `library` must be the fixture's, and outlive all calls.
    unsafe fn new(library: &Library) -> Self {
        // SAFETY: these are the signatures in the fixture's lib.rs.
        unsafe {
            let (start, save) = (library.function(c"guest_start"), library.function(c"guest_save"));
            Self { start, mark: library.function(c"guest_mark"), save }
        }
    }
}

/// There, glibc allocates a thread's TLS at its first use, and again when other libraries with TLS have been loaded.
fn the_profiler_can_live_in_a_loaded_library() {
    let path = Build::DEBUG.artifact("libfixture.so");
    // More than glibc leaves room for in a thread's table of TLS blocks.
    let with_tls = compile_plugin("with_tls", 64, &["-DWITH_TLS"]);
    let copies: Vec<_> = (0..20).map(|n| with_tls.with_extension(n.to_string())).collect();
    copies.iter().for_each(|copy| assert!(fs::copy(&with_tls, copy).is_ok()));

    let (turn, guest) = (Barrier::new(2), std::sync::OnceLock::<Guest>::new());
    let mark = |n| harmless(|| (guest.wait().mark)(n));
    let (_library, _others) = thread::scope(|scope| {
        let older_than_the_library = || {
            for n in [0, 3] {
                turn.wait();
                mark(n);
                turn.wait();
            }
        };
        thread::Builder::new().name("older".into()).spawn_scoped(scope, older_than_the_library).unwrap();
        let library = Library::open(&path);
        // SAFETY: it is the fixture's library, and lives to the end of the test.
        (guest.get_or_init(|| unsafe { Guest::new(&library) }).start)();
        turn.wait();
        turn.wait();
        mark(1);
        on_thread("newer", || mark(2));
        let allocate = |_, round| drop(black_box(vec![round; 10]));
        let others: Vec<_> = with_background(1, allocate, || copies.iter().map(|copy| Library::open(copy)).collect());
        turn.wait();
        turn.wait();
        (library, others)
    });
    marker!("the host's own profiler is off");
    (guest.wait().save)();

    let file = ProfileFile::read("guest.json");
    assert_numbered(&file.markers("guest"), 0..4);
    assert_eq!(["older", "newer"].map(|name| file.thread(name).markers("guest").len()), [2, 1]);
    for marker in file.markers("guest") {
        assert!(marker.stack[0].is("guest_mark") && marker.stack.has("harmless"), "{marker:?}");
    }
}

/// A thread's end must not call a destructor in a library that is gone.
fn a_thread_can_outlive_the_library_that_held_the_profiler() {
    let library = Library::open(&Build::DEBUG.artifact("libfixture.so"));
    // SAFETY: it is the fixture's library, and the last call returns before it is dropped.
    let guest = unsafe { Guest::new(&library) };
    let turn = Barrier::new(2);
    // On a thread that ends, as a thread-local destructor of Rust's would keep the library loaded.
    on_thread("starter", || (guest.start)());
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            (guest.mark)(0);
            turn.wait();
            turn.wait();
        });
        turn.wait();
        on_thread("saver", || (guest.save)());
        drop(library);
        turn.wait();
        worker.join().unwrap();
    });
    assert_numbered(&ProfileFile::read("guest.json").markers("guest"), 0..1);
}
