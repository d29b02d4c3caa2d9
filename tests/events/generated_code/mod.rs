//! Stacks through code in anonymous memory, which has no unwind tables. They are right or cut, and never wrong.
//!
//! The function under test is called by another generated one, whose frame a blind step through the frame pointer would
//! skip.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::cell::Cell;
use std::ptr;

use support::Marker;

use crate::tools::allocator::harmless;
use crate::tools::{leaf, native, no_tail_call, record};
pub use arch::tests;

const PAGE: usize = 4096;

thread_local! {
    /// The address of the function under test.
    static INNER: Cell<u64> = const { Cell::new(0) };
    /// What its markers are named.
    static CASE: Cell<&'static str> = const { Cell::new("") };
}

/// A name, and the code of a function.
type Case<'a> = (&'static str, &'a [u8]);

/// Two pages of code, with an unreadable one before and after each.
struct Pages {
    outer: *mut u8,
    inner: *mut u8,
}

impl Pages {
    fn new() -> Self {
        // SAFETY: this makes a new mapping.
        let start: *mut u8 = unsafe {
            libc::mmap(ptr::null_mut(), 5 * PAGE, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
                .cast()
        };
        let pages = Self { outer: start.wrapping_add(PAGE), inner: start.wrapping_add(3 * PAGE) };
        INNER.set(pages.inner as u64);
        install(pages.outer, arch::outer_function());
        pages
    }

    /// Runs a function with [`callback`] as its first argument, and `argument` as its second.
    #[inline(never)]
    fn enter(&self, (name, code): Case, argument: u64, is_stepped: bool) {
        CASE.set(name);
        install(self.inner, code);
        // SAFETY: this is the outer function's type, and each test's code keeps to the calling convention.
        let outer: extern "C" fn(extern "C" fn(), u64, *mut u8) = unsafe { std::mem::transmute(self.outer) };
        let run = || outer(callback, argument, self.inner);
        if is_stepped {
            arch::run_stepped(code, run)
        } else {
            run()
        }
        no_tail_call();
    }

    /// Takes a stack at each instruction of each function, and in its callback.
    fn step_through(&self, cases: &[Case]) -> Vec<Marker> {
        native::handle(libc::SIGTRAP, 0, arch::on_step);
        markers_of(cases, |case| self.enter(case, 0, true))
    }

    /// Asserts that the stack has the two generated frames and all their callers, or is cut at the first of them.
    #[track_caller]
    fn assert_right_or_cut(&self, marker: &Marker) {
        let (case, stack) = (&marker.name, &marker.stack);
        let offset_in = |page: *mut u8, name: &str| {
            let address = usize::from_str_radix(name.strip_prefix("0x")?, 16).ok()?;
            address.checked_sub(page.addr()).filter(|&offset| offset < PAGE)
        };
        let names = stack.names();
        let inner = names.iter().position(|name| offset_in(self.inner, name).is_some());
        let callers = &names[inner.unwrap_or_else(|| panic!("{case}: {stack:?}")) + 1..];
        let is_right = match callers {
            [_] => stack.is_cut(),
            [outer, caller, ..] => {
                offset_in(self.outer, outer) == Some(arch::OUTER_RETURN - 1)
                    && caller.contains("enter")
                    && !stack.is_cut()
            }
            [] => false,
        };
        assert!(is_right, "{case}, at offset {}: {stack:?}", marker.data["n"]);
    }

    #[track_caller]
    fn assert_whole(&self, marker: &Marker) {
        self.assert_right_or_cut(marker);
        assert!(marker.stack.has("main"), "{}, at offset {}: {:?}", marker.name, marker.data["n"], marker.stack);
    }
}

fn install(page: *mut u8, code: &[u8]) {
    // SAFETY: the page is ours, and its code is not running.
    unsafe {
        assert_eq!(libc::mprotect(page.cast(), PAGE, libc::PROT_READ | libc::PROT_WRITE), 0);
        page.write_bytes(arch::TRAP_BYTE, PAGE);
        page.copy_from(code.as_ptr(), code.len());
        assert_eq!(libc::mprotect(page.cast(), PAGE, libc::PROT_READ | libc::PROT_EXEC), 0);
        #[cfg(target_arch = "aarch64")]
        arch::__clear_cache(page, page.add(PAGE));
    }
}

extern "C" fn callback() {
    harmless(|| leaf(CASE.get(), PAGE as u64));
}

/// The markers that `run` records for all the cases.
fn markers_of(cases: &[Case], run: impl Fn(Case)) -> Vec<Marker> {
    let file = record(|| cases.iter().for_each(|&case| run(case)));
    assert!(cases.iter().all(|(name, _)| !file.markers(name).is_empty()));
    let markers = file.threads.into_iter().flat_map(|thread| thread.markers);
    markers.filter(|marker| cases.iter().any(|(name, _)| marker.name == *name)).collect()
}
