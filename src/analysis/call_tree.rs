//! Samples summed by call path and by function.

use std::collections::HashMap;

use serde::Serialize;

use crate::profile::timeline::{Frame, FrameKind, NO_STACK, Stacks, Weights};

#[derive(Clone, Serialize)]
pub(crate) struct FunctionTime<'a> {
    pub function: &'a str,
    pub self_ms: f64,
    pub total_ms: f64,
}

pub(crate) struct Node<'a> {
    pub time: FunctionTime<'a>,
    parent: usize,
    /// The node that gets this one's self time. A label has no instructions, so for one that is the function above it.
    charged_to: usize,
    /// Heaviest first.
    pub children: Vec<usize>,
}

/// Functions are told apart by name, so that processes and builds can be compared. Node 0 is above all roots, and
/// parents come before their children.
pub(crate) struct CallTree<'a> {
    pub nodes: Vec<Node<'a>>,
}

impl<'a> CallTree<'a> {
    pub fn new(stacks: &'a Stacks, weights: &Weights) -> Self {
        Self::folding(stacks, weights, |_| false)
    }

    /// Leaves out the frames that `folds` picks. Where a stack ends in some, the outermost stays and has their time.
    pub fn folding(stacks: &'a Stacks, weights: &Weights, folds: impl Fn(&Frame<&str>) -> bool) -> Self {
        let empty = |function| FunctionTime { function, self_ms: 0.0, total_ms: 0.0 };
        let mut nodes = vec![Node { time: empty(""), parent: 0, charged_to: 0, children: Vec::new() }];
        let mut by_name = HashMap::new();
        let mut child = |nodes: &mut Vec<Node<'a>>, parent: usize, function: &'a str, is_label: bool| {
            *by_name.entry((parent, function)).or_insert_with(|| {
                let own = nodes.len();
                let charged_to = if is_label && parent != 0 { nodes[parent].charged_to } else { own };
                nodes.push(Node { time: empty(function), parent, charged_to, children: Vec::new() });
                nodes[parent].children.push(own);
                own
            })
        };
        let mut by_stack = HashMap::new();
        for (stack, ms) in weights.milliseconds() {
            let node = match stack {
                None => child(&mut nodes, 0, NO_STACK, true),
                Some(stack) => {
                    let new = Vec::from_iter(stacks.ancestry(stack).take_while(|stack| !by_stack.contains_key(stack)));
                    let known = new.last().map_or(Some(stack), |&outermost| stacks.caller(outermost));
                    // `kept` is the node of the innermost frame that does not fold.
                    let (mut kept, mut node) = known.map_or((0, 0), |known| by_stack[&known]);
                    for stack in new.into_iter().rev() {
                        let frame = stacks.leaf(stack);
                        let is_label = !frame.kind.is_code();
                        if matches!(frame.kind, FrameKind::State(state) if !state.is_on_cpu()) {
                            node = child(&mut nodes, node, frame.function, is_label);
                        } else if !folds(&frame) {
                            kept = child(&mut nodes, kept, frame.function, is_label);
                            node = kept;
                        } else if node == kept {
                            node = child(&mut nodes, kept, frame.function, is_label);
                        }
                        by_stack.insert(stack, (kept, node));
                    }
                    node
                }
            };
            nodes[node].time.self_ms += ms;
            nodes[node].time.total_ms += ms;
        }
        for node in (1..nodes.len()).rev() {
            let parent = nodes[node].parent;
            nodes[parent].time.total_ms += nodes[node].time.total_ms;
        }
        let totals = Vec::from_iter(nodes.iter().map(|node| node.time.total_ms));
        for node in &mut nodes {
            node.children.retain(|&child| totals[child] != 0.0);
            node.children.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
        }
        CallTree { nodes }
    }

    /// Every function and span, by falling self time. A recursive function counts once in each sample.
    pub fn functions(&self) -> Vec<FunctionTime<'a>> {
        let mut times: HashMap<&str, FunctionTime> = HashMap::new();
        let mut on_path: HashMap<&str, usize> = HashMap::new();
        let mut to_visit = Vec::from_iter(self.nodes[0].children.iter().map(|&node| (node, true)));
        while let Some((index, entering)) = to_visit.pop() {
            let Node { time: FunctionTime { function, self_ms, total_ms }, charged_to, children, .. } =
                &self.nodes[index];
            let depth = on_path.entry(function).or_default();
            if !entering {
                *depth -= 1;
                continue;
            }
            *depth += 1;
            let mut add = |function, self_ms, total_ms| {
                let time = times.entry(function).or_insert(FunctionTime { function, self_ms: 0.0, total_ms: 0.0 });
                time.self_ms += self_ms;
                time.total_ms += total_ms;
            };
            add(function, 0.0, if *depth == 1 { *total_ms } else { 0.0 });
            add(self.nodes[*charged_to].time.function, *self_ms, 0.0);
            to_visit.push((index, false));
            to_visit.extend(children.iter().map(|&node| (node, true)));
        }
        let mut times = Vec::from_iter(times.into_values());
        times.sort_by(|a, b| {
            b.self_ms.total_cmp(&a.self_ms).then(b.total_ms.total_cmp(&a.total_ms)).then(a.function.cmp(b.function))
        });
        times
    }
}
