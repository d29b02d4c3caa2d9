//! `profiler explain`, and the tasks in `profiler report`, on programs with planted causes of delay.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use profiler::{Config, TracingLayer, profile, span, task};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, mpsc, oneshot};
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

use crate::{columns, fails, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        each_planted_cause_has_its_time_on_one_thread,
        each_planted_cause_has_its_time_on_several,
        a_timer_of_async_io_has_its_time,
        a_starved_timer_is_queued_behind_its_culprit,
        a_woken_task_is_queued_behind_its_culprit,
        a_line_for_a_lock_leads_to_its_holder,
        a_join_is_held_up_by_its_last_branch,
        a_timeout_and_a_heartbeat_take_no_blame,
        all_waits_for_a_consumer_are_followed_unless_it_is_no_task,
        a_timer_behind_futures_that_are_no_tasks_is_in_doubt,
        without_samples_a_state_is_not_claimed,
        waits_for_other_tasks_lead_to_those,
        a_cancelled_and_a_pending_task_say_so,
        a_span_has_its_children_and_its_lock_holder,
        tracing_spans_are_explained_in_a_task_and_without_one,
        the_tail_and_the_other_reasons_stand_out,
        merged_and_scrubbed_files_are_explained_too,
        wrong_names_and_conditions_are_named,
    ]
}

/// How long each planted cause lasts at least.
const CAUSE: Duration = Duration::from_millis(300);

fn record(body: impl FnOnce()) {
    profiler::start(Config::default()).unwrap();
    body();
    profiler::stop().unwrap().save("p.json").unwrap();
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs the futures as tasks of their own, which get their first polls in this order on one thread.
macro_rules! run {
    ($runtime:expr, $($future:expr),+) => {{
        let runtime = $runtime;
        for task in [$(runtime.spawn($future)),+] {
            runtime.block_on(task).unwrap();
        }
    }};
}

fn ms(value: &Value) -> f64 {
    value["ms"].as_f64().unwrap()
}

/// Asserts that the parts add up.
#[track_caller]
fn explain(arguments: &str) -> Value {
    let explanation = json(&format!("explain p.json {arguments}"));
    let sum: f64 = explanation["parts"].as_array().unwrap().iter().map(ms).sum();
    assert!((sum - explanation["duration_ms"].as_f64().unwrap()).abs() < 0.001, "{explanation:#}");
    explanation
}

/// The largest of the parts in that state and function. Asserts that together they have a planted cause's time, within 10%
/// of what it was planted with and of `measured`, which a busy machine makes longer.
#[track_caller]
fn part<'a>(owner: &'a Value, state: &str, function: &str, measured: Duration) -> &'a Value {
    let is_it = |part: &&Value| part["state"] == state && part["function"].as_str().unwrap().ends_with(function);
    let found = Vec::from_iter(owner["parts"].as_array().unwrap().iter().filter(is_it));
    let (sum, [least, most]) =
        (found.iter().copied().map(ms).sum(), [CAUSE, measured].map(|it| it.as_secs_f64() * 1e3));
    assert!((0.9 * least..=1.1 * most).contains(&sum), "{state} in {function}: {sum} of {most} ms in {owner:#}");
    found[0]
}

fn whole(explanation: &Value) -> Duration {
    Duration::from_secs_f64(explanation["duration_ms"].as_f64().unwrap() / 1e3)
}

async fn timed(future: impl Future) -> Duration {
    let start = Instant::now();
    future.await;
    start.elapsed()
}

/// It calls nothing, so that all its samples end in it.
#[inline(never)]
fn compute() {
    let start = Instant::now();
    while start.elapsed() < CAUSE {
        let mut rounds = 0;
        while black_box(rounds) < 100_000 {
            rounds += 1;
        }
    }
}

#[inline(never)]
fn read_settings() {
    std::thread::sleep(CAUSE);
    black_box(());
}

async fn call_downstream() {
    tokio::time::sleep(CAUSE).await;
}

async fn offload() {
    tokio::task::spawn_blocking(read_settings).await.unwrap();
}

fn each_planted_cause_has_its_time(runtime: Runtime) {
    let (send_times, times) = std::sync::mpsc::channel();
    let request = async move {
        let (running, blocked) = (timed(async { compute() }).await, timed(async { read_settings() }).await);
        send_times.send([running, blocked, timed(call_downstream()).await, timed(offload()).await]).unwrap();
    };
    record(|| run!(runtime, task!("request", id = 7).wrap(request)));
    let ([running, blocked, downstream, offloaded], all) = (times.recv().unwrap(), explain("request"));
    part(&all, "running", "compute", running);
    assert!(part(&all, "blocked", "read_settings", blocked)["call"].as_str().unwrap().ends_with("sleep"));
    let timer = part(&all, "awaiting", "call_downstream", downstream);
    let line = include_str!("explain.rs").lines().nth(timer["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert!(timer["woken_by"] == json!({"driver": "timer"}) && line.contains("sleep(CAUSE).await"), "{timer:#}");
    assert!(!all.to_string().contains("at-most"), "an idle worker starves no timer: {all:#}");
    let pool = part(&all, "awaiting", "offload", offloaded);
    assert!(pool["woken_by"]["thread"].as_str().unwrap().starts_with("tokio"), "{pool:#}");
    part(&pool["meanwhile"], "blocked", "read_settings", offloaded);

    let text = text("explain p.json request");
    for expected in [
        "  id=7 @id=",
        "blocked on std::thread::sleep in cli::explain::read_settings (explain.rs:",
        "awaiting Sleep in",
    ] {
        assert!(text.contains(expected), "{text}");
    }
    let report = json("report p.json");
    let (poll, places) = (&report["long_polls"][0], columns(&report["awaits"], &["function", "count", "pending"]));
    assert!(poll["task"] == "request" && poll["duration_ms"].as_f64().unwrap() >= 600.0, "{poll:#}");
    assert!(places.as_array().unwrap().contains(&json!(["cli::explain::call_downstream", 1, 0])), "{places}");
    assert_eq!(
        columns(&report["markers"], &["name"]).as_array().unwrap().iter().filter(|it| it[0] != "task resumed").count(),
        1
    );
}

fn each_planted_cause_has_its_time_on_one_thread() {
    each_planted_cause_has_its_time(one_thread());
}

fn each_planted_cause_has_its_time_on_several() {
    each_planted_cause_has_its_time(Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap());
}

fn a_timer_of_async_io_has_its_time() {
    #[profile]
    async fn nap() {
        async_io::Timer::after(CAUSE).await;
    }
    record(|| async_io::block_on(nap()));
    let all = explain("nap");
    assert_eq!(part(&all, "awaiting", "nap", whole(&all))["woken_by"], json!({"driver": "reactor"}));
}

#[profile]
async fn culprit() {
    read_settings();
}

fn a_starved_timer_is_queued_behind_its_culprit() {
    async fn innocent() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    record(|| {
        run!(one_thread(), task!("first").wrap(innocent()), culprit());
        run!(one_thread(), task!("second").wrap(innocent()), async { read_settings() });
    });
    for (name, behind) in [("first", "task"), ("second", "thread")] {
        let all = explain(name);
        let queue = part(&all, "queued", "innocent", whole(&all));
        assert!(queue["note"] == "at-most" && queue["behind"][behind].is_string(), "{queue:#}");
        part(&queue["meanwhile"], "blocked", "read_settings", whole(&all));
    }
    let poll = &json("report p.json")["long_polls"][0];
    assert!(poll["task"] == "culprit" && poll["largest_part"]["function"] == "cli::explain::read_settings", "{poll:#}");
    assert!(text("report p.json").contains("culprit: blocked on std::thread::sleep in cli::explain::read_settings"));
}

fn a_woken_task_is_queued_behind_its_culprit() {
    #[profile]
    async fn victim(receiver: oneshot::Receiver<()>) {
        receiver.await.unwrap();
    }
    let (sender, receiver) = oneshot::channel();
    record(|| run!(one_thread(), victim(receiver), async { (sender.send(()), culprit().await).1 }));
    let all = explain("victim");
    let queue = part(&all, "queued", "victim", whole(&all));
    assert!(queue["behind"] == json!({"task": "culprit"}) && queue["note"].is_null(), "{queue:#}");
}

fn a_line_for_a_lock_leads_to_its_holder() {
    #[profile(shard = 3)]
    async fn refresh(cache: Arc<Mutex<()>>) {
        let _held = cache.lock().await;
        call_downstream().await;
    }
    #[profile(n)]
    async fn lookup(n: u32, cache: Arc<Mutex<()>>) {
        drop((cache.lock().await, black_box(n)));
    }
    let cache = Arc::new(Mutex::new(()));
    record(|| {
        run!(one_thread(), refresh(cache.clone()), lookup(0, cache.clone()), lookup(1, cache.clone()), lookup(2, cache))
    });
    for (n, waker) in [(0, "refresh"), (2, "lookup")] {
        let all = explain(&format!("lookup --where n={n}"));
        let wait = part(&all, "awaiting", "lookup", whole(&all));
        let holder = &wait["meanwhile"];
        assert!(wait["woken_by"]["task"] == waker && wait["call"].as_str().unwrap().contains("Mutex"), "{wait:#}");
        assert_eq!(
            [&holder["task"], &holder["fields"]["shard"], &holder["tasks_between"]],
            [&json!("refresh"), &json!(3), &json!(n)]
        );
        part(holder, "awaiting", "call_downstream", whole(&all));
    }
}

fn a_join_is_held_up_by_its_last_branch() {
    #[profile]
    async fn tick() {
        for _ in 0..10 {
            tokio::time::sleep(CAUSE / 30).await;
        }
    }
    #[profile]
    async fn both() {
        tokio::select! {
            _ = async { tokio::join!(tick(), task!("slow").wrap(call_downstream())) } => {}
            () = tokio::time::sleep(1000 * CAUSE) => {}
        }
    }
    record(|| run!(one_thread(), both()));
    for name in ["both", "slow"] {
        let all = explain(name);
        part(&all, "awaiting", "call_downstream", whole(&all));
    }
    assert_eq!(explain("tick")["parts"][0]["function"], "cli::explain::a_join_is_held_up_by_its_last_branch::tick");
    let mut children =
        Vec::from_iter(explain("both")["children"].as_array().unwrap().iter().map(|it| it["name"].to_string()));
    children.sort();
    assert_eq!(children, ["\"slow\"", "\"tick\""]);
}

fn a_timeout_and_a_heartbeat_take_no_blame() {
    async fn hang() {
        tokio::time::sleep(1000 * CAUSE).await;
    }
    async fn heartbeat() {
        loop {
            tokio::time::sleep(CAUSE / 7).await;
        }
    }
    #[profile]
    async fn cut_short() {
        _ = tokio::time::timeout(3 * CAUSE, async { (call_downstream().await, hang().await) }).await;
    }
    #[profile]
    async fn beating() {
        tokio::select! {
            _ = async { (call_downstream().await, offload().await) } => {}
            () = heartbeat() => {}
        }
    }
    record(|| run!(one_thread(), cut_short(), beating()));
    let all = explain("cut_short");
    part(&all, "awaiting", "call_downstream", whole(&all) / 2);
    assert_eq!(part(&all, "awaiting", "hang", whole(&all) - CAUSE)["note"], "timed-out");
    let all = explain("beating");
    part(&all, "awaiting", "call_downstream", whole(&all) - CAUSE);
    part(&all, "awaiting", "offload", whole(&all) - CAUSE);
    let places = json("report p.json")["awaits"].to_string();
    assert!(
        places.contains("::offload") && !places.contains("::heartbeat") && !places.contains("select.rs"),
        "{places}"
    );
}

fn all_waits_for_a_consumer_are_followed_unless_it_is_no_task() {
    async fn produce(sender: mpsc::Sender<()>) {
        for _ in 0..7 {
            sender.send(()).await.unwrap();
        }
    }
    async fn consume(mut receiver: mpsc::Receiver<()>) {
        while receiver.recv().await.is_some() {
            tokio::time::sleep(CAUSE / 5).await;
        }
    }
    let [(first, wrapped), (second, bare)] = [(); 2].map(|()| mpsc::channel(1));
    let (first, second) = (task!("first").wrap(produce(first)), task!("second").wrap(produce(second)));
    record(|| {
        run!(one_thread(), first, task!("consumer").wrap(consume(wrapped)));
        run!(one_thread(), second, consume(bare));
    });
    let all = explain("first");
    part(&part(&all, "awaiting", "produce", whole(&all))["meanwhile"], "awaiting", "consume", whole(&all));
    let all = explain("second");
    let wait = part(&all, "awaiting", "produce", whole(&all));
    assert!(wait["note"] == "waker-is-no-task" && wait["meanwhile"].is_null(), "{wait:#}");
    assert!(wait["woken_in"]["function"].as_str().unwrap().ends_with("consume"), "{wait:#}");
}

fn a_timer_behind_futures_that_are_no_tasks_is_in_doubt() {
    let nap = task!("nap").wrap(async { tokio::time::sleep(Duration::from_millis(50)).await });
    record(|| run!(one_thread(), nap, async { compute() }));
    let wait = &explain("nap")["parts"][0];
    assert!(
        wait["note"] == "worker-busy" && wait["meanwhile"]["parts"][0]["function"] == "cli::explain::compute",
        "{wait:#}"
    );
}

fn without_samples_a_state_is_not_claimed() {
    profiler::start(Config::default().sampling(profiler::Sampling::Off).capacity(64 << 10)).unwrap();
    (0..100_000).for_each(|_| drop(span!("job")));
    profiler::stop().unwrap().save("p.json").unwrap();
    let text = text("explain p.json job");
    assert!(text.contains("running or blocked in job") && text.contains("Losses and warnings"), "{text}");
}

fn waits_for_other_tasks_lead_to_those() {
    #[profile]
    async fn spawner() {
        tokio::spawn(task!("child").wrap(call_downstream())).await.unwrap();
    }
    #[profile]
    async fn gatherer() {
        FuturesUnordered::from_iter((0..3).map(|_| task!("child").wrap(call_downstream()))).count().await;
    }
    record(|| run!(one_thread(), spawner(), gatherer()));
    for name in ["spawner", "gatherer"] {
        let all = explain(name);
        let wait = part(&all, "awaiting", name, whole(&all));
        assert_eq!(wait["woken_by"], json!({"task": "child"}));
        part(&wait["meanwhile"], "awaiting", "call_downstream", whole(&all));
    }
}

fn a_cancelled_and_a_pending_task_say_so() {
    async fn hang(receiver: oneshot::Receiver<()>) {
        _ = receiver.await;
    }
    let (runtime, [(_a, first), (_b, second)]) = (one_thread(), [(); 2].map(|()| oneshot::channel()));
    record(|| {
        runtime.spawn(task!("stuck").wrap(hang(first)));
        run!(&runtime, async { _ = tokio::time::timeout(CAUSE, task!("given up").wrap(hang(second))).await });
    });
    let stuck = explain("stuck");
    assert!(stuck["unfinished"] == true && part(&stuck, "awaiting", "hang", whole(&stuck))["note"] == "pending");
    let given_up = crate::here(crate::PROFILER).args(["explain", "p.json", "given up", "--json"]).run();
    let given_up = serde_json::from_str(&given_up.assert_success().stdout).unwrap();
    assert_eq!(part(&given_up, "awaiting", "hang", whole(&given_up))["note"], "cancelled");
    assert_eq!(columns(&json("report p.json")["awaits"], &["count", "pending"]), json!([[3, 1]]));
}

fn a_span_has_its_children_and_its_lock_holder() {
    #[inline(never)]
    fn take_turn(lock: &profiler::locks::Mutex<()>) {
        drop(lock.lock());
    }
    fn has_begun(span: &str) -> bool {
        let mut json = Vec::new();
        profiler::snapshot().unwrap().write_json(&mut json).unwrap();
        !support::ProfileFile::from_bytes(&json).markers(span).is_empty()
    }
    let (lock, is_held) = (profiler::locks::Mutex::new(()), std::sync::Barrier::new(2));
    record(|| {
        std::thread::scope(|scope| {
            let (_job, parse) = (span!("job"), span!("parse", file = "a.txt"));
            (0..3).for_each(|_| drop(span!("token")));
            compute();
            drop(parse);
            let hold = || {
                let _held = (lock.lock(), is_held.wait(), span!("elsewhere"));
                // However late the other thread comes to the lock, it then waits for all of the planted time.
                while !has_begun("Mutex wait") {}
                read_settings();
            };
            std::thread::Builder::new().name("holder".into()).spawn_scoped(scope, hold).unwrap();
            is_held.wait();
            take_turn(&lock);
        });
    });
    let all = explain("job");
    let blocked = Duration::from_secs_f64(ms(&all["children"][1]) / 1e3);
    part(&all, "running", "compute", whole(&all) - blocked);
    let holder = &part(&all, "blocked", "take_turn", blocked)["meanwhile"];
    assert_eq!(holder["thread"], "holder");
    part(holder, "blocked", "read_settings", blocked);
    assert_eq!(columns(&all["children"], &["name", "count"]), json!([["parse", 1], ["Mutex wait", 1]]));
    assert_eq!(all["children"][0]["fields"], json!({"file": "a.txt"}));
    assert_eq!(columns(&all["children"][0]["children"], &["name", "count"]), json!([["token", 3]]));
}

fn tracing_spans_are_explained_in_a_task_and_without_one() {
    async fn handle(id: u32) {
        async { (drop(span!("step")), read_settings()) }.instrument(info_span!("load", id)).await;
        call_downstream().instrument(info_span!("fetch")).await;
    }
    tracing_subscriber::registry().with(TracingLayer::new()).init();
    record(|| {
        run!(one_thread(), task!("task").wrap(handle(1).instrument(info_span!("request"))));
        run!(one_thread(), handle(2).instrument(info_span!("request")));
        run!(one_thread(), task!("task").wrap(handle(3)).instrument(info_span!("request")));
    });
    for (id, awaited_in) in [(1, "call_downstream"), (2, "fetch"), (3, "call_downstream")] {
        let all = explain(&format!("request --where id={id}"));
        let rest = whole(&all) - CAUSE;
        part(&all, "blocked", "read_settings", rest);
        assert_eq!(part(&all, "awaiting", awaited_in, rest)["note"] == "no-task", id == 2);
        let spans = if id == 3 { &all["children"][0]["children"] } else { &all["children"] };
        assert_eq!(columns(spans, &["name"]), json!([["load"], ["fetch"]]));
        assert!(id != 1 || spans[0]["children"][0]["name"] == "step", "{spans:#}");
    }
}

fn record_requests() {
    async fn request(n: u32) {
        match n {
            100 | 200 => call_downstream().await,
            250 => (read_settings(), read_settings()).0,
            _ => tokio::task::yield_now().await,
        }
    }
    let runtime = one_thread();
    record(|| (0..300).for_each(|n| run!(&runtime, task!("request", n, odd = n % 2 == 1).wrap(request(n)))));
}

fn the_tail_and_the_other_reasons_stand_out() {
    record_requests();
    let all = explain("request");
    let other = &all["others"][0];
    assert!(all["count"] == 300 && all["fields"]["n"] == 250 && all["parts"][0]["state"] == "blocked", "{all:#}");
    assert!(other["count"] == 2 && other["largest_part"]["function"] == "cli::explain::call_downstream", "{all:#}");
    assert_eq!(explain("request --where odd=true --where n=7")["count"], 1);

    let both = json("explain p.json request --tail");
    let (tail, median) = (&both["tail"], &both["median"]);
    assert!(tail["count"] == 3 && median["duration_ms"].as_f64().unwrap() < 100.0, "{both:#}");
    let mut states = Vec::from_iter(
        tail["parts"].as_array().unwrap()[..2].iter().map(|part| (part["state"].to_string(), ms(part) > 180.0)),
    );
    states.sort();
    assert_eq!(states, [("\"awaiting\"".into(), true), ("\"blocked\"".into(), true)]);
    assert!(text("explain p.json request --tail").contains("the slowest 3 of 300"));
}

fn merged_and_scrubbed_files_are_explained_too() {
    record_requests();
    let before = explain("request --where n=100");
    text("merge p.json p.json -o twice.json");
    text("scrub twice.json -o p.json");
    let after = explain("request --where n=100");
    assert!(after["count"] == 2 && after["parts"][0]["woken_by"] == json!({"driver": "timer"}), "{after:#}");
    assert!((ms(&after["parts"][0]) - ms(&before["parts"][0])).abs() < 0.001);
    // The waits of tasks are no part of the threads' time.
    let report = json("report p.json --time wall");
    assert!(
        report["total_ms"].as_f64().unwrap()
            <= 1.01 * report["threads"].as_f64().unwrap() * report["duration_ms"].as_f64().unwrap()
    );
    assert!(!text("convert p.json --to folded --time wall -o -").contains("[awaiting]"));
}

fn wrong_names_and_conditions_are_named() {
    record(|| {
        profiler::marker!("instant");
        drop(span!("query", rows = 3));
    });
    fails("explain p.json instant", 1, "no span or task is named instant; there are query");
    fails("explain p.json query --where row=3", 1, "no span or task has the field row; there are rows");
    fails("explain p.json query --where rows=4", 1, "no interval named query has rows=4 (seen: 3)");
    fails("explain p.json query --tail", 1, "there is only one such interval");
    fails("explain p.json query --where rows", 2, "expected KEY=VALUE");
    assert_eq!(explain("query --where rows=3")["fields"], json!({"rows": 3}));
}
