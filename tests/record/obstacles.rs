//! Programs that no library can be preloaded into run as usual, and `record` says why.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_static_program_or_script,
        a_program_for_musl,
        a_setuid_program,
        #[cfg(target_arch = "x86_64")]
        a_program_for_another_architecture,
        cpu_time_that_is_missing_is_told_of,
    ]
}

#[track_caller]
fn assert_refused(command: &str, stdout: &str, cause: &str, line: &str) {
    let ending = record(command).run();
    assert_eq!(ending.assert_code(3).stdout, stdout);
    let said = &ending.stderr;
    assert!(said.starts_with("error: nothing was recorded") && said.contains(line), "{ending}");
    assert_eq!(said.matches(cause).count(), 1, "{ending}");
    assert!(!Path::new(OUTPUT).exists());
}

fn a_static_program_or_script() {
    compile_with("cc -static", "plain");
    assert_refused("./plain", "done\n", "linked statically", "profiler::start_from_env()?;");
    fs::write("script", "#! ./plain -x\n").unwrap();
    fs::set_permissions("script", fs::Permissions::from_mode(0o755)).unwrap();
    assert_refused("./script", "done\n", "linked statically", "profiler::start_from_env()?;");
}

fn a_program_for_musl() {
    need("musl-gcc");
    compile_with("musl-gcc", "plain");
    for command in ["./plain", "--memory ./plain"] {
        assert_refused(command, "done\n", "another C library", "profiler::start_from_env()?;");
    }
}

fn a_setuid_program() {
    compile("plain");
    if chown("plain", Some(65534), None).is_err() {
        // Only root can make one, and then a system's own has to do.
        let ending = record("su --version").run();
        return assert!(ending.stdout.starts_with("su ") && ending.stderr.contains("setuid"), "{ending}");
    }
    fs::set_permissions("plain", fs::Permissions::from_mode(0o4755)).unwrap();
    assert_refused("./plain", "done\n", "it is setuid or setgid", "profiler::start(");
}

#[cfg(target_arch = "x86_64")]
fn a_program_for_another_architecture() {
    // It exits with 4 if it finds LD_PRELOAD, of which a 32-bit loader would complain.
    compile_with("cc -m32 -nostdlib -static", "other_architecture");
    assert_refused("./other_architecture", "", "another architecture", "profiler::start_from_env()?;");
}

fn cpu_time_that_is_missing_is_told_of() {
    compile_with("cc -static", "plain");
    let ending = record("sh -c").args(["./plain; true"]).run();
    assert!(ending.assert_success().stderr.contains("of CPU time are not in the profile"), "{ending}");
    assert!(profile().json["meta"]["extra"].to_string().contains("of CPU time are not in the profile"));
}
