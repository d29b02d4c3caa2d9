//! The settings of a recording.
#![cfg_attr(not(engine), allow(dead_code))]

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// Which time is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// All of each thread's time: running, waiting for a CPU, and blocked.
    #[default]
    Wall,
    /// Only time on a CPU.
    Cpu,
    /// None: events only.
    Off,
}

/// A setting that may hold a credential, and so is never printed.
#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    #[cfg(any(feature = "serve", feature = "push"))]
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.0.is_empty() { "(empty)" } else { "(hidden)" })
    }
}

/// The settings for [`start`](crate::start), which checks them.
///
/// ```
/// let config = profiler::Config::default().capacity(256 << 20).exclude_categories(["Verbose"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) capacity: usize,
    pub(crate) sampling: Sampling,
    pub(crate) interval: Duration,
    pub(crate) frugal: bool,
    pub(crate) threads: Option<Vec<String>>,
    pub(crate) exclude_threads: Vec<String>,
    pub(crate) categories: Option<Vec<String>>,
    pub(crate) exclude_categories: Vec<String>,
    pub(crate) stack_depth: usize,
    pub(crate) awaits: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) embed_sources: bool,
    pub(crate) output: Option<PathBuf>,
    pub(crate) recording_file: Option<PathBuf>,
    pub(crate) hooks: bool,
    pub(crate) follow_forks: bool,
    pub(crate) trigger_folder: Option<PathBuf>,
    pub(crate) trigger_before: Duration,
    pub(crate) trigger_after: Duration,
    pub(crate) trigger_gap: Duration,
    pub(crate) trigger_keep: usize,
    pub(crate) start_signal: Option<i32>,
    pub(crate) save_signal: Option<i32>,
    pub(crate) window: Duration,
    pub(crate) window_folder: Option<PathBuf>,
    pub(crate) window_keep: usize,
    pub(crate) listen: Option<String>,
    pub(crate) listen_token: Option<Secret>,
    pub(crate) push: Option<Secret>,
    pub(crate) push_user: Option<Secret>,
    pub(crate) push_password: Option<Secret>,
    pub(crate) push_tenant: Option<String>,
    pub(crate) service: Option<String>,
    pub(crate) labels: Vec<(String, String)>,
    /// Whether `profiler record` takes the place of an output, so that the hooks mark crashes and panics.
    pub(crate) is_for_collector: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            capacity: 64 << 20,
            sampling: Sampling::default(),
            interval: Duration::from_millis(1),
            frugal: false,
            threads: None,
            exclude_threads: Vec::new(),
            categories: None,
            exclude_categories: Vec::new(),
            stack_depth: 512,
            awaits: true,
            max_age: None,
            embed_sources: false,
            output: None,
            recording_file: None,
            hooks: true,
            follow_forks: false,
            trigger_folder: None,
            trigger_before: Duration::from_secs(5),
            trigger_after: Duration::from_secs(1),
            trigger_gap: Duration::from_secs(30),
            trigger_keep: 10,
            start_signal: None,
            save_signal: None,
            window: Duration::from_secs(10),
            window_folder: None,
            window_keep: 360,
            listen: None,
            listen_token: None,
            push: None,
            push_user: None,
            push_password: None,
            push_tenant: None,
            service: None,
            labels: Vec::new(),
            is_for_collector: false,
        }
    }
}

fn strings(patterns: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    patterns.into_iter().map(Into::into).collect()
}

impl Config {
    /// Settings for a recording that is left on: a sample each 10 ms, a [frugal](Self::frugal) sampler, and a buffer of
    /// 32 MiB. Add a [folder](Self::window_folder), an [endpoint](Self::listen) or a [store](Self::push) for its
    /// profiles.
    ///
    /// ```no_run
    /// profiler::start(profiler::Config::production().window_folder("windows").with_env())?;
    /// # Ok::<(), profiler::Error>(())
    /// ```
    pub fn production() -> Self {
        Self::default().with_production_preset()
    }

    pub(crate) fn with_production_preset(self) -> Self {
        self.interval(Duration::from_millis(10)).frugal(true).capacity(32 << 20)
    }

    /// These settings, with those of the `PROFILER_*` variables on top.
    ///
    /// A bad value or an unknown name is reported on stderr, and changes nothing. The variables are ignored in a setuid
    /// program.
    pub fn with_env(self) -> Self {
        #[cfg(engine)]
        return crate::control::env::apply(self).0;
        #[cfg(not(engine))]
        self
    }

    /// The size of the buffer in bytes, at least 64 KiB. When it is full, the oldest events make way. Default: 64 MiB.
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// Which time is sampled. Default: [`Sampling::Wall`].
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// The time between samples. One shorter than 100 µs is raised to that. Default: 1 ms.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Keeps the sampler's own thread within a budget of CPU time, however many threads there are. It then looks at
    /// blocked threads less often, so that short waits have stacks only on average. Default: off.
    pub fn frugal(self, is_frugal: bool) -> Self {
        Self { frugal: is_frugal, ..self }
    }

    /// Records only threads with these names. `*` stands for any text, and `main` for the main thread.
    pub fn threads(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { threads: Some(strings(patterns)), ..self }
    }

    /// Leaves out threads with these names; patterns as for [`threads`](Self::threads).
    pub fn exclude_threads(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { exclude_threads: strings(patterns), ..self }
    }

    /// Records only events of these categories. `*` stands for any text. An event without one is in `Other`.
    pub fn categories(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { categories: Some(strings(patterns)), ..self }
    }

    /// Switches these categories off; patterns as for [`categories`](Self::categories).
    pub fn exclude_categories(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { exclude_categories: strings(patterns), ..self }
    }

    /// The most frames in a stack, up to 4,096. A deeper one keeps its innermost, and says so. Default: 512.
    pub fn stack_depth(self, frames: usize) -> Self {
        Self { stack_depth: frames, ..self }
    }

    /// Records where each [task](crate::task!) waits, what wakes it, and how long it is then queued. With `false`, a
    /// task has only its interval and its label, and is polled with the runtime's own waker. Default: on.
    pub fn awaits(self, record: bool) -> Self {
        Self { awaits: record, ..self }
    }

    /// Leaves out of a profile what is older than this, even if the buffer still holds it.
    pub fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// Puts the text of the source files that stacks run through into the profile. Default: off.
    pub fn embed_sources(self, embed: bool) -> Self {
        Self { embed_sources: embed, ..self }
    }

    /// Saves the profile here at [`stop`](crate::stop), at exit, after a panic, and on SIGTERM, SIGINT and SIGHUP. A
    /// crash, or a save that fails, leaves the raw recording beside it, with `.rec` added.
    ///
    /// The four newest files that had the name before are kept, as `profile.old-1.json.gz` and so on.
    ///
    /// In this path and the others, `%p` is the process id, `%t` the time in UTC, and `%%` a percent sign.
    pub fn output(self, path: impl Into<PathBuf>) -> Self {
        Self { output: Some(path.into()), ..self }
    }

    /// Keeps the buffer in this file, from which `Profile::recover` gets the profile even after SIGKILL.
    ///
    /// [`start`](crate::start) fails if another process is using the file. A recording there that has been neither
    /// stopped nor recovered is kept as `NAME.old-1.rec`. The file is removed once the [output](Self::output) has been
    /// saved.
    pub fn recording_file(self, path: impl Into<PathBuf>) -> Self {
        Self { recording_file: Some(path.into()), ..self }
    }

    /// With `false`, no exit, panic or signal handler is installed, and only `stop` saves the output. Default: on.
    pub fn hooks(self, install: bool) -> Self {
        Self { hooks: install, ..self }
    }

    /// Has each forked child start a recording of its own. Paths without `%p` get the child's id. Default: off.
    pub fn follow_forks(self, follow: bool) -> Self {
        Self { follow_forks: follow, ..self }
    }

    /// Saves the time around each [`trigger`](crate::trigger) in this folder, which is created if need be.
    pub fn trigger_folder(self, path: impl Into<PathBuf>) -> Self {
        Self { trigger_folder: Some(path.into()), ..self }
    }

    /// How much time before a trigger is saved, as far as the buffer holds it. Default: 5 s.
    pub fn trigger_before(self, time: Duration) -> Self {
        Self { trigger_before: time, ..self }
    }

    /// How much time after a trigger is saved. Default: 1 s.
    pub fn trigger_after(self, time: Duration) -> Self {
        Self { trigger_after: time, ..self }
    }

    /// The least time from one saved trigger to the next. Those in between are only markers. Default: 30 s.
    pub fn trigger_gap(self, time: Duration) -> Self {
        Self { trigger_gap: time, ..self }
    }

    /// How many trigger files the folder keeps; the oldest are removed. Default: 10.
    pub fn trigger_keep(self, files: usize) -> Self {
        Self { trigger_keep: files, ..self }
    }

    /// Has [`start`](crate::start) only listen for this signal, and the recording begin when it comes. It may be
    /// `SIGUSR1`, `SIGUSR2`, `SIGHUP`, `SIGQUIT`, `SIGPROF` or a real-time signal. Linux only.
    pub fn start_signal(self, signal: i32) -> Self {
        Self { start_signal: Some(signal), ..self }
    }

    /// Saves a snapshot to the [output](Self::output) whenever this signal comes. The output then defaults to
    /// `profile-%p-%t.json.gz`. It may be the [start signal](Self::start_signal) too. Linux only.
    pub fn save_signal(self, signal: i32) -> Self {
        Self { save_signal: Some(signal), ..self }
    }

    /// How much time each *window* sums up, for the folder and the push: 100 ms to 30 min. Default: 10 s.
    pub fn window(self, time: Duration) -> Self {
        Self { window: time, ..self }
    }

    /// Saves each window as a pprof file in this folder, which is created if need be.
    pub fn window_folder(self, path: impl Into<PathBuf>) -> Self {
        Self { window_folder: Some(path.into()), ..self }
    }

    /// How many windows the folder keeps; the oldest are removed. Default: 360.
    pub fn window_keep(self, files: usize) -> Self {
        Self { window_keep: files, ..self }
    }

    /// Serves `/debug/pprof/` at this address, such as `127.0.0.1:6060`. It needs the feature `serve` and, on any
    /// address but loopback, a [token](Self::listen_token).
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// What a client of the endpoint must send: as a bearer token, or as the password of basic authentication.
    pub fn listen_token(self, token: impl Into<String>) -> Self {
        Self { listen_token: Some(Secret(token.into())), ..self }
    }

    /// Sends each window to the Pyroscope at this URL, such as `http://localhost:4040`. It needs the feature `push`.
    pub fn push(self, url: impl Into<String>) -> Self {
        Self { push: Some(Secret(url.into())), ..self }
    }

    /// The user for the push's basic authentication.
    pub fn push_user(self, user: impl Into<String>) -> Self {
        Self { push_user: Some(Secret(user.into())), ..self }
    }

    /// That user's password.
    pub fn push_password(self, password: impl Into<String>) -> Self {
        Self { push_password: Some(Secret(password.into())), ..self }
    }

    /// The tenant, for a store that has several. It is sent as `X-Scope-OrgID`.
    pub fn push_tenant(self, tenant: impl Into<String>) -> Self {
        Self { push_tenant: Some(tenant.into()), ..self }
    }

    /// The name under which the store lists what is pushed. Default: that of the program's file.
    pub fn service(self, name: impl Into<String>) -> Self {
        Self { service: Some(name.into()), ..self }
    }

    /// Up to 20 names and values that go with all that is pushed, such as `[("region", "eu")]`.
    pub fn labels(self, labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self { labels: labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect(), ..self }
    }
}
