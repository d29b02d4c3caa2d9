//! What the sampler does for one thread: it [records its time](accounts), [decides how it is sampled](review), and
//! [reports bias in its samples](bias).
//!
//! Each look starts with the thread's CPU clock, which is cheap, and which moves if the thread has run at all. So an
//! unchanged clock proves that a blocked thread is where it was, and that a stack read in between is whole.

mod accounts;
mod bias;
mod review;

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::SHORT_THREAD;
use super::cpu_balance::Clocks;
use super::lockstep::Pace;
use super::new_threads::NewThread;
use super::slices::{Slicer, ThreadState, Totals};
use super::sources::{Allotted, Armed, Sources};
use super::thread_list::Flush;
use crate::buffer::wire::{Identity, note};
use crate::os::procfs::TaskFile;
use crate::os::{clock, timers};
use crate::recording::StoredWait;
use crate::recording::entry::{Entry, Purpose};
use crate::stack::RemoteStack;
use crate::thread::{Slot, registry};

const MS: u64 = 1_000_000;

/// A *watch* is the sampler's state for one thread that it looks at regularly.
pub(super) struct Watch<'a> {
    pub(super) tid: u32,
    slot: &'static Slot,
    /// The thread's identity at the last review. It is a copy because the slot may be another thread's by the time that
    /// this one is found to have ended.
    identity: Identity,
    /// Whether it is one of the profiler's own threads.
    pub(super) is_ours: bool,
    /// When it was first listed.
    found: u64,
    /// When to look again.
    pub(super) due: u64,
    /// The start of the last round that has looked at it.
    pub(super) last_round: u64,
    /// Whether it was runnable at the last look, or had used a hundredth of a CPU since the one before.
    pub(super) is_busy: bool,
    pub(super) is_retired: bool,
    /// The time of the last look.
    looked: Moment,
    /// The thread's CPU clock and state at the last look.
    cpu: u64,
    seen: ThreadState,
    /// The CPU clock when it was last [noted](Self::note_clock).
    noted_cpu: u64,
    /// The slot's count of samples at the last look.
    samples_when_looked: u64,
    /// When the CPU clock was last found to have moved.
    active: u64,
    /// `None` for a thread that is not sampled.
    slicer: Option<Slicer>,
    /// The wait that the thread was in at the end of the last slice, and the pool's ring position at that time.
    wait: Option<(Allotted<'a, StoredWait>, u64)>,
    /// How often it had blocked by some recent time, plus the waits that have been seen since.
    known_waits: u64,
    /// When the kernel last had counted more than those.
    found_unseen_waits: u64,
    /// The totals at the last review, and the time until the next.
    reviewed: Totals,
    review_in: u64,
    /// Whether it switches too often for the perf clock, and for a look each interval.
    is_switching: bool,
    /// How many more reviews must find our signal unblocked before the thread is armed.
    reviews_until_armed: u8,
    armed: Option<Armed<'a>>,
    /// The files `syscall` and `schedstat`.
    files: [Option<Allotted<'a, TaskFile>>; 2],
    /// The CPU time that its slices have recorded.
    pub(super) recorded_cpu: u64,
    samples_before: u64,
    pace: Pace,
    /// The timestamp up to which probes have checked its samples.
    pub(super) probed: u64,
    /// Whether any check has found its samples biased.
    has_found_bias: Cell<bool>,
}

/// The settings for all looks of one round.
#[derive(Clone, Copy)]
pub(super) struct Look {
    /// The longest time between two looks at an idle thread.
    pub(super) longest_doze: u64,
    /// The longest time between two readings of an idle thread's name.
    pub(super) name_every: u64,
    pub(super) has_churn: bool,
    pub(super) flush: Flush,
}

/// The error for a thread that has ended.
pub(super) struct ThreadEnded;

/// One moment on both clocks.
#[derive(Clone, Copy)]
struct Moment {
    /// By `clock::monotonic_ns`, like the sampler's other times.
    ns: u64,
    /// By `clock::now`, which dates records.
    timestamp: u64,
}

impl<'a> Watch<'a> {
    pub(super) fn new(new_thread: NewThread, sources: &'a Sources) -> Option<Self> {
        let tid = new_thread.tid;
        let (cpu, slot) = (timers::cpu_time(tid)?, registry::watch(tid)?);
        let (now, ticks) = (Totals { time: sources.stops.now(), ..Totals::default() }, clock::now());
        let samples = slot.sampling.samples.load(Relaxed);
        let mut watch = Self {
            tid,
            slot,
            identity: slot.identity_or_named(&[]),
            is_ours: false,
            found: new_thread.found,
            due: 0,
            last_round: 0,
            is_busy: true,
            is_retired: false,
            looked: Moment { ns: now.time, timestamp: ticks },
            cpu,
            seen: if sources.settings.is_wall { ThreadState::OnCpu } else { ThreadState::NotRead },
            noted_cpu: 0,
            samples_when_looked: samples,
            active: now.time,
            slicer: None,
            wait: None,
            known_waits: 0,
            found_unseen_waits: 0,
            reviewed: now,
            review_in: MS / 2,
            is_switching: false,
            reviews_until_armed: if new_thread.has_blocked_signal { review::REVIEWS_UNTIL_ARMED } else { 0 },
            armed: None,
            // They are opened now, as they cannot be once the process has changed its user.
            files: [
                sources.settings.is_wall.then(|| sources.keep(tid, "syscall")).flatten(),
                sources.keep(tid, "schedstat"),
            ],
            recorded_cpu: 0,
            samples_before: samples,
            pace: Pace { since: ticks, samples, cpu, ticked: 0 },
            probed: ticks,
            has_found_bias: Cell::new(false),
        };
        watch.reviewed = watch.totals(sources).ok()?;
        watch.review(sources).ok()?;
        if let Some((slicer, since)) = watch.slicer.as_mut().zip(new_thread.unseen_since) {
            // All its time so far belongs to this recording.
            let born = now.time.saturating_sub(slicer.recorded.cpu + slicer.recorded.scheduling.waited);
            let time = born.min(new_thread.found).max(since);
            *slicer = Slicer::open(Totals { time, stopped: slicer.recorded.stopped, ..Totals::default() });
        }
        Some(watch)
    }

    pub(super) fn samples(&self) -> u64 {
        if self.is_same_thread() { self.slot.sampling.samples.load(Relaxed) - self.samples_before } else { 0 }
    }

    pub(super) fn add_clock_to(&self, sum: Clocks) -> Clocks {
        Clocks {
            all: sum.all + self.cpu.max(self.noted_cpu),
            profiler_cpu: sum.profiler_cpu + if self.is_ours { self.cpu } else { 0 },
        }
    }

    pub(super) fn is_short(&self) -> bool {
        self.cpu < SHORT_THREAD
    }

    pub(super) fn has_woken(&self) -> bool {
        self.slot.sampling.woke_at.load(Relaxed) != 0
    }

    fn is_same_thread(&self) -> bool {
        self.slot.serial() == self.identity.serial
    }

    fn read<R>(&self, name: &str, read: impl FnOnce(&TaskFile) -> io::Result<R>) -> Result<Option<R>, ThreadEnded> {
        let kept = ["syscall", "schedstat"]
            .iter()
            .zip(&self.files)
            .find_map(|(kept, file)| file.as_ref().filter(|_| *kept == name));
        let result = match kept {
            Some(kept) => read(&kept.resource),
            None => TaskFile::open(self.tid, name).and_then(|file| read(&file)),
        };
        match result {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Err(ThreadEnded),
            result => Ok(result.ok()),
        }
    }

    /// The thread's totals as of the last look.
    fn totals(&self, sources: &Sources) -> Result<Totals, ThreadEnded> {
        let scheduling = self.read("schedstat", TaskFile::scheduling)?.unwrap_or(self.reviewed.scheduling);
        let (migrations, stopped) = (self.reviewed.migrations, sources.stops.total());
        Ok(Totals { time: self.looked.ns, cpu: self.cpu, scheduling, migrations, stopped })
    }

    /// The thread's CPU clock and the time, with no stop of the process between them.
    fn read_clocks(&self, sources: &Sources) -> Result<(u64, u64), ThreadEnded> {
        loop {
            let stopped = sources.stops.total();
            let cpu = timers::cpu_time(self.tid)
                .filter(|cpu| *cpu >= self.cpu && self.is_same_thread())
                .ok_or(ThreadEnded)?;
            let now = sources.stops.now();
            if sources.stops.total() == stopped {
                return Ok((cpu, now));
            }
        }
    }

    /// Reads the CPU clock without a look, so that the time since the last one does not pass for that of unknown threads.
    pub(super) fn note_clock(&mut self) -> Option<u64> {
        self.noted_cpu = timers::cpu_time(self.tid)?;
        Some(self.noted_cpu)
    }

    /// Whether a light flush may leave the thread alone: it has no new sample, has hardly run, and is taken to be in
    /// the wait where it was last seen.
    pub(super) fn can_skip_flush(&mut self, sources: &Sources) -> bool {
        let (Some(slicer), Some(cpu)) = (self.slicer, self.note_clock()) else { return false };
        (self.wait.is_some() || !sources.settings.is_wall)
            && cpu.wrapping_sub(slicer.recorded.cpu) < sources.settings.interval
            && self.slot.sampling.samples.load(Relaxed) == self.samples_when_looked
    }

    /// Looks at the thread, and sets when the next look is due.
    pub(super) fn look(
        &mut self,
        look: Look,
        sources: &'a Sources,
        stack: &mut RemoteStack,
    ) -> Result<(), ThreadEnded> {
        let (cpu, now) = self.read_clocks(sources)?;
        let (last_look, ran) = (self.looked.ns, cpu - self.cpu);
        (self.looked, self.cpu) = (Moment { ns: now, timestamp: clock::now() }, cpu);
        self.samples_when_looked = self.slot.sampling.samples.load(Relaxed);
        let (settings, is_flush) = (sources.settings, look.flush != Flush::No);
        if ran != 0 {
            self.active = now;
        }
        if self.slot.sampling.waits_with_signal_mask.load(Relaxed) {
            self.drop_sources(sources);
        }
        // Another thread may rename an idle one, most likely soon after its start.
        let idle_review_in = (self.reviewed.time - self.found).clamp(4 * MS, look.name_every);
        let is_settled = cpu == self.reviewed.cpu || (settings.is_frugal && (self.armed.is_some() || self.is_ours));
        let review_in = if is_settled { idle_review_in } else { self.review_in };
        let is_review_due = now - self.reviewed.time >= review_in;
        // No review is forced for a new watch, which has just had one. Nor is one forced while we wait to see the
        // signal unblocked, since those reviews must be spread over time.
        let is_review_forced = look.flush == Flush::Thorough && self.due != 0 && self.reviews_until_armed == 0;
        if is_review_forced {
            self.review(sources)?;
        }
        // A look that the budget has put off comes at a time that has nothing to do with the thread. So it is as fair a
        // sample as one of a sampler with a longer period.
        let delay = if settings.is_frugal { now.saturating_sub(self.due.max(last_look)) } else { 0 };
        let gap = accounts::Gap { start: last_look, ran, period: settings.period().max(delay) };
        self.account(gap, is_flush, sources, stack)?;
        if is_review_due && !is_review_forced {
            self.review(sources)?;
        }
        self.check_pace(is_flush, sources);
        self.add_perf_if_awaited(sources);

        let is_blocked = self.seen.is_blocked();
        let is_idle = is_blocked || self.seen == ThreadState::NotRead || self.slicer.is_none();
        self.is_busy = self.slicer.is_some() && (!is_idle || ran > (now - last_look) / 100);
        // When a thread ends, its time since the last look is lost. During churn, that must stay a small part of its
        // life.
        let churn_limit = if look.has_churn { (now - self.found) / 32 } else { u64::MAX };
        let doze = match (self.is_ours, is_idle) {
            (true, _) => look.longest_doze,
            (false, true) => ((now - self.active) / 4).min(look.longest_doze).min(churn_limit),
            (false, false) => 0,
        };
        // A frugal sampler never knows how soon it will be back.
        if is_blocked && self.slicer.is_some() && (doze > settings.period() || settings.is_frugal) {
            self.slot.let_doze();
        }
        let unblocked_for = self.slicer.map_or(0, |slicer| now.saturating_sub(slicer.last_blocked));
        let steady = if self.is_switching {
            u64::MAX
        } else if is_blocked {
            0
        } else {
            unblocked_for
        };
        self.due = now + doze.max(settings.polling_delay(steady));
        Ok(())
    }

    /// Records what is left of the thread's time, and releases all that is held for it.
    pub(super) fn finish(&mut self, sources: &Sources) {
        self.drop_sources(sources);
        self.check_pace(true, sources);
        let was_sampled = self.slicer.is_some();
        self.record_last_slice(sources);
        if was_sampled
            && self.read_clocks(sources).is_err()
            && let Ok(entry) = Entry::enter(Purpose::Upkeep)
        {
            entry.write_numbers(note::THREAD_GONE, Some(&self.identity), [u64::from(!self.is_short())]);
        }
        registry::unwatch(self.slot, self.identity.serial);
        // No slice will cover what it has used since the last look.
        (self.is_retired, self.noted_cpu) = (true, 0);
    }
}
