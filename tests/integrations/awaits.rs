//! What a profile says about the suspensions of tasks.
#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use profiler::{profile, task};
use support::{Child, Marker, Phase, ProfileFile, Viewer};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

use crate::task_tools::{config, line_in, one_thread, poll, start, waits, weight, workers};
use crate::tools::{finish, on_thread, snapshot};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        each_wait_has_its_line_and_its_waker_on_one_thread,
        each_wait_has_its_line_and_its_waker_on_several,
        a_new_await_on_an_old_receiver_has_its_own_line,
        drivers_and_threads_are_named,
        async_io_names_its_reactor,
        nested_tasks_share_one_wait,
        a_select_counts_once_for_the_arm_that_ends_it,
        an_await_that_has_finished_is_no_arm_of_the_next,
        a_waker_of_an_earlier_poll_names_no_arm,
        a_task_with_many_wakers_keeps_its_stacks,
        a_child_of_futures_unordered_wakes_its_parent,
        a_cancelled_task_ends_its_wait,
        a_yield_is_all_queue,
        stacks_without_end_go_to_the_ring,
        names_from_run_time_use_up_no_stacks,
        a_poll_that_outlasts_its_recording_is_not_named_in_the_next,
        the_setting_turns_it_off,
        the_viewer_has_the_waits_and_their_call_tree,
    ]
}

/// The text of the innermost line of this file in the marker's stack.
pub fn source_of(marker: &Marker) -> &'static str {
    line_in(marker, file!(), include_str!("awaits.rs"))
}

/// Runs `then` once `future` has returned `Pending`, so that whatever that sets off finds it waiting.
async fn once_pending<T>(future: impl Future<Output = T>, then: impl FnOnce()) -> T {
    let (mut future, mut then) = (pin!(future), Some(then));
    poll_fn(|context| {
        let poll = future.as_mut().poll(context);
        if poll.is_pending() {
            then.take().into_iter().for_each(|then| then());
        }
        poll
    })
    .await
}

const ROUNDS: usize = 300;

fn each_wait_has_its_line_and_its_waker(runtime: Runtime) -> ProfileFile {
    #[profile]
    async fn ask(to: mpsc::UnboundedSender<()>, mut from: mpsc::UnboundedReceiver<()>) {
        for _ in 0..ROUNDS {
            let mut is_asked = false;
            let even = |context: &mut Context| from.poll_recv(context);
            once_pending(poll_fn(even), || is_asked = to.send(()).is_ok()).await;
            let odd = |context: &mut Context| from.poll_recv(context);
            once_pending(poll_fn(odd), || is_asked &= to.send(()).is_ok()).await;
            assert!(is_asked);
        }
    }
    #[profile]
    async fn answer(to: mpsc::UnboundedSender<()>, mut from: mpsc::UnboundedReceiver<()>) {
        while from.recv().await.is_some() {
            to.send(()).unwrap();
        }
    }
    start();
    let ((questions, from_asker), (answers, from_answerer)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    for task in [runtime.spawn(ask(questions, from_answerer)), runtime.spawn(answer(answers, from_asker))] {
        runtime.block_on(task).unwrap();
    }
    let file = finish();
    let (asker, waits) = (file.marker("ask"), waits(&file, "ask"));
    assert_eq!((waits.len(), &asker.data["polls"]), (2 * ROUNDS, &(2 * ROUNDS + 1).into()));
    for (number, wait) in waits.iter().enumerate() {
        assert!(source_of(wait).starts_with(["let even", "let odd"][number % 2]), "{wait:?}");
        assert!(wait.stack.has("ask") && !wait.stack.is_cut() && wait.data["@task"] == asker.data["@id"], "{wait:?}");
        assert!(wait.data["woken_by"] == "task answer" && wait.data["@waker"] == file.marker("answer").data["@id"]);
        assert!((0.0..=wait.end - wait.start + 1e-5).contains(&wait.data["queued"].as_f64().unwrap()), "{wait:?}");
    }
    let wakes = Vec::from_iter(file.markers("task wake").into_iter().filter(|wake| wake.data["task"] == "ask"));
    assert!(wakes.len() == 2 * ROUNDS && wakes.iter().all(|wake| source_of(wake) == "to.send(()).unwrap();"));

    // Polls and waits take turns without a gap.
    let mut all = waits.clone();
    all.extend(file.markers("task poll").into_iter().filter(|poll| poll.data["task"] == "ask"));
    all.sort_by(|one, other| (one.start, one.end).partial_cmp(&(other.start, other.end)).unwrap());
    assert!(all.len() == 4 * ROUNDS + 1 && all.windows(2).all(|pair| pair[0].end == pair[1].start));
    file
}

fn each_wait_has_its_line_and_its_waker_on_one_thread() {
    let file = each_wait_has_its_line_and_its_waker(one_thread());
    let waited: f64 = file.markers("task awaits").iter().map(|wait| wait.end - wait.start).sum();
    assert!((weight(&file, &[]) - waited).abs() < 0.01, "{} {waited}", weight(&file, &[]));
    assert!(weight(&file, &["ask", "[awaiting]"]) > 0.0 && weight(&file, &["answer", "[queued]"]) > 0.0);
}

fn each_wait_has_its_line_and_its_waker_on_several() {
    each_wait_has_its_line_and_its_waker(workers());
}

/// The receiver has a waker already, and would skip the clone if it were offered an equal one.
fn a_new_await_on_an_old_receiver_has_its_own_line() {
    start();
    let (_sender, mut receiver) = oneshot::channel::<()>();
    let mut is_first = true;
    let mut future = pin!(task!("twice").wrap(poll_fn(|context| match std::mem::take(&mut is_first) {
        true => Pin::new(&mut receiver).poll(context),
        false => Pin::new(&mut receiver).poll(context).map(|result| result),
    })));
    assert!(poll(future.as_mut()).is_pending() && poll(future.as_mut()).is_pending());
    let file = finish();
    let waits = waits(&file, "twice");
    assert!(source_of(waits[0]).starts_with("true") && source_of(waits[1]).starts_with("false"));
    assert!(waits[0].data.get("queued").is_none() && waits[1].phase == Phase::Start);
}

fn drivers_and_threads_are_named() {
    start();
    let runtime = Builder::new_current_thread().enable_all().thread_name("pool").build().unwrap();
    runtime.block_on(task!("all").wrap(async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut client) = (listener.local_addr().unwrap(), None);
        once_pending(listener.accept(), || client = std::net::TcpStream::connect(address).ok()).await.unwrap();
        let (go, wait) = std::sync::mpsc::channel();
        once_pending(tokio::task::spawn_blocking(move || wait.recv()), || go.send(()).unwrap()).await.unwrap().unwrap();
    }));
    let file = finish();
    let wakers = Vec::from_iter(waits(&file, "all").iter().map(|wait| wait.data["woken_by"].as_str().unwrap()));
    assert_eq!(wakers, ["the timer", "the I/O driver", "thread pool"]);
    assert_eq!(waits(&file, "all").last().unwrap().data["woken_on"], file.thread("pool").tid);
}

fn async_io_names_its_reactor() {
    use futures_util::AsyncReadExt;
    start();
    let (mut reader, writer) = async_io::Async::<std::os::unix::net::UnixStream>::pair().unwrap();
    async_io::block_on(task!("read").wrap(async {
        let write = || std::io::Write::write_all(&mut writer.get_ref(), b"x").unwrap();
        once_pending(async { reader.read(&mut [0]).await }, write).await.unwrap();
    }));
    let file = finish();
    let wait = *waits(&file, "read").last().unwrap();
    assert!(wait.data["woken_by"] == "the reactor" && source_of(wait).contains("reader.read"), "{wait:?}");
}

#[profile]
pub async fn inner(receiver: oneshot::Receiver<()>) {
    _ = receiver.await;
}

fn nested_tasks_share_one_wait() {
    start();
    let (sender, receiver) = oneshot::channel();
    let mut future = pin!(task!("outer").wrap(async { task!("middle").wrap(inner(receiver)).await }));
    assert!(poll(future.as_mut()).is_pending() && sender.send(()).is_ok() && poll(future).is_ready());
    let file = finish();
    let (wait, [outer, middle, inner]) =
        (file.marker("task awaits"), ["outer", "middle", "inner"].map(|it| &file.marker(it).data));
    assert!(wait.data["task"] == "outer" && wait.stack.has("middle") && source_of(wait) == "_ = receiver.await;");
    assert!([outer, middle, inner].iter().all(|task| task["@task"] == outer["@id"]));
    assert!(outer.get("@parent").is_none() && middle["@parent"] == outer["@id"] && inner["@parent"] == middle["@id"]);
    assert_eq!(file.markers("task poll").len(), 2);
    assert!(
        wait.data["at"].as_str().unwrap().starts_with("Receiver in integrations::awaits::inner (awaits.rs:"),
        "{wait:?}"
    );
    assert!(wait.stack[0].function.starts_with("tokio::sync::oneshot"), "{wait:?}");
}

fn a_select_counts_once_for_the_arm_that_ends_it() {
    start();
    let [(_first, first), (second, chosen), (_third, third)] = [(); 3].map(|()| oneshot::channel());
    let mut future = pin!(task!("select").wrap(async {
        tokio::select! {
            _ = task!("first").wrap(first) => {}
            _ = inner(chosen) => {}
            _ = task!("third").wrap(third) => {}
        }
    }));
    assert!(poll(future.as_mut()).is_pending());
    let pending = snapshot();
    assert!(second.send(()).is_ok() && poll(future).is_ready());
    let file = finish();
    let (wait, others) = (file.marker("task awaits"), file.markers("task also awaits"));
    assert!(wait.stack.has("inner") && wait.data["ended_here"] == true, "{wait:?}");
    assert!(others.len() == 2 && ["first", "third"].iter().all(|arm| others.iter().any(|it| it.stack.has(arm))));
    assert!((weight(&file, &["inner"]) - (wait.end - wait.start)).abs() < 0.001 && weight(&file, &["first"]) == 0.0);
    // Until one has ended it, the arms share the wait.
    assert!(
        ["first", "inner", "third"]
            .iter()
            .all(|arm| (3.0 * weight(&pending, &[arm]) - weight(&pending, &[])).abs() < 0.01)
    );
}

/// A `Sleep` clones the waker also in the poll in which it finishes. The receiver that is left behind keeps a waker of the
/// first poll for good.
fn an_await_that_has_finished_is_no_arm_of_the_next() {
    start();
    let [(_a, mut left_behind), (_b, never)] = [(); 2].map(|()| oneshot::channel::<()>());
    let ((done, is_done), runtime) = (oneshot::channel(), one_thread());
    runtime.spawn(task!("steps").wrap(async move {
        assert!(poll_fn(|context| Poll::Ready(Pin::new(&mut left_behind).poll(context))).await.is_pending());
        for _ in 0..5 {
            _ = tokio::time::timeout(Duration::from_secs(3600), tokio::time::sleep(Duration::from_millis(5))).await;
        }
        once_pending(inner(never), || done.send(()).unwrap()).await;
    }));
    runtime.block_on(is_done).unwrap();
    let file = finish();
    assert_eq!(source_of(waits(&file, "steps").last().unwrap()), "_ = receiver.await;");
    assert!(file.markers("task also awaits").iter().all(|other| other.phase == Phase::Interval));
}

fn a_waker_of_an_earlier_poll_names_no_arm() {
    start();
    let [(sender, mut abandoned), (_a, one), (_b, other)] = [(); 3].map(|()| oneshot::channel());
    let mut future = pin!(task!("moves on").wrap(async {
        let mut is_first = true;
        poll_fn(|it| {
            if std::mem::take(&mut is_first) { Pin::new(&mut abandoned).poll(it).map(drop) } else { Poll::Ready(()) }
        })
        .await;
        futures_util::future::join(inner(one), other).await
    }));
    assert!(poll(future.as_mut()).is_pending() && poll(future.as_mut()).is_pending());
    assert!(sender.send(()).is_ok() && poll(future.as_mut()).is_pending());
    let file = finish();
    let wait = waits(&file, "moves on")[1];
    assert!(wait.data.get("queued").is_some() && wait.data.get("ended_here").is_none(), "{wait:?}");
}

fn a_task_with_many_wakers_keeps_its_stacks() {
    start();
    let (_senders, receivers): (Vec<_>, Vec<_>) = (0..24).map(|_| oneshot::channel()).unzip();
    let (mut all, mut yields) = (pin!(futures_util::future::join_all(receivers.into_iter().map(inner))), 0..2);
    let mut future = pin!(task!("many").wrap(poll_fn(|context| {
        yields.next().inspect(|_| context.waker().wake_by_ref());
        all.as_mut().poll(context)
    })));
    (0..8).for_each(|_| assert!(poll(future.as_mut()).is_pending()));
    let file = finish();
    assert!(waits(&file, "many").iter().map(|wait| source_of(wait)).eq(["_ = receiver.await;"; 8]));
}

fn a_child_of_futures_unordered_wakes_its_parent() {
    start();
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..50).map(|_| oneshot::channel()).unzip();
    let children = FuturesUnordered::from_iter(receivers.into_iter().map(inner));
    let mut future = pin!(task!("parent").wrap(children.count()));
    // It yields once it has polled all of its children.
    assert!(poll(future.as_mut()).is_pending() && poll(future.as_mut()).is_pending());
    let mut senders = senders.into_iter();
    on_thread("sender", || senders.next().unwrap().send(()).unwrap());
    assert!(poll(future.as_mut()).is_pending());
    drop(senders);
    while poll(future.as_mut()).is_pending() {}
    let file = finish();
    let (of_children, first_child) = (waits(&file, "inner"), &file.markers("inner")[0].data);
    assert!(of_children.len() == 50 && of_children.iter().all(|wait| source_of(wait) == "_ = receiver.await;"));
    assert_eq!(of_children[0].data["woken_by"], "thread sender");
    assert!(waits(&file, "parent").iter().any(|wait| wait.data["@waker"] == first_child["@id"]));
    assert!(first_child["@task"] == first_child["@id"] && first_child["@parent"] == file.marker("parent").data["@id"]);
}

fn a_cancelled_task_ends_its_wait() {
    start();
    let (_sender, receiver) = oneshot::channel();
    assert!(poll(pin!(inner(receiver))).is_pending());
    let file = finish();
    let (wait, task) = (file.marker("task awaits"), file.marker("inner"));
    assert!(wait.phase == Phase::Interval && wait.data["cancelled"] == true && task.data["cancelled"] == true);
    assert!(wait.end <= task.end && source_of(wait) == "_ = receiver.await;");
}

fn a_yield_is_all_queue() {
    start();
    one_thread().block_on(task!("polite").wrap(async {
        let mut has_yielded = false;
        poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }));
    let file = finish();
    let wait = file.marker("task awaits");
    assert!(wait.data["woken_by"] == "itself" && source_of(wait) == "context.waker().wake_by_ref();", "{wait:?}");
    assert!((wait.data["queued"].as_f64().unwrap() - (wait.end - wait.start)).abs() < 1e-5);
}

/// The stack has `left` or `right` for each bit of `path` below its highest.
fn descend(path: u32, context: &mut Context) -> Waker {
    #[inline(never)]
    fn left(path: u32, context: &mut Context) -> Waker {
        std::hint::black_box(descend(path, context))
    }
    #[inline(never)]
    fn right(path: u32, context: &mut Context) -> Waker {
        std::hint::black_box((descend(path, context), 1)).0
    }
    match (path / 2, path % 2) {
        (0, _) => context.waker().clone(),
        (rest, 0) => left(rest, context),
        (rest, _) => right(rest, context),
    }
}

/// The buffer has blobs for a few hundred of these stacks, and the thread remembers fewer.
fn stacks_without_end_go_to_the_ring() {
    profiler::start(config().capacity(4 << 20)).unwrap();
    let (mut paths, mut kept) = ((1024..2048).cycle(), None);
    let mut future = pin!(
        task!("tree").wrap(poll_fn(|it| (kept.replace(descend(paths.next().unwrap(), it)), Poll::<()>::Pending).1))
    );
    (0..2048).for_each(|_| assert!(poll(future.as_mut()).is_pending()));
    profiler::marker!("a new site still has room");
    let file = finish();
    let path_of = |wait: &&Marker| {
        let turns = wait.stack.iter().filter(|frame| frame.is("left") || frame.is("right"));
        turns.fold(1, |path, frame| 2 * path + u32::from(frame.is("right")))
    };
    assert!(waits(&file, "tree").iter().map(path_of).eq((1024..2048).cycle().take(2048)));
}

fn names_from_run_time_use_up_no_stacks() {
    start();
    for n in 0..100 {
        let (_sender, receiver) = oneshot::channel();
        assert!(poll(pin!(task!(&format!("request {n}")).wrap(inner(receiver)))).is_pending());
    }
    let file = finish();
    let waits = file.markers("task awaits");
    assert!(waits.len() == 100 && waits.iter().all(|wait| wait.cause["stack"] == waits[0].cause["stack"]));
    assert!(waits[7].data["@task"] == file.marker("request 7").data["@id"] && !waits[7].stack.has("request 0"));
}

fn a_poll_that_outlasts_its_recording_is_not_named_in_the_next() {
    start();
    let restart = async {
        drop(profiler::stop().unwrap());
        start();
        let (sender, receiver) = oneshot::channel();
        let mut sleeper = Box::pin(inner(receiver));
        on_thread("other", || assert!(poll(sleeper.as_mut()).is_pending()));
        assert!(sender.send(()).is_ok() && on_thread("other", || poll(sleeper.as_mut())).is_ready());
    };
    assert!(poll(pin!(task!("restart").wrap(restart))).is_ready());
    assert!(finish().marker("task awaits").data["woken_by"].as_str().unwrap().starts_with("thread "));
}

fn the_setting_turns_it_off() {
    fn scenario() {
        assert!(profiler::start_from_env().unwrap());
        let is_runtimes = |context: &mut Context| context.waker().will_wake(Waker::noop());
        let mut future =
            pin!(task!("plain").wrap(poll_fn(|it| if is_runtimes(it) { Poll::Ready(()) } else { Poll::Pending })));
        _ = poll(future.as_mut());
    }
    for (value, waits) in [("no", 0), ("yes", 1)] {
        let ending = Child::scenario(scenario).env("PROFILER_AWAITS", value).env("PROFILER_OUTPUT", "p.json").run();
        let file = ProfileFile::read(ending.assert_success().dir().join("p.json"));
        assert_eq!(
            (file.markers("task awaits").len(), &file.marker("plain").data["cancelled"]),
            (waits, &(waits == 1).into())
        );
    }
}

fn the_viewer_has_the_waits_and_their_call_tree() {
    start();
    let ((sender, receiver), has_parked) = (oneshot::channel(), Arc::new(Barrier::new(2)));
    let (runtime, parks) = (workers(), has_parked.clone());
    let task = runtime.spawn(once_pending(inner(receiver), move || _ = parks.wait()));
    has_parked.wait();
    sender.send(()).unwrap();
    runtime.block_on(task).unwrap();
    profiler::stop().unwrap().save("p.json").unwrap();

    let viewer = Viewer::load("p.json");
    let thread = viewer.thread("[tasks]");
    let markers = viewer.markers(&thread);
    let wait = markers.iter().find(|marker| marker["name"] == "task awaits").unwrap();
    assert!(
        wait["duration"].as_f64().unwrap() > 0.0 && viewer.stack(wait).iter().any(|it| it.contains("inner")),
        "{wait}"
    );
    let tree = viewer.query(&format!("thread samples-top-down --thread {thread} --max-lines 100000"));
    let root = &tree["regularCallTree"]["children"][0];
    assert!(root["name"] == "inner" && root.to_string().contains("[awaiting]"), "{tree}");
}
