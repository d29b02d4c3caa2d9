//! `profiler convert`

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::hint::black_box;
use std::time::Duration;
use std::{env, thread};

use profiler::{Config, PprofKind, Sampling};
use serde_json::json;
use support::target_dir;

use crate::fixture::{Fixture, server};
use crate::{fails, here, json, need, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        folded_stacks,
        names_cannot_break_a_folded_line,
        go_tool_pprof_reads_it: 400,
        the_library_writes_each_kind_of_pprof: 400,
        the_library_refuses_time_that_was_not_sampled,
        the_program_is_the_first_mapping: 400,
    ]
}

fn folded_stacks() {
    server().sample("run|parse@0x2000", 0.25).save("p.json");
    let expected = "main;request;parse 10000
main;request;parse;next_token 40000
main;walk;visit 4500
main;walk;walk;walk 20500
run;parse 25250
";
    assert_eq!(text("convert p.json --to folded"), expected);
    let off_cpu = "main;main;read;[blocked] 300000\nworker;run;parse;[waiting for a CPU] 10000\n";
    assert_eq!(text("convert p.json --to folded --time off-cpu --threads"), off_cpu);

    Fixture::new().save("empty.json");
    fails("convert empty.json --to folded", 1, "no samples");
}

fn names_cannot_break_a_folded_line() {
    Fixture::new().sample("{# x}|<[u8; 4]>::f|{a\nb 7\r}|{}|{job 12}", 1.0).save("p.json");
    assert_eq!(text("convert p.json --to folded"), "_# x;<[u8: 4]>::f;a\\nb 7\\r;_;job_12 1000\n");
}

/// The lines that pprof prints, with single spaces.
pub fn pprof(arguments: &str) -> Vec<String> {
    let go = here("go").args(["tool", "pprof"]).args(arguments.split(' ')).env("GOTOOLCHAIN", "local");
    // Newer versions of Go compile the tool on its first use.
    let ending = go.env("GOCACHE", target_dir("go-cache")).limit(Duration::from_secs(300)).run();
    let lines = ending.assert_success().stdout.lines();
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

fn go_tool_pprof_reads_it() {
    need("go");
    let mut fixture = server();
    fixture.sample("run|<T as app::Trait>::call", 100.0).in_file("src/call.rs", "", 12).save("p.json");
    text("convert p.json --to pprof");
    text("convert p.json --to pprof --time wall -o wall.pb.gz");
    for (arguments, expected) in [
        ("-top p.pb.gz", "Type: cpu"),
        ("-top p.pb.gz", "Duration: 1s, Total samples = 200ms (20.00%)"),
        ("-top p.pb.gz", "100ms 50.00% 50.00% 100ms 50.00% <T as app::Trait>::call"),
        ("-top p.pb.gz", "40ms 20.00% 70.00% 40ms 20.00% next_token (inline)"),
        ("-top p.pb.gz", "35ms 17.50% 87.50% 75ms 37.50% parse"),
        ("-top -lines p.pb.gz", "100ms 50.00% 50.00% 100ms 50.00% <T as app::Trait>::call src/call.rs:12"),
        ("-top -tagfocus=thread=worker p.pb.gz", "25ms 12.50% 62.50% 25ms 12.50% parse"),
        ("-top wall.pb.gz", "300ms 58.82% 58.82% 300ms 58.82% [blocked]"),
    ] {
        let lines = pprof(arguments);
        assert!(lines.iter().any(|line| line == expected), "no {expected:?} in {lines:#?}");
    }
}

fn the_library_writes_each_kind_of_pprof() {
    /// It samples every allocation.
    static ALLOCATOR: profiler::Allocator = profiler::Allocator::new(System).sample_every(0);
    #[inline(never)]
    fn keep_two_of_three() {
        let layout = Layout::new::<[u8; 1000]>();
        // SAFETY: the layout is not empty, and the block that is freed was allocated with it.
        unsafe { ALLOCATOR.dealloc(black_box([(); 3].map(|()| ALLOCATOR.alloc(layout)))[0], layout) };
    }
    need("go");
    profiler::start(Config::default()).unwrap();
    keep_two_of_three();
    while profiler::snapshot().unwrap().stats().samples() < 20 {
        (0..200_000).for_each(|step| _ = black_box(step));
        thread::sleep(Duration::from_millis(5));
    }
    let profile = profiler::stop().unwrap();
    profile.save("p.json").unwrap();

    let total = |kind: PprofKind, options: &str| {
        profile.write_pprof(File::create("p.pb.gz").unwrap(), kind).unwrap();
        let lines = pprof(&format!("-top -nodefraction=0 {options} p.pb.gz"));
        let program = env::current_exe().unwrap().file_name().unwrap().display().to_string();
        assert_eq!(lines[0], format!("File: {program}"));
        let summary = lines.iter().find_map(|line| line.strip_prefix("Showing nodes accounting for ")).unwrap();
        summary.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse::<f64>().unwrap()
    };
    for (kind, time) in [(PprofKind::Cpu, "cpu"), (PprofKind::Wall, "wall"), (PprofKind::Waits, "off-cpu")] {
        let expected = json(&format!("report p.json --time {time}"))["total_ms"].as_f64().unwrap();
        assert!(expected > 0.0 && total(kind, "-unit=ns") == (expected * 1e6).round(), "{time}");
    }
    for (options, expected) in
        [("", 2000.0), ("-alloc_space ", 3000.0), ("-inuse_objects ", 2.0), ("-alloc_objects ", 3.0)]
    {
        assert_eq!(
            total(PprofKind::Heap, &format!("{options}-unit=B -focus=keep_two_of_three")),
            expected,
            "{options}"
        );
    }
}

fn the_library_refuses_time_that_was_not_sampled() {
    for (sampling, kind) in
        [(Sampling::Off, PprofKind::Cpu), (Sampling::Cpu, PprofKind::Wall), (Sampling::Cpu, PprofKind::Waits)]
    {
        profiler::start(Config::default().sampling(sampling)).unwrap();
        let (profile, mut written) = (profiler::stop().unwrap(), Vec::new());
        let error = profile.write_pprof(&mut written, kind).unwrap_err().to_string();
        assert!(error.contains("`Sampling::Wall`") && written.is_empty(), "{kind:?}: {error}");
        profile.write_pprof(&mut written, PprofKind::Heap).unwrap();
    }
}

fn the_program_is_the_first_mapping() {
    need("go");
    let mut fixture = server();
    let mut library = fixture.json["libs"][0].clone();
    (library["name"], library["path"]) = ("libfirst.so".into(), "/libfirst.so".into());
    fixture.json["libs"] = json!([library, fixture.json["libs"][0]]);
    fixture.save("p.json");
    text("convert p.json --to pprof");
    assert_eq!(pprof("-top p.pb.gz")[0], "File: small");
}
