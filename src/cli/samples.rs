//! Samples summed by stack, by call path and by function.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::cli::document::{Document, Frame, Shared, Thread};

pub const BLOCKED: &str = "[blocked]";
pub const WAITING: &str = "[waiting for a CPU]";
pub const STOPPED: &str = "[process stopped]";
pub const UNSEEN_WAIT: &str = "[wait not sampled]";
pub const NO_STACK: &str = "[no stack]";

/// Which samples count.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Time {
    /// Running on a CPU
    Cpu,
    /// Blocked, waiting for a CPU, or stopped
    OffCpu,
    /// Both
    Wall,
}

impl Time {
    pub fn name(self) -> &'static str {
        match self {
            Time::Cpu => "CPU time",
            Time::OffCpu => "off-CPU time",
            Time::Wall => "wall-clock time",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: f64,
    pub stack: Option<u32>,
    pub ms: f64,
}

/// The label that ends the stack of a thread which was not running.
pub fn off_cpu_label(shared: &Shared, stack: Option<u32>) -> Option<&str> {
    let leaf = shared.leaf(stack?);
    (leaf.address.is_none() && [BLOCKED, WAITING, STOPPED].contains(&leaf.function)).then_some(leaf.function)
}

pub fn of_thread(document: &Document, thread: &Thread, time: Time) -> impl Iterator<Item = Sample> {
    let samples = &thread.samples;
    let all = (0..samples.length).map(|row| Sample {
        at: samples.time[row],
        stack: samples.stack[row],
        ms: samples.milliseconds(row, document.meta.interval),
    });
    all.filter(move |sample| {
        time == Time::Wall || (time == Time::OffCpu) == off_cpu_label(&document.shared, sample.stack).is_some()
    })
}

/// Milliseconds by stack.
#[derive(Default)]
pub struct Weights(pub BTreeMap<Option<u32>, f64>);

impl Weights {
    pub fn of_document(document: &Document, time: Time) -> Weights {
        document.threads.iter().flat_map(|thread| of_thread(document, thread, time)).collect()
    }

    pub fn add(&mut self, sample: Sample) {
        *self.0.entry(sample.stack).or_default() += sample.ms;
    }

    pub fn total(&self) -> f64 {
        // An empty `sum` is -0.0, which would print with its sign.
        self.0.values().fold(0.0, |sum, ms| sum + ms)
    }
}

impl FromIterator<Sample> for Weights {
    fn from_iter<I: IntoIterator<Item = Sample>>(samples: I) -> Self {
        let mut weights = Weights::default();
        samples.into_iter().for_each(|sample| weights.add(sample));
        weights
    }
}

#[derive(Clone, Serialize)]
pub struct FunctionTime<'a> {
    pub function: &'a str,
    pub self_ms: f64,
    pub total_ms: f64,
}

pub struct Node<'a> {
    pub time: FunctionTime<'a>,
    parent: usize,
    /// The node that gets this one's self time: a label has no instructions, so the function above it.
    runner: usize,
    /// Heaviest first.
    pub children: Vec<usize>,
}

/// Functions are told apart by name, so that processes and builds can be compared. Node 0 is above all roots, and
/// parents come before their children.
pub struct CallTree<'a> {
    pub nodes: Vec<Node<'a>>,
}

impl<'a> CallTree<'a> {
    pub fn new(shared: &'a Shared, weights: &Weights) -> Self {
        Self::folding(shared, weights, |_| false)
    }

    /// Leaves out the frames that `folds` picks. Where a stack ends in some, the outermost stays and has their time.
    pub fn folding(shared: &'a Shared, weights: &Weights, folds: impl Fn(&Frame) -> bool) -> Self {
        let empty = |function| FunctionTime { function, self_ms: 0.0, total_ms: 0.0 };
        let mut nodes = vec![Node { time: empty(""), parent: 0, runner: 0, children: Vec::new() }];
        let mut by_name = HashMap::new();
        let mut child = |nodes: &mut Vec<Node<'a>>, parent: usize, function: &'a str, is_label: bool| {
            *by_name.entry((parent, function)).or_insert_with(|| {
                let own = nodes.len();
                let runner = if is_label && parent != 0 { nodes[parent].runner } else { own };
                nodes.push(Node { time: empty(function), parent, runner, children: Vec::new() });
                nodes[parent].children.push(own);
                own
            })
        };
        let mut by_stack = HashMap::new();
        for (&stack, &ms) in &weights.0 {
            let node = match stack {
                None => child(&mut nodes, 0, NO_STACK, true),
                Some(stack) => {
                    let new = Vec::from_iter(shared.ancestry(stack).take_while(|stack| !by_stack.contains_key(stack)));
                    let known = new.last().map_or(Some(stack), |&outermost| shared.parent(outermost));
                    // `kept` is the node of the innermost frame that does not fold.
                    let (mut kept, mut node) = known.map_or((0, 0), |known| by_stack[&known]);
                    for stack in new.into_iter().rev() {
                        let frame = shared.leaf(stack);
                        // Code outside every library, such as a JIT's, is named by its address.
                        let is_label = frame.address.is_none() && !frame.function.starts_with("0x");
                        if off_cpu_label(shared, Some(stack)).is_some() {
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
            let Node { time: FunctionTime { function, self_ms, total_ms }, runner, children, .. } = &self.nodes[index];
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
            add(self.nodes[*runner].time.function, *self_ms, 0.0);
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
