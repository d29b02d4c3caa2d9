//! Recognises `cargo run`, `test` and `bench`, and has them build with debug information.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

/// Cargo's own options that take a value as the next word.
const WITH_VALUE: [&str; 4] = ["--color", "--config", "-C", "-Z"];

/// Whether the command has Cargo build something and then run it.
pub fn builds_and_runs(command: &[OsString]) -> bool {
    let mut words = command[1..].iter().map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        if WITH_VALUE.contains(&&*word) {
            words.next();
        } else if !word.starts_with(['-', '+']) {
            let is_cargo = Path::new(&command[0]).file_stem() == Some(OsStr::new("cargo"));
            return is_cargo && matches!(&*word, "run" | "r" | "test" | "t" | "bench" | "nextest");
        }
    }
    false
}

/// Overrides the manifest's profiles. The values are those of `dev` by default and those that the README recommends, so
/// most projects need no new build.
pub fn ask_for_debug_information(command: &mut Command) {
    let mut profiles = Vec::from(["dev", "test", "release", "bench"].map(str::to_owned));
    profiles.extend(named_profile(command));
    for profile in profiles {
        let variable = |setting: &str| format!("CARGO_PROFILE_{}_{setting}", profile.to_uppercase().replace('-', "_"));
        let is_enough = |level: String| matches!(&*level, "1" | "2" | "true" | "limited" | "full");
        // `test` inherits from `dev`, and `bench` from `release`.
        let (parent, level) =
            if matches!(&*profile, "dev" | "test") { ("DEV", "true") } else { ("RELEASE", "limited") };
        let given = env::var(variable("DEBUG")).or_else(|_| env::var(format!("CARGO_PROFILE_{parent}_DEBUG")));
        let given = given.ok().filter(|level| is_enough(level.clone()));
        command.env(variable("DEBUG"), given.as_deref().unwrap_or(level)).env(variable("STRIP"), "none");
    }
}

fn named_profile(command: &Command) -> Option<String> {
    let words = Vec::from_iter(command.get_args().map(OsStr::to_string_lossy).take_while(|word| word != "--"));
    // For nextest, `--profile` names a profile of its own.
    let option = if words.iter().any(|word| word == "nextest") { "--cargo-profile" } else { "--profile" };
    let position = words.iter().position(|word| word.split('=').next() == Some(option))?;
    let joined = words[position].split_once('=').map(|(_, name)| name);
    Some(joined.or(words.get(position + 1).map(|name| &**name))?.to_owned())
}
