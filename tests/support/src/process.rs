//! The test's own process: its threads, its memory and its system calls.

use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::{fs, io, thread};

/// Runs `body` to its end on a new thread with this name.
pub fn on_thread<R: Send>(name: &str, body: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| thread::Builder::new().name(name.into()).spawn_scoped(scope, body).unwrap().join().unwrap())
}

/// Runs `body` while `threads` other threads repeat `background`, which is given the thread's number and the round.
pub fn with_background<R>(threads: u64, background: impl Fn(u64, u64) + Sync, body: impl FnOnce() -> R) -> R {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let (done, background) = (&AtomicBool::new(false), &background);
    thread::scope(|scope| {
        let _done = SetOnDrop(done);
        let (begun, all_begun) = mpsc::channel::<()>();
        for number in 0..threads {
            let begun = begun.clone();
            scope.spawn(move || {
                background(number, 0);
                drop(begun);
                (1..).take_while(|_| !done.load(Ordering::Relaxed)).for_each(|round| background(number, round));
            });
        }
        drop(begun);
        all_begun.recv().unwrap_err();
        body()
    })
}

/// Reads any of the kernel's clocks.
pub fn clock(id: libc::clockid_t) -> std::time::Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(id, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The kernel's id of this thread.
pub fn tid() -> u32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::gettid() as u32 }
}

/// A line of `/proc/self/status` that is given in kB, in bytes.
pub fn memory(key: &str) -> i64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
    line.trim().trim_end_matches(" kB").parse::<i64>().unwrap() << 10
}

/// Makes these calls fail with `EPERM` on this thread and its future threads, as container runtimes do.
pub fn refuse(calls: &[libc::c_long]) {
    filter_calls(calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    // SAFETY: the call is refused.
    assert_eq!(unsafe { libc::syscall(calls[0], 0, 0, 0) }, -1);
    assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EPERM));
}

/// Answers these calls with a seccomp `action`, on this thread and its future threads.
pub fn filter_calls(calls: &[libc::c_long], action: u32) {
    install(rules_for(calls, action), 0);
}

/// The same on every thread of the process, the profiler's included.
pub fn filter_calls_on_all_threads(calls: &[libc::c_long], action: u32) {
    install(rules_for(calls, action), libc::SECCOMP_FILTER_FLAG_TSYNC);
}

/// Answers `call` with `action`, unless the low half of its first argument is one of `allowed`. With
/// `SECCOMP_RET_USER_NOTIF` it waits for ever, as nobody reads the notice.
pub fn filter_call_unless(call: libc::c_long, allowed: &[u32], action: u32) {
    const FIRST_ARGUMENT: u32 = 16;
    let mut rules = vec![load(0), skip_unless(call as u32, 2 * allowed.len() as u8 + 2), load(FIRST_ARGUMENT)];
    rules.extend(allowed.iter().flat_map(|&value| [skip_unless(value, 1), answer(libc::SECCOMP_RET_ALLOW)]));
    rules.push(answer(action));
    install(rules, if action == libc::SECCOMP_RET_USER_NOTIF { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 });
}

/// Holds these calls, on this thread and its future threads, until they are answered through the result.
pub fn listen_for(calls: &[libc::c_long]) -> OwnedFd {
    let listener = install(rules_for(calls, libc::SECCOMP_RET_USER_NOTIF), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel has just given it to us.
    unsafe { OwnedFd::from_raw_fd(listener as i32) }
}

/// Answers all other calls with `action`, on this thread and its future threads.
pub fn allow_only(calls: &[libc::c_long], action: u32) {
    install([rules_for(calls, libc::SECCOMP_RET_ALLOW), vec![answer(action)]].concat(), 0);
}

fn rules_for(calls: &[libc::c_long], action: u32) -> Vec<libc::sock_filter> {
    let rules = calls.iter().flat_map(|&call| [skip_unless(call as u32, 1), answer(action)]);
    [load(0)].into_iter().chain(rules).collect()
}

fn load(offset: u32) -> libc::sock_filter {
    libc::sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn skip_unless(value: u32, count: u8) -> libc::sock_filter {
    libc::sock_filter { code: (libc::BPF_JMP | libc::BPF_JEQ) as u16, jt: 0, jf: count, k: value }
}

fn answer(action: u32) -> libc::sock_filter {
    libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: action }
}

/// Whatever `rules` do not answer is allowed.
fn install(mut rules: Vec<libc::sock_filter>, flags: libc::c_ulong) -> libc::c_long {
    rules.push(answer(libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    // SAFETY: the kernel copies the program.
    let try_it =
        || unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    // With privileges first, as a container runtime does it. Some C libraries leave no other way to probe a filter.
    let mut result = try_it();
    if result == -1 {
        forgo_new_privileges();
        result = try_it();
    }
    assert!(result == 0 || (result > 0 && flags == libc::SECCOMP_FILTER_FLAG_NEW_LISTENER), "{result}");
    result
}

/// What a program does before it installs a filter on itself.
pub fn forgo_new_privileges() {
    // SAFETY: takes no pointers.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) }, 0);
}

/// Makes the file at `path` read as `text`, for this process alone. It must have no other thread.
pub fn pretend(path: &CStr, text: &str) {
    fs::write("pretence", text).unwrap();
    mount_privately(c"pretence", path, libc::MS_BIND, c"");
}

/// Makes a folder that holds at most `mebibytes`, for this process alone. It must have no other thread.
pub fn make_small_disk(folder: &CStr, mebibytes: u32) {
    fs::create_dir(folder.to_str().unwrap()).unwrap();
    mount_privately(c"tmpfs", folder, 0, &std::ffi::CString::new(format!("size={mebibytes}m")).unwrap());
}

fn mount_privately(source: &CStr, target: &CStr, flags: libc::c_ulong, options: &CStr) {
    let (user, group) = fs::metadata(".").map(|about| (about.uid(), about.gid())).unwrap();
    // Without a mapping, the user could make no file in the new namespace.
    let map_user = || {
        fs::write("/proc/self/setgroups", "deny").is_ok()
            && fs::write("/proc/self/uid_map", format!("{user} {user} 1")).is_ok()
            && fs::write("/proc/self/gid_map", format!("{group} {group} 1")).is_ok()
    };
    let none = std::ptr::null();
    // SAFETY: the pointers are null or C strings. The mounts are in a namespace that ends with the process.
    let is_mounted = unsafe {
        (libc::unshare(libc::CLONE_NEWNS) == 0
            || libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) == 0 && map_user())
            && libc::mount(none, c"/".as_ptr(), none, libc::MS_REC | libc::MS_PRIVATE, none.cast()) == 0
            && libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, options.as_ptr().cast()) == 0
    };
    if !is_mounted {
        crate::skip("a mount namespace is refused here");
    }
}
