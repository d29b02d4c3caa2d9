//! `report --by thread` and `--by cpu`

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Subject;
use super::calls::{Amounts, Calls, Cut};
use crate::analysis::groups::{OTHER_THREADS, by_cpu, by_thread};
use crate::cli::WrongCall;
use crate::cli::figures::{amount, percent};
use crate::cli::terminal::{Page, Show};
use crate::profile::timeline::{Quantity, Time, Track};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    Thread,
    Cpu,
}

#[derive(Serialize)]
pub struct Groups<'a> {
    #[serde(flatten)]
    quantity: Quantity,
    #[serde(flatten)]
    sum: Amounts,
    groups: Vec<Group<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    name: String,
    #[serde(flatten)]
    calls: Calls<'a>,
}

pub fn split<'a>(subject: &Subject<'a>, by: By) -> Result<Groups<'a>> {
    let quantity = subject.options.selection.quantity();
    let weights = match by {
        By::Thread => {
            let label = |track: Option<&Track>| track.map_or(OTHER_THREADS.to_owned(), Track::label);
            by_thread(subject.timeline, quantity).into_iter().map(|(track, weights)| (label(track), weights)).collect()
        }
        By::Cpu => {
            ensure!(quantity == Quantity::Time(Time::Cpu), WrongCall("only `--time cpu` can be split by CPU".into()));
            let weights = by_cpu(subject.timeline)?;
            ensure!(!weights.is_empty(), "the profile has no samples with a known CPU; was sampling off?");
            weights
        }
    };
    let group = |(name, weights)| Group { name, calls: Calls::new(subject, &weights, &Cut::None) };
    let mut groups = Vec::from_iter(weights.into_iter().map(group));
    if by == By::Thread {
        groups.sort_by(|a, b| b.calls.sum.total.total_cmp(&a.calls.sum.total));
    }
    let sum = Amounts::sum(quantity.unit(), groups.iter().map(|group| group.calls.sum.total).sum());
    Ok(Groups { quantity, sum, groups })
}

impl Show for Groups<'_> {
    fn show(&self, page: &mut Page) {
        for Group { name, calls } in &self.groups {
            let (quantity, total) = (self.quantity.name(), calls.sum.total);
            if calls.is_empty() {
                page.heading(format_args!("{name}: no samples of {quantity}"));
            } else {
                let (sum, share) = (amount(total, self.quantity.unit()), percent(total, self.sum.total));
                page.heading(format_args!("{name}: {sum} of {quantity} ({share})"));
            }
            calls.show_functions(page);
        }
    }
}
