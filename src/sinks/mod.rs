//! Where profiles go: the [`output`], [`triggers`] and [`windows`]. Each is a [`Sink`].
//!
//! `control` drives the sinks of a recording together, through [`Sinks`]. They read the recording through its
//! [`Source`], and write with the one file writer, [`files`]. [`endings`] has them save when the program ends without
//! calling `stop`.
//!
//! To add a sink, implement the trait, list the type in [`KINDS`], and have [`Config::has_sinks`] know its setting.

pub(crate) mod ancestors;
mod completion;
pub(crate) mod endings;
pub(crate) mod files;
mod group;
pub(crate) mod output;
pub(crate) mod paths;
#[cfg_attr(portable, path = "raw/portable.rs")]
mod raw;
pub(crate) mod recovery;
mod save;
#[cfg(not(portable))]
mod signal_safe_lock;
pub(crate) mod source;
mod triggers;
pub(crate) mod windows;

use std::sync::Arc;

pub(crate) use group::{Prepared, Sinks};
pub(crate) use source::Source;

use crate::{Config, Error, Profile, Sampling};

/// A place that a recording's profiles go to.
///
/// Each recording has sinks of its own. `prepare` and `start` run under the control lock. `stop` and `save` run without
/// it, so they may take long, and the next recording's sinks may be running meanwhile.
trait Sink: Send {
    /// Returns the sink if the settings ask for it, or an error if it can be seen that it would not work. There is no
    /// recording yet. `time` is what `%t` stands for.
    fn prepare(config: &Config, time: &str) -> Result<Option<Self>, Error>
    where
        Self: Sized;

    /// The recording is about to take events. A failure is only a [warning](Source::warn) now.
    fn start(&mut self, source: &Arc<Source>, config: &Config);

    /// The recording has ended, and its buffer is about to be emptied. The sink must finish reading it, and drop the
    /// source.
    fn stop(&mut self);

    /// Takes the final profile, after `stop`. Returns whether it is saved, or `None` if the sink has no use for it.
    fn save(&mut self, _profile: Result<&Profile, &Error>) -> Option<bool> {
        None
    }

    /// The user has asked for a snapshot, by a signal. Returns whether this sink takes such requests.
    fn save_snapshot(&mut self) -> bool {
        false
    }

    /// Ends the sink's threads, which would keep the process alive now that the program's have ended. An exit handler
    /// may still stop the recording.
    fn end_threads(&mut self) {
        self.stop();
    }

    /// Forgets the parent's sinks of this kind, in a forked child. It must only store to atomics, as another thread may
    /// have held any lock at the fork, the allocator's too.
    fn reset_after_fork()
    where
        Self: Sized,
    {
    }
}

/// Every kind of sink, in the order in which they start and stop. The output is first, so that the raw recording is on
/// disk before anything else is saved.
const KINDS: [Kind; 3] =
    [Kind::of::<output::Output>(), Kind::of::<triggers::Triggers>(), Kind::of::<windows::Windows>()];

type AnySink = Box<dyn Sink>;

/// The functions of a [`Sink`] that need no instance.
struct Kind {
    prepare: fn(&Config, &str) -> Result<Option<AnySink>, Error>,
    reset_after_fork: fn(),
}

impl Kind {
    const fn of<S: Sink + 'static>() -> Self {
        Self {
            prepare: |config, time| Ok(S::prepare(config, time)?.map(|sink| Box::new(sink) as AnySink)),
            reset_after_fork: S::reset_after_fork,
        }
    }
}

impl Config {
    /// Whether the final profile is saved, by this process or by `profiler record`.
    pub(crate) fn has_output(&self) -> bool {
        self.output.is_some() || self.is_for_collector
    }

    /// Whether the settings ask for any sink.
    pub(crate) fn has_sinks(&self) -> bool {
        self.has_output() || self.trigger_folder.is_some() || self.has_windows()
    }

    pub(crate) fn needs_threads(&self) -> bool {
        self.has_sinks() || self.sampling != Sampling::Off
    }

    /// Whether the sinks are to save when the program ends without calling `stop`.
    pub(crate) fn saves_at_endings(&self) -> bool {
        self.hooks && self.has_sinks()
    }
}

/// Forgets all of the parent's sinks, in a forked child. It only stores to atomics.
pub(crate) fn reset_after_fork() {
    endings::reset_after_fork();
    group::reset_after_fork();
    source::reset_after_fork();
    for kind in KINDS {
        (kind.reset_after_fork)();
    }
}

/// Writes a message to stderr, for a failure that has no caller to be returned to.
pub(crate) fn complain(what: impl std::fmt::Display) {
    crate::os::stderr::say(format!("profiler: {what}\n").as_bytes());
}
