//! What the sampler does for one thread: it [books its time](accounts), [decides how it is sampled](review), and
//! [says how far to trust the samples](trust).
//!
//! Each look starts with the thread's CPU clock, which is cheap, and which moves if the thread has run at all. So an
//! unchanged clock proves that a blocked thread is where it was, and that a stack read in between is whole.

mod accounts;
mod review;
mod trust;

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::books::Clocks;
use super::ledger::{Ledger, Seen, Totals};
use super::lockstep::Pace;
use super::sources::{Armed, Rationed, Sources};
use super::strangers::Stranger;
use super::{SHORT_THREAD, respite};
use crate::buffer::wire::{Identity, note};
use crate::os::procfs::TaskFile;
use crate::os::{clock, timers};
use crate::recording::StoredWait;
use crate::recording::entry::{Entry, Purpose};
use crate::stack::RemoteStack;
use crate::thread::{Slot, registry};

const MS: u64 = 1_000_000;

pub(super) struct Watch<'a> {
    pub(super) tid: u32,
    slot: &'static Slot,
    /// As of the last review. The slot may be another thread's by the time that this one is found to have ended.
    identity: Identity,
    is_ours: bool,
    /// When it was first listed.
    found: u64,
    /// When to look again.
    pub(super) due: u64,
    /// The last look: its time, in ticks too, the CPU clock, and what was seen.
    looked: (u64, u64),
    cpu: u64,
    seen: Seen,
    /// When the clock last moved.
    active: u64,
    /// `None` for a thread that is not sampled.
    ledger: Option<Ledger>,
    /// The wait that the last slice left it in, and the pool's hand by then.
    wait: Option<(Rationed<'a, StoredWait>, u64)>,
    /// How often it had blocked by some recent time, plus the waits that have been seen since.
    known_waits: u64,
    /// The totals at the last review, and the time until the next.
    reviewed: Totals,
    review_in: u64,
    /// Whether it switches too often for the perf clock, and for a look each interval.
    is_switching: bool,
    /// How many more reviews must find our signal unblocked before the thread is armed.
    doubts: u8,
    armed: Option<Armed<'a>>,
    /// The files `syscall` and `schedstat`.
    files: [Option<Rationed<'a, TaskFile>>; 2],
    /// CPU time that has been booked.
    pub(super) booked_cpu: u64,
    samples_before: u64,
    pace: Pace,
    /// The ticks up to which a probe has given its verdict.
    pub(super) probed: u64,
    /// Whether any verdict has been against its samples.
    is_in_doubt: Cell<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Look {
    /// The most that an idle thread may be left alone, and go without having its name read.
    pub(super) longest_doze: u64,
    pub(super) name_every: u64,
    pub(super) are_dying_young: bool,
    /// Whether to leave nothing for later.
    pub(super) is_thorough: bool,
}

/// The thread has ended.
pub(super) struct Gone;

impl<'a> Watch<'a> {
    pub(super) fn new(stranger: Stranger, sources: &'a Sources) -> Option<Self> {
        let tid = stranger.tid;
        let (cpu, slot) = (timers::cpu_time(tid)?, registry::watch(tid)?);
        let (now, ticks) = (Totals { time: sources.stops.now(), ..Totals::default() }, clock::now());
        let samples = slot.sampling.samples.load(Relaxed);
        let mut watch = Self {
            tid,
            slot,
            identity: slot.identity_or_named(&[]),
            is_ours: false,
            found: stranger.found,
            due: 0,
            looked: (now.time, ticks),
            cpu,
            seen: if sources.settings.is_wall { Seen::OnCpu } else { Seen::NotAsked },
            active: now.time,
            ledger: None,
            wait: None,
            known_waits: 0,
            reviewed: now,
            review_in: MS / 2,
            is_switching: false,
            doubts: if stranger.was_deaf { review::DOUBTS } else { 0 },
            armed: None,
            // Early, as they cannot be opened once the process has changed its user.
            files: [
                sources.settings.is_wall.then(|| sources.keep(tid, "syscall")).flatten(),
                sources.keep(tid, "schedstat"),
            ],
            booked_cpu: 0,
            samples_before: samples,
            pace: Pace { since: ticks, samples, cpu, ticked: 0 },
            probed: ticks,
            is_in_doubt: Cell::new(false),
        };
        watch.reviewed = watch.totals(sources).ok()?;
        watch.review(sources).ok()?;
        if let Some((ledger, since)) = watch.ledger.as_mut().zip(stranger.unseen_since) {
            // All its time so far belongs to this recording.
            let born = now.time.saturating_sub(ledger.booked.cpu + ledger.booked.scheduling.waited);
            let time = born.min(stranger.found).max(since);
            *ledger = Ledger::open(Totals { time, stopped: ledger.booked.stopped, ..Totals::default() });
        }
        Some(watch)
    }

    pub(super) fn samples(&self) -> u64 {
        if self.is_same_thread() { self.slot.sampling.samples.load(Relaxed) - self.samples_before } else { 0 }
    }

    pub(super) fn add_clock_to(&self, sum: Clocks) -> Clocks {
        Clocks { all: sum.all + self.cpu, ours: sum.ours + if self.is_ours { self.cpu } else { 0 } }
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

    fn read<R>(&self, name: &str, read: impl FnOnce(&TaskFile) -> io::Result<R>) -> Result<Option<R>, Gone> {
        let kept = ["syscall", "schedstat"]
            .iter()
            .zip(&self.files)
            .find_map(|(kept, file)| file.as_ref().filter(|_| *kept == name));
        let result = match kept {
            Some(kept) => read(&kept.thing),
            None => TaskFile::open(self.tid, name).and_then(|file| read(&file)),
        };
        match result {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Err(Gone),
            result => Ok(result.ok()),
        }
    }

    /// As of the last look.
    fn totals(&self, sources: &Sources) -> Result<Totals, Gone> {
        let scheduling = self.read("schedstat", TaskFile::scheduling)?.unwrap_or(self.reviewed.scheduling);
        let (migrations, stopped) = (self.reviewed.migrations, sources.stops.total());
        Ok(Totals { time: self.looked.0, cpu: self.cpu, scheduling, migrations, stopped })
    }

    /// The thread's CPU clock and the time, with no stop of the process between them.
    fn read_clocks(&self, sources: &Sources) -> Result<(u64, u64), Gone> {
        loop {
            let stopped = sources.stops.total();
            let cpu = timers::cpu_time(self.tid).filter(|cpu| *cpu >= self.cpu && self.is_same_thread()).ok_or(Gone)?;
            let now = sources.stops.now();
            if sources.stops.total() == stopped {
                return Ok((cpu, now));
            }
        }
    }

    /// Looks at the thread, and says when to next.
    pub(super) fn look(&mut self, look: Look, sources: &'a Sources, stack: &mut RemoteStack) -> Result<(), Gone> {
        let (cpu, now) = self.read_clocks(sources)?;
        let (last_look, ran) = (self.looked.0, cpu - self.cpu);
        (self.looked, self.cpu) = ((now, clock::now()), cpu);
        if ran != 0 {
            self.active = now;
        }
        if self.slot.sampling.waits_with_signal_mask.load(Relaxed) {
            self.drop_sources(sources);
        }
        // Another thread may rename an idle one, most likely soon after its start.
        let idle_review_in = (self.reviewed.time - self.found).clamp(4 * MS, look.name_every);
        let review_in = if cpu == self.reviewed.cpu { idle_review_in } else { self.review_in };
        let is_review_due = now - self.reviewed.time >= review_in;
        // A new watch has just been reviewed, and doubts must not be used up in a hurry.
        let is_review_forced = look.is_thorough && self.due != 0 && self.doubts == 0;
        if is_review_forced {
            self.review(sources)?;
        }
        self.account(accounts::Gap { start: last_look, ran }, look.is_thorough, sources, stack)?;
        if is_review_due && !is_review_forced {
            self.review(sources)?;
        }
        self.check_pace(look.is_thorough, sources);

        let is_blocked = matches!(self.seen, Seen::Blocked(_));
        let is_idle = is_blocked || self.seen == Seen::NotAsked || self.ledger.is_none();
        // A thread takes the time since the last look with it when it ends, which must be little of a short life.
        let patience = if look.are_dying_young { (now - self.found) / 32 } else { u64::MAX };
        let doze = if is_idle { ((now - self.active) / 4).min(look.longest_doze).min(patience) } else { 0 };
        if is_blocked && self.ledger.is_some() && doze > sources.settings.period() {
            self.slot.let_doze();
        }
        let unblocked_for = self.ledger.map_or(0, |ledger| now.saturating_sub(ledger.last_blocked));
        let steady = if self.is_switching {
            u64::MAX
        } else if is_blocked {
            0
        } else {
            unblocked_for
        };
        self.due = now + doze.max(respite(steady));
        Ok(())
    }

    /// Books what is left of the thread's time, and releases all that is held for it.
    pub(super) fn finish(&mut self, sources: &Sources) {
        self.drop_sources(sources);
        self.check_pace(true, sources);
        let was_sampled = self.ledger.is_some();
        self.close_ledger(sources);
        if was_sampled
            && self.is_short()
            && self.read_clocks(sources).is_err()
            && let Ok(entry) = Entry::enter(Purpose::Upkeep)
        {
            entry.write_numbers(note::SHORT_THREAD, Some(&self.identity), []);
        }
        registry::unwatch(self.slot, self.identity.serial);
    }
}
