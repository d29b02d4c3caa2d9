//! What the first `start` of a process costs its caller. It is no section of `compare`, whose Tracy starts threads
//! before `main`.
//!
//! Each round is a new process. The kernel is slowest when the machine has had no perf clock for a second.

#[allow(dead_code)]
#[path = "compare/measure.rs"]
mod measure;

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use measure::{interleave, milliseconds, print};

fn in_new_process(other_threads: &str) -> f64 {
    thread::sleep(Duration::from_millis(1200));
    let mut child = Command::new(env::current_exe().expect("no path to this program"));
    let output = child.arg(other_threads).output().expect("cannot run this program");
    String::from_utf8_lossy(&output.stdout).trim().parse().expect("no figure")
}

fn main() {
    if let Some(count) = env::args().nth(1) {
        (0..count.parse().expect("no count")).for_each(|_: u32| drop(thread::spawn(thread::park)));
        return println!("{}", milliseconds(|| profiler::start(Default::default()).expect("cannot start")).0);
    }
    let (mut alone, mut among_others) = (|| in_new_process("0"), || in_new_process("4"));
    let figures = interleave(11, &mut [("with one thread", &mut alone), ("with five", &mut among_others)]);
    print("The first `start` of a process", "ms", &figures);
}
