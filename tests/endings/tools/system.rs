//! The system calls that the tests make, behind safe functions.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, ExitStatus};
use std::{env, mem, ptr};

pub fn raise(signal: c_int) {
    // SAFETY: a plain system call.
    unsafe { libc::raise(signal) };
}

pub fn send_to_process(signal: c_int) {
    // SAFETY: plain system calls.
    unsafe { libc::kill(libc::getpid(), signal) };
}

/// Ends this process as the OOM killer would.
pub fn die() -> ! {
    raise(libc::SIGKILL);
    unreachable!()
}

/// Sends SIGTERM to this process, and waits for it to take effect.
pub fn terminate() -> ! {
    raise(libc::SIGTERM);
    loop {
        std::thread::park();
    }
}

#[inline(never)]
pub fn write_to_null() {
    // SAFETY: the store faults, so it changes nothing. As assembly, the compiler assumes nothing about it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov byte ptr [{}], 0", in(reg) 0usize);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("strb wzr, [{}]", in(reg) 0usize);
    }
}

/// Safe in a signal handler.
pub fn say(line: &str) {
    // SAFETY: the pointer and the length are those of a live string.
    unsafe { libc::write(1, line.as_ptr().cast(), line.len()) };
}

pub fn exit_at_once(code: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

pub type Handler = extern "C" fn(c_int, &libc::siginfo_t, *mut libc::c_void);

pub fn handle(signal: c_int, flags: c_int, handler: Handler) {
    set_action(signal, flags | libc::SA_SIGINFO, handler as usize);
}

pub fn ignore(signal: c_int) {
    set_action(signal, 0, libc::SIG_IGN);
}

fn set_action(signal: c_int, flags: c_int, handler: usize) {
    // SAFETY: zeros are a valid action, and both callers give a handler that goes with their flags.
    unsafe {
        let action = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..mem::zeroed() };
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

pub fn restore_default(signal: c_int) {
    set_action(signal, 0, libc::SIG_DFL);
}

pub fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        assert_eq!(libc::sigaction(signal, ptr::null(), &mut action), 0);
        action
    }
}

/// The address of the signal's handler, `SIG_DFL` or `SIG_IGN`.
pub fn handler_of(signal: c_int) -> usize {
    action_of(signal).sa_sigaction
}

/// Blocks or unblocks a signal on this thread.
pub fn change_mask(how: c_int, signal: c_int) {
    // SAFETY: zeros are an empty set, and the pointers are to a live one.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, ptr::null_mut());
    }
}

pub fn is_blocked(signal: c_int) -> bool {
    // SAFETY: as above.
    unsafe {
        let mut set = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut set);
        libc::sigismember(&set, signal) == 1
    }
}

/// A write that goes beyond `bytes` raises SIGXFSZ.
pub fn make_pipe(name: &str) {
    let name = CString::new(name).unwrap();
    // SAFETY: the name is a C string.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
}

pub fn limit_file_size(bytes: u64) {
    // SAFETY: the pointer is to a live value.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
}

/// Maps the start of a file, shared, for the rest of the process's life.
pub fn map(file: &File, len: usize, protection: c_int) -> *mut u8 {
    use std::os::fd::AsRawFd;
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

/// A forked child.
#[must_use]
pub struct Forked(pub libc::pid_t);

/// Forks a child that runs `body` and then calls `exit(0)`, or `exit(101)` after a panic.
pub fn fork(body: impl FnOnce()) -> Forked {
    // SAFETY: beyond system calls the children use only glibc's allocator, which is prepared for `fork`.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    if pid == 0 {
        // SAFETY: a plain system call.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        process::exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).map_or(101, |()| 0));
    }
    Forked(pid)
}

/// Runs `body` on the main thread of a child, and then ends only that thread, as `pthread_exit` in `main` does.
/// Asserts that the child exits with status 0.
pub fn as_main_thread_that_leaves(body: fn()) {
    // A thread that forks is the child's main thread, and ends alone when its function returns.
    let forker = std::thread::spawn(move || {
        // SAFETY: beyond system calls the child uses only glibc's allocator, which is prepared for `fork`.
        match unsafe { libc::fork() } {
            0 => {
                // SAFETY: a plain system call. It ends a child that hangs.
                unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
                body();
            }
            child => assert!(Forked(child).wait().success()),
        }
    });
    forker.join().unwrap();
}

impl Forked {
    pub fn wait(self) -> ExitStatus {
        let mut status = 0;
        // SAFETY: the pointer is to a live value.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        ExitStatus::from_raw(status)
    }
}

/// Starts the running scenario again from the copy of this binary that `copy` makes. Returns in that copy.
pub fn move_to<P: AsRef<Path>>(copy: impl FnOnce(&Path) -> P) {
    if env::var_os("TEST_MOVED").is_none() {
        let program = copy(&env::current_exe().unwrap());
        panic!("{}", support::target::command(program.as_ref()).env("TEST_MOVED", "1").exec());
    }
}

/// Notes what is done to the files of a folder.
pub struct Watch(File);

impl Watch {
    pub fn new(folder: &Path) -> Self {
        let folder = CString::new(folder.as_os_str().as_bytes()).unwrap();
        // SAFETY: plain system calls on a live string; the new descriptor has no other owner.
        unsafe {
            let watch = libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC);
            let mask = libc::IN_CREATE | libc::IN_MODIFY | libc::IN_MOVED_TO;
            assert!(watch >= 0 && libc::inotify_add_watch(watch, folder.as_ptr(), mask) >= 0);
            Self(File::from_raw_fd(watch))
        }
    }

    /// Asserts that the file got its name once, and was never written to under it.
    #[track_caller]
    pub fn assert_appeared_whole(mut self, name: &str) {
        let mut bytes = vec![0; 1 << 20];
        let len = self.0.read(&mut bytes).unwrap();
        let (mut rest, mut masks) = (&bytes[..len], Vec::new());
        while let Some((head, tail)) = rest.split_first_chunk::<16>() {
            let [_, mask, _, len] = std::array::from_fn(|at| u32::from_ne_bytes(head.as_chunks().0[at]));
            if CStr::from_bytes_until_nul(&tail[..len as usize]).unwrap().to_bytes() == name.as_bytes() {
                masks.push(mask);
            }
            rest = &tail[len as usize..];
        }
        assert!(matches!(masks[..], [libc::IN_MOVED_TO | libc::IN_CREATE]), "events on {name}: {masks:x?}");
    }
}
