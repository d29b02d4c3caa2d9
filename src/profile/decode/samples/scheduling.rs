//! The markers that come of a thread's samples: which CPUs it ran on, and the kernel's account of it.

use std::rc::Rc;

use super::observed::{Observed, Running};
use crate::buffer::budget::Budget;
use crate::buffer::wire::Slice;
use crate::profile::Profile;
use crate::profile::timeline::varints::{Runs, Steps};
use crate::profile::timeline::{CategoryId, FieldType, Format, Marker, MarkerType, Role, SummaryPart, Value, When};

pub(crate) struct Scheduling {
    /// The start and end of each run of samples on one CPU, and that CPU.
    run_times: Steps,
    run_cpus: Runs,
    account: Option<Account>,
}

struct Account {
    when: When,
    on_cpu_ms: f64,
    waiting_ms: f64,
    switches: i64,
    migrations: i64,
}

impl Scheduling {
    /// There is none for the short threads' track, where CPUs and switches would mean nothing.
    pub(crate) fn of(profile: &Profile, thread: &Observed, budget: &Budget) -> Option<Self> {
        if thread.is_pool || (thread.running.is_empty() && thread.accounts.is_empty()) {
            return None;
        }
        let (mut run_times, mut run_cpus) = (Steps::default(), Runs::default());
        let is_same_run = |one: &Running, next: &Running| {
            one.cpu == next.cpu && next.time - one.time <= 2 * next.weight.max(one.weight)
        };
        for run in thread.running.chunk_by(is_same_run) {
            // Where the thread was before the first sample is not known.
            run_times.push(profile.shown(run[0].time), budget);
            run_times.push(profile.shown(run[run.len() - 1].time), budget);
            run_cpus.push(run[0].cpu, budget);
        }

        let total = |part: fn(&Slice) -> u64| thread.accounts.iter().map(|one| part(&one.slice) as f64).sum::<f64>();
        // The kernel does not always count migrations, so those that samples show are a lower bound.
        let moves_seen = thread.running.windows(2).filter(|pair| pair[0].cpu != pair[1].cpu).count();
        let account = thread.accounts.first().zip(thread.accounts.last()).map(|(first, last)| Account {
            when: When::Between(first.start().min(last.end), last.end).map(|time| profile.shown(time)),
            on_cpu_ms: total(|slice| slice.on_cpu) / 1e6,
            waiting_ms: total(|slice| slice.waiting) / 1e6,
            switches: total(|slice| slice.switches) as i64,
            migrations: (total(|slice| slice.migrations) as i64).max(moves_seen as i64),
        });
        Some(Self { run_times, run_cpus, account })
    }

    pub(crate) fn for_each_marker(
        &self,
        types: &SchedulingTypes,
        category: CategoryId,
        visit: &mut dyn FnMut(&Marker),
    ) {
        let mut times = self.run_times.iter();
        for cpu in self.run_cpus.iter() {
            let Some((start, end)) = times.next().zip(times.next()) else { break };
            let (when, values) = (When::Between(start, end), &[Value::Integer(cpu.into())]);
            visit(&Marker { name: "On CPU", when, category, marker_type: &types.on_cpu, values, cause: None });
        }
        if let Some(Account { when, on_cpu_ms, waiting_ms, switches, migrations }) = self.account {
            let values = &[
                Value::Float(on_cpu_ms),
                Value::Float(waiting_ms),
                Value::Integer(switches),
                Value::Integer(migrations),
            ];
            visit(&Marker { name: "Scheduling", when, category, marker_type: &types.account, values, cause: None });
        }
    }
}

pub(crate) struct SchedulingTypes {
    on_cpu: Rc<MarkerType>,
    account: Rc<MarkerType>,
}

impl Default for SchedulingTypes {
    fn default() -> Self {
        let (text, field) =
            (|text: &str| SummaryPart::Text(text.to_owned()), |key: &str| SummaryPart::Field(key.to_owned()));
        let marker_type = |role, description: &str, fields, summary| {
            let (description, summary) = (Some(description.into()), Some(summary));
            Rc::new(MarkerType { role, has_literal_name: true, description, fields, summary, stored: None })
        };
        let on_cpu = marker_type(
            Role::OnCpu,
            "A run of samples that were all taken on this CPU",
            vec![FieldType::new("cpu", "CPU", Format::Integer)],
            vec![text("CPU "), field("cpu")],
        );
        let account = marker_type(
            Role::Scheduling,
            "The kernel's account of this thread",
            vec![
                FieldType::new("on_cpu", "On a CPU", Format::Duration),
                FieldType::new("waiting", "Waiting for a CPU", Format::Duration),
                FieldType::new("context_switches", "Context switches", Format::Integer),
                FieldType::new("migrations", "Migrations", Format::Integer),
            ],
            vec![
                field("on_cpu"),
                text(" on a CPU, "),
                field("context_switches"),
                text(" context switches, "),
                field("migrations"),
                text(" migrations"),
            ],
        );
        Self { on_cpu, account }
    }
}
