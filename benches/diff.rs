//! How often `profiler diff` is right about real runs: of one build, and of a build with one slower function.
//!
//!     cargo bench --features cli --bench diff

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::hint::black_box;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const RUNS: usize = 10;
/// Each batch has runs of its own.
const BATCHES: usize = 20;
/// The ways in which a batch's runs of one build are dealt to two sides.
const DEALS: usize = 20;
/// The first keeps its speed on a busy host, and the second depends on the caches and on the core's other thread.
const SLOWED: [&str; 2] = ["diff::checksum", "diff::sort"];

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args());
    if let [_, flag, slowed, output] = &arguments[..]
        && flag == "--work"
    {
        profiler::start(profiler::Config::default())?;
        work(slowed);
        return Ok(profiler::stop()?.save(output)?);
    }
    // `cargo test --benches` runs this too, unoptimised.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let (folder, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let (mut found, mut shares, mut blamed, mut failed) = ([0; 2], [0.0; 2], 0, BTreeMap::<_, usize>::new());
    for batch in 0..BATCHES {
        let (mut same, mut slower) = (Vec::new(), [Vec::new(), Vec::new()]);
        for run in 0..RUNS {
            for (index, function) in SLOWED.into_iter().enumerate() {
                same.push(record(folder.path(), &format!("{batch}-{run}-{index}-before"), "nothing")?);
                slower[index].push(record(folder.path(), &format!("{batch}-{run}-{index}-after"), function)?);
            }
        }
        for (index, function) in SLOWED.into_iter().enumerate() {
            let before = Vec::from_iter(same.iter().skip(index).step_by(2).cloned());
            let result = diff(&before, &slower[index], "5%")?;
            for row in result["functions"].as_array().expect("a list") {
                if row["name"] == function {
                    found[index] += usize::from(row["verdict"] == "worse");
                    shares[index] += number(&row["before_ms"]) / number(&result["total"]["before_ms"]);
                } else {
                    blamed += usize::from(row["verdict"] == "worse" || row["verdict"] == "better");
                }
            }
        }
        for _ in 0..DEALS {
            random.shuffle(&mut same);
            for (runs, threshold) in [(RUNS, "5%"), (RUNS, "0%"), (3, "5%"), (1, "5%")] {
                let result = diff(&same[..runs], &same[RUNS..][..runs], threshold)?;
                *failed.entry((runs, threshold)).or_default() += usize::from(result["regressions"][0].is_string());
            }
        }
    }
    for ((function, found), share) in SLOWED.into_iter().zip(found).zip(shares) {
        let percent = 100.0 * share / BATCHES as f64;
        println!(
            "{function}, {percent:.0}% of the time, does 10% more: found in {found} of {BATCHES} (target: 9 of 10)"
        );
    }
    println!("verdicts on other functions in those {} comparisons: {blamed}", 2 * BATCHES);
    for ((runs, threshold), count) in failed {
        let all = BATCHES * DEALS;
        println!("one build, {runs} a side, --fail-above {threshold}: {count} of {all} fail (target: 1 of 100)");
    }
    Ok(())
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

fn record(folder: &Path, name: &str, slowed: &str) -> io::Result<PathBuf> {
    let path = folder.join(format!("{name}.json.gz"));
    assert!(Command::new(env::current_exe()?).args(["--work", slowed]).arg(&path).status()?.success());
    Ok(path)
}

fn diff(before: &[PathBuf], after: &[PathBuf], threshold: &str) -> io::Result<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_profiler"));
    command.args(["diff", "--json", "--fail-above", threshold]).arg("--before").args(before).arg("--after").args(after);
    Ok(serde_json::from_slice(&command.output()?.stdout)?)
}

/// Five kinds of work in turns, for about a second. The function `slowed` does 11 pieces of its work in place of 10.
fn work(slowed: &str) {
    let mut random = fastrand::Rng::with_seed(2);
    let numbers = Vec::from_iter((0..200_000).map(|_| random.u64(..)));
    let [checksums, sorts] = SLOWED.map(|function| if function == slowed { 11 } else { 10 });
    for _ in 0..50 {
        for _ in 0..checksums {
            black_box(checksum(black_box(340_000)));
        }
        for piece in numbers.chunks(25_000).cycle().take(sorts) {
            black_box(sort(piece));
        }
        black_box(count(&numbers));
        black_box(print(&numbers[..80_000]));
        black_box(integrate(black_box(1_000_000)));
    }
}

#[inline(never)]
fn checksum(steps: u64) -> u64 {
    let mut sum = 1_u64;
    for step in 0..steps {
        sum = (sum ^ step).wrapping_mul(0x0100_0000_01b3);
    }
    sum
}

#[inline(never)]
fn sort(numbers: &[u64]) -> Vec<u64> {
    let mut sorted = numbers.to_vec();
    sorted.sort();
    sorted
}

#[inline(never)]
fn count(numbers: &[u64]) -> HashMap<u16, u32> {
    let mut counts = HashMap::new();
    for &number in numbers {
        *counts.entry(number as u16).or_default() += 1;
    }
    counts
}

#[inline(never)]
fn print(numbers: &[u64]) -> Vec<String> {
    numbers.iter().map(u64::to_string).collect()
}

#[inline(never)]
fn integrate(steps: u32) -> f64 {
    let mut area = 0.0;
    for step in 0..steps {
        area += f64::from(step).sqrt();
    }
    area
}
