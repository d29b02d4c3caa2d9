//! The program does not notice the preloaded library.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        it_finds_no_handler_descriptor_or_error_of_ours,
        it_may_handle_both_sampling_signals,
        the_libraries_export_nothing_and_outlast_the_command,
        the_users_own_preload_stays,
        limits_on_address_space_and_file_size_are_kept,
        a_folder_that_others_can_write_is_not_used,
        address_sanitizer_still_starts,
        its_folder_has_no_files_of_ours,
        unusual_programs_run_as_they_do_alone,
        it_may_keep_capabilities_while_it_changes_its_user,
    ]
}

fn it_finds_no_handler_descriptor_or_error_of_ours() {
    // Imports are bound on first use in the one, and are read-only in the other.
    for options in ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro -fno-plt"] {
        compile_with(&format!("cc {options}"), "curious");
        assert!(assert_same_as_without("", &["./curious"]).stdout.ends_with("unshare 0\n"));
        assert_cpu_time(&profile(), "alone_again", 100.0);
        assert_eq!(process_names(&profile()), ["curious"]);
    }
}

fn it_may_handle_both_sampling_signals() {
    compile("handles_both");
    let ending = assert_same_as_without("", &["./handles_both"]);
    assert_eq!(ending.stdout, "100 urgent, 1 resized, 0 foreign, own 1\ninterrupted 1\n");
    assert!(!ending.stderr.contains("SIGURG"), "{ending}");
    assert_cpu_time(&profile(), "preempted", 300.0);
}

fn preloaded(child: Child) -> String {
    child.args(["--", "printenv", "LD_PRELOAD"]).run().assert_success().stdout.trim().to_owned()
}

fn the_libraries_export_nothing_and_outlast_the_command() {
    let loader = preloaded(record(""));
    for library in [Path::new(&loader), &Path::new(&loader).with_file_name("marker-profiler.so")] {
        assert_eq!(here("nm").args(["-D", "--defined-only"]).args([library]).run().assert_success().stdout, "");
    }
    // A daemon's later child has the variables, but the folder is gone.
    let later = here("true").env("LD_PRELOAD", &loader).env("MARKER_PROFILER_FOLDER", "gone").run();
    assert_eq!(later.assert_success().stderr, "");
}

fn the_users_own_preload_stays() {
    compile("plain");
    compile_with("cc -shared -fPIC", "users_library");
    for options in ["", "--memory"] {
        let ending = record(options).args(["./plain"]).env("LD_PRELOAD", "./users_library").run();
        assert_eq!(ending.assert_code(3).stdout, "done, says the library, whose malloc is used: 1\n");
        assert_cpu_time(&profile(), "hot", 300.0);
    }
}

fn limits_on_address_space_and_file_size_are_kept() {
    compile("plain");
    // Each limit is below the capacity.
    for limit in ["-v 200000", "-f 20000"] {
        assert_same_as_without("", &["sh", "-c", &format!("ulimit {limit}; exec ./plain")]);
        assert_cpu_time(&profile(), "hot", 300.0);
    }
    // The shell itself, and a subshell, must be able to allocate after they have lowered the limit.
    let script = "(ulimit -v 200000; x=$(seq 100000); echo ${#x}); ulimit -v 200000; x=$(seq 100000); echo ${#x}";
    assert_eq!(assert_same_as_without("", &["sh", "-c", script]).stdout, "588894\n588894\n");
}

fn a_folder_that_others_can_write_is_not_used() {
    let folder = env::current_dir().unwrap();
    fs::create_dir_all("open/marker-profiler").unwrap();
    fs::set_permissions("open/marker-profiler", fs::Permissions::from_mode(0o777)).unwrap();
    fs::create_dir("parent").unwrap();
    fs::set_permissions("parent", fs::Permissions::from_mode(0o777)).unwrap();
    for cache in ["open", "parent/cache", "a space"] {
        let child = Child::program(PROFILER).ordinary_user();
        let (home, cache) = (child.dir(), folder.join(cache));
        let loader =
            preloaded(child.args(["record"]).env("XDG_CACHE_HOME", cache).env("HOME", &home).env("TMPDIR", &home));
        assert!(Path::new(&loader).starts_with(home), "{loader}");
    }
}

fn address_sanitizer_still_starts() {
    compile_with("cc -fsanitize=address", "plain");
    assert_same_as_without("", &["./plain"]);
    assert_cpu_time(&profile(), "hot", 300.0);
}

fn its_folder_has_no_files_of_ours() {
    assert_eq!(assert_same_as_without("", &["ls", "-A"]).stdout, "");
}

fn unusual_programs_run_as_they_do_alone() {
    compile("unusual");
    for role in ["own_malloc", "vfork", "small_stack", "iso_signal", "sigwait", "both_and_unshare", "sandbox"] {
        let ending = assert_same_as_without("", &["./unusual", role]);
        assert_eq!(ending.assert_success().stdout, "fine\n", "{role}");
        assert_cpu_time(&profile(), "work", 60.0);
        assert_eq!(ending.stderr.contains("installed a seccomp filter"), role == "sandbox", "{ending}");
    }
}

fn it_may_keep_capabilities_while_it_changes_its_user() {
    need("setpriv");
    // It succeeds only for root. The other user may be unable to read the library, so it is not passed on.
    let words = "setpriv --reuid=65534 --regid=65534 --clear-groups --reset-env id";
    assert_same_as_without("", &Vec::from_iter(words.split(' ')));
}
