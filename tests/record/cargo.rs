//! `profiler record -- cargo test`, and `run` and `bench`.

use std::fs;

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![what_cargo_runs_is_recorded_with_lines_and_test_names: 300]
}

const MANIFEST: &str = r#"
[package]
name = "app"
edition = "2024"
[workspace]
[profile.release]
strip = true
[profile.fast]
inherits = "release"
debug = false
"#;

const PROGRAM: &str = r#"
#[inline(never)]
fn spin(seed: u64) {
    (0..100_000_000u64).for_each(|n| _ = std::hint::black_box(n ^ seed));
}

fn main() {
    spin(0);
    println!("ran");
}

#[cfg(test)]
mod tests {
    #[test]
    fn parses_a_long_input_quickly() {
        super::spin(1);
    }

    #[test]
    fn parses_a_long_input_slowly() {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}
"#;

fn cargo(words: &str) -> (Ending, ProfileFile) {
    let child = record("").args([env!("CARGO")]).args(words.split_whitespace());
    let ending = child.env("CARGO_TARGET_DIR", "target").env_remove("CARGO_BUILD_TARGET").run();
    ending.assert_success();
    (ending, profile())
}

fn what_cargo_runs_is_recorded_with_lines_and_test_names() {
    fs::create_dir("src").unwrap();
    for (path, text) in [("Cargo.toml", MANIFEST), ("src/main.rs", PROGRAM), ("build.rs", "fn main() {}")] {
        fs::write(path, text).unwrap();
    }
    let has_line = |profile: &ProfileFile| {
        time_where(profile, |sample| sample.stack.iter().any(|frame| frame.is("app::spin") && frame.line == Some(4)))
            > 0.0
    };

    let (ending, tests) = cargo("--offline test --release");
    assert!(ending.stdout.contains("2 passed"), "{ending}");
    assert!(matches!(process_names(&tests)[..], [name] if name.starts_with("app-")) && has_line(&tests));
    assert!(tests.thread("tests::parses_a_long_input_quickly").samples.iter().any(|it| it.stack.has("app::spin")));
    assert!(tests.thread("tests::parses_a_long_input_slowly").samples.iter().any(|it| it.stack.has("[blocked]")));

    let (ending, run) = cargo("run -q --profile fast");
    assert_eq!((&*ending.stdout, process_names(&run), has_line(&run)), ("ran\n", vec!["app"], true));
    assert_eq!(process_names(&cargo("bench").1).len(), 1);
    let failed = record("").args([env!("CARGO"), "run", "--bin", "none"]).run();
    assert!(failed.assert_code(101).stderr.contains("Cargo has failed") && !failed.stderr.contains("Add the crate"));
}
