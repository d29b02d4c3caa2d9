//! Builds `tests/fixture` in the ways that users build their programs.

use std::env;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use crate::{Child, target_dir};

/// The time limit of a test that builds, or that waits for another test's build.
pub const SECONDS: u64 = 900;

/// The fixture's folder.
pub fn dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixture")
}

/// A Cargo command for the fixture.
pub fn cargo(subcommand: &str) -> Child {
    Child::program(env!("CARGO"))
        .current_dir(dir())
        .args([subcommand, "--locked"])
        .env("CARGO_TARGET_DIR", target_dir("fixture"))
        .limit(Duration::from_secs(SECONDS - 10))
}

/// How the fixture and the profiler are compiled. Other packages are compiled once for all variants.
#[derive(Clone, Copy)]
pub struct Build {
    /// Optimised.
    pub release: bool,
    /// With frame pointers forced.
    pub frame_pointers: bool,
    /// With `panic = "abort"`. Not together with frame pointers.
    pub panic_abort: bool,
    /// With the feature `record`.
    pub record: bool,
}

impl Build {
    /// As `cargo build` does.
    pub const DEBUG: Self = Self { release: false, frame_pointers: false, panic_abort: false, record: true };
    /// As `cargo build --release` does.
    pub const RELEASE: Self = Self { release: true, ..Self::DEBUG };

    /// Builds the fixture's program or library `name`, and links that file into the working directory.
    pub fn artifact(self, name: &str) -> PathBuf {
        let target = target_dir("fixture");
        // All variants write to the same path, so no other may be built before ours is linked.
        let lock = File::create(target.join("lock")).unwrap();
        lock.lock().unwrap();

        // To compile the profiler in full for each variant takes minutes, so only the checks for a release do.
        let is_thorough = env::var_os("TEST_FULL_BUILDS").is_some();
        let mut settings = vec![r#"profile.dev.package."*".debug=false"#.to_owned()];
        if !is_thorough {
            settings.push(r#"profile.dev.lto="off""#.to_owned());
            // The tests' own build optimises these, but the fixture saves too little for that to pay.
            let readers = ["addr2line@0.26", "object@0.39", "serde_json"];
            settings.extend(readers.map(|package| format!(r#"profile.dev.package."{package}".opt-level=0"#)));
        }
        if !self.release && !self.frame_pointers && !self.panic_abort {
            // Full debug info, as users get it, whatever the tests were built with.
            settings.push("profile.dev.package.test-fixture.debug=true".to_owned());
        }
        for package in ["marker-profiler", "test-fixture"] {
            settings.push(format!("profile.dev.package.{package}.incremental=false"));
            if self.release {
                let level = if is_thorough || package == "test-fixture" { "opt-level=3" } else { "opt-level=1" };
                let release = [level, "debug-assertions=false", "overflow-checks=false", r#"debug="limited""#];
                settings.extend(release.map(|setting| format!("profile.dev.package.{package}.{setting}")));
            }
        }
        let only_in_fixture = self.frame_pointers && !is_thorough;
        let mut build = cargo(if only_in_fixture { "rustc" } else { "build" })
            .args(settings.iter().flat_map(|setting| ["--config", setting]));
        // The compiler is the one that built the tests, whatever its version.
        build = build.args(["--ignore-rust-version"]);
        build = if name.ends_with(".so") { build.args(["--lib"]) } else { build.args(["--bin", name]) };
        if self.frame_pointers && !only_in_fixture {
            build = build.env("RUSTC_WORKSPACE_WRAPPER", dir().join("with-frame-pointers"));
        } else if self.panic_abort {
            build = build.env("RUSTC_WORKSPACE_WRAPPER", dir().join("with-panic-abort"));
        }
        if !self.record {
            build = build.args(["--no-default-features"]);
        }
        if only_in_fixture {
            build = build.args(["--", "-Cforce-frame-pointers=yes"]);
        }
        build.run().assert_success();

        let target = target.join(env::var_os("CARGO_BUILD_TARGET").unwrap_or_default());
        let (built, link) = (target.join("debug").join(name), path::absolute(name).unwrap());
        fs::hard_link(&built, &link).or_else(|_| fs::copy(&built, &link).map(drop)).unwrap();
        link
    }
}
