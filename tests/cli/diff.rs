//! `profiler diff`

use std::fs;

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::report::assert_line;
use crate::{columns, fails, json, profiler, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        each_change_has_an_interval_and_a_verdict,
        only_a_whole_interval_above_the_threshold_fails,
        the_runs_that_it_asks_for_do_tell,
        a_gain_elsewhere_does_not_hide_a_slower_function,
        noise_of_the_machine_is_taken_out,
        a_change_of_the_rest_is_not_blamed_on_a_function,
        one_stray_run_hides_nothing,
        a_few_noisy_runs_beside_many_quiet_ones_tell_little,
        a_renamed_function_is_no_slowdown,
        a_marker_that_hangs_is_told_of,
        one_run_a_side_allows_for_counting_error,
        markers_are_judged_by_their_median,
        wall_time_is_elapsed_time,
        times_per_marker,
        different_programs_are_told_of,
        markdown_keeps_names_as_text,
        it_runs_two_commands_in_turns,
        an_interrupt_ends_the_runs,
        nothing_to_compare_is_a_failure,
    ]
}

/// Saves a run for each factor, in which `times` gives each function's milliseconds. Returns their files.
fn runs(side: &str, factors: &[f64], times: impl Fn(f64) -> Vec<(&'static str, f64)>) -> String {
    let files = factors.iter().enumerate().map(|(run, &factor)| {
        let (mut fixture, file) = (Fixture::new(), format!("{side}{run}.json"));
        times(factor).into_iter().for_each(|(function, ms)| _ = fixture.sample(&format!("main|{function}"), ms));
        fixture.save(&file);
        file
    });
    format!("--{side} {}", Vec::from_iter(files).join(" "))
}

const NOISE: [f64; 5] = [-2.0, -1.0, 0.0, 1.0, 2.0];

fn verdicts(diff: &Value) -> Value {
    columns(&diff["functions"], &["name", "verdict"])
}

fn each_change_has_an_interval_and_a_verdict() {
    let times = |[up, down, same, noisy]: [f64; 4]| {
        move |noise: f64| {
            // Neither has anything in common with the noise or with the other.
            let (wobble, swing) = ((noise * noise - 2.0) * 5.0, (5.0 * noise.powi(3) - 17.0 * noise) / 6.0);
            vec![
                ("up", up + 5.0 * noise),
                ("down", down - 5.0 * noise),
                ("same", same + wobble),
                ("noisy", noisy + 100.0 * swing),
            ]
        }
    };
    let before = runs("before", &NOISE, times([1000.0, 1000.0, 1000.0, 1000.0]));
    let after = runs("after", &NOISE, times([1200.0, 900.0, 1001.0, 1050.0]));
    let diff = json(&format!("diff {before} {after}"));
    let expected = [("up", "worse"), ("down", "better"), ("noisy", "cannot tell"), ("same", "no change")];
    assert_eq!(verdicts(&diff), json!(expected));
    // The standard error is 5 ms. `up` has 27% of the time, so its risk is 0.0008, for which t(8) is 5.213.
    let up = &diff["functions"][0];
    assert_eq!([&up["before_ms"], &up["after_ms"], &up["percent"]], [1000.0, 1200.0, 5.0]);
    assert!((up["margin_ms"].as_f64().unwrap() - 26.06).abs() < 0.05, "{up}");
    assert_line(&text(&format!("diff {before} {after}")), "1.00 s 1.20 s +20.0% ±2.6% worse up");
    assert!(diff["functions"][2]["runs_needed"].as_u64() > Some(100), "{diff}");
}

fn only_a_whole_interval_above_the_threshold_fails() {
    let before = runs("before", &NOISE, |noise| vec![("parse", 1000.0 + 5.0 * noise)]);
    let after = runs("after", &NOISE, |noise| vec![("parse", 1070.0 + 5.0 * noise)]);
    let ending = fails(&format!("diff {before} {after} --fail-above 4%"), 1, "more than 4%");
    assert!(ending.stdout.contains("  CPU time: 1.00 s to 1.07 s (+7.0%)"), "{ending}");
    assert!(text(&format!("diff {before} {after} --fail-above 6%")).contains("though 2 of the times may have"));
    assert!(text(&format!("diff {before} {after} --fail-above 10%")).contains("Passed: nothing that is judged"));
    let swapped = format!("{} {}", before.replace("--before", "--after"), after.replace("--after", "--before"));
    text(&format!("diff {swapped} --fail-above 0%"));
}

fn the_runs_that_it_asks_for_do_tell() {
    let total_with = |count: usize| {
        let noise = Vec::from_iter((0..count).map(|run| if run % 2 == 0 { -50.0 } else { 50.0 }));
        let [before, after] = [("before", 1000.0), ("after", 1100.0)]
            .map(|(side, ms)| runs(side, &noise, |noise| vec![("f", ms + noise)]));
        json(&format!("diff {before} {after}"))["total"].take()
    };
    let few = total_with(4);
    let needed = few["runs_needed"].as_u64().unwrap() as usize;
    assert!(few["verdict"] == "cannot tell" && (10..=25).contains(&needed), "{few}");
    assert_eq!(total_with(needed)["verdict"], "worse");
}

fn a_gain_elsewhere_does_not_hide_a_slower_function() {
    let before = runs("before", &NOISE, |noise| vec![("parse", 500.0 + noise), ("write", 500.0 + noise)]);
    let after = runs("after", &NOISE, |noise| vec![("parse", 600.0 + noise), ("write", 300.0 + noise)]);
    let ending = fails(&format!("diff {before} {after} --fail-above 5% --limit 1 --json"), 1, "1 of the times");
    let diff: Value = serde_json::from_str(&ending.stdout).unwrap();
    assert_eq!(diff["regressions"], json!(["self time of parse: 500 ms to 600 ms (+10.0% of the total)"]));
}

/// Runs that are slow or fast as a whole, by up to a tenth.
const SPEEDS: [f64; 10] = [0.9, 1.1, 0.95, 1.05, 1.0, 0.92, 1.08, 0.97, 1.03, 1.0];

fn on_a_noisy_machine(side: &str, [parse, sort, write]: [f64; 3]) -> String {
    runs(side, &SPEEDS, |speed| vec![("parse", parse * speed), ("sort", sort * speed), ("write", write * speed)])
}

fn noise_of_the_machine_is_taken_out() {
    let (before, after) =
        (on_a_noisy_machine("before", [200.0, 500.0, 300.0]), on_a_noisy_machine("after", [220.0, 500.1, 300.1]));
    let diff = json(&format!("diff {before} {after}"));
    assert_eq!(verdicts(&diff), json!([["parse", "worse"], ["sort", "cannot tell"], ["write", "cannot tell"]]));
    assert_eq!(
        (&diff["functions"][0]["is_against_rest"], &diff["total"]["verdict"]),
        (&json!(true), &json!("cannot tell"))
    );
    assert!(text(&format!("diff {before} {after}")).contains("%*  "));
}

fn a_change_of_the_rest_is_not_blamed_on_a_function() {
    let before = runs("before", &SPEEDS, |speed| {
        vec![("parse", 600.0 * speed), ("sort", 200.0 * speed), ("write", 200.0 * speed)]
    });
    // Each of the others also has noise of its own, so that the change against the rest is clearest in `parse`.
    let after = runs("after", &SPEEDS, |speed| {
        let shift = 6e3 * (speed - 1.0).powi(2) - 24.0;
        vec![("parse", 600.1 * speed), ("sort", 188.0 * speed + shift), ("write", 188.0 * speed - shift)]
    });
    let diff = json(&format!("diff {before} {after} --fail-above 0%"));
    assert!(!verdicts(&diff).to_string().contains("worse"), "{diff}");

    // Where all has changed, no function is measured against the others.
    let before = on_a_noisy_machine("before", [200.0, 500.0, 300.0]);
    let after = on_a_noisy_machine("after", [320.0, 750.0, 450.0]);
    let parse = json(&format!("diff {before} {after}"))["functions"][2].take();
    assert_eq!((&parse["name"], parse["change_ms"].as_f64().unwrap().round()), (&json!("parse"), 120.0));
}

fn one_stray_run_hides_nothing() {
    let noise = [-2.0, -1.0, 0.0, 1.0, 2.0, 0.0, 0.0];
    let before = runs("before", &[&noise[..], &[200.0]].concat(), |noise| vec![("f", 1000.0 + 5.0 * noise)]);
    let after = runs("after", &noise, |noise| vec![("f", 1100.0 + 5.0 * noise)]);
    let total = json(&format!("diff {before} {after}"))["total"].take();
    assert_eq!((&total["verdict"], &total["percent"]), (&json!("worse"), &json!(10.0)));

    // What was left out may be a delay that only some runs have.
    let after = runs("after", &[&noise[..], &[2000.0]].concat(), |noise| vec![("f", 1000.0 + 5.0 * noise)]);
    let shown = text(&format!("diff {before} {after}"));
    assert!(shown.contains("%†  cannot tell") && shown.contains("† leaves out a run"), "{shown}");
}

fn a_few_noisy_runs_beside_many_quiet_ones_tell_little() {
    let before = runs("before", &NOISE.repeat(4), |noise| vec![("f", 1000.0 + 5.0 * noise)]);
    let after = runs("after", &[1100.0, 1130.0], |ms| vec![("f", ms)]);
    assert_eq!(json(&format!("diff {before} {after} --fail-above 2%"))["total"]["verdict"], "cannot tell");
}

fn a_renamed_function_is_no_slowdown() {
    let before = runs("before", &NOISE, |noise| vec![("old", 400.0 + noise), ("rest", 600.0 - noise)]);
    let renamed = runs("after", &NOISE, |noise| vec![("new", 400.0 + noise), ("rest", 600.0 - noise)]);
    text(&format!("diff {before} {renamed} --fail-above 5%"));
    let slower = runs("after", &NOISE, |noise| vec![("new", 600.0 + noise), ("rest", 600.0 - noise)]);
    assert!(fails(&format!("diff {before} {slower} --fail-above 5%"), 1, "grew").stdout.contains("self time of new"));
}

fn a_marker_that_hangs_is_told_of() {
    for (file, phase) in [("a.json", 1), ("b.json", 2)] {
        Fixture::new().sample("main", 50_000.0).marker("load", phase, (0.0, 100.0), Value::Null).save(file);
    }
    let shown = text("diff a.json b.json --fail-above 5%");
    assert!(shown.contains("some runs have no finished one: load") && shown.contains("1 of the times may"), "{shown}");
}

fn one_run_a_side_allows_for_counting_error() {
    let save = |file: &str, ms: f64, samples: u32| {
        let mut fixture = Fixture::new();
        (0..samples).for_each(|_| _ = fixture.sample("main|parse", ms / f64::from(samples)));
        fixture.extra("Recording", "Samples kept", samples.into()).save(file);
    };
    save("a.json", 400.0, 400);
    save("b.json", 560.0, 560);
    assert!(fails("diff a.json b.json --fail-above 5%", 1, "grew").stdout.contains("One run a side shows little"));
    assert_eq!(json("diff a.json a.json")["total"]["verdict"], "cannot tell");
    // The same times from a sampler that could take only a tenth of the samples.
    save("a.json", 400.0, 40);
    save("b.json", 560.0, 56);
    text("diff a.json b.json --fail-above 0%");
    fails("diff --before a.json ./a.json --after b.json", 2, "named twice");
    fails("diff a.json", 2, "to compare with");
}

fn markers_are_judged_by_their_median() {
    for (path, usual, slowest, blink) in
        [("a.json", 10.0, 11.0, 0.1), ("b.json", 10.0, 500.0, 0.2), ("c.json", 12.0, 12.0, 0.1)]
    {
        let mut fixture = Fixture::new();
        for ms in [usual; 19].into_iter().chain([slowest]) {
            fixture.marker("request", 1, (0.0, ms), Value::Null);
        }
        fixture.marker("blink", 1, (0.0, blink), Value::Null).save(path);
    }
    assert_line(&text("diff a.json b.json --fail-above 5%"), "11.0 ms 500 ms 20 20 request");
    assert!(fails("diff a.json b.json --fail-above 5% --marker blink", 1, "grew").stdout.contains("median of blink"));
    assert!(fails("diff a.json c.json --fail-above 5%", 1, "grew").stdout.contains("median of request"));
    fails("diff a.json c.json --fail-above 5% --marker typo", 1, "typo is not a finished interval marker");
}

fn wall_time_is_elapsed_time() {
    for (file, ms, workers) in [("a.json", 60_000.0, 2), ("b.json", 70_200.0, 8)] {
        let mut fixture = Fixture::new();
        fixture.lasting(ms).then("main|compute", 60_000.0).then("main|load|[blocked]", ms - 60_000.0);
        for _ in 0..workers {
            fixture.thread("pool").then("tokio::park|std::Condvar::wait|[blocked]", ms);
        }
        fixture.save(file);
    }
    let diff = json("diff a.json b.json --time wall");
    assert_eq!([&diff["elapsed"]["percent"], &diff["total"]["percent"]], [17.0, 17.0]);
    assert_eq!(verdicts(&diff), json!([["load", "worse"]]));
    let ending = fails("diff a.json b.json --time wall --fail-above 10%", 1, "grew");
    assert!(ending.stdout.contains("  elapsed time: 60.0 s to 70.2 s (+17.0%)"), "{ending}");
    assert!(text("diff a.json b.json --fail-above 10%").contains("judged only with --time wall"));
}

fn times_per_marker() {
    for (file, frames, ms) in [("a.json", 100, 100.0), ("b.json", 300, 100.0), ("c.json", 50, 150.0)] {
        let mut fixture = Fixture::new();
        (0..frames).for_each(|frame| _ = fixture.marker("frame", 0, (frame.into(), 0.0), Value::Null));
        fixture.lasting(f64::from(frames) * ms).sample("main|draw", f64::from(frames) * ms).save(file);
    }
    fails("diff a.json b.json --fail-above 5%", 1, "grew");
    let same = json("diff a.json b.json --fail-above 5% --per frame");
    assert_eq!(
        [&same["total"]["after_ms"], &same["elapsed"]["after_ms"], &same["total"]["percent"]],
        [100.0, 100.0, 0.0]
    );
    let ending = fails("diff a.json c.json --fail-above 5% --per frame", 1, "grew");
    assert!(ending.stdout.contains("self time of draw: 100 ms to 150 ms (+50.0% of the total)"), "{ending}");
    fails("diff a.json b.json --per fram", 1, "b.json has no marker named fram; there are frame");
}

fn different_programs_are_told_of() {
    let save = |file: &str, program: &str, stack: &str| {
        let mut fixture = Fixture::new();
        fixture.json["meta"]["product"] = program.into();
        fixture.sample(stack, 100.0).save(file);
    };
    save("a.json", "shop", "shop::main|shop::sell");
    for (program, stack, warning) in [
        ("shop-new", "shop::main|shop::sell", None),
        ("game", "game::main|game::draw", Some("different programs, shop and game")),
        ("shop", "shop::main|shop::migrate", Some("different programs or do different work")),
    ] {
        save("b.json", program, stack);
        let shown = text("diff a.json b.json");
        assert!(warning.map_or(!shown.contains("Warning"), |warning| shown.contains(warning)), "{shown}");
    }
}

fn markdown_keeps_names_as_text() {
    for (file, ms) in [("a.json", 1000.0), ("b.json", 2000.0)] {
        let mut fixture = Fixture::new();
        let stack = fixture.stack("main|f");
        *fixture.json["shared"]["stringArray"].as_array_mut().unwrap().last_mut().unwrap() = "a|`b`\n<i>@all".into();
        fixture.json["threads"][0]["samples"] =
            json!({ "length": 1, "stack": [stack], "time": [0], "weight": [ms], "weightType": "tracing-ms" });
        fixture.extra("Warnings", "Symbols", "```\n# @all".into()).save(file);
    }
    let markdown = fails("diff a.json b.json --markdown --fail-above 5%", 1, "grew").stdout;
    for line in [
        "| function | before | after | change | verdict |",
        "| `` a\\|`b`\\n<i>@all `` | 1.00 s | 2.00 s | +100% ±16% | **worse** |",
        "    self time of a|`b`\\n<i>@all: 1.00 s to 2.00 s (+100.0% of the total)",
        "      # @all",
    ] {
        assert!(markdown.lines().any(|it| it == line), "no {line:?} in:\n{markdown}");
    }
}

fn it_runs_two_commands_in_turns() {
    let command = |name: &str| format!("sh -c 'echo {name} | tee -a order'");
    let ending = profiler("diff --json --runs 2 --keep kept --run").args([command("a"), command("b")]).run();
    let diff: Value = serde_json::from_str(&ending.assert_success().stdout).unwrap();
    assert_eq!([&diff["runs_before"], &diff["runs_after"]], [2, 2]);
    assert_eq!(fs::read_to_string("order").unwrap().replace('\n', ""), "abbaab");
    let kept = json(
        "diff --before kept/before-1.json.gz kept/before-2.json.gz --after kept/after-1.json.gz kept/after-2.json.gz",
    );
    assert_eq!((&kept["elapsed"], fs::read_dir("kept").unwrap().count()), (&diff["elapsed"], 4));

    for (options, after, code, cause) in [
        ("--keep kept", "true", 2, "holds earlier runs"),
        ("", "sh -c 'echo no input >&2; exit 3'", 1, "no input"),
        ("", "no-such-program", 1, "cannot run no-such-program"),
        ("", "sort x | uniq", 2, "needs a shell"),
        ("", "true >/dev/null", 2, "needs a shell"),
        ("", "echo 'open", 2, "not closed"),
    ] {
        let ending = profiler(&format!("diff {options} --run true")).args([after]).run();
        assert!(ending.assert_code(code).stderr.contains(cause), "{ending}");
    }
}

fn an_interrupt_ends_the_runs() {
    fs::create_dir("temporary").unwrap();
    // The command's parent is `record`, whose own is `diff`. It ends well, as a server does when it is told to.
    let command = "sh -c 'trap \"exit 0\" TERM; kill $(cut -d\" \" -f4 /proc/$PPID/stat); while :; do :; done'";
    let ending = profiler("diff --run true").args([command]).env("TMPDIR", "temporary").run();
    assert!(ending.assert_code(1).stderr.contains("it was interrupted"), "{ending}");
    assert_eq!(fs::read_dir("temporary").unwrap().count(), 0);
}

fn nothing_to_compare_is_a_failure() {
    Fixture::new().save("empty.json");
    Fixture::new().sample("main|parse", 50.0).save("a.json");
    fails("diff empty.json empty.json --fail-above 5%", 1, "no samples and no long markers");
    fails("diff a.json empty.json --fail-above 5%", 1, "only one of the sides has samples");
}
