//! Records the program's resident memory, the profiler's, and the time that its cgroup's quota has cost it.

use super::Shared;
use super::our_memory::OurMemory;
use crate::buffer::wire::note;
use crate::os::cgroup::Throttling;
use crate::os::procfs::Resident;
use crate::recording::entry::{Entry, Purpose};

/// How often the values are read.
const EVERY: u64 = 20_000_000;
/// A value that has not changed is still recorded this often, so that its graph goes on.
const AT_LEAST_EVERY: u64 = 1_000_000_000;

pub(super) struct Gauges<'a> {
    /// Each source is paired with its last value.
    resident: (Resident, u64),
    our_memory: (OurMemory<'a>, u64),
    throttling: Option<(Throttling<'a>, u64)>,
    every: u64,
    /// When the values were last read, and when all were last recorded.
    read: u64,
    recorded: u64,
}

impl<'a> Gauges<'a> {
    pub(super) fn new(shared: &'a Shared, has_own_table: bool) -> Self {
        let (pool, quotas) = (&shared.session.pool, &shared.quotas);
        let throttling = Throttling::new(quotas, has_own_table).map(|files| {
            let total = files.total();
            (files, total)
        });
        let (resident, our_memory) = ((Resident::new(has_own_table), 0), (OurMemory::new(pool, has_own_table), 0));
        Self { resident, our_memory, throttling, every: shared.settings.time_between(EVERY), read: 0, recorded: 0 }
    }

    pub(super) fn tick(&mut self, now: u64) {
        if now - self.read < self.every {
            return;
        }
        self.read = now;
        let Ok(entry) = Entry::enter(Purpose::Upkeep) else { return };
        let is_due = now - self.recorded >= AT_LEAST_EVERY;
        if is_due {
            self.recorded = now;
        }
        if let Some((all, profiler)) = self.our_memory.0.measure(|| self.resident.0.bytes()) {
            let graphs = [
                (note::RESIDENT, all - profiler, &mut self.resident.1),
                (note::OUR_MEMORY, profiler, &mut self.our_memory.1),
            ];
            for (note, bytes, last) in graphs {
                if std::mem::replace(last, bytes) != bytes || is_due {
                    entry.write_point(note, bytes);
                }
            }
        }
        if let Some((files, last)) = &mut self.throttling {
            let total = files.total();
            let added = total.saturating_sub(std::mem::replace(last, total));
            if added != 0 || is_due {
                entry.write_point(note::THROTTLED, added);
            }
        }
    }
}
