//! What the portable back end needs of Windows 10 1703 and later.

use std::cell::Cell;
use std::ffi::{OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

type Handle = *mut c_void;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetLastError() -> u32;
    safe fn SetLastError(error: u32);
    fn VirtualAlloc(start: *mut u8, len: usize, how: u32, protection: u32) -> *mut u8;
    fn VirtualFree(start: *mut u8, len: usize, how: u32) -> i32;
    fn VirtualUnlock(start: *mut u8, len: usize) -> i32;
    fn GlobalMemoryStatusEx(status: *mut [u64; 8]) -> i32;
    safe fn GetCurrentThreadId() -> u32;
    safe fn OpenThread(access: u32, inherit: i32, id: u32) -> Handle;
    fn CloseHandle(handle: Handle) -> i32;
    fn WaitForSingleObject(handle: Handle, milliseconds: u32) -> u32;
    fn GetThreadDescription(thread: Handle, text: *mut *mut u16) -> i32;
    fn LocalFree(memory: *mut c_void) -> *mut c_void;
    fn SetConsoleCtrlHandler(handler: extern "system" fn(u32) -> i32, add: i32) -> i32;
    safe fn GetStdHandle(which: i32) -> Handle;
    fn WriteFile(file: Handle, bytes: *const u8, len: u32, written: *mut u32, overlapped: *mut c_void) -> i32;
    fn GetModuleHandleExW(flags: u32, address: *const u16, module: *mut Handle) -> i32;
    fn GetModuleFileNameW(module: Handle, path: *mut u16, len: u32) -> u32;
}

const MEM_COMMIT: u32 = 0x1000;
const MEM_RESERVE: u32 = 0x2000;
const MEM_RELEASE: u32 = 0x8000;
const MEM_RESET: u32 = 0x8_0000;
const PAGE_READWRITE: u32 = 4;
const THREAD_QUERY_LIMITED_INFORMATION: u32 = 0x800;
const SYNCHRONIZE: u32 = 0x10_0000;
const ERROR_INVALID_PARAMETER: u32 = 87;
const WAIT_OBJECT_0: u32 = 0;
const DLL_THREAD_DETACH: u32 = 3;
const STD_ERROR_HANDLE: i32 = -12;
const GET_MODULE_HANDLE_EX_FLAG_PIN: u32 = 1;
const GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT: u32 = 2;
const GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS: u32 = 4;

/// Runs `work`, and puts the thread's last error back.
pub(super) fn keeping_error<R>(work: impl FnOnce() -> R) -> R {
    let error = GetLastError();
    let result = work();
    SetLastError(error);
    result
}

pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the system picks an unused address.
    NonNull::new(unsafe { VirtualAlloc(null_mut(), len, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) })
}

/// # Safety
/// The range must be from [`map`], and no longer in use.
pub(super) unsafe fn unmap(start: *mut u8, _len: usize) {
    // SAFETY: the caller guarantees that the range is from `map`, and no longer in use.
    unsafe { VirtualFree(start, 0, MEM_RELEASE) };
}

/// # Safety
/// The range must be whole pages from [`map`], whose users cope with zeros.
pub(super) unsafe fn discard(start: *mut u8, len: usize) {
    // SAFETY: the caller guarantees that the range's users cope with zeros. The pages stay committed, or a late writer
    // would fault. Unlocking pages that are not locked takes them out of the working set.
    unsafe {
        VirtualAlloc(start, len, MEM_RESET, PAGE_READWRITE);
        VirtualUnlock(start, len);
    }
}

pub(super) fn page_size() -> usize {
    4096
}

/// The machine's memory in bytes. Not for the recording path.
pub(crate) fn installed() -> u64 {
    // A `MEMORYSTATUSEX` starts with its own size, and has the physical memory in its second word.
    let mut status = [64, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: it is writable, and of that size.
    if unsafe { GlobalMemoryStatusEx(&mut status) } == 0 { u64::MAX } else { status[1] }
}

thread_local! {
    static WORD: Cell<usize> = const { Cell::new(0) };
}

static ON_EXIT: OnceLock<unsafe extern "C" fn(*mut c_void)> = OnceLock::new();

/// The loader calls such functions in the order of their sections, so this comes after the destructors of `std`.
#[used]
#[unsafe(link_section = ".CRT$XLY")]
static ON_THREAD_EVENT: extern "system" fn(Handle, u32, *mut c_void) = {
    extern "system" fn on_thread_event(_: Handle, reason: u32, _: *mut c_void) {
        if let Some(on_exit) = ON_EXIT.get().filter(|_| reason == DLL_THREAD_DETACH && WORD.replace(0) != 0) {
            // SAFETY: `on_exit` ignores its argument.
            unsafe { on_exit(null_mut()) };
        }
    }
    on_thread_event
};

/// Registers `on_exit`, which is called when a thread ends whose word is not 0. The word is 0 during that call.
pub(super) fn load(on_exit: unsafe extern "C" fn(*mut c_void)) {
    unsafe extern "C" {
        static _tls_used: u8;
    }
    // Without this symbol, the linker would not list the function above for the loader.
    std::hint::black_box(&raw const _tls_used);
    ON_EXIT.get_or_init(|| on_exit);
}

#[inline]
pub(super) fn local() -> usize {
    WORD.get()
}

pub(super) fn set_local(word: usize) {
    WORD.set(word);
}

/// A number for the calling thread that is unique among live threads, and never 0.
#[inline]
pub(crate) fn pointer() -> usize {
    WORD.with(|word| word.as_ptr().addr())
}

pub(super) fn thread_id() -> u32 {
    GetCurrentThreadId()
}

/// Runs `work` with a handle of the thread. The error is that of `GetLastError`.
fn with_thread<R>(id: u32, access: u32, work: impl FnOnce(Handle) -> R) -> Result<R, u32> {
    let thread = OpenThread(access, 0, id);
    if thread.is_null() {
        return Err(GetLastError());
    }
    let result = work(thread);
    // SAFETY: we opened the handle, and do not use it again.
    unsafe { CloseHandle(thread) };
    Ok(result)
}

pub(super) fn is_gone(id: u32) -> bool {
    // SAFETY: the handle is open.
    let state = with_thread(id, SYNCHRONIZE, |thread| unsafe { WaitForSingleObject(thread, 0) });
    matches!(state, Ok(WAIT_OBJECT_0) | Err(ERROR_INVALID_PARAMETER))
}

/// Leaves `name` alone if there is none. It uses the system's heap, but not Rust's allocator.
pub(super) fn thread_name(id: u32, name: &mut [u8; 64]) {
    let mut text = null_mut();
    // SAFETY: the handle is open, and `text` writable.
    let found =
        with_thread(id, THREAD_QUERY_LIMITED_INFORMATION, |thread| unsafe { GetThreadDescription(thread, &mut text) });
    if !found.is_ok_and(|result| result >= 0) || text.is_null() {
        return;
    }
    // SAFETY: the text ends with a zero, and we read no further.
    let units = (0..).map(|index| unsafe { *text.add(index) }).take_while(|&unit| unit != 0);
    let mut room = &mut name[..63];
    for letter in char::decode_utf16(units).map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER)) {
        let Some(place) = room.split_off_mut(..letter.len_utf8()) else { break };
        letter.encode_utf8(place);
    }
    // SAFETY: `GetThreadDescription` has allocated the text for us to free.
    unsafe { LocalFree(text.cast()) };
}

/// Runs `handler`, on a new thread, for Ctrl-C, Ctrl-Break and a console that closes. Earlier handlers and the default
/// action follow. Only the first call counts. Not for the recording path.
pub(crate) fn watch_console(handler: fn()) {
    static HANDLER: OnceLock<fn()> = OnceLock::new();
    extern "system" fn on_event(_: u32) -> i32 {
        let _ = std::panic::catch_unwind(|| HANDLER.get().map(|handler| handler()));
        0
    }
    if HANDLER.set(handler).is_ok() {
        pin_ourselves();
        // SAFETY: our code is pinned, so the function stays.
        unsafe { SetConsoleCtrlHandler(on_event, 1) };
    }
}

/// Windows has nothing like setuid.
pub(crate) fn is_privileged() -> bool {
    false
}

/// Writes to stderr without Rust's lock on it, and without caring whether that works.
pub(crate) fn say(text: &[u8]) {
    // SAFETY: the bytes are readable, and the count writable.
    keeping_error(|| unsafe {
        WriteFile(GetStdHandle(STD_ERROR_HANDLE), text.as_ptr(), text.len() as u32, &mut 0, null_mut())
    });
}

fn module_at(address: u64, flags: u32) -> Option<Handle> {
    let (flags, mut module) = (flags | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, null_mut());
    // SAFETY: with that flag the address is not read, and `module` is writable. Null would stand for the program.
    (address != 0 && unsafe { GetModuleHandleExW(flags, address as *const u16, &mut module) } != 0).then_some(module)
}

/// Keeps a DLL that holds our code from being unloaded under our threads. Not for the recording path.
pub(crate) fn pin_ourselves() {
    module_at(pin_ourselves as *const () as u64, GET_MODULE_HANDLE_EX_FLAG_PIN);
}

/// Where the main program is loaded.
pub(crate) fn program_start() -> u64 {
    let mut module = null_mut();
    // SAFETY: null stands for the program, and `module` is writable.
    unsafe { GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, std::ptr::null(), &mut module) };
    module as u64
}

/// Where the file that holds `address` is loaded, and its path. Not for the recording path.
pub(super) fn file_at(address: u64) -> Option<(u64, PathBuf)> {
    let (module, mut path) = (module_at(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT)?, vec![0; 1 << 15]);
    // SAFETY: the length is the buffer's, and a module that has gone is an error.
    let len = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), path.len() as u32) } as usize;
    (len != 0).then(|| (module as u64, OsString::from_wide(&path[..len]).into()))
}

/// Windows has no `fork`, so the handler never runs.
pub(crate) fn after_fork_in_child(_handler: extern "C" fn()) {}
