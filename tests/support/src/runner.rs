//! The `main` of a test binary: gives each test its own process and reports as `cargo test` does.

use std::env;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::sync::RwLock;
use std::thread;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::child::{self, Child};

const TEST_VARIABLE: &str = "TEST_IN_PROCESS";
/// The exit status by which a test tells the runner that it was skipped.
const SKIPPED: i32 = 77;

/// A named test function. [`tests!`](crate::tests) makes these.
#[derive(Clone)]
pub struct Test {
    name: String,
    body: fn(),
    limit: Duration,
    is_alone: bool,
    is_mostly_waiting: bool,
}

/// Lists test functions, named after their module. `name: 300` gives one a limit of 300 seconds instead of 120,
/// and `name => mostly_waits` calls that method of [`Test`].
///
/// A function that is left out of the list is dead code, which CI refuses.
#[macro_export]
macro_rules! tests {
    ($($(#[$condition:meta])* $body:ident $(: $seconds:expr)? $(=> $method:ident)?),* $(,)?) => {
        vec![$($(#[$condition])* $crate::Test::new(module_path!(), stringify!($body), $body)$(.limit_seconds($seconds))?$(.$method())?),*]
    };
}

impl Test {
    /// A test named `name` in `module`; the crate's name is left out.
    pub fn new(module: &str, name: &str, body: fn()) -> Self {
        let name = module.split("::").skip(1).chain([name]).collect::<Vec<_>>().join("::");
        // Longer than the limit of the test's own children, so that the innermost hang is the one reported.
        Self { name, body, limit: 2 * child::DEFAULT_LIMIT, is_alone: false, is_mostly_waiting: false }
    }

    /// Sets the time after which the test counts as hung.
    pub fn limit_seconds(self, seconds: u64) -> Self {
        Self { limit: Duration::from_secs(seconds), ..self }
    }

    /// Keeps the other tests of its binary from running beside it.
    pub fn alone(self) -> Self {
        Self { is_alone: true, ..self }
    }

    /// Starts it before the others, on a thread of its own, as it spends its time waiting for a time-out or for Cargo.
    pub fn mostly_waits(self) -> Self {
        Self { is_mostly_waiting: true, ..self }
    }

    fn into_trial(self, arguments: &Arguments) -> Trial {
        let (name, is_mostly_waiting, shows_output) = (self.name.clone(), self.is_mostly_waiting, arguments.nocapture);
        let run = move || self.run_in_child(shows_output);
        let trial = Trial::ignorable_test(&name, run.clone());
        let will_run = !arguments.list && !arguments.is_filtered_out(&trial) && !arguments.is_ignored(&trial);
        if !is_mostly_waiting || !will_run || arguments.test_threads == Some(1) {
            return trial;
        }
        let running = thread::spawn(run);
        Trial::ignorable_test(name, || running.join().unwrap())
    }

    fn run_in_child(&self, shows_output: bool) -> Result<Completion, Failed> {
        static MACHINE: RwLock<()> = RwLock::new(());
        let _turn = if self.is_alone { (Some(MACHINE.write()), None) } else { (None, Some(MACHINE.read())) };
        let ending = Child::this_binary().env(TEST_VARIABLE, &self.name).limit(self.limit).spawn().wait_or_kill();
        if shows_output {
            ending.stdout.lines().for_each(|line| println!("{}: {line}", self.name));
        }
        if ending.status.code() == Some(SKIPPED) {
            let reason = ending.stderr.lines().last().unwrap_or_default();
            eprintln!("\n*** SKIPPED {}: {reason} ***\n", self.name);
            Ok(Completion::ignored_with(reason))
        } else if ending.status.success() && ending.returned() {
            Ok(Completion::Completed)
        } else {
            Err(ending.to_string().into())
        }
    }
}

/// Runs the tests that the command line selects or, in a child, the one test or scenario that it was started for.
pub fn main(groups: impl IntoIterator<Item = Vec<Test>>) -> ExitCode {
    let mut tests = groups.into_iter().flatten();
    let named = || {
        let name = env::var(TEST_VARIABLE).ok()?;
        Some(tests.find(|test| test.name == name).unwrap_or_else(|| panic!("no test is named {name}")).body)
    };
    if let Some(body) = child::requested_scenario().or_else(named) {
        child::run_as_child(body);
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::from_args();
    // The results of those that mostly wait are collected last, so that no worker waits with them.
    let mut tests = Vec::from_iter(tests);
    tests.sort_by_key(|test| test.is_mostly_waiting);
    let trials = tests.into_iter().map(|test| test.into_trial(&arguments));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

/// Ends the test as skipped, loudly. Under `CI=true` it fails instead: CI must have all that the tests need.
pub fn skip(reason: &str) -> ! {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI=true, so this test may not be skipped: {reason}");
    eprintln!("{reason}");
    process::exit(SKIPPED)
}

/// A folder named `name` in Cargo's target folder, for what is worth keeping between runs.
pub fn target_dir(name: &str) -> PathBuf {
    let binary = env::current_exe().unwrap();
    // The binary is <target>/<profile>/deps/<name>.
    let dir = binary.ancestors().nth(3).expect("the test binary is in a target folder").join("tmp").join(name);
    std::fs::create_dir_all(&dir).unwrap();
    dir
}
