//! The library in `LD_PRELOAD`. All that it does is to load the engine, which lies beside it.
//!
//! A preloaded library that does not suit a program's C library keeps the program from starting. This one suits any,
//! and `dlopen` merely fails. It also keeps the engine and its dependencies out of the program's symbol look-ups.
#![cfg_attr(shim, no_std, allow(unused_attributes))]

use core::ffi::{c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;

const RTLD_NOW: c_int = 2;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub(crate) fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(address: *const c_void, info: *mut [*const c_char; 4]) -> c_int;
    fn strrchr(text: *const c_char, letter: c_int) -> *const c_char;
    fn snprintf(out: *mut c_char, room: usize, format: *const c_char, ...) -> c_int;
    safe fn dlerror() -> *const c_char;
    safe fn __errno_location() -> *mut c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // SAFETY: the name is a C string, and the C library gives the address of this thread's `errno`.
    unsafe {
        let errno = *__errno_location();
        if !dlsym(ptr::null_mut(), c"gnu_get_libc_version".as_ptr()).is_null() {
            load_engine();
        }
        // The program must not find an error of ours.
        dlerror();
        *__errno_location() = errno;
    }
}

/// `$ORIGIN` would not do for the path: a sanitizer wraps `dlopen`, and it would be the sanitizer's folder.
fn load_engine() {
    let (mut about_us, mut path) = ([ptr::null(); 4], MaybeUninit::<[c_char; 4096]>::uninit());
    // SAFETY: a `Dl_info` is four pointers, of which the first is the path of this library. `snprintf` ends what it
    // writes with a zero, within the room that it is given.
    unsafe {
        if dladdr(load_engine as *const c_void, &mut about_us) == 0 {
            return;
        }
        let (ours, path) = (about_us[0], path.as_mut_ptr().cast());
        let last_slash = strrchr(ours, b'/'.into());
        if !last_slash.is_null() {
            snprintf(path, 4096, c"%.*s/marker-profiler.so".as_ptr(), last_slash.offset_from(ours) as c_int, ours);
            dlopen(path, RTLD_NOW);
        }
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
