//! The library in `LD_PRELOAD`. All that it does is to load the engine, which lies beside it.
//!
//! A preloaded library that does not suit a program's C library keeps the program from starting. This one suits any,
//! and `dlopen` merely fails. It also keeps the engine and its dependencies out of the program's symbol look-ups.
#![cfg_attr(shim, no_std, allow(unused_attributes))]

use core::ffi::{c_char, c_int, c_void};

const RTLD_NOW: c_int = 2;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub(crate) fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
    safe fn __errno_location() -> *mut c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = load_engine;

extern "C" fn load_engine() {
    // SAFETY: both names are C strings, and the C library gives the address of this thread's `errno`.
    unsafe {
        let errno = *__errno_location();
        if !dlsym(core::ptr::null_mut(), c"gnu_get_libc_version".as_ptr()).is_null() {
            dlopen(c"$ORIGIN/marker-profiler.so".as_ptr(), RTLD_NOW);
        }
        // The program must not find an error of ours.
        dlerror();
        *__errno_location() = errno;
    }
}

#[cfg(shim)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
