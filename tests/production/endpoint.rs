//! What the endpoint answers, to the real `go tool pprof` and to scrapers.

use std::hint::black_box;
use std::time::{Duration, Instant};

use profiler::{Config, PprofService, Sampling, marker, task};
use support::ProfileFile;
use support::process::with_background;

use crate::pprof::{Pprof, gunzip};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        go_tool_pprof_reads_each_profile,
        totals_outlast_the_ring_and_seconds_give_their_change,
        requests_may_overlap,
        the_last_seconds_come_as_a_timeline,
        what_is_not_sampled_is_an_error,
        a_router_can_mount_it_before_or_during_a_recording,
    ]
}

pub fn listening() -> Config {
    Config::production().listen("127.0.0.1:0")
}

#[inline(never)]
fn allocate_big() -> Vec<u8> {
    black_box(Vec::with_capacity(64 << 20))
}

#[inline(never)]
async fn wait_for_ever() {
    std::future::pending::<()>().await;
}

#[inline(never)]
fn wait_for_lock() {
    static LOCK: profiler::locks::Mutex<()> = profiler::locks::Mutex::new(());
    std::mem::forget(LOCK.lock());
    drop(black_box(LOCK.lock()));
}

fn go_tool_pprof_reads_each_profile() {
    start(listening().listen_token("sesame"));
    let (_block, runtime, (_wake, woken)) = (allocate_big(), runtime(), tokio::sync::oneshot::channel::<()>());
    runtime.spawn(task!("parked").wrap(async { (woken.await, wait_for_ever().await) }));
    spawn("locker", wait_for_lock);
    let url = format!("http://me:sesame@127.0.0.1:{}", port());
    let cpu = with_background(1, |_, _| _ = spin(MS), || go_pprof(&format!("-top -seconds 1 {url}")));
    assert!(cpu.assert_success().stdout.contains("tools::spin") && cpu.stdout.contains("Type: cpu"), "{cpu}");
    for (path, kind, function) in [
        ("heap", "inuse_space", "allocate_big"),
        ("allocs", "alloc_space", "allocate_big"),
        ("mutex", "delay", "wait_for_lock"),
        ("block", "delay", "parked"),
        ("goroutine", "goroutine", "parked"),
        ("wall?seconds=1", "wall", "wait_for_lock"),
    ] {
        let top = go_pprof(&format!("-top {url}/debug/pprof/{path}"));
        assert!(
            top.assert_success().stdout.contains(&format!("Type: {kind}\n")) && top.stdout.contains(function),
            "{top}"
        );
    }
    let unknown = go_pprof(&format!("-top {url}/debug/pprof/threadcreate"));
    assert!(!unknown.status.success() && unknown.stderr.contains("Unknown profile"), "{unknown}");
}

fn totals_outlast_the_ring_and_seconds_give_their_change() {
    start(listening().capacity(1 << 20));
    let big = |profile: Pprof| {
        ["alloc_objects", "inuse_objects"].map(|it| profile.sum(it, |sample| sample.has("allocate_big")))
    };
    let first = allocate_big();
    drop(allocate_big());
    let reply = get("allocs");
    assert!(
        reply.head.contains("application/octet-stream") && !reply.head.contains("content-encoding"),
        "{}",
        reply.head
    );
    assert_eq!(big(reply.pprof()), [2.0, 1.0]);
    // This is the lap that Alloy's subtraction must survive.
    (0..200_000).for_each(|_| marker!("filler"));
    assert_eq!(big(get("heap").pprof()), [2.0, 1.0]);

    let empty = get("mutex").pprof();
    assert_eq!((empty.types, empty.samples.len()), (vec!["contentions:count".into(), "delay:nanoseconds".into()], 0));
    assert!(String::from_utf8_lossy(&gunzip(&get("mutex").body)).contains("the feature `locks`"));

    // On a busy machine the query's time may be nearly over before the test can act, and it asks again for longer.
    let begin_query = |seconds: u64| {
        let (asked, change) = (Instant::now(), ask(&format!("heap?seconds={seconds}")));
        // The worker takes queries in order, so the first has begun once two later ones are answered.
        let _ = (get("goroutine"), get("mutex"));
        (asked.elapsed() < Duration::from_secs(seconds) / 2).then_some(change)
    };
    let change = [3, 12, 48].into_iter().find_map(begin_query).unwrap();
    drop((first, allocate_big()));
    assert_eq!(big(Reply::read(change).pprof()), [1.0, -1.0]);
    assert_eq!(big(get("allocs").pprof()), [3.0, 0.0]);
}

fn requests_may_overlap() {
    start(listening().window(Duration::from_millis(300)).window_folder(FOLDER));
    spawn("sleeper", || std::thread::sleep(NEVER));
    let_a_window_pass();
    let seconds = [2.0, 0.5, 1.0, 1.0];
    for (stream, seconds) in seconds.map(|seconds| ask(&format!("wall?seconds={seconds}"))).into_iter().zip(seconds) {
        let profile = Reply::read(stream).pprof();
        assert!(profile.duration as f64 >= 0.9 * seconds * 1e9, "{} for {seconds}", profile.duration);
        let slept = profile.sum("wall", |sample| sample.label("thread") == Some("sleeper"));
        assert_near("the sleeper", slept, profile.duration as f64, 0.02);
    }
}

fn the_last_seconds_come_as_a_timeline() {
    start(listening());
    marker!("old");
    assert_eq!(get("profile?seconds=1").status, 200);
    marker!("new");
    let names = |path| {
        let file = ProfileFile::from_bytes(&gunzip(&get(path).body));
        ["old", "new"].map(|name| file.markers(name).len())
    };
    assert_eq!(names("firefox?seconds=0.9")[0], 0);
    // The answer does not wait for those five minutes.
    assert_eq!(names("firefox?seconds=300"), [1, 1]);
}

fn what_is_not_sampled_is_an_error() {
    for (sampling, path, cause) in [(Sampling::Cpu, "wall", "Sampling::Wall"), (Sampling::Off, "profile", "no samples")]
    {
        start(listening().sampling(sampling));
        let reply = get(path);
        assert!(reply.status == 500 && reply.text().contains(cause), "{}", reply.text());
        assert_eq!(get("heap").status, 200);
        stop();
    }
}

fn a_router_can_mount_it_before_or_during_a_recording() {
    start(Config::production());
    let _block = allocate_big();
    assert_eq!(our_thread("window"), None);
    let app = axum::Router::new()
        .nest_service("/admin/pprof", PprofService::with_token("sesame"))
        .nest_service("/locked", PprofService::with_token(""));
    let runtime = runtime();
    let port = serve(&runtime, app);
    let get =
        |path: &str, token| Reply::read(send(port, path, &format!("Host: a\r\nAuthorization: Bearer {token}\r\n")));
    let blocks = || get("GET /admin/pprof/allocs", "sesame").pprof().sum("alloc_objects", |it| it.has("allocate_big"));
    assert_eq!(
        (blocks(), get("GET /admin/pprof/heap", "other").status, get("GET /locked/heap", "").status),
        (1.0, 401, 401)
    );
    assert!(get("GET /admin/pprof", "sesame").text().contains("goroutine"));
    stop();
    assert_eq!(get("GET /admin/pprof/heap", "sesame").status, 503);
    start(Config::production());
    assert_eq!(blocks(), 0.0);
}
