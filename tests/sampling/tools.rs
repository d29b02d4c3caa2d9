//! What the tests in this binary share. Times are milliseconds, as in a profile.

// A global allocator belongs to a binary, so it cannot be in the support library.
#[path = "../events/tools/allocator.rs"]
pub mod allocator;

use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use profiler::{Config, Profile};
use support::{ProfileFile, Sample, Stack, Thread};

pub const BLOCKED: &str = "[blocked]";
pub const WAITING: &str = "[waiting for a CPU]";
pub const STOPPED: &str = "[process stopped]";
pub const UNSAMPLED: &str = "[running, not sampled]";
pub const WITH_PERF: &str = "perf clock and CPU timer";

pub fn start() {
    profiler::start(Config::default()).unwrap();
}

pub fn fastest() -> Config {
    Config::default().interval(Duration::from_micros(100))
}

#[track_caller]
pub fn finish() -> ProfileFile {
    read(&profiler::stop().unwrap())
}

#[track_caller]
pub fn read(profile: &Profile) -> ProfileFile {
    let mut json = Vec::new();
    profile.write_json(&mut json).unwrap();
    ProfileFile::from_bytes(&json)
}

/// Ends a test that is about the perf clock, if the kernel does not give this process one.
pub fn need_perf() {
    let attributes: [u64; 8] = [1 | 64 << 32, 1, 0, 0, 0, 0b11 << 5, 0, 0];
    // SAFETY: the attributes are as long as they say, and the descriptor is ours.
    if unsafe { libc::close(libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0) as i32) } != 0 {
        support::skip("perf_event_open is refused here");
    }
}

pub fn refuse_perf() {
    support::process::refuse(&[libc::SYS_perf_event_open]);
}

pub fn cpu_time() -> f64 {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_time() -> f64 {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// This thread's CPU time as the kernel's ticks have counted it.
pub fn ticked_time() -> f64 {
    clock(-4)
}

fn clock(id: libc::clockid_t) -> f64 {
    support::process::clock(id).as_secs_f64() * 1e3
}

/// How long this thread has waited for a CPU.
pub fn run_queue_time() -> f64 {
    fs::read_to_string("/proc/thread-self/schedstat").unwrap().split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 1e6
}

/// How long the CPUs that this thread may use have been idle, on average.
pub fn idle_time_per_cpu() -> f64 {
    let (stat, cpus) = (fs::read_to_string("/proc/stat").unwrap(), allowed_cpus());
    let idle = |cpu| {
        let fields = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} "))).unwrap();
        // The fourth field is in hundredths of a second.
        10.0 * fields.split(' ').nth(3).unwrap().parse::<f64>().unwrap()
    };
    cpus.iter().map(idle).sum::<f64>() / cpus.len() as f64
}

pub fn since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Counts down in user mode, without a call.
#[inline(always)]
pub fn count_down(from: u64) {
    // SAFETY: it changes one register of its own.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) from => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) from => _, options(nomem, nostack));
    }
}

/// Repeats `work` for this much CPU time, and returns how much it really was.
#[inline(always)]
pub fn repeat_for(time: f64, mut work: impl FnMut()) -> f64 {
    let start = cpu_time();
    // The CPU clock is read seldom, as that is a system call and lets the scheduler in.
    while let left @ 0.0.. = time - (cpu_time() - start) {
        let began = Instant::now();
        while {
            work();
            since(began) < left
        } {}
    }
    cpu_time() - start
}

#[inline(never)]
pub fn spin(time: f64) -> f64 {
    repeat_for(time, || count_down(300_000))
}

pub fn is_running(stack: &Stack) -> bool {
    ![BLOCKED, WAITING, STOPPED, UNSAMPLED].contains(&stack[0].function.as_str())
}

pub fn is_on_cpu(stack: &Stack) -> bool {
    is_running(stack) || stack.has(UNSAMPLED)
}

pub fn weight(thread: &Thread, counts: impl Fn(&Stack) -> bool) -> f64 {
    thread.samples.iter().filter(|sample| counts(&sample.stack)).map(|sample| sample.weight).sum()
}

pub fn weight_in(file: &ProfileFile, counts: impl Fn(&Stack) -> bool) -> f64 {
    file.threads.iter().map(|thread| weight(thread, &counts)).sum()
}

/// The samples that the thread took of itself within `function`; at least five.
#[track_caller]
pub fn running_in<'a>(thread: &'a Thread, function: &str) -> Vec<&'a Sample> {
    let found: Vec<_> =
        thread.samples.iter().filter(|sample| is_running(&sample.stack) && sample.stack.has(function)).collect();
    assert!(found.len() >= 5, "{} samples in {function}: {}", found.len(), summary(thread));
    found
}

/// The weight of each stack, for a failure's message.
pub fn summary(thread: &Thread) -> String {
    let mut weights = std::collections::HashMap::new();
    for sample in &thread.samples {
        *weights.entry(sample.stack.names().into_iter().take(9).collect::<Vec<_>>()).or_insert(0.0) += sample.weight;
    }
    let mut weights: Vec<_> = weights.into_iter().collect();
    weights.sort_by(|a, b| b.1.total_cmp(&a.1));
    weights.iter().take(10).map(|(stack, weight)| format!("\n{weight:9.2} {:.300}", stack.join(" < "))).collect()
}

#[track_caller]
pub fn assert_near(what: &str, found: f64, truth: f64, tolerance: f64) {
    assert!((found - truth).abs() <= tolerance, "{what}: {found:.2} is not within {tolerance:.2} of {truth:.2}");
}

pub fn warnings_in(file: &ProfileFile) -> String {
    format!("{:?}", file.extra_section("Warnings"))
}

#[track_caller]
pub fn assert_warns(file: &ProfileFile, text: &str) {
    let warnings = warnings_in(file);
    assert!(warnings.contains(text), "no warning of {text:?}: {warnings}");
}

/// How many of `warnings` contain `text`.
pub fn mentions(warnings: &[String], text: &str) -> usize {
    warnings.iter().filter(|warning| warning.contains(text)).count()
}

pub fn has_handler(signal: i32) -> bool {
    // SAFETY: zeros are a valid action, and it is writable.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        assert_eq!(libc::sigaction(signal, std::ptr::null(), &mut action), 0);
        action.sa_sigaction != libc::SIG_DFL
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 50, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The folder in `/proc` of the sampler's thread.
pub fn sampler() -> Option<std::path::PathBuf> {
    our_thread("sample")
}

pub fn our_thread(job: &str) -> Option<std::path::PathBuf> {
    let mut tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    tasks.find(|task| fs::read_to_string(task.join("comm")).is_ok_and(|name| name == format!("profiler:{job}\n")))
}

/// Sleeps until the sampler has made this many more rounds. In 40, it looks at every thread.
#[inline(never)]
pub fn let_sampler_run(rounds: u64) {
    let status = sampler().unwrap().join("status");
    let naps = || {
        let text = fs::read_to_string(&status).unwrap();
        text.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok()).unwrap()
    };
    let goal = naps() + rounds;
    wait_until("the sampler has run", || naps() >= goal);
}

pub fn wait_until_blocked(tid: u32) {
    let stat = format!("/proc/self/task/{tid}/stat");
    wait_until("the thread blocks", || fs::read_to_string(&stat).unwrap().contains(") S "));
}

pub fn timers() -> usize {
    fs::read_to_string("/proc/self/timers").unwrap().matches("ID:").count() / 2
}

/// What the descriptors in the sampler's own table refer to.
pub fn sampler_descriptors() -> Vec<String> {
    let entries = fs::read_dir(sampler().unwrap().join("fd")).unwrap();
    entries.filter_map(|entry| Some(fs::read_link(entry.ok()?.path()).ok()?.display().to_string())).collect()
}

pub fn perf_clocks() -> usize {
    sampler_descriptors().iter().filter(|name| name.contains("perf_event")).count()
}

pub fn allowed_cpus() -> Vec<usize> {
    // SAFETY: zeros are an empty set, which is as large as we say.
    unsafe {
        let mut set = mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

pub fn pin(cpu: usize) {
    pin_to(&[cpu]);
}

pub fn pin_to(cpus: &[usize]) {
    // SAFETY: zeros are an empty set, which is as large as we say.
    unsafe {
        let mut set = mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

pub fn spawn<R: Send + 'static>(name: &str, body: impl FnOnce() -> R + Send + 'static) -> thread::JoinHandle<R> {
    thread::Builder::new().name(name.into()).spawn(body).unwrap()
}

/// Starts a thread, and returns once it is blocked.
pub fn spawn_blocked(name: &str, body: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    let (sender, tid) = std::sync::mpsc::channel();
    let thread = spawn(name, move || {
        sender.send(support::process::tid()).unwrap();
        body();
    });
    wait_until_blocked(tid.recv().unwrap());
    thread
}

#[inline(never)]
pub fn hang() {
    loop {
        thread::park();
    }
}
