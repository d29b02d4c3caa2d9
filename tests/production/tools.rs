//! What the tests in this binary share. Times are nanoseconds, as in pprof.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use profiler::Config;
use support::{Child, Ending};

use crate::pprof::Pprof;

pub const MS: f64 = 1e6;
pub const FOLDER: &str = "windows";
/// With this length, only the end of the recording ends a window.
pub const NEVER: Duration = Duration::from_secs(1800);

/// The preset, with windows that are as short as they can be.
pub fn short_windows() -> Config {
    Config::production().window(Duration::from_millis(100)).window_folder(FOLDER)
}

pub fn start(config: Config) {
    profiler::start(config).unwrap();
}

pub fn stop() {
    drop(profiler::stop().unwrap());
}

pub fn window_files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    files.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with("window-"));
    files.sort();
    files
}

pub fn windows_in(folder: impl AsRef<Path>) -> Vec<Pprof> {
    window_files(folder).iter().map(|path| Pprof::from_gzip(&fs::read(path).unwrap())).collect()
}

/// Returns once a whole window has begun and ended.
pub fn let_a_window_pass() {
    for _ in 0..2 {
        let newest = window_files(FOLDER).pop();
        wait_until("there is a new window", || window_files(FOLDER).pop() != newest);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 50, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn cpu_time() -> f64 {
    support::process::clock(libc::CLOCK_THREAD_CPUTIME_ID).as_nanos() as f64
}

pub fn process_cpu_time() -> f64 {
    support::process::clock(libc::CLOCK_PROCESS_CPUTIME_ID).as_nanos() as f64
}

/// Uses this much CPU time, and returns how much it really was.
#[inline(never)]
pub fn spin(time: f64) -> f64 {
    let start = cpu_time();
    while cpu_time() - start < time {
        (0..20_000).for_each(|number| _ = black_box(number));
    }
    cpu_time() - start
}

pub fn spawn<R: Send + 'static>(name: &str, body: impl FnOnce() -> R + Send + 'static) -> thread::JoinHandle<R> {
    thread::Builder::new().name(name.into()).spawn(body).unwrap()
}

/// The folder in `/proc` of one of the profiler's threads.
pub fn our_thread(name: &str) -> Option<PathBuf> {
    let mut tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    tasks.find(|task| fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm == format!("profiler:{name}\n")))
}

#[track_caller]
pub fn assert_near(what: &str, found: f64, truth: f64, share: f64) {
    assert!((found - truth).abs() <= share * truth, "{what}: {found} is not within {}% of {truth}", 100.0 * share);
}

/// `program` in the test's own folder.
pub fn run(program: &str, arguments: &str) -> Ending {
    let child = Child::program(program).current_dir(std::env::current_dir().unwrap());
    child.args(arguments.split_whitespace()).env("GOTOOLCHAIN", "local").env("PPROF_TMPDIR", ".").run()
}

pub fn go_pprof(arguments: &str) -> Ending {
    if std::process::Command::new("go").arg("version").output().is_err() {
        support::skip("go is not installed");
    }
    run("go", &format!("tool pprof {arguments}"))
}

pub fn command(arguments: &str) -> Ending {
    run(env!("CARGO_BIN_EXE_profiler"), arguments)
}

pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // A refusal may be followed by a reset.
        let _ = stream.read_to_end(&mut bytes);
        let end = bytes.windows(4).position(|it| it == b"\r\n\r\n").expect("there is a reply") + 4;
        let head = String::from_utf8_lossy(&bytes[..end]).to_lowercase();
        Self { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end) }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn pprof(&self) -> Pprof {
        assert_eq!(self.status, 200, "{}", self.text());
        Pprof::from_gzip(&self.body)
    }
}

pub fn port() -> u16 {
    profiler::status().listening_on().unwrap().port()
}

pub fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).unwrap()
}

/// Each of `headers` ends a line.
pub fn send(port: u16, method_and_path: &str, headers: &str) -> TcpStream {
    let mut stream = connect(port);
    // It is sent in one piece, as a refusal may come after the first.
    stream.write_all(format!("{method_and_path} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n").as_bytes()).unwrap();
    stream
}

/// Asks our own endpoint, without waiting for the answer.
pub fn ask(path: &str) -> TcpStream {
    send(port(), &format!("GET /debug/pprof/{path}"), "Host: localhost\r\n")
}

pub fn get(path: &str) -> Reply {
    Reply::read(ask(path))
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// Serves `app` on loopback, and returns its port.
pub fn serve(runtime: &tokio::runtime::Runtime, app: axum::Router) -> u16 {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(axum::serve(listener, app).into_future());
    port
}
