//! Rounds in which contenders take turns, and one of nothing but suspensions. The comparison with dial9 uses them too.

use std::time::Instant;

use profiler::task;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinError;

/// Runs one round, and returns the nanoseconds for each repetition.
type Contender<'a> = &'a mut dyn FnMut() -> f64;

/// For each contender, its median time, and the median of its time in each round over that of the first contender.
pub fn compare<const N: usize>(rounds: usize, mut all: [Contender; N]) -> [(f64, f64); N] {
    let median = |mut values: Vec<f64>| *values.select_nth_unstable_by(rounds / 2, f64::total_cmp).1;
    let times = Vec::from_iter((0..rounds).map(|round| {
        let mut times = [0.0; N];
        // The order changes, so that nobody always finds the caches as a certain other one has left them.
        for turn in 0..N {
            let index = if round % 2 == 0 { turn } else { N - 1 - turn };
            times[index] = all[index]();
        }
        times
    }));
    std::array::from_fn(|index| {
        let own = times.iter().map(|round| round[index]);
        (median(own.collect()), median(times.iter().map(|round| round[index] / round[0]).collect()))
    })
}

const MESSAGES: u32 = 2000;

type Ends = (Sender<u32>, Receiver<u32>);

pub async fn ask((to, mut from): Ends) {
    for number in 0..MESSAGES {
        _ = to.send(number).await;
        from.recv().await;
    }
}

pub async fn answer((to, mut from): Ends) {
    while let Some(number) = from.recv().await {
        _ = to.send(number).await;
    }
}

/// Two tasks pass a message to and fro on one thread. Returns the time for each suspension. `spawn` makes those tasks.
pub fn ping_pong<A, B>(runtime: &Runtime, spawn: impl Fn(Ends, Ends) -> (A, B)) -> f64
where
    A: Future<Output = Result<(), JoinError>>,
    B: Future<Output = Result<(), JoinError>>,
{
    let ((questions, from_asker), (answers, from_answerer)) = (mpsc::channel(1), mpsc::channel(1));
    let start = Instant::now();
    runtime.block_on(async {
        let (asker, answerer) = spawn((questions, from_answerer), (answers, from_asker));
        asker.await.and(answerer.await).expect("a task has panicked");
    });
    start.elapsed().as_nanos() as f64 / f64::from(2 * MESSAGES)
}

pub fn bare(runtime: &Runtime) -> f64 {
    ping_pong(runtime, |asker, answerer| (tokio::spawn(ask(asker)), tokio::spawn(answer(answerer))))
}

pub fn profiled(runtime: &Runtime) -> f64 {
    ping_pong(runtime, |asker, answerer| {
        (tokio::spawn(task!("ask").wrap(ask(asker))), tokio::spawn(task!("answer").wrap(answer(answerer))))
    })
}
