//! What a comparison needs of one timeline. It is small, so that many runs can be compared without holding them all.

use std::collections::BTreeMap;
use std::io;

use crate::analysis::call_tree::CallTree;
use crate::analysis::idle::Idle;
use crate::analysis::markers::{self, Filter, Statistics};
use crate::analysis::paths::{Detail, Origins, Paths};
use crate::analysis::totals::totals;
use crate::profile::timeline::{Meaning, State, Time, Timeline, Weights, milliseconds};

/// Markers that take less of the run than this are too noisy to fail a build unasked.
const LEAST_SHARE_OF_RUN: f64 = 0.01;

pub(crate) struct Run {
    pub program: String,
    /// `None` for windows, whose length says nothing about the program.
    pub elapsed_ms: Option<f64>,
    /// This and the self times leave idle threads out.
    pub total_ms: f64,
    pub functions: BTreeMap<String, f64>,
    /// How much time one sample stands for.
    pub sample_ms: f64,
    /// The functions named `main`, whose paths tell a Rust program under any file name.
    pub mains: Vec<String>,
    pub markers: BTreeMap<String, Statistics>,
    /// The length of the timeline, which [`scale`](Self::scale) leaves as it is.
    length_ms: f64,
}

impl Run {
    /// `is_summed` says that the timeline's samples are sums, as those of windows are.
    pub fn measure(timeline: &Timeline, time: Time, is_summed: bool) -> io::Result<Self> {
        let origins = Origins::new(&timeline.stacks);
        let idle = Idle::find(timeline, &origins);
        let weights = idle.leave_out_of(Weights::of(timeline, time));
        let costs = CallTree::from_iter(Paths::new(&origins, Detail::Folded).weighed(&weights)).functions();
        let mains = costs.iter().filter(|cost| cost.function.ends_with("::main"));
        let charged = costs.iter().filter(|cost| cost.own != 0.0);
        let length_ms = milliseconds(timeline.range.1 - timeline.range.0);
        let sample_ms = if is_summed {
            let totals = totals(timeline, &idle);
            totals.cpu_ms / totals.samples.max(1) as f64
        } else {
            usual_sample_ms(timeline)
        };
        let markers = markers::statistics(timeline, &Filter::ALL, None)?;
        Ok(Self {
            program: timeline.program.clone(),
            elapsed_ms: (!is_summed).then_some(length_ms),
            total_ms: weights.total(),
            functions: charged.map(|cost| (cost.function.to_owned(), cost.own)).collect(),
            sample_ms: sample_ms.max(milliseconds(timeline.interval)),
            mains: mains.map(|cost| cost.function.to_owned()).collect(),
            markers: markers.into_iter().map(|marker| (marker.name.clone(), marker)).collect(),
            length_ms,
        })
    }

    /// Whether the markers of this name last long enough in all to be judged.
    pub fn takes_enough(&self, marker: &str) -> bool {
        self.markers.get(marker).and_then(|marker| marker.total_ms) >= Some(self.length_ms * LEAST_SHARE_OF_RUN)
    }

    /// Multiplies the times that grow with the amount of work.
    pub fn scale(&mut self, factor: f64) {
        let times = [&mut self.total_ms, &mut self.sample_ms].into_iter().chain(&mut self.elapsed_ms);
        times.chain(self.functions.values_mut()).for_each(|ms| *ms *= factor);
    }
}

/// Our sampler may run more slowly than it was asked to, and its weights show that. A heavy sample adds to the counting
/// error in proportion to its weight, so this is the mean by weight. In another program's file, a heavy row stands for
/// several samples, and says nothing.
fn usual_sample_ms(timeline: &Timeline) -> f64 {
    if !timeline.facts.iter().any(|fact| fact.meaning == Meaning::SamplesKept) {
        return 0.0;
    }
    let running = timeline.tracks.iter().flat_map(|track| track.samples.iter()).filter(|it| it.state == State::Running);
    let weights = running.map(|sample| milliseconds(sample.weight));
    let (sum, squares) = weights.fold((0.0, 0.0), |(sum, squares), ms| (sum + ms, squares + ms * ms));
    if sum > 0.0 { squares / sum } else { 0.0 }
}
