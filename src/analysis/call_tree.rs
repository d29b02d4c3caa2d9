//! Weights summed by call path and by function.

use rustc_hash::FxHashMap;

use super::paths::{Call, CallKind};

/// In the unit of the weights.
#[derive(Clone, Copy)]
pub(crate) struct FunctionCost<'a> {
    pub function: &'a str,
    pub own: f64,
    pub total: f64,
    /// The call into a standard library that has most of `own`, if one has.
    pub mostly_in: Option<&'a str>,
}

pub(crate) struct Node<'a> {
    pub call: Call<'a>,
    /// The weight of the paths that end here, and of all that pass through here.
    pub own: f64,
    pub total: f64,
    /// Heaviest first.
    pub children: Vec<usize>,
    /// The node whose function gets this one's own weight: the innermost function at or above it, or else the outermost
    /// label.
    charged_to: usize,
    /// The call into a standard library that it is, or lies under.
    standard_call: Option<&'a str>,
}

/// Functions are told apart by name, so that processes and builds can be compared. Node 0 is above all roots.
pub(crate) struct CallTree<'a> {
    pub nodes: Vec<Node<'a>>,
}

impl<'a> FromIterator<(Vec<Call<'a>>, f64)> for CallTree<'a> {
    fn from_iter<I: IntoIterator<Item = (Vec<Call<'a>>, f64)>>(paths: I) -> Self {
        let call = Call { name: "", kind: CallKind::Via };
        let root = Node { call, own: 0.0, total: 0.0, children: Vec::new(), charged_to: 0, standard_call: None };
        let (mut tree, mut known) = (CallTree { nodes: vec![root] }, FxHashMap::default());
        for (path, amount) in paths {
            let mut node = 0;
            tree.nodes[0].total += amount;
            for call in path {
                node = *known.entry((node, call)).or_insert_with(|| tree.add_child(node, call));
                tree.nodes[node].total += amount;
            }
            tree.nodes[node].own += amount;
        }
        let totals = Vec::from_iter(tree.nodes.iter().map(|node| node.total));
        for node in &mut tree.nodes {
            node.children.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
        }
        tree
    }
}

impl<'a> CallTree<'a> {
    fn add_child(&mut self, parent: usize, call: Call<'a>) -> usize {
        let (index, above) = (self.nodes.len(), &self.nodes[parent]);
        let is_first_label = call.kind == CallKind::Label && above.charged_to == 0;
        let (charged_to, standard_call) = match call.kind {
            CallKind::Standard => (above.charged_to, Some(call.name)),
            _ if call.kind == CallKind::Function || is_first_label => (index, None),
            _ => (above.charged_to, above.standard_call),
        };
        self.nodes[parent].children.push(index);
        self.nodes.push(Node { call, own: 0.0, total: 0.0, children: Vec::new(), charged_to, standard_call });
        index
    }

    pub fn total(&self) -> f64 {
        self.nodes[0].total
    }

    /// Every function and span, by falling own weight. A recursive function counts once in each sample.
    pub fn functions(&self) -> Vec<FunctionCost<'a>> {
        let mut costs = FxHashMap::<&str, FunctionCost>::default();
        let mut add = |function, own, total| {
            let cost =
                costs.entry(function).or_insert(FunctionCost { function, own: 0.0, total: 0.0, mostly_in: None });
            cost.own += own;
            cost.total += total;
        };
        let (mut on_path, mut in_standard_calls) = (FxHashMap::<&str, usize>::default(), FxHashMap::default());
        let mut to_visit = Vec::from_iter(self.nodes[0].children.iter().map(|&node| (node, true)));
        while let Some((index, entering)) = to_visit.pop() {
            let Node { call, own, total, ref children, charged_to, standard_call } = self.nodes[index];
            if call.kind != CallKind::Via {
                let depth = on_path.entry(call.name).or_default();
                if !entering {
                    *depth -= 1;
                    continue;
                }
                *depth += 1;
                add(call.name, 0.0, if *depth == 1 { total } else { 0.0 });
                let function = self.nodes[charged_to].call.name;
                add(function, own, 0.0);
                if let Some(standard_call) = standard_call {
                    *in_standard_calls.entry((function, standard_call)).or_insert(0.0) += own;
                }
                to_visit.push((index, false));
            }
            to_visit.extend(children.iter().map(|&node| (node, true)));
        }
        for ((function, standard_call), amount) in in_standard_calls {
            if let Some(cost) = costs.get_mut(function).filter(|cost| amount > cost.own / 2.0) {
                cost.mostly_in = Some(standard_call);
            }
        }
        let mut costs = Vec::from_iter(costs.into_values());
        costs
            .sort_by(|a, b| b.own.total_cmp(&a.own).then(b.total.total_cmp(&a.total)).then(a.function.cmp(b.function)));
        costs
    }
}
