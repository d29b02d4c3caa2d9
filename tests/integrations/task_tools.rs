//! What the tests of tasks share.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use profiler::Config;
use support::{Marker, ProfileFile};
use tokio::runtime::{Builder, Runtime};

/// The defaults, but for the allocator that all these tests run on.
pub fn config() -> Config {
    Config::default().exclude_categories(["Memory"])
}

pub fn start() {
    profiler::start(config()).unwrap();
}

pub fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn workers() -> Runtime {
    Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap()
}

pub fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn waits<'a>(file: &'a ProfileFile, task: &str) -> Vec<&'a Marker> {
    let mut all = Vec::from_iter(file.markers("task awaits").into_iter().filter(|wait| wait.data["task"] == task));
    all.sort_by(|one, other| one.start.total_cmp(&other.start));
    all
}

/// The weight of the samples of the tasks' track whose stacks have all these frames.
pub fn weight(file: &ProfileFile, frames: &[&str]) -> f64 {
    let samples = file.thread("[tasks]").samples.iter();
    samples.filter(|sample| frames.iter().all(|frame| sample.stack.has(frame))).map(|sample| sample.weight).sum()
}

/// The text of the innermost line of the file `name`, which holds `text`, in the marker's stack.
pub fn line_in(marker: &Marker, name: &str, text: &'static str) -> &'static str {
    let frame = marker.stack.iter().find(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with(name)));
    text.lines().nth(frame.unwrap().line.unwrap() as usize - 1).unwrap().trim()
}
