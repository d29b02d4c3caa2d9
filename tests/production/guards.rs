//! Who may ask the endpoint, and how much.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use profiler::{Config, Error};

use crate::endpoint::listening;
use crate::store::Store;
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        beyond_loopback_it_needs_a_token,
        on_loopback_it_checks_the_host,
        bad_requests_are_refused_with_their_cause,
        too_many_are_refused_at_once,
        a_silent_client_is_dropped => mostly_waits,
        tokios_signals_are_left_alone,
        stop_waits_for_no_client_and_frees_the_port,
    ]
}

fn beyond_loopback_it_needs_a_token() {
    start(Config::production());
    assert_eq!((profiler::status().listening_on(), our_thread("serve")), (None, None));
    stop();
    for address in ["0.0.0.0:0", ":0", "[::]:0"] {
        let error = profiler::start(Config::production().listen(address)).unwrap_err();
        assert!(matches!(error, Error::InvalidConfig { .. }) && error.to_string().contains("listen_token"), "{error}");
    }
    assert!(profiler::start(listening().listen_token("")).unwrap_err().to_string().contains("token"));
    assert!(profiler::start(listening().listen("6060")).unwrap_err().to_string().contains("127.0.0.1:6060"));

    start(listening().listen_token("sesame"));
    let status =
        |header: &str| Reply::read(send(port(), "GET /debug/pprof/", &format!("Host: localhost\r\n{header}"))).status;
    let statuses = ["", "Bearer sesam", "Bearer sesame2", "Basic c2VzYW1l", "Bearer sesame", "basic OnNlc2FtZQ=="]
        .map(|value| status(&format!("Authorization: {value}\r\n")));
    assert_eq!((status(""), statuses), (401, [401, 401, 401, 401, 200, 200]));
}

fn on_loopback_it_checks_the_host() {
    start(listening());
    let status = |host: &str| Reply::read(send(port(), "GET /debug/pprof/", &format!("Host: {host}\r\n"))).status;
    assert_eq!(["localhost", "LOCALHOST:1", "127.0.0.1:6060", "[::1]:80"].map(status), [200; 4]);
    assert_eq!(["example.test", "localhost.example.test", "127.0.0.1.example.test:80", ""].map(status), [421; 4]);
    assert_eq!(Reply::read(send(port(), "GET /debug/pprof/", "")).status, 421);
}

fn bad_requests_are_refused_with_their_cause() {
    start(listening());
    for (path, status, cause) in [
        ("profile?seconds=301", 400, "300"),
        ("profile?seconds=0", 400, "seconds"),
        ("heap?seconds=NaN", 400, "seconds"),
        ("firefox?seconds=-1", 400, "seconds"),
        ("goroutine?debug=2", 400, "text"),
        ("trace", 404, "/debug/pprof/heap"),
    ] {
        let reply = get(path);
        assert!(reply.status == status && reply.text().contains(cause), "{path}: {}", reply.text());
        assert!(reply.head.contains("x-go-pprof: 1") && reply.head.contains("text/plain"), "{}", reply.head);
    }
    assert_eq!(Reply::read(send(port(), "POST /debug/pprof/heap", "Host: localhost\r\n")).status, 405);
    assert_eq!(Reply::read(send(port(), "\0junk", "")).status, 400);
    let mut endless = connect(port());
    let _ = write!(endless, "GET / HTTP/1.1\r\nLong: {}", "x".repeat(17 << 10));
    assert_eq!(Reply::read(endless).status, 431);
}

fn too_many_are_refused_at_once() {
    start(listening());
    let waiting = Vec::from_iter((0..17).map(|_| ask("profile?seconds=300")));
    waiting.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let answered = || Vec::from_iter(waiting.iter().filter(|stream| stream.peek(&mut [0]).is_ok()));
    wait_until("one is refused", || !answered().is_empty());
    assert_eq!((answered().len(), get("heap").status), (1, 429));
    drop(waiting);
    wait_until("those that have left make way", || get("heap").status == 200);

    let silent = Vec::from_iter((0..32).map(|_| connect(port())));
    let refused = Reply::read(connect(port()));
    assert_eq!((refused.status, refused.text().trim()), (503, "too many connections"));
    drop(silent);
}

fn a_silent_client_is_dropped() {
    start(listening());
    let mut stream = connect(port());
    stream.write_all(b"GET /debug/pprof/heap HT").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(!answer.contains("200"), "{answer}");
}

/// This binary has tokio's signals. A runtime with an I/O driver opens their sockets, which forked children then share.
fn tokios_signals_are_left_alone() {
    let store = Store::start();
    start(listening().push(&store.url).window(NEVER));
    wait_until("both threads sleep", || {
        let is_asleep =
            |name| our_thread(name).is_some_and(|it| fs::read_to_string(it.join("stat")).unwrap().contains(") S "));
        is_asleep("serve") && is_asleep("push")
    });
    let files = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    assert_eq!(files.filter(|file| file.to_string_lossy().starts_with("socket:")).count(), 2, "the store's and ours");
}

fn stop_waits_for_no_client_and_frees_the_port() {
    start(listening());
    let (port, mut waiting, _silent) = (port(), ask("profile?seconds=300"), connect(port()));
    assert_eq!(get("").status, 200);
    // SAFETY: the child only sleeps, with its copy of the socket, until it is killed.
    let child = unsafe { libc::fork() };
    if child == 0 {
        std::thread::sleep(std::time::Duration::from_secs(100));
        std::process::abort();
    }
    stop();
    let is_free = TcpListener::bind(("127.0.0.1", port)).is_ok();
    // SAFETY: the process is our child.
    unsafe { (libc::kill(child, libc::SIGKILL), libc::waitpid(child, std::ptr::null_mut(), 0)) };
    assert!(is_free && our_thread("serve").is_none());
    let mut answer = String::new();
    let _ = waiting.read_to_string(&mut answer);
    assert!(!answer.contains("200 OK"), "{answer}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let error = profiler::start(Config::production().listen(&address)).unwrap_err().to_string();
    assert!(error.contains(&address) && error.contains("in use"), "{error}");
}
