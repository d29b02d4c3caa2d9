//! `profiler convert --to svg`

use std::fs;

use crate::fixture::Fixture;
use crate::{fails, here, need, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_flame_graph_is_folded_as_the_report_is,
        two_profiles_give_a_differential_one,
        names_stay_text,
        odd_names_and_amounts_draw_no_wrong_graph
    ]
}

/// The tooltips of a file's frames and its other texts, as an XML parser reads them.
fn texts(file: &str) -> Vec<String> {
    need("python3");
    let script = "import sys, xml.etree.ElementTree as tree
for it in tree.parse(sys.argv[1]).iter():
    if it.tag.endswith(('}title', '}text')) and it.text: print(it.text)";
    let ending = here("python3").args(["-c", script, file]).env("PYTHONUTF8", "1").run();
    ending.assert_success().stdout.lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_has(file: &str, wanted: &[&str]) {
    let texts = texts(file);
    assert!(wanted.iter().all(|text| texts.iter().any(|it| it == text)), "{wanted:#?} in {texts:#?}");
}

fn a_flame_graph_is_folded_as_the_report_is() {
    let mut fixture = Fixture::new();
    fixture.sample("tokio::run|hyper::poll|handle|+core::iter::fold", 75.0).sample("main|setup", 25.0);
    fixture.thread("pool").sample("tokio::run|std::Condvar::wait|[blocked]", 900.0).save("p.json");
    text("convert p.json --to svg --time wall");
    let frames = ["[via tokio] (75,000 µs, 75.00%)", "handle (75,000 µs, 75.00%)"];
    assert_has("p.svg", &[frames[0], frames[1], "small: wall-clock time", "100 ms in all"]);
    assert!(!fs::read_to_string("p.svg").unwrap().contains("core::iter"));
    text("convert p.json --to svg --time wall --full --threads");
    assert_has("p.svg", &["core::iter::fold (75,000 µs, 7.50%)", "pool (900,000 µs, 90.00%)"]);
    fails("convert p.json --to svg --time off-cpu", 1, "--full has idle threads too");
}

fn two_profiles_give_a_differential_one() {
    Fixture::new().sample("main|parse", 50.0).sample("main|write", 40.0).sample("main|gone", 5.0).save("a.json");
    Fixture::new().sample("main|parse", 70.0).sample("main|write", 30.0).save("b.json");
    text("convert a.json b.json --to svg");
    assert_has("b.diff.svg", &["parse (70,000 µs, 70.00%; +20.00%)", "write (30,000 µs, 30.00%; -10.00%)"]);
    let expected = "main;gone 5000 0\nmain;parse 50000 70000\nmain;write 40000 30000\n";
    assert_eq!(text("convert a.json b.json --to folded"), expected);
    fails("convert a.json b.json --to pprof", 2, "-diff_base");
    fails("convert a.json b.json --to svg -o a.json", 2, "is an input");
}

fn names_stay_text() {
    let mut fixture = Fixture::new();
    fixture.json["meta"]["product"] = "</text><script>x\u{1}".into();
    fixture.json["threads"][0]["processName"] = fixture.json["meta"]["product"].clone();
    fixture.sample("{</title><script>&\"]]>\u{1b}\u{ffff}}", 1.0).save("p.json");
    text("convert p.json --to svg");
    let frame = "</title><script>&\"]]>\\u{1b}\u{fffd} (1,000 µs, 100.00%)";
    assert_has("p.svg", &[frame, "</text><script>x\\u{1}: CPU time"]);
}

fn odd_names_and_amounts_draw_no_wrong_graph() {
    Fixture::new().sample("{job 12\u{a0}}", 1.0).save("p.json");
    text("convert p.json --to svg");
    assert_has("p.svg", &["job_12 (1,000 µs, 100.00%)"]);

    let mut fixture = Fixture::new();
    (0..4).for_each(|block| _ = fixture.allocation(&format!("f{block}"), 1.0, block, i64::MAX));
    fs::write("p.json", fixture.json.to_string()).unwrap();
    fails("convert p.json --to svg --memory retained", 1, "too large to draw");
}
