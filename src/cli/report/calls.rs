//! The table of functions and the call tree, of time or of memory.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Subject;
use crate::analysis::call_tree::CallTree;
use crate::analysis::paths::{Call, Detail, Paths};
use crate::cli::figures::{amount, parse_percent, percent};
use crate::cli::terminal::{Page, cut_to};
use crate::profile::timeline::names::last_segment;
use crate::profile::timeline::{Unit, Weights};

/// Deeper branches stop moving right.
const MAX_INDENT: usize = 12;
/// Without `--min-percent`, a folded tree has the branches with at least the first of these shares. While it has more
/// rows than fit in 40 lines with its headings, the lightest go, up to the second share.
const LEAST_PERCENT: (f64, f64) = (2.0, 10.0);
const MOST_TREE_ROWS: usize = 37;

#[derive(clap::Args)]
pub struct Layout {
    /// The order of functions
    #[arg(long, value_enum, default_value = "self")]
    sort: Sort,
    /// The most rows in a table
    #[arg(short = 'n', long, default_value_t = 20)]
    pub limit: usize,
    /// Leave branches with less than this out of the call tree [default: 2%, or more to fit 40 lines]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_percent: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    /// What is spent in the function itself
    #[value(name = "self")]
    Own,
    /// What is spent in the function and in what it calls
    Total,
}

/// Which part of each path counts.
pub enum Cut<'a> {
    None,
    /// From the outermost of these functions to the leaf.
    Below(BTreeSet<&'a str>),
    /// From the innermost of these functions to the root.
    Above(BTreeSet<&'a str>),
}

impl<'a> Cut<'a> {
    pub fn functions(&self) -> BTreeSet<&'a str> {
        match self {
            Self::None => BTreeSet::new(),
            Self::Below(functions) | Self::Above(functions) => functions.clone(),
        }
    }

    /// `None` if the path does not pass through the functions.
    fn apply(&self, mut path: Vec<Call<'a>>) -> Option<Vec<Call<'a>>> {
        let functions = match self {
            Self::None => return Some(path),
            Self::Below(functions) => functions,
            Self::Above(functions) => {
                path.reverse();
                functions
            }
        };
        let start = path.iter().position(|call| call.is_one_of(functions))?;
        Some(path.split_off(start))
    }
}

/// The keys say the unit, as in `self_ms` and `total_bytes`.
#[derive(Clone, Copy)]
pub struct Amounts {
    unit: Unit,
    own: Option<f64>,
    pub total: f64,
}

impl Amounts {
    pub fn sum(unit: Unit, total: f64) -> Self {
        Self { unit, own: None, total }
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [own_key, total_key] = match self.unit {
            Unit::Milliseconds => ["self_ms", "total_ms"],
            Unit::Bytes => ["self_bytes", "total_bytes"],
        };
        let mut map = serializer.serialize_map(None)?;
        if let Some(own) = self.own {
            map.serialize_entry(own_key, &own)?;
        }
        map.serialize_entry(total_key, &self.total)?;
        map.end()
    }
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    function: &'a str,
    #[serde(flatten)]
    amounts: Amounts,
    #[serde(skip_serializing_if = "Option::is_none")]
    mostly_in: Option<&'a str>,
}

/// Rows come in depth-first order.
#[derive(Clone, Serialize)]
struct TreeRow {
    depth: usize,
    function: String,
    #[serde(flatten)]
    amounts: Amounts,
    /// As in perf, a callee with all of its caller's time stays in line, so that deep stacks fit the screen.
    #[serde(skip)]
    indent: usize,
    #[serde(skip)]
    starts_branch: bool,
}

#[derive(Serialize)]
pub struct Calls<'a> {
    #[serde(flatten)]
    pub sum: Amounts,
    functions: Vec<FunctionRow<'a>>,
    omitted_functions: usize,
    tree: Vec<TreeRow>,
    /// The share from which the tree has its branches, if that was raised to make it fit.
    #[serde(skip)]
    raised_to_percent: Option<f64>,
    /// What is idle, and so no part of the sum.
    #[serde(skip)]
    left_out: f64,
    /// JSON has every frame above, and here what the text shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    own_code: Option<Box<Calls<'a>>>,
}

impl<'a> Calls<'a> {
    pub fn new(subject: &Subject<'a>, weights: &Weights, cut: &Cut<'a>) -> Self {
        let style = &subject.options.style;
        let own_code = style.json.then(|| Box::new(Self::in_detail(subject, weights, cut, Detail::Folded)));
        let detail = if style.is_full() { Detail::Whole } else { Detail::Folded };
        Self { own_code, ..Self::in_detail(subject, weights, cut, detail) }
    }

    fn in_detail(subject: &Subject<'a>, all: &Weights, cut: &Cut<'a>, detail: Detail) -> Self {
        let (layout, unit) = (&subject.options.layout, all.unit);
        let weights = if detail == Detail::Folded { subject.idle.leave_out_of(all.clone()) } else { all.clone() };
        let tree_in = |detail| {
            let paths = Paths { kept: cut.functions(), ..Paths::new(&subject.origins, detail) };
            CallTree::from_iter(paths.weighed(&weights).filter_map(|(path, it)| Some((cut.apply(path)?, it))))
        };
        let tree = tree_in(detail);
        // The exact sum has none of the rounding that adding up the paths brings.
        let total = if matches!(cut, Cut::None) { weights.total() } else { tree.total() };
        // What ends in a caller is where its stack began, which is no cost of its own.
        let has_own = !matches!(cut, Cut::Above(_));
        let amounts = |own, total| Amounts { unit, own: has_own.then_some(own), total };

        let mut functions = if has_own { tree.functions() } else { Vec::new() };
        if has_own && detail == Detail::Folded {
            // A library's function is folded away wherever it calls on, but its total must have that time too.
            let whole =
                FxHashMap::from_iter(tree_in(Detail::Whole).functions().into_iter().map(|it| (it.function, it.total)));
            functions.iter_mut().for_each(|cost| cost.total = whole.get(cost.function).copied().unwrap_or(cost.total));
        }
        match layout.sort {
            Sort::Own => functions.retain(|cost| cost.own != 0.0),
            Sort::Total => functions.sort_by(|a, b| b.total.total_cmp(&a.total)),
        }
        let omitted_functions = cut_to(&mut functions, layout.limit);
        let functions = functions.into_iter().map(|cost| FunctionRow {
            function: cost.function,
            amounts: amounts(cost.own, cost.total),
            mostly_in: cost.mostly_in,
        });
        let is_fitted = layout.min_percent.is_none() && detail == Detail::Folded;
        let raised_to_percent = is_fitted.then(|| percent_that_fits(&tree)).filter(|&it| it > LEAST_PERCENT.0);
        let least = total * layout.min_percent.or(raised_to_percent).unwrap_or(LEAST_PERCENT.0) / 100.0;
        let mut rows = tree_rows(&tree, least, amounts);
        if is_fitted && rows.len() > MOST_TREE_ROWS {
            rows = without_long_chains(rows);
        }
        Self {
            sum: Amounts::sum(unit, total),
            functions: functions.collect(),
            omitted_functions,
            tree: rows,
            raised_to_percent,
            left_out: all.total() - weights.total(),
            own_code: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sum.total == 0.0
    }

    pub fn show_functions(&self, page: &mut Page) {
        let rows = self.functions.iter().map(|FunctionRow { function, amounts, mostly_in }| {
            let ([own_share, own], [share, total]) =
                (self.cells(amounts.own.unwrap_or(0.0)), self.cells(amounts.total));
            ([own_share, own, share, total, (*function).into()], remark_on(function, *mostly_in))
        });
        if !self.functions.is_empty() {
            page.function_table_with_remarks(["self", "", "total", "", "function"], rows);
        }
        page.omitted(self.omitted_functions);
        if self.left_out > 0.0 {
            let idle = amount(self.left_out, self.sum.unit);
            page.line(format_args!("  This leaves out {idle} of idle time; --full has it."));
        }
    }

    /// Prints the functions and the tree. `quantity` is what they count.
    pub fn show(&self, quantity: &str, page: &mut Page) {
        if !self.is_empty() || self.left_out > 0.0 {
            page.heading(format_args!("Functions by {quantity}"));
            self.show_functions(page);
        }
        self.show_tree("Call tree", page);
    }

    pub fn show_tree(&self, heading: &str, page: &mut Page) {
        if self.tree.is_empty() {
            return;
        }
        page.heading(heading);
        let rows = self.tree.iter().map(|TreeRow { function, amounts, indent, starts_branch, .. }| {
            let lead = "  ".repeat(MAX_INDENT.min(*indent)) + if *starts_branch { "- " } else { "  " };
            let own = amounts.own.filter(|&own| own != 0.0).map(|own| percent(own, self.sum.total));
            let [share, total] = self.cells(amounts.total);
            [share, total, own.unwrap_or_default(), lead + function]
        });
        let own = if self.tree[0].amounts.own.is_some() { "self" } else { "" };
        page.function_table(["total", "", own, "function"], rows);
        if let Some(percent) = self.raised_to_percent {
            page.line(format_args!("  Branches under {percent}% are left out; see --min-percent and --focus."));
        }
    }

    fn cells(&self, part: f64) -> [String; 2] {
        [percent(part, self.sum.total), amount(part, self.sum.unit)]
    }
}

/// Says what a function has called in a library, unless that is only its own name again.
pub fn remark_on(function: &str, call: Option<&str>) -> String {
    let call = call.map(last_segment).filter(|&call| call != last_segment(function));
    call.map(|call| format!(", in {call}")).unwrap_or_default()
}

/// The least share, in tenths of a percent, that leaves few enough rows.
fn percent_that_fits(tree: &CallTree) -> f64 {
    let mut totals = Vec::from_iter(tree.nodes[1..].iter().map(|node| node.total));
    totals.sort_by(|a, b| b.total_cmp(a));
    let too_light = totals.get(MOST_TREE_ROWS).map_or(0.0, |total| total / tree.total());
    (((too_light * 1000.0 + 1e-6).floor() + 1.0) / 10.0).min(LEAST_PERCENT.1)
}

fn tree_rows(tree: &CallTree, least: f64, amounts: impl Fn(f64, f64) -> Amounts) -> Vec<TreeRow> {
    let mut rows = Vec::new();
    let mut to_visit = vec![(0, 0, 0, false)];
    while let Some((index, depth, indent, starts_branch)) = to_visit.pop() {
        let node = &tree.nodes[index];
        let branches = index == 0 || node.children.len() > 1 || node.own != 0.0;
        if index != 0 {
            let (function, amounts) = (node.call.title().into_owned(), amounts(node.own, node.total));
            rows.push(TreeRow { depth: depth - 1, function, amounts, indent: indent - 1, starts_branch });
        }
        let shown = node.children.iter().filter(|&&child| tree.nodes[child].total >= least);
        to_visit.extend(shown.rev().map(|&child| (child, depth + 1, indent + usize::from(branches), branches)));
    }
    rows
}

/// Where calls only lead on, one from the other, the first and the last stay and one row stands for those between.
fn without_long_chains(rows: Vec<TreeRow>) -> Vec<TreeRow> {
    let has_sibling = |at: usize| {
        let is_sibling = |other: Option<&TreeRow>| other.is_some_and(|other| other.depth == rows[at].depth);
        let is_near = |other: &&TreeRow| other.depth <= rows[at].depth;
        is_sibling(rows[..at].iter().rfind(is_near)) || is_sibling(rows[at + 1..].iter().find(is_near))
    };
    let is_only_callee =
        |at: usize| at > 0 && at < rows.len() && rows[at].depth > rows[at - 1].depth && !has_sibling(at);
    let leads_on = |at: usize| {
        let keeps_little = || rows[at + 1].amounts.total >= rows[at].amounts.total * (1.0 - LEAST_PERCENT.1 / 100.0);
        is_only_callee(at) && is_only_callee(at + 1) && keeps_little()
    };
    let (mut kept, mut at) = (Vec::new(), 0);
    while at < rows.len() {
        let length = (at..rows.len()).take_while(|&at| leads_on(at)).count();
        let mut row = rows[at].clone();
        if length > 1 {
            row.function = format!("[{length} more calls]");
            row.amounts.own = row.amounts.own.map(|_| 0.0);
        }
        kept.push(row);
        at += length.max(1);
    }
    kept
}
