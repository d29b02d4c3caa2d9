//! The preset, the variables on top of it, and the settings that are refused.

use std::time::Duration;

use profiler::{Config, marker};
use support::{Child, ProfileFile};

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        the_preset_takes_a_hundred_samples_a_second,
        variables_go_on_top_of_the_code_and_of_the_preset,
        bad_settings_name_their_cause,
        a_bad_endpoint_or_push_does_not_cost_the_files,
        signals_can_be_set_in_code,
    ]
}

fn the_preset_takes_a_hundred_samples_a_second() {
    start(Config::production().window(NEVER).window_folder(FOLDER));
    let spun = spin(1000.0 * MS);
    stop();
    // On a crowded machine, a thread's turns can fall between the ticks.
    let rate = windows_in(FOLDER)[0].sum("samples", |sample| sample.has("spin")) / spun * 1e9;
    assert!((50.0..110.0).contains(&rate), "{rate}");
}

fn variables_go_on_top_of_the_code_and_of_the_preset() {
    let child = Child::scenario(|| {
        let from_code = || Config::default().stack_depth(7).window_keep(5).service("code");
        let expected = from_code().frugal(true).capacity(32 << 20).interval(Duration::from_millis(20));
        let expected = expected.service("shop").labels([("a", "b=c"), ("d", "e")]).window(Duration::from_secs(2));
        assert_eq!(format!("{:?}", from_code().with_env()), format!("{expected:?}"));
    });
    let variables = [
        ("INTERVAL", "20ms"),
        ("PRESET", "Production"),
        ("SERVICE", "shop"),
        ("LABELS", "a=b=c, d = e"),
        ("WINDOW", "2s"),
        ("WINDOW_KEEP", "0"),
    ];
    let ending =
        variables.iter().fold(child, |child, (name, value)| child.env(format!("PROFILER_{name}"), value)).run();
    assert!(ending.assert_success().stderr.contains("PROFILER_WINDOW_KEEP=\"0\" is ignored"), "{ending}");
}

fn bad_settings_name_their_cause() {
    let pushing = || Config::production().push("http://127.0.0.1:1");
    for (config, cause) in [
        (Config::production().window(Duration::ZERO), "window"),
        (Config::production().window_folder("/dev/null/windows"), "/dev/null/windows"),
        (Config::production().push("127.0.0.1:1"), "http://localhost:4040"),
        (Config::production().push("http://me:hunter/2@127.0.0.1:1"), "%XX"),
        (Config::production().push("http://127.0.0.1:1?key=hunter"), "query"),
        (pushing().push_password("hunter"), "both"),
        (pushing().push_tenant("a\nb"), "tenant"),
        (pushing().labels([("my-label", "a")]), "my-label"),
        (pushing().labels([("service_name", "a")]), "`service`"),
        (pushing().labels([("a", "1"), ("a", "2")]), "twice"),
        (pushing().labels((0..21).map(|number| (format!("a{number}"), "a"))), "20"),
        (pushing().service(""), "service_name"),
        (Config::production().save_signal(libc::SIGKILL), "signal 9"),
    ] {
        let error = profiler::start(config).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter") && !profiler::is_running(), "{cause}: {error}");
    }
}

fn a_bad_endpoint_or_push_does_not_cost_the_files() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let child = Child::scenario(|| assert!(profiler::start_from_env().unwrap())).env("PROFILER_OUTPUT", "p.json");
    let ending =
        child.env("PROFILER_LISTEN", taken.local_addr().unwrap().to_string()).env("PROFILER_PUSH", "junk").run();
    assert!(ending.assert_success().stderr.contains("recording without the endpoint and the push: "), "{ending}");
    ProfileFile::read(ending.dir().join("p.json"));
}

fn signals_can_be_set_in_code() {
    // SAFETY: the signals have handlers by then.
    let raise = |signal| unsafe { libc::kill(libc::getpid(), signal) };
    start(Config::production().output("p.json").start_signal(libc::SIGUSR1).save_signal(libc::SIGUSR2));
    assert!(!profiler::is_running());
    raise(libc::SIGUSR1);
    wait_until("it records", profiler::is_recording);
    marker!("seen");
    raise(libc::SIGUSR2);
    wait_until("it has saved", || std::fs::exists("p.json").unwrap());
    assert_eq!(ProfileFile::read("p.json").markers("seen").len(), 1);
}
