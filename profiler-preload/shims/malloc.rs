//! Takes the loader's place in `LD_PRELOAD` for `record --memory`. It passes each call of `malloc` and its relatives on
//! to the allocator that the program would have used, and tells the copy of the profiler that records the process.
//!
//! # Protocol
//!
//! That copy stores its hooks once (release), before `main`, and they stay valid. The allocator's functions are looked
//! up at the first call of any. That comes before there is a second thread, since starting one allocates.
#![cfg_attr(shim, no_std)]
#![cfg_attr(not(shim), allow(dead_code, reason = "only the shim exports its functions"))]

#[path = "loader.rs"]
mod loader;

use core::ffi::{CStr, c_int, c_void};
use core::mem::transmute_copy;
use core::ptr::{self, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr};

type Block = *mut c_void;
type WithSize = unsafe extern "C" fn(usize) -> Block;
type WithTwoSizes = unsafe extern "C" fn(usize, usize) -> Block;
type Realloc = unsafe extern "C" fn(Block, usize) -> Block;

/// The profiler declares the same in `preload/malloc.rs`. Another layout needs another name for the variable below.
#[repr(C)]
struct Hooks {
    allocated: extern "C" fn(Block, usize),
    freeing: extern "C" fn(Block),
    reallocate: unsafe extern "C" fn(Block, usize, Realloc) -> Block,
}

#[unsafe(export_name = "marker_profiler_malloc_hooks_1")]
static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(null_mut());

fn hooks() -> Option<&'static Hooks> {
    // SAFETY: the pointer is null, or to a static of a library that is never unloaded.
    unsafe { HOOKS.load(Acquire).as_ref() }
}

/// The functions that come after ours. Each is `None` while `dlsym` itself allocates, which that can do without.
struct Allocator {
    malloc: Option<WithSize>,
    calloc: Option<WithTwoSizes>,
    realloc: Option<Realloc>,
    free: Option<unsafe extern "C" fn(Block)>,
    posix_memalign: Option<unsafe extern "C" fn(*mut Block, usize, usize) -> c_int>,
    aligned_alloc: Option<WithTwoSizes>,
    memalign: Option<WithTwoSizes>,
    valloc: Option<WithSize>,
    pvalloc: Option<WithSize>,
}

// SAFETY: zeros are `None`.
static mut NEXT: Allocator = unsafe { core::mem::zeroed() };

#[inline(always)]
fn next() -> Allocator {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if !HAS_LOOKED.load(Relaxed) {
        HAS_LOOKED.store(true, Relaxed);
        look_up_allocator();
    }
    // SAFETY: it is written only while there is one thread, and no reference to it is made.
    unsafe { (&raw const NEXT).read() }
}

#[cold]
fn look_up_allocator() {
    // SAFETY: each field has the type of the C function of its name, and see the protocol.
    unsafe {
        NEXT = Allocator {
            malloc: look_up(c"malloc"),
            calloc: look_up(c"calloc"),
            realloc: look_up(c"realloc"),
            free: look_up(c"free"),
            posix_memalign: look_up(c"posix_memalign"),
            aligned_alloc: look_up(c"aligned_alloc"),
            memalign: look_up(c"memalign"),
            valloc: look_up(c"valloc"),
            pvalloc: look_up(c"pvalloc"),
        };
    }
}

/// # Safety
/// `Function` must be the type of a pointer to the function of that name.
unsafe fn look_up<Function>(name: &CStr) -> Option<Function> {
    const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
    // SAFETY: the name is a C string, and a null pointer is `None`.
    unsafe { transmute_copy(&loader::dlsym(RTLD_NEXT, name.as_ptr())) }
}

#[inline(always)]
fn allocated(block: Block, size: usize) -> Block {
    if let Some(hooks) = hooks() {
        (hooks.allocated)(block, size);
    }
    block
}

/// Defines functions that take only numbers and return a block.
macro_rules! allocating {
    ($($name:ident($($argument:ident),*) => $size:expr;)*) => {$(
        #[cfg_attr(shim, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: usize),*) -> Block {
            // SAFETY: the program's arguments are passed on unchanged.
            next().$name.map_or(null_mut(), |next| allocated(unsafe { next($($argument),*) }, $size))
        }
    )*};
}

allocating! {
    malloc(size) => size;
    calloc(count, size) => count.wrapping_mul(size);
    aligned_alloc(alignment, size) => size;
    memalign(alignment, size) => size;
    valloc(size) => size;
    pvalloc(size) => size;
}

#[cfg_attr(shim, unsafe(no_mangle))]
unsafe extern "C" fn posix_memalign(out: *mut Block, alignment: usize, size: usize) -> c_int {
    const ENOMEM: c_int = 12;
    // SAFETY: the program's arguments are passed on unchanged, and a call that succeeds has written `out`.
    unsafe {
        let error = next().posix_memalign.map_or(ENOMEM, |next| next(out, alignment, size));
        if error == 0 {
            allocated(*out, size);
        }
        error
    }
}

#[cfg_attr(shim, unsafe(no_mangle))]
unsafe extern "C" fn realloc(block: Block, size: usize) -> Block {
    let Some(next) = next().realloc else { return null_mut() };
    // SAFETY: the program's arguments are passed on unchanged, by the hook too.
    unsafe { hooks().map_or_else(|| next(block, size), |hooks| (hooks.reallocate)(block, size, next)) }
}

#[cfg_attr(shim, unsafe(no_mangle))]
unsafe extern "C" fn free(block: Block) {
    // The hook is first, because afterwards another thread may be given the address.
    if let Some(hooks) = hooks() {
        (hooks.freeing)(block);
    }
    if let Some(next) = next().free {
        // SAFETY: the program's argument is passed on unchanged.
        unsafe { next(block) };
    }
}
