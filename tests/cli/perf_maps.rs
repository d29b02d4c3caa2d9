//! Names for generated code, from `/tmp/perf-PID.map`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{chown, symlink};
use std::time::{Duration, SystemTime};
use std::{env, mem, process, ptr, thread};

use profiler::{Config, Profile};
use support::{Child, ProfileFile};

use crate::{shell, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_generated_function_has_its_name_in_each_output,
        a_doubtful_map_is_refused_with_its_reason,
        a_recovery_takes_the_map_unless_a_later_process_may_have_written_it,
    ]
}

const NAME: &str = "guest multiply /home/me/guest.js:1";
/// Multiplies in a loop, until it has counted its argument down to 0.
#[cfg(target_arch = "x86_64")]
const COUNTDOWN: &[u8] = b"\x48\x0f\xaf\xc0\x48\x0f\xaf\xc0\x48\xff\xcf\x75\xf3\xc3";
#[cfg(target_arch = "aarch64")]
const COUNTDOWN: &[u8] = b"\x00\x04\x00\xf1\x21\x7c\x01\x9b\xc1\xff\xff\x54\xc0\x03\x5f\xd6";

/// The path of a process's map, which is removed at the end of the test.
struct Map(String);

impl Map {
    fn of(pid: u32) -> Self {
        Self(format!("/tmp/perf-{pid}.map"))
    }

    fn set_time(&self, time: SystemTime) {
        File::open(&self.0).unwrap().set_modified(time).unwrap();
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Generates a function, lists it in `map` before the recording starts, and runs it until it has many samples.
fn run_generated_code(map: &Map, config: Config) {
    // SAFETY: the mapping is new and stays, and the code is a function of this type.
    let countdown: extern "C" fn(u64) = unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(ptr::null_mut(), COUNTDOWN.len(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        page.cast::<u8>().copy_from(COUNTDOWN.as_ptr(), COUNTDOWN.len());
        assert_eq!(libc::mprotect(page, COUNTDOWN.len(), libc::PROT_READ | libc::PROT_EXEC), 0);
        mem::transmute(page)
    };
    let _ = fs::remove_file(&map.0);
    fs::write(&map.0, format!("{:x} {:x} {NAME}\n", countdown as usize, COUNTDOWN.len())).unwrap();
    profiler::start(config).unwrap();
    while profiler::snapshot().unwrap().stats().samples() < 100 {
        countdown(20_000_000);
    }
}

/// The names of the leaves that lie in no library and are no states, and the warnings about perf maps.
fn generated_in(path: &str) -> (BTreeSet<String>, Vec<String>) {
    let file = ProfileFile::read(path);
    let leaves = file.main_thread().samples.iter().filter_map(|sample| sample.stack.first());
    let names = leaves.filter(|leaf| leaf.lib.is_none()).map(|leaf| leaf.function.clone());
    let warnings = file.extra_section("Warnings").into_iter().map(|(_, text)| text.as_str().unwrap().to_owned());
    (
        names.filter(|name| !name.starts_with('[') || name.contains("JIT")).collect(),
        warnings.filter(|text| text.contains("/tmp/perf-")).collect(),
    )
}

#[track_caller]
fn assert_named(profile: &Profile) {
    profile.save("p.json").unwrap();
    assert_eq!(generated_in("p.json"), ([NAME.to_owned()].into(), vec![]));
}

#[track_caller]
fn assert_unnamed(profile: &Profile, why: &str) {
    profile.save("p.json").unwrap();
    let (names, warnings) = generated_in("p.json");
    let is_no_name = |name: &String| name.starts_with("0x") || name == "[replaced JIT code]";
    assert!(!names.is_empty() && names.iter().all(is_no_name), "{names:?}");
    assert!(matches!(&warnings[..], [warning] if warning.contains(why)), "{warnings:?}");
}

fn a_generated_function_has_its_name_in_each_output() {
    let map = Map::of(process::id());
    run_generated_code(&map, Config::default().window_folder("windows"));
    assert_named(&profiler::snapshot().unwrap());
    assert_named(&profiler::stop().unwrap());
    for input in ["p.json", "windows"] {
        assert!(text(&format!("report {input} --full")).contains(NAME), "{input}");
    }
    text("scrub p.json -o scrubbed.json");
    assert_eq!(generated_in("scrubbed.json").0, ["[JIT function 1]".to_owned()].into());
    assert!(!fs::read_to_string("scrubbed.json").unwrap().contains("guest"));
}

fn a_doubtful_map_is_refused_with_its_reason() {
    let map = Map::of(process::id());
    run_generated_code(&map, Config::default());
    let (profile, line) = (profiler::stop().unwrap(), fs::read_to_string(&map.0).unwrap());

    fs::write(&map.0, line.clone() + &line.replace(NAME, "successor")).unwrap();
    assert_unnamed(&profile, "several functions");
    fs::write(&map.0, &line).unwrap();
    map.set_time(SystemTime::now() - Duration::from_secs(600));
    assert_unnamed(&profile, "older than the process");
    // Only root can give a file away.
    map.set_time(SystemTime::now());
    if chown(&map.0, Some(65533), None).is_ok() {
        assert_unnamed(&profile, "belongs to user 65533");
    }

    fs::remove_file(&map.0).unwrap();
    assert_unnamed(&profile, "--perf-basic-prof");
    fs::write("elsewhere", &line).unwrap();
    symlink(env::current_dir().unwrap().join("elsewhere"), &map.0).unwrap();
    assert_unnamed(&profile, "symbolic link");
    shell(&format!("rm {0}; mkfifo {0}", map.0));
    assert_unnamed(&profile, "not a regular file");
}

fn a_recovery_takes_the_map_unless_a_later_process_may_have_written_it() {
    let scenario = || {
        let map = Map::of(process::id());
        run_generated_code(&map, Config::default().recording_file("p.rec"));
        println!("ready");
        loop {
            thread::park();
        }
    };
    let mut child = Child::scenario(scenario).spawn();
    let (map, recording) = (Map::of(child.id()), child.dir().join("p.rec"));
    child.wait_for_line("ready");
    let written = fs::metadata(&map.0).unwrap().modified().unwrap();
    map.set_time(written + Duration::from_secs(600));
    assert_named(&Profile::recover(&recording).unwrap());

    child.signal(libc::SIGKILL);
    let _ending = child.wait();
    let profile = Profile::recover(&recording).unwrap();
    assert_unnamed(&profile, "a later process");
    map.set_time(written);
    assert_named(&profile);
}
