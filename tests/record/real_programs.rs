//! Small runs of real programs: their output is unchanged, and their stacks are whole.

use std::fs;

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![ripgrep, git, python, node, sqlite, make]
}

/// Returns the profile, which has samples of `library` at work.
#[track_caller]
fn run(command: &[&str], library: &str) -> ProfileFile {
    need(command[0]);
    // SAFETY: the test has no other thread. Stacks are cut in the loader's lazy binding, which is much of so small a run.
    unsafe { env::set_var("LD_BIND_NOW", "1") };
    assert_same_as_without("", command).assert_success();
    let (profile, is_in_library) =
        (profile(), |name: &Option<String>| name.as_ref().is_some_and(|it| it.contains(library)));
    assert!(time_where(&profile, |it| is_running(it) && it.stack.iter().any(|frame| is_in_library(&frame.lib))) > 0.0);
    profile
}

fn write_words(path: &str, lines: u64) {
    let words = (0..lines).map(|n| format!("{:x} wörd\n", n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    fs::write(path, String::from_iter(words)).unwrap();
}

fn ripgrep() {
    write_words("words", 400_000);
    assert_whole_stacks(&run(&["rg", "--count-matches", r"\w{3}[a-c]\w+\s\w", "words"], "rg"));
}

fn git() {
    write_words("words", 200_000);
    let script = "rm -rf .git; git init -q; git add words; git write-tree; git gc -q; git count-objects";
    need("git");
    assert_whole_stacks(&run(&["sh", "-ec", script], "git"));
}

fn python() {
    let script = "import signal, subprocess\nprint(signal.getsignal(signal.SIGURG), signal.getsignal(signal.SIGINT))\n\
                  print(sum(n * n for n in range(3000000)), subprocess.check_output(['echo', 'child']))";
    assert_whole_stacks(&run(&["python3", "-c", script], "python"));
}

fn node() {
    let script = "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) } console.log(fib(36))";
    let profile = run(&["node", "-e", script], "node");
    // Generated code has no unwind tables, so a few of its stacks cannot be trusted.
    let cut = time_where(&profile, |sample| is_running(sample) && sample.stack.is_cut());
    assert!(!cfg!(target_arch = "x86_64") || cut < time_where(&profile, is_running) / 4.0, "{cut} ms");
}

fn sqlite() {
    let query = "with recursive n(x) as (select 1 union all select x + 1 from n where x < 500000) select sum(x) from n";
    assert_whole_stacks(&run(&["sqlite3", ":memory:", query], "sqlite"));
}

fn make() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/record/c/leaks.c");
    let rules = format!("all: 1.o 2.o 3.o\n\t@cksum $^\n1.o 2.o 3.o:\n\t@cc -O2 -c '{}' -o $@\n", source.display());
    fs::write("Makefile", rules).unwrap();
    let profile = run(&["make", "-B", "-j3"], "cc1");
    assert_eq!(process_names(&profile).iter().filter(|name| **name == "cc1").count(), 3);
    assert_whole_stacks(&profile);
}
