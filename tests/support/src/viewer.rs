//! The Firefox Profiler's own loader as an oracle, through `@firefox-devtools/profiler-cli`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Child, ProfileFile, Running, skip, target_dir};

const PACKAGE: &str = "@firefox-devtools/profiler-cli";
const VERSION: &str = "0.10.0";
const NO_NETWORK: &str = "data:text/javascript,globalThis.fetch=u=>Promise.reject(Error('no fetch in tests: '+u))";

/// A profile loaded in the viewer's command-line front end.
pub struct Viewer {
    script: PathBuf,
    // Our own child rather than `load`'s daemon, which gets only 500 ms to start and outlives a failed load.
    _daemon: Running,
    sockets: TempDir,
}

impl Viewer {
    /// Validates the file and loads it. Without Node, [skips](skip) the test.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Self {
        ProfileFile::read(&path);
        Self::try_load(path).unwrap_or_else(|log| panic!("the viewer refused the profile:\n{log}"))
    }

    /// Loads the file without validating it, or returns the loader's log.
    pub fn try_load(path: impl AsRef<Path>) -> Result<Self, String> {
        let script = install();
        let sockets = tempfile::tempdir().unwrap();
        let path = fs::canonicalize(path).unwrap();
        let mut daemon = node(&script, &sockets).args(["--daemon"]).args([path]).args(["--session", "t"]).spawn();
        daemon.wait_until("the viewer to load the profile", || {
            let log = fs::read_to_string(sockets.path().join("t.log")).ok()?;
            if log.contains("Failed to load profile") {
                return Some(Err(log));
            }
            log.contains("Profile loaded successfully").then_some(Ok(()))
        })?;
        Ok(Self { script, _daemon: daemon, sockets })
    }

    /// Has the viewer's own upgraders bring a file of plain JSON to `version`, and saves that as the viewer would.
    ///
    /// The command cannot save, so this runs a copy of it that stops where its upgraders have got that far.
    #[track_caller]
    pub fn upgrade(from: &str, version: u32, to: &str) {
        const LOOP: &str = "for(let o=r+1;o<=75;o++)o in PR&&PR[o](e,t);";
        let (script, folder) = (fs::read_to_string(install()).unwrap(), tempfile::tempdir().unwrap());
        assert_eq!(script.matches(LOOP).count(), 1, "the viewer's code has changed");
        let save = format!(
            "e.meta.preprocessedProfileVersion={version};\
             const json=JSON.stringify(e,(_,value)=>ArrayBuffer.isView(value)?Array.from(value):value);\
             process.getBuiltinModule('fs').writeFileSync({:?},json);process.exit(0);",
            std::path::absolute(to).unwrap()
        );
        let copy = folder.path().join("upgrade.cjs");
        fs::write(&copy, script.replace(LOOP, &(LOOP.replace("75", &version.to_string()) + &save))).unwrap();
        let daemon = node(&copy, &folder).args(["--daemon"]).args([fs::canonicalize(from).unwrap()]);
        daemon.args(["--session", "t"]).run().assert_success();
    }

    /// Runs a query such as `thread markers --thread t-0 --list`, split at spaces, and returns its JSON answer.
    #[track_caller]
    pub fn query(&self, query: &str) -> Value {
        let ending = node(&self.script, &self.sockets).args(query.split(' ')).args(["--session", "t", "--json"]).run();
        ending.assert_success();
        serde_json::from_str(&ending.stdout).unwrap_or_else(|error| panic!("`{query}`: {error}; {ending}"))
    }

    /// The handle, such as `t-1`, of the first thread named `name`.
    #[track_caller]
    pub fn thread(&self, name: &str) -> String {
        let list = self.query("thread list --sort index");
        let thread = list["threads"].as_array().unwrap().iter().find(|thread| thread["name"] == name);
        thread.unwrap_or_else(|| panic!("no thread is named {name}: {list}"))["threadHandle"].as_str().unwrap().into()
    }

    /// The first 1,000 markers of the thread with this handle.
    #[track_caller]
    pub fn markers(&self, thread: &str) -> Vec<Value> {
        let list = self.query(&format!("thread markers --thread {thread} --list --limit 1000"));
        list["flatMarkers"].as_array().unwrap().clone()
    }

    /// The function names in the stack of one of [`markers`](Self::markers), leaf first.
    #[track_caller]
    pub fn stack(&self, marker: &Value) -> Vec<String> {
        let answer = self.query(&format!("marker stack {}", marker["handle"].as_str().unwrap()));
        let frames = answer["stack"]["frames"].as_array().unwrap_or_else(|| panic!("no stack: {answer}"));
        frames.iter().map(|frame| frame["name"].as_str().unwrap().into()).collect()
    }
}

fn node(script: &Path, sockets: &TempDir) -> Child {
    Child::program("node")
        .args(["--import", NO_NETWORK])
        .args([script])
        .env("PROFILER_CLI_SESSION_DIR", sockets.path())
        .env("PROFILER_CLI_NO_SYMBOLICATE", "1")
}

/// Installs the package into the target folder, once, and returns its script.
fn install() -> PathBuf {
    if Command::new("node").arg("--version").output().is_err() {
        skip("Node.js is not installed, so the Firefox Profiler's own loader did not check this profile");
    }
    let dir = target_dir(&format!("profiler-cli-{VERSION}"));
    let lock = File::create(dir.join("lock")).unwrap();
    lock.lock().unwrap();
    let installed = dir.join("installed");
    if !installed.exists() {
        Child::program("npm")
            .args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"])
            .args([&dir])
            .args([format!("{PACKAGE}@{VERSION}")])
            .limit(Duration::from_secs(100))
            .run()
            .assert_success();
        File::create(installed).unwrap();
    }
    dir.join("node_modules").join(PACKAGE).join("dist/profiler-cli.js")
}
