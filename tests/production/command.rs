//! The command on windows, and on an endpoint's URL.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::hint::black_box;
use std::io::Write;
use std::time::{Duration, SystemTime};

use profiler::{scope, task};
use serde_json::Value;
use support::{Child, ProfileFile};

use crate::endpoint::listening;
use crate::pprof::{Pprof, gunzip, sum};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        report_diff_and_convert_read_a_range_of_windows,
        a_stored_window_opens,
        the_memory_of_windows_is_read,
        bad_windows_and_ranges_name_their_cause,
        report_explain_and_open_take_a_url,
        a_wait_that_the_sampler_misses_is_not_explained_as_running,
    ]
}

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/window-1.pb.gz");

#[track_caller]
fn json(arguments: &str) -> Value {
    serde_json::from_str(&command(&format!("{arguments} --json")).assert_success().stdout).unwrap()
}

#[track_caller]
fn fails(arguments: &str, code: i32, cause: &str) -> String {
    let ending = command(arguments);
    assert!(ending.assert_code(code).stderr.contains(cause), "{arguments}: {ending}");
    ending.stderr
}

#[inline(never)]
fn early_work() {
    scope!("[blocked]", route = "/early");
    black_box(spin(300.0 * MS));
}

#[inline(never)]
fn late_work() {
    black_box(spin(300.0 * MS));
}

fn report_diff_and_convert_read_a_range_of_windows() {
    static LOCK: profiler::locks::Mutex<()> = profiler::locks::Mutex::new(());
    start(short_windows());
    early_work();
    let _guard = (LOCK.lock(), LOCK.try_lock_for(Duration::from_millis(5)));
    runtime().block_on(task!("nap").wrap(async { tokio::time::sleep(Duration::from_millis(5)).await }));
    let_a_window_pass();
    let middle = humantime::format_rfc3339_nanos(SystemTime::now());
    let_a_window_pass();
    late_work();
    stop();

    let windows = windows_in(FOLDER);
    let [all, early, late] = ["", &format!("@..{middle}"), &format!("@{middle}")]
        .map(|range| json(&format!("report {FOLDER}{range} --full")));
    assert_near("CPU", all["cpu_ms"].as_f64().unwrap() * MS, sum(&windows, "cpu", |_| true), 1e-9);
    let wall = ["cpu_ms", "blocked_ms", "waiting_for_cpu_ms", "stopped_ms"].map(|key| all[key].as_f64().unwrap());
    assert_near("wall", wall.iter().sum::<f64>() * MS, sum(&windows, "wall", |_| true), 1e-9);
    let count = |report: &Value| report["windows"]["count"].as_u64().unwrap() as usize;
    assert_eq!([count(&all), count(&early) + count(&late), count(&json("report windows@1h..0"))], [windows.len(); 3]);
    let has = |report: &Value| {
        ["early_work", "\"/early\"", "late_work"].map(|name| report["tree"].to_string().contains(name))
    };
    assert_eq!([has(&early), has(&late)], [[true, true, false], [false, false, true]]);
    assert!(all["waits"] == Value::Array(vec![]) && all["windows"]["lock_waits"][0]["count"] == 1, "{all}");
    assert!(command("report windows").assert_success().stdout.contains("Waits of tasks"));

    let diff = json(&format!("diff {FOLDER}@..{middle} {FOLDER}@{middle}"));
    let covered = |report: &Value| report["windows"]["covered_ms"].as_f64().unwrap();
    let scaled = early["cpu_ms"].as_f64().unwrap() * covered(&late) / covered(&early);
    assert_near("the baseline", diff["total"]["before_ms"].as_f64().unwrap(), scaled, 1e-4);
    let folded = command(&format!("convert {FOLDER}@{middle} --to folded")).assert_success().stdout.clone();
    assert!(folded.contains("late_work") && !folded.contains("early_work"), "{folded}");
    command("convert windows --to pprof").assert_success();
    let converted = Pprof::from_gzip(&fs::read("profile.pb.gz").unwrap());
    assert_eq!(converted.sum("cpu", |it| it.has("late_work")), sum(&windows, "cpu", |it| it.has("late_work")));
    let files = Vec::from_iter(window_files(FOLDER).iter().map(|path| path.display().to_string()));
    assert!(go_pprof(&format!("-top {}", files.join(" "))).assert_success().stdout.contains("late_work"));
}

fn a_stored_window_opens() {
    let (report, stored) = (json(&format!("report {STORED} --full")), Pprof::from_gzip(&fs::read(STORED).unwrap()));
    assert_near("CPU", report["cpu_ms"].as_f64().unwrap() * MS, stored.sum("cpu", |_| true), 1e-9);
    assert_near(
        "blocked",
        report["blocked_ms"].as_f64().unwrap() * MS,
        stored.sum("wall", |it| it.functions[0] == "[blocked]"),
        1e-9,
    );
    assert!(
        report["tree"].to_string().contains("service::")
            && report["windows"]["task_waits"][0]["count"].as_u64() > Some(0)
    );
}

fn the_memory_of_windows_is_read() {
    /// It samples every allocation.
    static ALLOCATOR: profiler::Allocator = profiler::Allocator::new(System).sample_every(0);
    #[inline(never)]
    fn keep_one_of_three() {
        let layout = Layout::new::<[u8; 1000]>();
        // SAFETY: the layout is not empty, and the blocks that are freed were allocated with it.
        unsafe {
            black_box([(); 3].map(|()| ALLOCATOR.alloc(layout)))[1..]
                .iter()
                .for_each(|&it| ALLOCATOR.dealloc(it, layout))
        };
    }
    start(short_windows());
    for _ in 0..2 {
        keep_one_of_three();
        let_a_window_pass();
    }
    stop();
    // Each window has what is in use again, which must not add up.
    let bytes =
        |kind| json(&format!("report {FOLDER} --memory {kind} --focus keep_one_of_three"))["total_bytes"].take();
    assert_eq!([bytes("allocated"), bytes("retained")], [6000.0, 2000.0]);
    fails(&format!("report {FOLDER} --from 1s"), 2, "FOLDER@FROM..TO");

    // Another process takes over, and the heap of this one is gone.
    Child::scenario(|| {
        start(short_windows());
        keep_one_of_three();
        stop();
    })
    .current_dir(std::env::current_dir().unwrap())
    .run()
    .assert_success();
    assert_eq!([bytes("allocated"), bytes("retained")], [9000.0, 1000.0]);
}

fn bad_windows_and_ranges_name_their_cause() {
    fs::create_dir(FOLDER).unwrap();
    fails("report windows", 1, "has no windows");
    fs::copy(STORED, "windows/window-20270101T000000.000000Z-1.pb.gz").unwrap();
    fails("report windows@yesterday", 2, "10min");
    fails("report windows@5min..10min", 2, "earlier time first");
    fails("report windows@..2020-01-01T00:00", 1, "the folder has 2027-01-01T");
    fails("explain windows request", 1, "only sums");

    let (stored, cut) = (fs::read(STORED).unwrap(), "windows/window-20270101T000010.000000Z-1.pb.gz");
    fs::write(cut, &stored[..stored.len() / 2]).unwrap();
    fails(&format!("report {cut}"), 1, "gzip");
    fails("report windows", 0, "Leaving out windows/window-20270101T000010");
    // One more sample, with a location or a label that is not there.
    let at_no_location: &[u8] = &[0x12, 4, 0x08, 0xff, 0xff, 0x7f];
    let with_no_text: &[u8] = &[0x12, 6, 0x1a, 4, 0x10, 0xff, 0xff, 0x7f];
    for (sample, cause) in [(at_no_location, "a location that it lacks"), (with_no_text, "a string that it lacks")] {
        let mut damaged = flate2::write::GzEncoder::new(fs::File::create(cut).unwrap(), Default::default());
        damaged.write_all(&[&gunzip(&stored), sample].concat()).unwrap();
        damaged.finish().unwrap();
        fails("report windows", 0, cause);
    }
    command("convert windows --to pprof").assert_success();
    fails("report profile.pb.gz", 1, "go tool pprof");
}

fn report_explain_and_open_take_a_url() {
    start(listening().listen_token("sesame"));
    fs::write("token", "sesame\n").unwrap();
    let (plain, with_token) = (format!("http://127.0.0.1:{}", port()), format!("http://:sesame@localhost:{}", port()));
    {
        scope!("request");
        late_work();
    }
    assert!(json(&format!("report {with_token}?seconds=300"))["tree"].to_string().contains("late_work"));
    let explained = json(&format!("explain {plain}/debug/pprof/?seconds=300 request --token-file token"));
    assert!(explained["duration_ms"].as_f64() > Some(299.0), "{explained}");
    fails(&format!("report {plain}"), 1, "--token-file");
    fails(&format!("report localhost:{}", port()), 1, "http://");
    let recent = json(&format!("report {with_token}?seconds=0.001"))["losses"].to_string();
    assert!(!recent.contains("overwritten"), "{recent}");
    assert!(!fails(&format!("report {with_token}?seconds=999"), 1, "at most 300").contains("sesame"));

    let open = Child::program(env!("CARGO_BIN_EXE_profiler")).args([
        "open",
        "--no-open",
        &format!("{with_token}?seconds=300"),
    ]);
    let mut open = open.spawn();
    let url = open.wait_for_line("https://profiler.firefox.com/from-url/http%3A%2F%2F127.0.0.1%3A");
    let (port, path) = url.split('/').next().unwrap().split_once("%2F").unwrap();
    let reply =
        Reply::read(send(port.parse().unwrap(), &format!("GET /{}", path.replace("%2F", "/")), "Host: localhost\r\n"));
    assert_eq!(ProfileFile::from_bytes(&reply.body).markers("request").len(), 1);
}

/// The snapshots use up the sampler's budget, so most threads end before it looks for new ones again.
fn a_wait_that_the_sampler_misses_is_not_explained_as_running() {
    start(profiler::Config::production().output("p.json"));
    for number in 0..8 {
        let request = move || {
            scope!("request", number);
            std::thread::sleep(Duration::from_millis(70));
        };
        (0..20).for_each(|_| drop(profiler::snapshot()));
        spawn("worker", request).join().unwrap();
    }
    stop();
    for number in 0..8 {
        let explained = json(&format!("explain p.json request --where number={number}"));
        let is_blocked = |part: &&Value| part["state"] == "blocked" || part["note"] == "no-samples";
        let parts = explained["parts"].as_array().unwrap().iter().filter(is_blocked);
        assert!(parts.map(|part| part["ms"].as_f64().unwrap()).sum::<f64>() > 35.0, "{explained}");
    }
}
