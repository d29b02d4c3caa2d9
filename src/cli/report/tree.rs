//! Lays a call tree out as rows, and cuts it to fit a screen.

use serde::Serialize;

use super::calls::Amounts;
use crate::analysis::call_tree::CallTree;
use crate::cli::figures::percent;
use crate::cli::terminal::Page;

/// Deeper branches stop moving right.
const MAX_INDENT: usize = 12;
/// Branches with less than this are left out. To make a tree fit, that rises as far as the second share.
pub const USUAL_PERCENT: f64 = 2.0;
const HIGHEST_PERCENT: f64 = 10.0;
/// With its headings and a last remark, the tree then has 40 lines.
const MOST_ROWS: usize = 37;
/// A call only leads on if it has one callee, and that has this much of its total.
const PASSED_ON: f64 = 0.9;

#[derive(Serialize)]
pub struct Tree {
    /// In depth-first order.
    #[serde(rename = "tree")]
    rows: Vec<Row>,
    /// The share from which it has its branches, if that was raised to make it fit.
    #[serde(skip)]
    raised_to_percent: Option<f64>,
}

#[derive(Clone, Serialize)]
struct Row {
    depth: usize,
    function: String,
    #[serde(flatten)]
    amounts: Amounts,
    /// As in perf, a callee with all of its caller's time stays in line, so that deep stacks fit the screen.
    #[serde(skip)]
    indent: usize,
    #[serde(skip)]
    starts_branch: bool,
    /// Whether it is the only callee that is shown, and only leads on to the next row.
    #[serde(skip)]
    is_link: bool,
}

impl Tree {
    /// Without `least_percent`, it is cut to fit. `amounts` is given each node's own weight and its total.
    pub fn new(tree: &CallTree, least_percent: Option<f64>, amounts: impl Fn(f64, f64) -> Amounts) -> Self {
        let percent = least_percent.unwrap_or_else(|| percent_that_fits(tree));
        let mut rows = rows(tree, tree.total() * percent / 100.0, amounts);
        if least_percent.is_none() && rows.len() > MOST_ROWS {
            rows = rows.chunk_by(|one, next| one.is_link && next.is_link).map(join_links).collect();
        }
        Self { rows, raised_to_percent: (least_percent.is_none() && percent > USUAL_PERCENT).then_some(percent) }
    }

    pub fn show(&self, heading: &str, sum: Amounts, page: &mut Page) {
        let Some(first) = self.rows.first() else { return };
        page.heading(heading);
        let rows = self.rows.iter().map(|Row { function, amounts, indent, starts_branch, .. }| {
            let lead = "  ".repeat(MAX_INDENT.min(*indent)) + if *starts_branch { "- " } else { "  " };
            let own = amounts.own.filter(|&own| own != 0.0).map(|own| percent(own, sum.total));
            let [share, total] = sum.cells(amounts.total);
            [share, total, own.unwrap_or_default(), lead + function]
        });
        page.function_table(["total", "", if first.amounts.own.is_some() { "self" } else { "" }, "function"], rows);
        if let Some(percent) = self.raised_to_percent {
            page.line(format_args!("  Branches under {percent}% are left out; see --min-percent and --focus."));
        }
    }
}

/// The least share, in tenths of a percent, that leaves few enough rows.
fn percent_that_fits(tree: &CallTree) -> f64 {
    let mut totals = Vec::from_iter(tree.nodes[1..].iter().map(|node| node.total));
    totals.sort_by(|a, b| b.total_cmp(a));
    let too_light = totals.get(MOST_ROWS).map_or(0.0, |total| total / tree.total());
    (((too_light * 1000.0 + 1e-6).floor() + 1.0) / 10.0).clamp(USUAL_PERCENT, HIGHEST_PERCENT)
}

fn rows(tree: &CallTree, least: f64, amounts: impl Fn(f64, f64) -> Amounts) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut to_visit = vec![(0, 0, 0, false, false)];
    while let Some((index, depth, indent, starts_branch, is_only_callee)) = to_visit.pop() {
        let node = &tree.nodes[index];
        let shown = &node.children[..node.children.partition_point(|&child| tree.nodes[child].total >= least)];
        if index != 0 {
            let leads_on = matches!(shown, &[only] if tree.nodes[only].total >= PASSED_ON * node.total);
            let (function, amounts) = (node.call.title().into_owned(), amounts(node.own, node.total));
            let is_link = is_only_callee && leads_on;
            rows.push(Row { depth: depth - 1, function, amounts, indent: indent - 1, starts_branch, is_link });
        }
        let (branches, is_only) =
            (index == 0 || node.children.len() > 1 || node.own != 0.0, index != 0 && shown.len() == 1);
        to_visit.extend(
            shown.iter().rev().map(|&child| (child, depth + 1, indent + usize::from(branches), branches, is_only)),
        );
    }
    rows
}

/// One row for several that only lead on, one to the other.
fn join_links(links: &[Row]) -> Row {
    let mut row = links[0].clone();
    if links.len() > 1 {
        row.function = format!("[{} more calls]", links.len());
        row.amounts.own = row.amounts.own.map(|_| 0.0);
    }
    row
}
