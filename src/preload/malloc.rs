//! Samples the calls of `malloc` and its relatives, which the library that `record --memory` preloads tells of.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Release};

use crate::integrations::allocator::from_malloc;

type Block = *mut c_void;
type Realloc = unsafe extern "C" fn(Block, usize) -> Block;

/// That library declares the same, in `profiler-preload/shims/malloc.rs`.
#[repr(C)]
struct Hooks {
    allocated: extern "C" fn(Block, usize),
    freeing: extern "C" fn(Block),
    reallocate: unsafe extern "C" fn(Block, usize, Realloc) -> Block,
}

static HOOKS: Hooks = Hooks { allocated, freeing, reallocate };

/// Does nothing unless that library is loaded.
pub(super) fn watch() {
    // SAFETY: the name is a C string, and that of such a pointer in a library that is never unloaded. `dlerror` clears
    // our error, which the program would otherwise take for its own.
    let variable = unsafe {
        let variable = libc::dlsym(libc::RTLD_DEFAULT, c"marker_profiler_malloc_hooks_1".as_ptr());
        libc::dlerror();
        variable.cast::<AtomicPtr<Hooks>>().as_ref()
    };
    if let Some(variable) = variable {
        variable.store((&raw const HOOKS).cast_mut(), Release);
    }
}

extern "C" fn allocated(block: Block, size: usize) {
    from_malloc::allocated(block.addr(), size);
}

extern "C" fn freeing(block: Block) {
    from_malloc::freeing(block.addr());
}

unsafe extern "C" fn reallocate(block: Block, size: usize, realloc: Realloc) -> Block {
    // SAFETY: the program's arguments are passed on unchanged.
    from_malloc::reallocate(block.addr(), size, || unsafe { realloc(block, size) }.cast()).cast()
}
