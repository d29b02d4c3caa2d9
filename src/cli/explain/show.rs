//! Prints explanations.

use super::parts::{LEAST_SHARE, describe_fields, describe_reason, show_details};
use crate::analysis::explain::{Child, Explanation, Other, Part, Subject, Tail};
use crate::cli::figures::{duration, percent};
use crate::cli::report::show_notices;
use crate::cli::terminal::{Page, Show};

const LOSSES: &str = "Losses and warnings";
/// Where the details of a part begin.
const UNDER_PART: &str = "                     ";
/// Of each parent's children, only the longest are shown, unless all is.
const MOST_CHILDREN: usize = 8;

impl Show for Explanation<'_> {
    fn show(&self, page: &mut Page) {
        let Subject { start_ms, duration_ms, unfinished, thread, fields } = &self.subject;
        let verb = match fields.get("cancelled") {
            _ if *unfinished => "had not ended after",
            Some(cancelled) if *cancelled == true => "was cancelled after",
            _ => "took",
        };
        let rank = if self.count == 1 { String::new() } else { format!(", the slowest of {}", self.count) };
        page.line(format_args!(
            "{} {verb} {}{rank}. It began at {} on {thread}.",
            self.name,
            duration(*duration_ms),
            duration(*start_ms)
        ));
        if !describe_fields(fields).is_empty() {
            page.line(describe_fields(fields));
        }
        if !self.children.is_empty() {
            page.heading("Child spans");
            show_children(&self.children, 0, page);
        }
        page.heading("Where its time went");
        let least = if page.is_full() { 0.0 } else { duration_ms * LEAST_SHARE };
        let (shown, rest) = self.parts.split_at(self.parts.partition_point(|part| part.ms >= least));
        for part in shown {
            page.line(format_args!(
                "{:>9}  {:>6}  {}",
                duration(part.ms),
                percent(part.ms, *duration_ms),
                describe_reason(&part.reason)
            ));
            show_details(part, UNDER_PART, page);
        }
        if !rest.is_empty() {
            let ms = rest.iter().map(|part| part.ms).sum();
            page.line(format_args!(
                "{:>9}  {:>6}  in smaller parts, which --full lists",
                duration(ms),
                percent(ms, *duration_ms)
            ));
        }
        if !self.others.is_empty() {
            page.heading("Others were slow for other reasons");
        }
        for Other { count, subject, largest_part: part } in &self.others {
            page.line(format_args!(
                "{:>9}  {:>6}  {}",
                duration(part.ms),
                format!("{count}×"),
                describe_reason(&part.reason)
            ));
            page.line(format_args!(
                "{UNDER_PART}the slowest took {}, at {}{}",
                duration(subject.duration_ms),
                duration(subject.start_ms),
                describe_fields(&subject.fields)
            ));
            show_details(part, UNDER_PART, page);
        }
        show_notices(&self.losses, LOSSES, page);
    }
}

fn show_children(children: &[Child], depth: usize, page: &mut Page) {
    let mut times = Vec::from_iter(children.iter().map(|child| child.ms));
    times.sort_by(|one, other| other.total_cmp(one));
    let least = times.get(MOST_CHILDREN - 1).copied().filter(|_| !page.is_full()).unwrap_or(0.0);
    let indent = "  ".repeat(depth);
    for Child { name, count, ms, unfinished, fields, children, .. } in children.iter().filter(|child| child.ms >= least)
    {
        let about = if *count == 1 { describe_fields(fields) } else { format!("  {count}×") };
        page.line(format_args!(
            "{:>9}  {indent}{name}{about}{}",
            duration(*ms),
            if *unfinished { "  (unfinished)" } else { "" }
        ));
        show_children(children, depth + 1, page);
    }
    let omitted = times.iter().filter(|&&ms| ms < least).count();
    if omitted > 0 {
        page.line(format_args!("{:11}{indent}and {omitted} shorter ones, which --full lists", ""));
    }
}

impl Show for Tail<'_> {
    fn show(&self, page: &mut Page) {
        let (Tail { name, count, median, tail, losses }, is_full) = (self, page.is_full());
        page.line(format_args!(
            "{name}: the mean of the slowest {} of {count}, beside that of as many around the median",
            tail.count
        ));
        let row = |median: f64, tail: f64, text: &str| format!("{:>9}{:>9}  {text}", duration(median), duration(tail));
        page.heading(format_args!("{:>9}{:>9}", "median", "tail"));
        page.line(row(median.duration_ms, tail.duration_ms, "in all"));

        let ms_in =
            |parts: &[Part], like: &Part| parts.iter().find(|it| it.reason == like.reason).map_or(0.0, |it| it.ms);
        let only_in_median = median.parts.iter().filter(|part| ms_in(&tail.parts, part) == 0.0);
        for part in tail.parts.iter().chain(only_in_median) {
            let (usual, slow) = (ms_in(&median.parts, part), ms_in(&tail.parts, part));
            if is_full || slow >= tail.duration_ms * LEAST_SHARE || usual >= median.duration_ms * 10.0 * LEAST_SHARE {
                page.line(row(usual, slow, &describe_reason(&part.reason)));
                show_details(part, &format!("{UNDER_PART} "), page);
            }
        }
        show_notices(losses, LOSSES, page);
    }
}
