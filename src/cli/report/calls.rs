//! The table of functions and the call tree, of time or of memory.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Subject;
use super::tree::{Tree, USUAL_PERCENT};
use crate::analysis::call_tree::CallTree;
use crate::analysis::paths::{Call, Detail, Paths};
use crate::cli::figures::{amount, parse_percent, percent};
use crate::cli::terminal::{Page, cut_to};
use crate::profile::timeline::names::last_segment;
use crate::profile::timeline::{Unit, Weights};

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
    pub own: Option<f64>,
    pub total: f64,
}

impl Amounts {
    pub fn sum(unit: Unit, total: f64) -> Self {
        Self { unit, own: None, total }
    }

    /// A part of the total, as a percentage and with its unit.
    pub fn cells(&self, part: f64) -> [String; 2] {
        [percent(part, self.total), amount(part, self.unit)]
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

#[derive(Serialize)]
pub struct Calls<'a> {
    #[serde(flatten)]
    pub sum: Amounts,
    functions: Vec<FunctionRow<'a>>,
    omitted_functions: usize,
    #[serde(flatten)]
    pub tree: Tree,
    /// The weight of all stacks, whatever the cut, and that of the ones among them that are not left out as idle.
    #[serde(skip)]
    pub all: f64,
    #[serde(skip)]
    pub counted: f64,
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
        let least_percent = layout.min_percent.or((detail == Detail::Whole).then_some(USUAL_PERCENT));
        Self {
            sum: Amounts::sum(unit, total),
            functions: functions.collect(),
            omitted_functions,
            tree: Tree::new(&tree, least_percent, amounts),
            all: all.total(),
            counted: weights.total(),
            own_code: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sum.total == 0.0
    }

    pub fn show_functions(&self, page: &mut Page) {
        let rows = self.functions.iter().map(|FunctionRow { function, amounts, mostly_in }| {
            let ([own_share, own], [share, total]) =
                (self.sum.cells(amounts.own.unwrap_or(0.0)), self.sum.cells(amounts.total));
            ([own_share, own, share, total, (*function).into()], remark_on(function, *mostly_in))
        });
        if !self.functions.is_empty() {
            page.function_table_with_remarks(["self", "", "total", "", "function"], rows);
        }
        page.omitted(self.omitted_functions);
        if self.all > self.counted {
            let idle = amount(self.all - self.counted, self.sum.unit);
            page.line(format_args!("  This leaves out {idle} of idle time; --full has it."));
        }
    }

    /// Prints the functions and the tree. `quantity` is what they count.
    pub fn show(&self, quantity: &str, page: &mut Page) {
        if !self.is_empty() || self.all > self.counted {
            page.heading(format_args!("Functions by {quantity}"));
            self.show_functions(page);
        }
        self.tree.show("Call tree", self.sum, page);
    }
}

/// Says what a function has called in a library, unless that is only its own name again.
pub fn remark_on(function: &str, call: Option<&str>) -> String {
    let call = call.map(last_segment).filter(|&call| call != last_segment(function));
    call.map(|call| format!(", in {call}")).unwrap_or_default()
}
