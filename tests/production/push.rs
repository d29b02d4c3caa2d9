//! What reaches a store, and what a failing one does to the program. The store is in the test's own process.

use std::collections::BTreeSet;
use std::fs;
use std::hint::black_box;
use std::time::Duration;

use profiler::{Config, scope, task};
use support::{Child, Ending, Running};

use crate::pprof::{gunzip, sum};
use crate::store::{Fault, Store};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        each_kind_arrives_with_its_type_and_labels,
        retries_lose_nothing_and_count_nothing_twice => mostly_waits,
        a_store_that_says_nothing_is_tried_again => mostly_waits,
        what_is_refused_for_good_is_counted_and_not_tried_again,
        a_failing_store_does_not_hold_the_exit => mostly_waits,
        a_huge_window_is_shrunk_to_the_limits,
        tls_needs_a_certificate_that_is_trusted,
    ]
}

const PASSWORD: &str = "hunter2";
/// `me:hunter2`.
const IN_BASE64: &str = "bWU6aHVudGVyMg==";

fn answer(text: &str) -> Fault {
    Fault::Answer(text.to_owned())
}

/// Spins, says how much, and exits when its input ends.
fn service(url: &str) -> Child {
    let child = Child::scenario(|| {
        assert!(profiler::start_from_env().unwrap());
        println!("spun {}", spin(300.0 * MS));
        std::io::stdin().read_line(&mut String::new()).unwrap();
    });
    let child = child.env("PROFILER_PRESET", "production").env("PROFILER_WINDOW", "30min");
    child.env("PROFILER_PUSH", url.replace("://", &format!("://me:{PASSWORD}@")))
}

#[track_caller]
fn assert_no_credentials(ending: &Ending) {
    let files = [ending.dir(), ending.dir().join(FOLDER)].into_iter().flat_map(fs::read_dir).flatten();
    let contents = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
    let texts = contents.map(|bytes| String::from_utf8_lossy(&gunzip(&bytes)).into_owned());
    for text in texts.chain([ending.to_string()]) {
        assert!(!text.contains(PASSWORD) && !text.contains(IN_BASE64), "{ending}");
    }
}

fn each_kind_arrives_with_its_type_and_labels() {
    static LOCK: profiler::locks::Mutex<()> = profiler::locks::Mutex::new(());
    let store = Store::start();
    let config = Config::production().window(NEVER).push(format!("{}/base/", store.url)).push_tenant("team");
    start(config.push_user("me").push_password(PASSWORD).service("shop").labels([("region", "eu \"west\"")]));
    let (_block, runtime, (_wake, woken)) =
        (black_box(vec![0_u8; 64 << 20]), runtime(), tokio::sync::oneshot::channel::<()>());
    runtime.spawn(task!("parked").wrap(woken));
    let _guard = LOCK.lock();
    assert!(LOCK.try_lock_for(Duration::from_millis(1)).is_none());
    spin(300.0 * MS);
    stop();

    let mut ids = BTreeSet::new();
    for (number, pushed) in store.state().accepted.iter().enumerate() {
        let labels = ["service_name", "region", "__delta__"].map(|name| pushed.labels[name].as_str());
        assert_eq!((labels, pushed.id.len()), (["shop", "eu \"west\"", "false"], 36));
        let (name, profile) = (&pushed.labels["__name__"], &pushed.profile);
        ids.extend(profile.types.iter().map(|kind| format!("{name}:{kind}:{}", profile.period_type)));
        let keys = profile.samples.iter().flat_map(|sample| sample.labels.keys());
        assert!(BTreeSet::from_iter(keys).iter().all(|key| ["thread", "span_name"].contains(&key.as_str())));
        fs::write(format!("{number}.pb"), &pushed.bytes).unwrap();
        let top = go_pprof(&format!("-top -nodefraction 0 {number}.pb"));
        assert!(top.assert_success().stdout.contains("100% of"), "{top}");
    }
    let expected = [
        "block:contentions:count:contentions:count",
        "block:delay:nanoseconds:contentions:count",
        "goroutine:goroutine:count:goroutine:count",
        "memory:alloc_objects:count:space:bytes",
        "memory:alloc_space:bytes:space:bytes",
        "memory:inuse_objects:count:space:bytes",
        "memory:inuse_space:bytes:space:bytes",
        "mutex:contentions:count:contentions:count",
        "mutex:delay:nanoseconds:contentions:count",
        "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
        "wall:wall:nanoseconds:wall:nanoseconds",
    ];
    assert_eq!(Vec::from_iter(ids), expected);
    for head in &store.state().heads {
        let parts = ["POST /base/push.v1", &format!("authorization: Basic {IN_BASE64}\r"), "x-scope-orgid: team\r"];
        assert!(parts.iter().all(|part| head.contains(part)), "{head}");
    }
}

/// Records until the store has taken a profile after each of `faults`, and compares it with the CPU clock.
fn push_through(faults: Vec<Fault>) {
    let store = Store::start();
    start(short_windows().window(Duration::from_millis(500)).push(&store.url));
    let before = process_cpu_time();
    spin(1000.0 * MS);
    for fault in faults {
        store.state().faults.push_back(fault);
        wait_until("the store has failed", || store.state().faults.is_empty());
        let accepted = store.state().accepted.len();
        wait_until("it has taken the next", || store.state().accepted.len() > accepted);
    }
    // A push is counted once its answer has arrived. `stop` would wait only briefly for those that have piled up.
    wait_until("a push is counted", || profiler::status().pushed() > 0);
    let windows = window_files(FOLDER).len();
    wait_until("the store has caught up", || store.profiles("wall").len() >= windows);
    assert_eq!(profiler::status().pushes_given_up(), 0);
    let used = process_cpu_time() - before;
    stop();
    let (pushed, saved) = (store.profiles("process_cpu"), windows_in(FOLDER));
    assert_near("the store", sum(&pushed, "cpu", |_| true), used, 0.02);
    assert_eq!(sum(&pushed, "cpu", |_| true), sum(&saved, "cpu", |_| true));
}

fn retries_lose_nothing_and_count_nothing_twice() {
    let statuses = ["408 Late", "429 Slow down\r\nRetry-After: 1", "500 Broken", "503 Down\r\nRetry-After: junk"];
    push_through([&statuses.map(answer)[..], &[Fault::Hangup, Fault::Junk, Fault::EndlessBody]].concat());
}

fn a_store_that_says_nothing_is_tried_again() {
    push_through(vec![Fault::Silence]);
}

fn what_is_refused_for_good_is_counted_and_not_tried_again() {
    let (store, elsewhere) = (Store::start(), Store::start());
    let redirect = format!("307 Moved\r\nLocation: {}/push.v1.PusherService/Push", elsewhere.url);
    store.state().faults.extend(["400 No", "401 Who", &redirect, "200 OK\r\nContent-Type: text/html"].map(answer));
    let child = Child::scenario(|| {
        assert!(profiler::start_from_env().unwrap());
        wait_until("the store has taken some", || profiler::status().pushed() > 0);
        println!(
            "given up: {}, {:?}",
            profiler::status().pushes_given_up(),
            (profiler::status(), Config::default().with_env())
        );
    });
    let child = child.env("PROFILER_PUSH", store.url.replace("://", &format!("://me:{PASSWORD}@")));
    let child = child
        .env("PROFILER_PUSH_USER", "me")
        .env("PROFILER_PUSH_PASSWORD", PASSWORD)
        .env("PROFILER_LISTEN_TOKEN", PASSWORD);
    let ending = child
        .env("PROFILER_WINDOW", "100ms")
        .env("PROFILER_WINDOW_FOLDER", FOLDER)
        .env("PROFILER_OUTPUT", "p.json.gz")
        .run();
    assert!(ending.assert_success().stdout.starts_with("given up: 4,"), "{ending}");
    for cause in ["400 Bad Request", "the password", "redirects are not followed", "a web page", "profiler: 4 of "] {
        assert!(ending.stderr.contains(cause), "{cause}: {ending}");
    }
    assert_no_credentials(&ending);
    let state = store.state();
    assert_eq!((state.heads.len() - state.accepted.len(), elsewhere.state().heads.len()), (4, 0));
}

fn a_failing_store_does_not_hold_the_exit() {
    // Its retries would take minutes, and a child has one.
    for (fault, cause) in [(Fault::Silence, "did not answer"), (answer("503 Down\r\nRetry-After: 600"), "503")] {
        let store = Store::start();
        store.state().lasting = Some(fault);
        let ending = service(&store.url).run();
        assert!(
            ending.assert_success().stderr.contains("were not pushed") && ending.stderr.contains(cause),
            "{ending}"
        );
        assert_no_credentials(&ending);
    }
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let ending = service(&format!("http://{closed}")).run();
    assert!(ending.assert_success().stderr.contains("refused"), "{ending}");
}

#[inline(never)]
fn deep(depth: u32) {
    if depth == 0 {
        drop(black_box(Vec::<u8>::with_capacity(64 << 20)))
    } else {
        deep(black_box(depth - 1))
    }
    black_box(());
}

fn a_huge_window_is_shrunk_to_the_limits() {
    const NAMES: usize = 17_000;
    let store = Store::start();
    start(Config::production().window(NEVER).stack_depth(4096).capacity(256 << 20).push(&store.url));
    for number in 0..NAMES {
        scope!(&format!("{number:0>100}"));
        deep(0);
    }
    (0..10).for_each(|_| deep(1500));
    stop();
    let memory = store.profiles("memory");
    assert_eq!(sum(&memory, "alloc_objects", |it| it.has("deep") && it.locations == 1000), 10.0);
    assert_near("all", sum(&memory, "alloc_space", |_| true), (NAMES + 10) as f64 * f64::from(64 << 20), 0.001);
    assert!(sum(&memory, "alloc_space", |sample| sample.has("[other stacks]")) > 0.0);
}

fn tls_needs_a_certificate_that_is_trusted() {
    for name in ["ours", "other"] {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        let about = "-subj /CN=store -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        run("openssl", &format!("req -x509 {key} {about} -keyout {name}.key -out {name}.pem")).assert_success();
    }
    let store = Store::start_with_tls("ours.pem", "ours.key");
    let trusting = |name: &str| -> Running {
        service(&store.url).env("SSL_CERT_FILE", std::path::absolute(name).unwrap()).env_remove("SSL_CERT_DIR").spawn()
    };
    let ending = trusting("other.pem").wait();
    assert!(ending.assert_success().stderr.contains("certificate") && store.state().heads.is_empty(), "{ending}");

    let mut child = trusting("ours.pem");
    let spun: f64 = child.wait_for_line("spun ").parse().unwrap();
    child.signal(libc::SIGTERM);
    child.wait_until("the last window", || store.profiles("process_cpu").pop());
    assert_near("the last window", sum(&store.profiles("process_cpu"), "cpu", |it| it.has("spin")), spun, 0.3);
    let state = store.state();
    assert!(state.heads[0].contains(IN_BASE64) && state.accepted[0].labels["service_name"].starts_with("production"));
}
