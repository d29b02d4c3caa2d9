//! Child processes with a time limit, a folder of their own and captured output.
//!
//! No child outlives its test: it is killed by id and reaped when its handle is dropped, and by the kernel if the
//! thread that started it dies first.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fmt, mem, thread};

use tempfile::TempDir;

use crate::target;

/// Only there to end a hang, so far beyond what a busy machine needs.
pub(crate) const DEFAULT_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const SCENARIO_VARIABLE: &str = "TEST_SCENARIO_OFFSET";
const RETURNED_VARIABLE: &str = "TEST_RETURNED_FILE";
const NOBODY: u32 = 65534;

/// A child process that is yet to start.
pub struct Child {
    program: OsString,
    command: Command,
    root: TempDir,
    limit: Duration,
    ordinary_user: bool,
}

impl Child {
    /// Runs `body` on the main thread of a new process of this test binary, then returns from `main`.
    pub fn scenario(body: fn()) -> Self {
        Self::this_binary().env(SCENARIO_VARIABLE, (body as usize).wrapping_sub(anchor()).to_string())
    }

    /// Runs any program.
    pub fn program(program: impl AsRef<OsStr>) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("cwd")).unwrap();
        let mut command = target::command(&program);
        command.current_dir(root.path().join("cwd")).env_remove(SCENARIO_VARIABLE);
        command.env(RETURNED_VARIABLE, root.path().join("returned"));
        // No test may reach a real server, or the user's cache of downloads.
        command.env_remove("DEBUGINFOD_URLS").env("DEBUGINFOD_CACHE_PATH", root.path().join("debuginfod"));
        Self { program: program.as_ref().to_owned(), command, root, limit: DEFAULT_LIMIT, ordinary_user: false }
    }

    pub(crate) fn this_binary() -> Self {
        let mut child = Self::program(env::current_exe().unwrap());
        // A killed child cannot remove its temporary files, so they go where we remove them.
        child.command.env("TMPDIR", child.root.path());
        child
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    /// Removes an environment variable.
    pub fn env_remove(mut self, key: impl AsRef<OsStr>) -> Self {
        self.command.env_remove(key);
        self
    }

    /// Runs it in `dir` instead of in [`dir`](Self::dir).
    pub fn current_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Sets the time after which the child counts as hung. The default is a minute.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Runs it as `nobody` if the tests run as root. The program must be given by its path.
    pub fn ordinary_user(self) -> Self {
        // SAFETY: `geteuid` has no preconditions.
        Self { ordinary_user: unsafe { libc::geteuid() } == 0, ..self }
    }

    /// The child's working directory: empty at first, and removed with the last handle to the child.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("cwd")
    }

    /// Runs the child to its end. Panics at the time limit.
    #[track_caller]
    pub fn run(self) -> Ending {
        self.spawn().wait()
    }

    /// Starts the child.
    #[track_caller]
    pub fn spawn(self) -> Running {
        let mut command = if self.ordinary_user { self.command_for_nobody() } else { self.command };
        let output = |name| File::create(self.root.path().join(name)).unwrap();
        command.stdin(Stdio::piped()).stdout(output("stdout")).stderr(output("stderr"));
        // SAFETY: the hook only makes system calls, which is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(prepare_child) };
        match command.spawn() {
            Ok(process) => Running {
                process,
                root: Arc::new(self.root),
                deadline: Instant::now() + self.limit * target::slowness(),
            },
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    /// The same command on a copy of the program, as the original may be in a folder that only root can enter.
    fn command_for_nobody(&self) -> Command {
        let original = Path::new(&self.program);
        let copy = self.root.path().join(original.file_name().unwrap());
        fs::hard_link(original, &copy).or_else(|_| fs::copy(original, &copy).map(drop)).unwrap();
        for dir in [self.root.path(), &self.dir()] {
            std::os::unix::fs::chown(dir, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // Our own temporary folder is above the child's.
        if let Some(returned) = env::var_os(RETURNED_VARIABLE) {
            fs::set_permissions(Path::new(&returned).parent().unwrap(), Permissions::from_mode(0o755)).unwrap();
        }
        let mut command = target::command(copy);
        let arguments = self.command.get_args().skip(target::words(original).len() - 1);
        command.args(arguments).current_dir(self.command.get_current_dir().unwrap());
        for (key, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
        command.uid(NOBODY).gid(NOBODY);
        command
    }
}

fn prepare_child() -> io::Result<()> {
    // SAFETY: plain system calls; the one pointer is to a live value.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        // Shells start background jobs with these ignored, and `exec` keeps that.
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    Ok(())
}

/// Scenarios are named by their distance from this address, which is the same in every process of one binary.
fn anchor() -> usize {
    static ANCHOR: u8 = 0;
    (&raw const ANCHOR).addr()
}

pub(crate) fn requested_scenario() -> Option<fn()> {
    let offset: usize = env::var(SCENARIO_VARIABLE).ok()?.parse().unwrap();
    // SAFETY: only `Child::scenario` sets the variable, for a process of the same binary, from a `fn()` in it.
    Some(unsafe { mem::transmute::<usize, fn()>(anchor().wrapping_add(offset)) })
}

/// Runs `body`, then leaves proof that it returned, so that an early `exit(0)` does not pass for success.
pub(crate) fn run_as_child(body: fn()) {
    body();
    if let Some(path) = env::var_os(RETURNED_VARIABLE) {
        File::create(path).unwrap();
    }
}

/// A child that has started.
pub struct Running {
    process: process::Child,
    root: Arc<TempDir>,
    deadline: Instant,
}

impl Running {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The child's working directory.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("cwd")
    }

    /// Writes a line to the child's standard input.
    pub fn send_line(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Sends a signal. Panics if the child has ended.
    #[track_caller]
    pub fn signal(&mut self, signal: i32) {
        assert!(!self.has_ended(), "too late for signal {signal}: {}", self.end());
        // SAFETY: a plain system call. The child is not reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// Waits for the first whole line of standard output that starts with `prefix`, and returns the rest of it.
    #[track_caller]
    pub fn wait_for_line(&mut self, prefix: &str) -> String {
        let root = self.root.clone();
        self.wait_until(&format!("a line that starts with {prefix:?}"), || {
            let output = read_lossy(&root, "stdout");
            output.split_inclusive('\n').find_map(|line| Some(line.strip_prefix(prefix)?.strip_suffix('\n')?.into()))
        })
    }

    /// Polls until `found` gives a value. Panics if the child ends or runs out of time first.
    #[track_caller]
    pub fn wait_until<T>(&mut self, what: &str, mut found: impl FnMut() -> Option<T>) -> T {
        loop {
            let last_chance = self.has_ended() || Instant::now() >= self.deadline;
            if let Some(value) = found() {
                return value;
            }
            assert!(!last_chance, "waited in vain for {what}: {}", self.end());
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Closes the child's standard input and waits for its end. Panics at the time limit.
    #[track_caller]
    pub fn wait(self) -> Ending {
        let ending = self.wait_or_kill();
        assert!(!ending.hung, "{ending}");
        ending
    }

    pub(crate) fn wait_or_kill(mut self) -> Ending {
        drop(self.process.stdin.take());
        while !self.has_ended() && Instant::now() < self.deadline {
            thread::sleep(POLL_INTERVAL);
        }
        self.end()
    }

    fn has_ended(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    fn end(&mut self) -> Ending {
        let hung = !self.has_ended();
        self.process.kill().unwrap();
        let status = self.process.wait().unwrap();
        let (stdout, stderr) = (read_lossy(&self.root, "stdout"), read_lossy(&self.root, "stderr"));
        Ending { status, stdout, stderr, hung, root: self.root.clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both do nothing once the child is reaped.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn read_lossy(root: &TempDir, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(root.path().join(name)).unwrap()).into_owned()
}

/// How a child ended, and what it left. `Display` shows the status and the output.
pub struct Ending {
    /// Its exit status or signal.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    hung: bool,
    root: Arc<TempDir>,
}

impl Ending {
    /// The child's working directory.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("cwd")
    }

    /// Whether the scenario's function returned.
    pub fn returned(&self) -> bool {
        self.root.path().join("returned").exists()
    }

    /// Asserts that the child exited with status 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.assert_code(0)
    }

    /// Asserts that the child exited with this status.
    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}, but {self}");
        self
    }

    /// Asserts that this signal killed the child.
    #[track_caller]
    pub fn assert_signal(&self, signal: i32) -> &Self {
        assert!(self.status.signal() == Some(signal), "expected signal {signal}, but {self}");
        self
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.hung {
            writeln!(f, "the child hung, and was killed at its time limit")?;
        } else {
            writeln!(f, "the child ended with {}", self.status)?;
        }
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                writeln!(f, "--- its {name} ---\n{}", text.trim_end())?;
            }
        }
        Ok(())
    }
}
