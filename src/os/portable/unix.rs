//! What the portable back end needs of macOS, or of Linux in its place. Only the modules `own` differ.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) use own::{is_gone, thread_id};
pub(crate) use own::{is_privileged, program_start};

/// Runs `work`, and puts `errno` back.
pub(super) fn keeping_error<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the C library gives the address of this thread's `errno`.
    unsafe {
        let errno = *own::errno();
        let result = work();
        *own::errno() = errno;
        result
    }
}

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the kernel picks an unused address.
    let start = unsafe { libc::mmap(null_mut(), len, READ_WRITE, ANONYMOUS, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// # Safety
/// The range must be from [`map`], and no longer in use.
pub(super) unsafe fn unmap(start: *mut u8, len: usize) {
    // SAFETY: the caller guarantees that the range is from `map`, and no longer in use.
    unsafe { libc::munmap(start.cast(), len) };
}

/// # Safety
/// The range must be whole pages from [`map`], whose users cope with zeros.
pub(super) unsafe fn discard(start: *mut u8, len: usize) {
    // SAFETY: the caller guarantees that the range's users cope with zeros. It is mapped anew because on macOS
    // `MADV_DONTNEED` would free nothing.
    unsafe { libc::mmap(start.cast(), len, READ_WRITE, ANONYMOUS | libc::MAP_FIXED, -1, 0) };
}

pub(super) fn page_size() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The machine's memory in bytes. Not for the recording path.
pub(crate) fn installed() -> u64 {
    // SAFETY: the call takes no pointers.
    u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).map_or(u64::MAX, |pages| pages * page_size() as u64)
}

/// Holds each thread's word. On macOS a `thread_local!` would allocate when a thread first uses it.
static KEY: AtomicUsize = AtomicUsize::new(NO_KEY);
const NO_KEY: usize = usize::MAX;

fn key() -> Option<libc::pthread_key_t> {
    Some(KEY.load(Relaxed)).filter(|&key| key != NO_KEY).map(|key| key as _)
}

/// Registers `on_exit`, which is called when a thread ends whose word is not 0. The word is 0 during that call.
pub(super) fn load(on_exit: unsafe extern "C" fn(*mut c_void)) {
    let mut key = 0;
    // SAFETY: `key` is writable, and `unload` deletes it before the destructor's code goes away.
    if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
        KEY.store(key as usize, Relaxed);
    }
}

/// Ends exit notices.
#[cfg(target_os = "linux")]
pub(crate) fn unload() {
    if let Some(key) = key() {
        KEY.store(NO_KEY, Relaxed);
        // SAFETY: the key is ours, and the loader calls this once.
        unsafe { libc::pthread_key_delete(key) };
    }
}

#[inline]
pub(super) fn local() -> usize {
    // SAFETY: the key is ours.
    key().map_or(0, |key| unsafe { libc::pthread_getspecific(key) } as usize)
}

pub(super) fn set_local(word: usize) {
    if let Some(key) = key() {
        // SAFETY: the key is ours, and its destructor ignores the value.
        unsafe { libc::pthread_setspecific(key, word as *const c_void) };
    }
}

/// A number for the calling thread that is unique among live threads, and never 0.
#[inline]
pub(crate) fn pointer() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

/// Writes a thread's name to `name`, if it has one. Only for the calling thread is this safe in a signal handler.
pub(super) fn thread_name(id: u32, name: &mut [u8; 64]) {
    if id != thread_id() {
        return own::other_threads_name(id, name);
    }
    // SAFETY: the length is the buffer's.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()) };
}

/// Runs `work` with all signals blocked but those of faults, so that the threads which it starts have them blocked.
pub(super) fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: a `sigset_t` is plain integers, and each pointer is to a live one.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(&mut all, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        result
    }
}

/// Runs `handler` in the child of every later `fork`. Not for the recording path.
pub(crate) fn after_fork_in_child(handler: extern "C" fn()) {
    // SAFETY: the handler lives as long as our code.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

pub(crate) const TERMINATIONS: [c_int; 2] = [libc::SIGTERM, libc::SIGINT];

/// The address of a signal's handler; `None` for the default action.
pub(crate) fn handler_of(signal: c_int) -> Option<usize> {
    // SAFETY: zeros are a valid `sigaction`, and it is writable.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        Some(action.sa_sigaction).filter(|&handler| handler != libc::SIG_DFL)
    }
}

/// `None` is the default action.
pub(crate) fn set_handler(signal: c_int, handler: Option<extern "C" fn(c_int)>) {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the type that its flags ask for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler.map_or(libc::SIG_DFL, |handler| handler as usize);
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(signal, &action, null_mut());
    }
}

/// Ends the process as `signal` does by default.
pub(crate) fn die_by(signal: c_int) {
    set_handler(signal, None);
    // SAFETY: a `sigset_t` is plain integers, and the pointers are to a live one.
    unsafe {
        let mut only = mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::raise(signal);
    }
}

/// Where the file that holds `address` is loaded, and its path. Not for the recording path.
pub(super) fn file_at(address: u64) -> Option<(u64, PathBuf)> {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` takes any address and fills in a C string.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(address as *const c_void, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        Some((info.dli_fbase as u64, OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into()))
    }
}

/// Keeps a shared library that holds our code from being unloaded under our threads. Not for the recording path.
pub(crate) fn pin_ourselves() {
    let library = file_at(pin_ourselves as *const () as u64).filter(|(start, _)| *start != program_start());
    if let Some(path) = library.and_then(|(_, path)| CString::new(path.as_os_str().as_bytes()).ok()) {
        // SAFETY: the path is a C string, and nothing new is loaded.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

#[cfg(target_os = "macos")]
mod own {
    pub(super) use libc::__error as errno;

    /// The thread's Mach port.
    pub(crate) fn thread_id() -> u32 {
        // SAFETY: the thread is alive.
        unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) }
    }

    pub(crate) fn is_gone(id: u32) -> bool {
        // SAFETY: any port may be asked for.
        unsafe { libc::pthread_from_mach_thread_np(id) == 0 }
    }

    pub(super) fn other_threads_name(id: u32, name: &mut [u8; 64]) {
        // SAFETY: the length is the buffer's. The library looks the thread up in its list, so one that has ended
        // meanwhile is an error.
        unsafe {
            let thread = libc::pthread_from_mach_thread_np(id);
            if thread != 0 {
                libc::pthread_getname_np(thread, name.as_mut_ptr().cast(), name.len());
            }
        }
    }

    /// Whether the program runs with privileges that its caller lacks, as with setuid.
    pub(crate) fn is_privileged() -> bool {
        // SAFETY: the call takes no arguments.
        unsafe { libc::issetugid() != 0 }
    }

    /// Where the main program is loaded.
    pub(crate) fn program_start() -> u64 {
        unsafe extern "C" {
            safe fn _NSGetMachExecuteHeader() -> *const u8;
        }
        _NSGetMachExecuteHeader() as u64
    }
}

#[cfg(target_os = "linux")]
mod own {
    pub(super) use libc::__errno_location as errno;

    pub(crate) fn thread_id() -> u32 {
        // SAFETY: the call takes no arguments.
        unsafe { libc::gettid() as u32 }
    }

    pub(crate) fn is_gone(id: u32) -> bool {
        // SAFETY: signal 0 only checks.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) != 0 && *errno() == libc::ESRCH }
    }

    pub(super) fn other_threads_name(id: u32, name: &mut [u8; 64]) {
        let line = std::fs::read(format!("/proc/self/task/{id}/comm")).unwrap_or_default();
        name.iter_mut().zip(line.strip_suffix(b"\n").unwrap_or_default()).for_each(|(to, from)| *to = *from);
    }

    /// Whether the program runs with privileges that its caller lacks, as with setuid.
    pub(crate) fn is_privileged() -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
    }

    /// Where the main program is loaded.
    pub(crate) fn program_start() -> u64 {
        // SAFETY: the call takes no pointers.
        super::file_at(unsafe { libc::getauxval(libc::AT_ENTRY) }).map_or(0, |(start, _)| start)
    }
}
