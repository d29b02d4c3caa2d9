//! Help, exit statuses, progress and outputs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Stdio;
use std::ptr::{null, null_mut};

use support::ProfileFile;

use crate::fixture::server;
use crate::{PROFILER, fails, profiler, shell, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        every_command_has_an_example,
        a_wrong_call_exits_with_2_and_a_failure_with_1,
        progress_shows_on_a_terminal_only,
        an_input_is_never_changed,
        pipes_work_at_both_ends,
    ]
}

fn every_command_has_an_example() {
    let help = text("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands =
        Vec::from_iter(listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help"));
    assert!(commands.contains(&"report"), "{help}");
    for command in commands {
        let help = text(&format!("{command} --help"));
        let (_, examples) = help.split_once("Example").unwrap();
        assert!(examples.contains(&format!("  profiler {command} ")), "{help}");
    }
}

fn a_wrong_call_exits_with_2_and_a_failure_with_1() {
    server().save("p.json");
    fails("", 2, "Usage");
    fails("reprot p.json", 2, "'report'");
    fails("report p.json --by cpu --slowest query", 2, "cannot be used with");
    fails("diff p.json p.json --fail-above lots", 2, "a percentage such as 5%");
    fails("report p.json --max-size 5parsecs", 2, "a size such as");
    fails("record --interval 5parsecs -- true", 2, "a time such as");
    fails("report p.json --max-size 0.5Ki", 1, "more than 512 bytes");
    fails("report gone.json", 1, "cannot read gone.json: No such file");
    fails("scrub p.json -o no/folder.json", 1, "cannot write no/folder.json: No such file");
    fails("scrub p.json -o /dev/full", 1, "No space left");
}

/// The side of the screen and keyboard, and the side of the program.
pub fn pseudo_terminal() -> (File, OwnedFd) {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: `openpty` writes two new descriptors, which nothing else owns, through pointers to live integers.
    unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
    }
}

fn progress_shows_on_a_terminal_only() {
    let (mut screen, terminal) = pseudo_terminal();
    // Both wait for their input until the one on the terminal has shown progress.
    let mut quiet = profiler("report -").spawn();
    let mut command = support::target::command(PROFILER);
    let mut shown =
        command.args(["report", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(terminal).spawn().unwrap();
    let mut line = [0; 13];
    screen.read_exact(&mut line).unwrap();
    assert_eq!(&line, b"\rReading -...");
    let profile = server().json.to_string();
    shown.stdin.take().unwrap().write_all(profile.as_bytes()).unwrap();
    assert!(shown.wait().unwrap().success());
    quiet.send_line(&profile);
    assert_eq!(quiet.wait().assert_success().stderr, "");
}

fn an_input_is_never_changed() {
    server().save("p.json");
    let before = fs::read("p.json").unwrap();
    shell("ln -s p.json soft; ln p.json hard");
    for command in ["scrub", "merge", "convert --to folded", "convert --to pprof", "symbolicate --binary /bin/sh"] {
        for output in ["p.json", "./soft", "hard"] {
            fails(&format!("{command} p.json -o {output}"), 2, "is an input");
        }
    }
    text("scrub p.json");
    ProfileFile::read("p.scrubbed.json.gz");
    assert_eq!(fs::read("p.json").unwrap(), before);
    assert_eq!(shell("ls -A"), "hard\np.json\np.scrubbed.json.gz\nsoft\n");
}

fn pipes_work_at_both_ends() {
    server().save("p.json");
    assert_eq!(shell("$PROFILER merge p.json -o - | gzip | $PROFILER report -"), text("report p.json"));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = support::target::command(PROFILER).args(["report", "p.json"]).stdout(writer).output().unwrap();
    assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
}
