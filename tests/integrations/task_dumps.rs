//! A snapshot, a trigger or a crash shows where each pending task is parked.
#![forbid(unsafe_code)]

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use profiler::{profile, task};
use support::{Child, Phase, ProfileFile};
use tokio::sync::{Notify, oneshot};

use crate::awaits::{inner, source_of};
use crate::task_tools::{config, line_in, one_thread, poll, start, waits, weight};
use crate::tools::{finish, read, snapshot};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_snapshot_shows_a_hundred_thousand_parked_tasks,
        a_trigger_shows_tasks_whose_polls_are_long_overwritten,
        a_crash_shows_parked_tasks_and_the_poll_that_crashed,
        a_task_from_before_the_recording_shows_once_it_is_polled,
        a_task_that_is_polled_during_a_pause_stays_in_the_dump,
    ]
}

#[profile]
async fn parked(n: usize, first: Arc<Notify>, second: Arc<Notify>) {
    if n.is_multiple_of(4) {
        first.notified().await;
    } else {
        second.notified().await;
    }
}

fn a_snapshot_shows_a_hundred_thousand_parked_tasks() {
    const TASKS: usize = 100_000;
    start();
    let (runtime, [first, second]) = (one_thread(), [(); 2].map(|()| Arc::new(Notify::new())));
    let tasks = Vec::from_iter((0..TASKS).map(|n| runtime.spawn(parked(n, first.clone(), second.clone()))));
    runtime.block_on(runtime.spawn(async {})).unwrap();
    // These are now in the queue of a runtime that nobody runs.
    first.notify_waiters();
    let file = snapshot();
    let waits = file.markers("task awaits");
    assert!(waits.len() == TASKS && waits.iter().all(|wait| wait.phase == Phase::Start));
    let woken = Vec::from_iter(waits.iter().filter(|wait| wait.data.get("queued").is_some()));
    assert!(
        woken.len() == TASKS / 4
            && line_in(woken[0], file!(), include_str!("task_dumps.rs")) == "first.notified().await;"
    );
    assert!(woken.iter().all(|wait| wait.cause["stack"] == woken[0].cause["stack"]));
    second.notify_waiters();
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    assert_eq!(profiler::stop().unwrap().stats().dropped(), 0);
}

fn a_trigger_shows_tasks_whose_polls_are_long_overwritten() {
    let triggers = config().trigger_folder("triggers").trigger_before(Duration::ZERO).trigger_after(Duration::ZERO);
    profiler::start(triggers.capacity(1 << 20)).unwrap();
    let [(_silent, never), (sender, once)] = [(); 2].map(|()| oneshot::channel());
    let (mut waiting, mut woken) = (pin!(task!("waiting").wrap(inner(never))), pin!(task!("woken").wrap(inner(once))));
    assert!(poll(waiting.as_mut()).is_pending() && poll(woken.as_mut()).is_pending() && sender.send(()).is_ok());
    (0..400_000).for_each(|_| profiler::marker!("flood"));
    profiler::trigger("hung");
    drop(profiler::stop().unwrap());
    let file = ProfileFile::read(std::fs::read_dir("triggers").unwrap().next().unwrap().unwrap().path());
    assert!(file.markers("task poll").is_empty());
    for (task, state, other) in [("waiting", "[awaiting]", "[queued]"), ("woken", "[queued]", "[awaiting]")] {
        assert_eq!(source_of(waits(&file, task)[0]), "_ = receiver.await;");
        assert!(weight(&file, &[task, state]) > 0.0 && weight(&file, &[task, other]) == 0.0);
    }
}

fn a_crash_shows_parked_tasks_and_the_poll_that_crashed() {
    let ending = Child::scenario(|| {
        profiler::start(config().output("p.json")).unwrap();
        let (_sender, receiver) = oneshot::channel();
        let mut future = pin!(inner(receiver));
        assert!(poll(future.as_mut()).is_pending());
        _ = poll(pin!(task!("fatal").wrap(async { std::process::abort() })));
    })
    .run();
    let file = read(profiler::Profile::recover(ending.assert_signal(libc::SIGABRT).dir().join("p.json.rec")).unwrap());
    assert_eq!(source_of(file.marker("task awaits")), "_ = receiver.await;");
    let unfinished = file.main_thread().markers("task poll").into_iter().filter(|poll| poll.phase == Phase::Start);
    assert!(unfinished.map(|poll| &poll.data["task"]).eq(["fatal"]));
}

fn a_task_from_before_the_recording_shows_once_it_is_polled() {
    let (sender, receiver) = oneshot::channel();
    let mut future = pin!(inner(receiver));
    assert!(poll(future.as_mut()).is_pending());
    for _ in 0..2 {
        start();
        assert!(poll(future.as_mut()).is_pending());
        let file = finish();
        assert!(file.markers("inner").is_empty() && source_of(waits(&file, "inner")[0]) == "_ = receiver.await;");
        assert_eq!(file.marker("task awaits").phase, Phase::Start);
    }
    start();
    assert!(sender.send(()).is_ok() && poll(future).is_ready());
    let file = finish();
    assert!(file.markers("inner").is_empty() && file.markers("task awaits").is_empty());
}

fn a_task_that_is_polled_during_a_pause_stays_in_the_dump() {
    start();
    let mut future = pin!(task!("idle").wrap(pending::<()>()));
    assert!(poll(future.as_mut()).is_pending());
    profiler::pause().unwrap();
    assert!(poll(future.as_mut()).is_pending());
    profiler::resume().unwrap();
    let file = finish();
    let [before, during] = waits(&file, "idle")[..] else { panic!("not two waits") };
    // A future that keeps no waker is placed at its task.
    assert!(before.phase == Phase::Interval && before.stack.has("idle"));
    assert!(during.phase == Phase::Start && during.stack.is_empty());
}
