//! `trigger`: the moments around an event, saved in the background.

use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use profiler::{Config, Sampling, marker, trigger};
use support::{Child, ProfileFile};

use crate::tools::system::{self, Watch};
use crate::tools::{allocator, assert_work, case, files, read, scenario, start_and_work, wait_until, work};

const FOLDER: &str = "slow";
const NEVER: Duration = Duration::from_secs(3600);

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_trigger_is_saved_while_the_program_runs_on,
        without_a_folder_it_is_only_a_marker,
        the_file_holds_the_time_before_and_after_and_no_more,
        a_pending_trigger_is_saved_at_stop_exit_and_sigterm,
        a_large_window_is_not_held_in_memory_twice,
        a_large_window_is_saved_on_a_disk_that_has_room_only_for_the_file,
        triggers_within_the_gap_make_no_file,
        only_the_newest_files_are_kept,
        any_reason_gives_a_name_inside_the_folder,
        it_neither_allocates_nor_waits_in_a_signal_handler_or_under_a_lock,
        stats_say_how_much_time_the_buffer_holds,
    ]
}

fn config() -> Config {
    crate::tools::config().sampling(Sampling::Wall)
}

fn at_once() -> Config {
    config().trigger_folder(FOLDER).trigger_before(NEVER).trigger_after(Duration::ZERO).trigger_gap(Duration::ZERO)
}

pub fn trigger_files(folder: impl AsRef<Path>) -> Vec<String> {
    files(folder).into_iter().filter(|name| name.starts_with("trigger-") && name.ends_with(".json.gz")).collect()
}

/// Waits for the file of the trigger with this reason.
pub fn wait_for(reason: &str) -> String {
    let suffix = format!("-{}-{reason}.json.gz", process::id());
    let find = || trigger_files(FOLDER).into_iter().find(|name| name.ends_with(&suffix));
    wait_until(|| find().is_some());
    find().unwrap()
}

fn open(name: &str) -> ProfileFile {
    ProfileFile::read(Path::new(FOLDER).join(name))
}

#[inline(never)]
fn slow_request() {
    trigger("slow");
}

fn a_trigger_is_saved_while_the_program_runs_on() {
    start_and_work(at_once());
    let watch = Watch::new(FOLDER.as_ref());
    slow_request();
    let name = wait_for("slow");
    watch.assert_appeared_whole(&name);
    let file = open(&name);
    assert_work(&file);
    let marker = file.marker("Trigger");
    assert!(marker.category == "Profiler" && marker.data["reason"] == "slow", "{marker:?}");
    assert_eq!(marker.stack.position("slow_request"), Some(0), "{marker:?}");

    assert!(profiler::is_recording());
    assert_eq!(profiler::stop().unwrap().stats().kept(), 2502);
    assert_eq!(files(FOLDER), [name]);
}

fn without_a_folder_it_is_only_a_marker() {
    trigger("while off");
    profiler::start(config()).unwrap();
    trigger("while on");
    assert_eq!(read(&profiler::stop().unwrap()).marker("Trigger").data["reason"], "while on");
    assert!(files(".").is_empty());
}

/// Judged by the markers' own times, so it does not matter how long anything takes.
fn the_file_holds_the_time_before_and_after_and_no_more() {
    let (before, after) = (100.0, 50.0);
    let milliseconds = |count: f64| Duration::from_secs_f64(count / 1e3);
    profiler::start(at_once().trigger_before(milliseconds(before)).trigger_after(milliseconds(after))).unwrap();
    let (begun, mut n) = (Instant::now(), 0..);
    let mut tick_until = |is_done: &dyn Fn() -> bool| {
        wait_until(|| {
            marker!("tick", n = n.next());
            is_done()
        })
    };
    tick_until(&|| begun.elapsed() > milliseconds(3.0 * before));
    trigger("slow");
    tick_until(&|| !trigger_files(FOLDER).is_empty());

    let (all, saved) = (read(&profiler::stop().unwrap()), open(&wait_for("slow")));
    let (moment, saved) = (all.marker("Trigger").start, crate::tools::numbers(&saved.markers("tick")));
    for tick in all.markers("tick") {
        let (time, is_saved) = (tick.start - moment, saved.contains(&tick.data["n"].as_u64().unwrap()));
        assert!(is_saved || !(1.0 - before..after - 1.0).contains(&time), "the tick at {time} ms is missing");
        assert!(!is_saved || time > -before - 1.0, "the tick at {time} ms is too early");
    }
}

fn a_pending_trigger_is_saved_at_stop_exit_and_sigterm() {
    for how in ["stop", "exit", "term"] {
        let child = scenario(how, || {
            let config = at_once().trigger_after(NEVER);
            profiler::start(if case() == "term" { config.output("p.json") } else { config }).unwrap();
            trigger("pending");
            work();
            match case().as_str() {
                "stop" => system::exit_at_once(profiler::stop().is_err().into()),
                "term" => system::terminate(),
                _ => {}
            }
        });
        let ending = child.run();
        let folder = if how == "term" { ending.assert_signal(libc::SIGTERM) } else { ending.assert_success() };
        let folder = folder.dir().join(FOLDER);
        let names = files(&folder);
        assert_eq!(names.len(), 1, "{how}: {names:?}");
        assert_work(&ProfileFile::read(folder.join(&names[0])));
    }
}

const LARGE_WINDOW: usize = 32 << 20;

fn save_large_window() {
    profiler::start(
        crate::tools::defaults().trigger_folder(FOLDER).trigger_before(NEVER).trigger_after(Duration::ZERO),
    )
    .unwrap();
    let (text, count) = ("x".repeat(4096), LARGE_WINDOW as u64 / 4096);
    (0..count).for_each(|n| marker!("long", n, text));
    trigger("large");
    let name = wait_for("large");
    let file = open(&name);
    let markers = file.markers("long");
    assert!(crate::tools::numbers(&markers).into_iter().eq(0..count));
    assert!(markers.iter().all(|marker| marker.data["text"] == text));
    assert_eq!(files(FOLDER), [name]);
}

fn a_large_window_is_not_held_in_memory_twice() {
    static HELD: OnceLock<usize> = OnceLock::new();
    allocator::in_next_export(|| HELD.set(allocator::held()).unwrap());
    save_large_window();
    assert!(*HELD.get().unwrap() < LARGE_WINDOW / 2, "{HELD:?} bytes");
}

fn a_large_window_is_saved_on_a_disk_that_has_room_only_for_the_file() {
    support::process::make_small_disk(c"slow", 6);
    save_large_window();
}

fn triggers_within_the_gap_make_no_file() {
    profiler::start(at_once().trigger_gap(NEVER)).unwrap();
    trigger("first");
    let first = wait_for("first");
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..100).for_each(|_| trigger("later"))))));
    assert_eq!(profiler::stop().unwrap().stats().kept(), 401);
    assert_eq!(files(FOLDER), [first]);
}

fn only_the_newest_files_are_kept() {
    fs::create_dir(FOLDER).and_then(|()| fs::write("slow/trigger-happy.txt", "not ours")).unwrap();
    profiler::start(at_once().trigger_keep(2)).unwrap();
    // Against the alphabet, so that the order of names within one second cannot stand in for their age.
    let names = ["d", "c", "b", "a"].map(|reason| {
        trigger(reason);
        wait_for(reason)
    });
    drop(profiler::stop().unwrap());
    let mut expected = [&names[2], &names[3], "trigger-happy.txt"];
    expected.sort_unstable();
    assert_eq!(files(FOLDER), expected);
}

fn any_reason_gives_a_name_inside_the_folder() {
    for reason in ["../../up", "", "a\0b\n\"c\" %p", &"é".repeat(1000)] {
        profiler::start(at_once()).unwrap();
        trigger(reason);
        drop(profiler::stop().unwrap());
        let names = trigger_files(FOLDER);
        assert!(files(".") == [FOLDER] && names.len() == 1 && !names[0].contains(['\n', '"', ' ']), "{names:?}");
        assert_eq!(open(&names[0]).marker("Trigger").data["reason"], reason);
        fs::remove_dir_all(FOLDER).unwrap();
    }
}

fn it_neither_allocates_nor_waits_in_a_signal_handler_or_under_a_lock() {
    extern "C" fn in_handler(_: i32, _: &libc::siginfo_t, _: *mut libc::c_void) {
        trigger("handler");
    }
    system::handle(libc::SIGUSR1, 0, in_handler);
    profiler::start(at_once()).unwrap();
    profiler::with_current_thread(|_| system::raise(libc::SIGUSR1)).unwrap();
    assert_eq!(open(&wait_for("handler")).marker("Trigger").data["reason"], "handler");

    // The saver is stuck as well, and nobody may wait for it.
    let child = Child::scenario(|| {
        profiler::start(at_once()).unwrap();
        allocator::while_allocating(|| {
            (0..1000).for_each(|_| trigger("jammed"));
            system::exit_at_once(8)
        });
    });
    child.run().assert_code(8);
}

fn stats_say_how_much_time_the_buffer_holds() {
    profiler::start(config().capacity(64 << 10)).unwrap();
    let begun = Instant::now();
    thread::sleep(Duration::from_millis(50));
    marker!("first");
    assert!(profiler::snapshot().unwrap().stats().time_held() >= Duration::from_millis(49));

    (0..20_000).for_each(|n| marker!("step", n));
    let profile = profiler::stop().unwrap();
    let (held, file) = (profile.stats().time_held(), read(&profile));
    let steps = file.markers("step");
    assert!(held.as_secs_f64() * 1e3 >= steps[steps.len() - 1].start - steps[0].start - 0.01);
    assert!(held < begun.elapsed() - Duration::from_millis(49) && file.markers("first").is_empty());
}
