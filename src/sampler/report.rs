//! The sampler's warnings and status, kept in atomics so that reporting them needs neither an allocator nor a lock.
//!
//! # Protocol
//!
//! Whoever first sets a warning's bit (release) also writes its text into the recording. `status` reads the bits
//! (acquire) and makes the same texts. Only the sampler's thread writes the source and the rate. A reader may see a new
//! value of one with an old value of the other, which is harmless.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};

use crate::buffer::layout::Word;
use crate::recording::session::Session;

pub(super) const DIED: &str =
    "the sampler's thread has died, so there are no more samples: a seccomp filter may have killed it";

#[derive(Clone, Copy)]
pub(super) enum Warning {
    OldKernel,
    SharedTable,
    PerfForbidden,
    PerfFailed,
    TimersFailed,
    LateFilter,
    MemoryUnreadable,
    FilesUnreadable,
    BothSignalsTaken,
    UrgTaken,
    WinchTaken,
    SignalBlocked,
    OutOfTimers,
    OutOfDescriptors,
    OutOfMemory,
    OutOfDisk,
    Unlisted,
    InStep,
    Silent,
    Died,
}

impl Warning {
    const ALL: [Self; Self::Died as usize + 1] = [
        Self::OldKernel,
        Self::SharedTable,
        Self::PerfForbidden,
        Self::PerfFailed,
        Self::TimersFailed,
        Self::LateFilter,
        Self::MemoryUnreadable,
        Self::FilesUnreadable,
        Self::BothSignalsTaken,
        Self::UrgTaken,
        Self::WinchTaken,
        Self::SignalBlocked,
        Self::OutOfTimers,
        Self::OutOfDescriptors,
        Self::OutOfMemory,
        Self::OutOfDisk,
        Self::Unlisted,
        Self::InStep,
        Self::Silent,
        Self::Died,
    ];

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// What signals running threads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    None,
    Timer,
    Perf,
    PerfAndTimer,
}

const SOURCE_NAMES: [&str; 4] = ["none", "CPU timer", "perf clock", "perf clock and CPU timer"];

#[derive(Default)]
pub(super) struct Report {
    warnings: AtomicU32,
    /// The `errno` behind [`Warning::PerfFailed`].
    perf_error: AtomicI32,
    /// A copy of `Shared::tick`.
    tick: Option<u64>,
    source: AtomicU8,
    rate: AtomicU64,
}

impl Report {
    pub(super) fn new(tick: Option<u64>) -> Self {
        Self { tick, ..Self::default() }
    }

    /// Each warning is given once.
    pub(super) fn warn(&self, session: &Session, warning: Warning) {
        if self.note(warning) {
            let mut text = io::Cursor::new([0; 256]);
            let _ = write!(text, "{}", self.text(warning));
            session.warn(str::from_utf8(&text.get_ref()[..text.position() as usize]).unwrap_or_default());
        }
    }

    /// Adds a warning to the status only, and returns whether it is new.
    pub(super) fn note(&self, warning: Warning) -> bool {
        self.warnings.fetch_or(warning.bit(), Release) & warning.bit() == 0
    }

    pub(super) fn set_perf_error(&self, errno: i32) {
        self.perf_error.store(errno, Relaxed);
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let given = self.warnings.load(Acquire);
        let given = Warning::ALL.into_iter().filter(move |warning| given & warning.bit() != 0);
        given.map(|warning| self.text(warning).to_string())
    }

    pub(super) fn set_source(&self, session: &Session, source: Source, rate: u64, is_new: bool) {
        self.source.store(source as u8, Relaxed);
        self.rate.store(rate, Relaxed);
        session.pool.header(Word::SampleRate).store(rate, Relaxed);
        if is_new {
            session.add_fact("Source", SOURCE_NAMES[source as usize]);
        }
    }

    pub(super) fn source(&self) -> (&'static str, f64) {
        (SOURCE_NAMES[usize::from(self.source.load(Relaxed))], self.rate.load(Relaxed) as f64)
    }

    fn text(&self, warning: Warning) -> Text<'_> {
        Text { report: self, warning }
    }
}

struct Text<'a> {
    report: &'a Report,
    warning: Warning,
}

impl Text<'_> {
    fn without_perf(&self, out: &mut fmt::Formatter<'_>, why: fmt::Arguments) -> fmt::Result {
        write!(out, "perf_event_open cannot be used ({why}), so running threads ")?;
        match self.report.tick {
            Some(tick) => write!(out, "give at most {} samples a second", 1_000_000_000 / tick),
            None => out.write_str("have no stacks"),
        }
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.warning {
            Warning::PerfForbidden => return self.without_perf(out, format_args!("a seccomp filter forbids it")),
            Warning::PerfFailed => {
                let errno = self.report.perf_error.load(Relaxed);
                // The error's own text would come from `strerror`, and be allocated.
                let kind = io::Error::from_raw_os_error(errno).kind();
                return self.without_perf(out, format_args!("{kind}, os error {errno}"));
            }
            Warning::OldKernel => {
                "on a kernel this old a CPU timer can make a system call fail with EINTR, so running threads are sampled \
                 only by the perf clock, if there is one"
            }
            Warning::SharedTable => {
                "close_range and unshare cannot be used, so the sampler keeps no file open: it costs more, and has no \
                 perf clock"
            }
            Warning::TimersFailed => "some running threads are not sampled: timer_create or timer_settime is refused",
            Warning::LateFilter => {
                "a seccomp filter was installed on all threads during the recording, so threads that start later are \
                 not sampled while they run: perf_event_open, timer_create and timer_delete are no longer called"
            }
            Warning::MemoryUnreadable => {
                "blocked threads have no stacks: neither process_vm_readv nor /proc/self/mem can be used"
            }
            Warning::FilesUnreadable => {
                "some blocked threads have no stacks: their /proc files cannot be read, as after setuid"
            }
            Warning::BothSignalsTaken => {
                "running threads are not sampled: the application handles both SIGURG and SIGWINCH"
            }
            Warning::UrgTaken => {
                "the application took over SIGURG during the recording, which left a gap in the samples"
            }
            Warning::WinchTaken => {
                "the application took over SIGWINCH during the recording, which left a gap in the samples"
            }
            Warning::SignalBlocked => {
                "some running threads are not sampled: they block the signal, or wait with a mask of their own"
            }
            Warning::OutOfTimers => "some running threads are not sampled: out of timers (see `ulimit -i`)",
            Warning::OutOfDescriptors => {
                "some threads are sampled less often, and at more cost: out of descriptors (see `ulimit -n`)"
            }
            Warning::OutOfMemory => "some threads are not sampled: out of memory",
            Warning::OutOfDisk => "the disk was full, so the recording holds less than its capacity",
            Warning::Unlisted => "some threads are not sampled: /proc/self/task cannot be listed",
            Warning::InStep => {
                "a thread keeps step with the kernel's ticks, which alone sample it, so part of its CPU time has no \
                 stacks: give its loop a period that is no simple fraction of a tick's, or allow perf_event_open if \
                 that is refused"
            }
            Warning::Silent => "the sampler's thread did not answer for seconds, so samples are missing",
            Warning::Died => DIED,
        })
    }
}
