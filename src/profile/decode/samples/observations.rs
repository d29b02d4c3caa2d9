//! Sorts the sampler's records by the thread that they are about.

use rustc_hash::FxHashMap;

use super::observed::{Account, Edges, Observed, Running};
use super::short_threads;
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::wire::{Balance, Reader, Sample, Slice, kind, note};
use crate::profile::decode::stacks::StackBuilder;
use crate::profile::decode::trail::Trail;
use crate::profile::records::{Item, Items, Record};
use crate::profile::timeline::StackId;
use crate::profile::window::{CpuBooks, Cut};
use crate::profile::{Ns, Profile};

#[derive(Default)]
pub(crate) struct Observations {
    /// By serial number.
    pub(crate) threads: FxHashMap<u32, Box<Observed>>,
    balances: Vec<(Ns, Balance)>,
}

impl Observations {
    /// Whether [`add`](Self::add) wants a record, which may be the last about its thread before the profile's start.
    pub(crate) fn wants(profile: &Profile, record: &Record, is_held: bool) -> bool {
        use note::*;
        if record.kind != kind::NOTE {
            return false;
        }
        if is_held {
            return matches!(record.site, RUNNING | SLICE | WAS_BLOCKED | BALANCE | THREAD_GONE | IN_STEP);
        }
        let thread = || profile.index().threads.get(record.items.thread()?.serial);
        record.site == SLICE && thread().is_some_and(|thread| thread.last_earlier_slice.0 == record.time)
    }

    pub(crate) fn add(
        &mut self,
        profile: &Profile,
        (record, writer): (&Record, u32),
        stack: Option<StackId>,
        budget: &Budget,
    ) -> Result<(), OutOfMemory> {
        let (clock, items) = (profile.clock(), record.items);
        let time = clock.ns(record.time);
        if record.site == note::BALANCE {
            budget.push(&mut self.balances, (time, Balance::from_numbers(items.numbers())));
            return Ok(());
        }
        let thread = self.of(items.thread().map_or(writer, |thread| thread.serial), budget)?;
        match record.site {
            note::RUNNING => {
                budget.push(&mut thread.running, Running::new(time, Sample::from_numbers(items.numbers()), stack));
            }
            note::SLICE if !profile.index().holds(record, clock) => thread.earlier = Some((time, stack)),
            note::SLICE => {
                let slice = Slice::from_numbers(items.numbers());
                budget.push(&mut thread.accounts, Account::new(time, slice, stack));
            }
            note::WAS_BLOCKED => thread.recalled = thread.recalled.into_iter().chain([(time, stack)]).min(),
            note::THREAD_GONE => (thread.is_gone, thread.is_short) = (true, items.numbers() == [0]),
            _ => {
                let since = { items }.find_map(|item| if let Item::Since(time) = item { Some(time) } else { None });
                let [share, check] = items.numbers();
                let range = since.map_or(time, |since| since.ns(clock))..time;
                budget.push(&mut thread.doubts[usize::from(check != 0)], (range, share.min(1000) as u16));
            }
        }
        Ok(())
    }

    fn of(&mut self, serial: u32, budget: &Budget) -> Result<&mut Observed, OutOfMemory> {
        if !self.threads.contains_key(&serial) {
            budget.reserve_entry(&mut self.threads)?;
            budget.take(size_of::<Observed>() + budget.overhead())?;
        }
        Ok(self.threads.entry(serial).or_default())
    }

    /// Call after the last record.
    pub(crate) fn settle(
        &mut self,
        profile: &Profile,
        stacks: &mut StackBuilder,
        budget: &Budget,
    ) -> Result<(), OutOfMemory> {
        let index = profile.index();
        for wait in index.earlier_waits.iter().map(|&number| &profile.catalog.waits[number]) {
            let stack = stacks.of_wait(Items(Reader(&wait.bytes)), &mut Trail::default());
            let thread = self.of(wait.thread, budget)?;
            thread.earlier = thread.earlier.max(Some((profile.clock().ns(wait.stamp), stack)));
        }
        let edges = Edges { follows_piece: profile.is_seamless_piece(), precedes_piece: profile.follows.is_some() };
        let last = if edges.precedes_piece { profile.end_of_piece() } else { index.end };
        for (serial, observed) in &mut self.threads {
            let ended = index.threads.get(*serial).and_then(|thread| thread.ended);
            let ended = ended.filter(|&ended| ended <= last || !edges.precedes_piece);
            // The process's clock tells of a thread's last moments only once the sampler has found that it has ended.
            let goes_on = edges.precedes_piece && !observed.is_gone;
            observed.settle(index.start, ended.unwrap_or(last), Edges { precedes_piece: goes_on, ..edges }, budget);
        }
        budget.sort_by_key(&mut self.balances, |(time, _)| *time);
        // Earlier pieces have shown this much, even if the sampler has since found whose time it was.
        let shown = profile.follows.map_or(0, |cut| cut.unseen_cpu);
        for (_, balance) in &mut self.balances {
            (balance.unseen_before, balance.unseen) = (balance.unseen_before.max(shown), balance.unseen.max(shown));
        }
        if let Some(pool) = short_threads::pool(&mut self.threads, &self.balances, (index.start, edges), budget) {
            *self.of(crate::profile::threads::SHORT_THREADS, budget)? = pool;
        }
        Ok(())
    }

    pub(crate) fn books(&self, profile: &Profile) -> CpuBooks {
        let before = profile.follows.unwrap_or_default();
        let (unseen_cpu, process_cpu) = match self.balances.last() {
            Some((_, last)) => (last.unseen, last.process_cpu),
            None => (before.unseen_cpu, before.process_cpu),
        };
        let has_gap = !profile.is_seamless_piece() || before.has_open_gap;
        let has_open_gap = has_gap && self.balances.is_empty();
        CpuBooks {
            process: process_cpu.saturating_sub(before.process_cpu) as Ns,
            profiler: self.our_cpu().unwrap_or(0.0) as Ns,
            has_gap,
            cut: Cut { tick: profile.index().until, unseen_cpu, process_cpu, has_open_gap },
        }
    }

    /// The CPU time of the profiler's own threads, if the recording tells.
    pub(crate) fn our_cpu(&self) -> Option<f64> {
        self.balances.iter().map(|(_, balance)| balance.profiler_cpu as f64).reduce(|sum, more| sum + more)
    }
}
