//! How often `diff` is right about seeded profiles. Their noise is that of `benches/diff.rs` on a shared virtual machine.

use std::fs;

use fastrand::Rng;
use serde_json::Value;

use crate::fixture::Fixture;
use crate::profiler;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_build_passes_against_itself: 400,
        a_build_passes_against_itself_with_few_runs: 400,
        a_slower_function_is_found: 400,
    ]
}

/// A run lasts about this long, with a sample for each millisecond.
const RUN_MS: f64 = 10_000.0;
/// The first of the functions has a fifth of the time, and the others ever less.
const FUNCTIONS: usize = 25;

struct Machine {
    random: Rng,
    profile: Value,
}

impl Machine {
    fn new(seed: u64) -> Self {
        let mut fixture = Fixture::new();
        (0..FUNCTIONS).for_each(|function| _ = fixture.sample(&format!("f{function}"), 1.0));
        fixture.save("template.json");
        Self { random: Rng::with_seed(seed), profile: fixture.json }
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos()
    }

    /// The machine's load moves a run by 7%, and some functions more than others. Each also has 2% of noise of its own
    /// and its counting error, and one run in fifty meets a load five times as heavy.
    fn run(&mut self, file: &str, first_factor: f64) {
        let load = 0.07 * if self.random.usize(..50) == 0 { 5.0 } else { self.normal() };
        let times = Vec::from_iter((0..FUNCTIONS).map(|function| {
            let usual =
                if function == 0 { first_factor * RUN_MS / 5.0 } else { 0.288 * RUN_MS / (function + 1) as f64 };
            let sensitivity = [1.0, 0.3, 1.7][function % 3];
            let ms = usual * (sensitivity * load + 0.02 * self.normal()).exp();
            (ms + ms.sqrt() * self.normal()).round().max(0.0)
        }));
        self.profile["meta"]["profilingEndTime"] = times.iter().sum::<f64>().into();
        self.profile["threads"][0]["samples"]["weight"] = times.into();
        fs::write(file, self.profile.to_string()).unwrap();
    }

    /// Compares new runs, in which the first function takes `factor` times as long after as before.
    fn compare(&mut self, runs: usize, factor: f64, threshold: &str) -> Value {
        let [before, after] = [("before", 1.0), ("after", factor)].map(|(side, factor)| {
            let files = Vec::from_iter((0..runs).map(|run| format!("{side}{run}.json")));
            files.iter().for_each(|file| self.run(file, factor));
            files.join(" ")
        });
        let ending = profiler(&format!("diff --json --fail-above {threshold} --before {before} --after {after}")).run();
        let diff: Value = serde_json::from_str(&ending.stdout).unwrap();
        ending.assert_code(i32::from(diff["regressions"][0].is_string()));
        diff
    }

    fn failures(&mut self, comparisons: usize, runs: usize, threshold: &str) -> usize {
        let count =
            (0..comparisons).filter(|_| self.compare(runs, 1.0, threshold)["regressions"][0].is_string()).count();
        println!("{runs} runs a side, --fail-above {threshold}: {count} of {comparisons} fail");
        count
    }
}

fn a_build_passes_against_itself() {
    // Any higher threshold fails less often.
    assert!(Machine::new(1).failures(300, 10, "0%") <= 3);
}

fn a_build_passes_against_itself_with_few_runs() {
    let mut machine = Machine::new(2);
    assert!(machine.failures(200, 2, "5%") <= 2 && machine.failures(200, 4, "5%") <= 2);
}

fn a_slower_function_is_found() {
    let (mut machine, mut found, mut others) = (Machine::new(3), 0, 0);
    for _ in 0..100 {
        for function in machine.compare(10, 1.1, "5%")["functions"].as_array().unwrap() {
            match function["verdict"].as_str().unwrap() {
                "worse" if function["name"] == "f0" => found += 1,
                "worse" | "better" => others += 1,
                _ => {}
            }
        }
    }
    println!("found in {found} of 100, with {others} verdicts on other functions");
    assert!(found >= 90 && others <= 3, "{found}, {others}");
}
