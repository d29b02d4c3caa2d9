//! `report --focus`, `--callers` and `--memory`: the functions and the tree alone.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::calls::{Calls, Cut};
use super::highlights::Peak;
use super::{Subject, show_notices};
use crate::analysis::function_costs::family;
use crate::analysis::notices::{Notice, notices};
use crate::cli::figures::{amount, percent};
use crate::cli::terminal::{Page, Show};
use crate::profile::timeline::names::without_generic_arguments;
use crate::profile::timeline::{Memory, Quantity, Weights};

const MOST_NAMES: usize = 4;

#[derive(Serialize)]
pub struct Stacks<'a> {
    program: &'a str,
    #[serde(flatten)]
    quantity: Quantity,
    /// The functions and spans that the stacks pass through.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    through: BTreeSet<&'a str>,
    #[serde(flatten)]
    calls: Calls<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak: Option<Peak>,
    losses: Vec<Notice<'a>>,
    #[serde(skip)]
    shows_callers: bool,
}

pub fn sum_up<'a>(subject: &Subject<'a>) -> Result<Stacks<'a>> {
    let Subject { timeline, options, .. } = subject;
    let find = |wanted: &str| {
        let functions = family(&timeline.stacks, wanted);
        ensure!(!functions.is_empty(), "no function or span in the profile matches {wanted}");
        Ok(functions)
    };
    let cut = match (&options.focus, &options.callers) {
        (Some(wanted), _) => Cut::Below(find(wanted)?),
        (None, Some(wanted)) => Cut::Above(find(wanted)?),
        (None, None) => Cut::None,
    };
    let quantity = options.selection.quantity();
    let weights = Weights::of_quantity(timeline, quantity);
    Ok(Stacks {
        program: &timeline.program,
        quantity,
        through: cut.functions(),
        calls: Calls::new(subject, &weights, &cut),
        peak: if quantity == Quantity::Memory(Memory::Retained) { Peak::of(timeline) } else { None },
        losses: notices(timeline),
        shows_callers: options.callers.is_some(),
    })
}

impl Show for Stacks<'_> {
    fn show(&self, page: &mut Page) {
        let (quantity, total) = (self.quantity.name(), self.calls.sum.total);
        let sum = amount(total, self.quantity.unit());
        if self.through.is_empty() {
            page.line(format_args!("{}: {sum} of {quantity}, estimated from samples", self.program));
        } else {
            let names = BTreeSet::from_iter(self.through.iter().map(|name| without_generic_arguments(name)));
            let names = match names.len() {
                ..=MOST_NAMES => Vec::from_iter(names).join(", "),
                count => format!("{count} functions and spans, which --json lists"),
            };
            page.line(format_args!("{sum} of {quantity}, {} of all, in {names}", percent(total, self.calls.counted)));
        }
        if self.calls.is_empty() && !self.through.is_empty() {
            page.line(match self.quantity {
                Quantity::Time(_) => "`--time wall --full` counts all time, also that of waits and idle threads.",
                Quantity::Memory(_) => {
                    "The stack of an allocation ends before the allocator, so `--memory` alone shows its callers."
                }
            });
        }
        self.peak.iter().for_each(|peak| peak.show(page));
        if self.shows_callers {
            self.calls.tree.show("Callers: each line is called by those under it", self.calls.sum, page);
        } else {
            self.calls.show(quantity, page);
        }
        show_notices(&self.losses, "Losses and warnings", page);
    }
}
