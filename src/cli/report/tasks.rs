//! Prints the longest polls, and where tasks wait most.

use serde::Serialize;

use crate::analysis::explain::Explainer;
use crate::analysis::task_summary::{AwaitPlace, LongPoll, await_places, longest_polls};
use crate::cli::explain::describe_reason;
use crate::cli::figures::duration;
use crate::cli::terminal::{Page, cut_to};
use crate::profile::timeline::Timeline;

const MOST_POLLS: usize = 5;

#[derive(Default, Serialize)]
pub struct Tasks<'a> {
    long_polls: Vec<LongPoll<'a>>,
    awaits: Vec<AwaitPlace<'a>>,
    omitted_awaits: usize,
}

pub fn summarize<'a>(timeline: &Timeline, explainer: &'a Explainer<'a>, limit: usize) -> Tasks<'a> {
    let (long_polls, mut awaits) =
        (longest_polls(timeline, explainer, limit.min(MOST_POLLS)), await_places(timeline, explainer));
    Tasks { long_polls, omitted_awaits: cut_to(&mut awaits, limit), awaits }
}

impl Tasks<'_> {
    pub fn show(&self, page: &mut Page) {
        if !self.long_polls.is_empty() {
            page.heading("Longest polls");
            let rows = self.long_polls.iter().map(|poll| {
                let longest = format!("{}{}", if poll.unfinished { "over " } else { "" }, duration(poll.duration_ms));
                let cause = format!("{}: {}", poll.task, describe_reason(&poll.largest_part.reason));
                [longest, duration(poll.start_ms), poll.count.to_string(), cause]
            });
            page.table(["longest", "from", "count", "task: what it mostly did"], rows);
        }
        if !self.awaits.is_empty() {
            page.heading("Where tasks wait most");
            let rows = self.awaits.iter().map(|row| {
                let [awaiting, queued, longest] = [row.awaiting_ms, row.queued_ms, row.longest_ms].map(duration);
                let place = format!("{}: {}", row.task, row.place.with_call());
                [awaiting, queued, longest, row.count.to_string(), row.pending.to_string(), place]
            });
            page.table(["awaiting", "queued", "longest", "count", "pending", "task: place"], rows);
            page.omitted(self.omitted_awaits);
        }
    }
}
