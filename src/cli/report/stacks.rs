//! `report --focus`, `--callers` and `--memory`: the functions and the tree alone.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::calls::{Calls, Cut};
use super::{Subject, show_notices, some_of};
use crate::analysis::function_costs::family;
use crate::analysis::notices::{Notice, notices};
use crate::cli::figures::{amount, percent};
use crate::cli::terminal::{Page, Show};
use crate::profile::timeline::names::without_generic_arguments;
use crate::profile::timeline::{Quantity, Weights};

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
    losses: Vec<Notice<'a>>,
    /// Of all stacks, as the text counts them.
    #[serde(skip)]
    whole: f64,
    #[serde(skip)]
    shows_callers: bool,
}

pub fn sum_up<'a>(subject: &Subject<'a>) -> Result<Stacks<'a>> {
    let Subject { timeline, options, idle, .. } = subject;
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
        losses: notices(timeline),
        whole: if options.style.is_full() { weights.total() } else { idle.leave_out_of(weights).total() },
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
            let names = some_of(&Vec::from_iter(names.iter().map(String::as_str)));
            page.line(format_args!("{sum} of {quantity}, {} of all, in {names}", percent(total, self.whole)));
        }
        if self.calls.is_empty() && !self.through.is_empty() && matches!(self.quantity, Quantity::Time(_)) {
            page.line("`--time wall --full` counts all time, also that of waits and idle threads.");
        }
        if self.shows_callers {
            self.calls.show_tree("Callers: each line is called by those under it", page);
        } else {
            self.calls.show(quantity, page);
        }
        show_notices(&self.losses, "Losses and warnings", page);
    }
}
