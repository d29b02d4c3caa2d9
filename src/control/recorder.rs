//! The calls that change the profiler's state.
//!
//! # Protocol
//!
//! Each change is made under the control lock. Stopping has two steps. The first, under the lock, ends the events and
//! the samples and closes the session. The second saves it, which may take long, and so runs without the lock: another
//! thread may start the next recording meanwhile. All that the second step uses is in `Stopping`.
//!
//! Under `profiler record`, a background recording fills the time between the program's own: see [`Background`].

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::background::Background;
use super::callbacks::State;
use super::running::{self, Caller, Owner, Running};
use super::{back_end, forks, signals, status, threads};
use crate::buffer::layout::Word;
use crate::os::{clock, sandbox};
use crate::recording::lifecycle;
use crate::recording::session::Takes;
use crate::sampler::Sampler;
use crate::sinks::endings::{self, Control};
use crate::sync::{Rank, RankedGuard, RankedMutex};
use crate::{Config, Error, Profile};

#[derive(Default)]
pub(super) struct Recorder {
    pub(super) running: Option<Running>,
    /// It runs only while the program's does not.
    pub(super) background: Background,
    /// The profile of a recording that an ending has stopped. The program does not know of that, and may still call
    /// `stop`, from an exit handler or another thread.
    left_by_ending: Option<mpsc::Receiver<Result<Profile, Error>>>,
}

static CONTROL: RankedMutex<Recorder> = RankedMutex::new(Rank::Control);
pub(super) const ENDINGS: Control = Control { stop_for_ending, wind_down };

pub(super) fn lock() -> Result<RankedGuard<'static, Recorder>, Error> {
    forks::watch();
    let recorder = CONTROL.lock(&threads::slot()?.held)?;
    running::free_retired();
    Ok(recorder)
}

/// Forgets the parent's recordings, in a forked child.
pub(super) fn reset_after_fork() {
    CONTROL.abandon();
    running::reset_after_fork();
}

/// Starts recording. Any thread may, and again after each [`stop`].
///
/// With a [start signal](Config::start_signal), it only begins to listen for that.
///
/// ```
/// # fn main() -> Result<(), profiler::Error> {
/// # let path = std::env::temp_dir().join(format!("doc-{}.json.gz", std::process::id()));
/// profiler::start(profiler::Config::default())?;
/// profiler::marker!("hello", stack: true);
/// profiler::stop()?.save(&path)?;
/// # std::fs::remove_file(path).unwrap();
/// # Ok(()) }
/// ```
pub fn start(mut config: Config) -> Result<(), Error> {
    if config.start_signal.is_none() && config.save_signal.is_none() {
        return start_now(config);
    }
    if config.save_signal.is_some() || !config.has_destination() {
        config.output.get_or_insert_with(|| "profile-%p-%t.json.gz".into());
    }
    let config = config.checked()?;
    if config.start_signal.is_none() {
        start_now(config.clone())?;
    } else if status::is_running() {
        return Err(Error::AlreadyRunning);
    }
    signals::listen(config);
    Ok(())
}

/// Starts recording, even if the settings have a start signal.
pub(super) fn start_now(config: Config) -> Result<(), Error> {
    start_with(config, back_end::remove_old_runs)
}

/// Starts recording in a followed child. That belongs to its parent's run, so it removes no files of older runs.
pub(super) fn start_beside_others(config: Config) -> Result<(), Error> {
    start_with(config, |_| ())
}

/// `make_room` runs once the settings are known to be good.
fn start_with(config: Config, make_room: fn(&Config)) -> Result<(), Error> {
    let mut recorder = lock()?;
    if recorder.running.is_some() || recorder.left_by_ending.is_some() {
        return Err(Error::AlreadyRunning);
    }
    let config = config.checked()?;
    recorder.background.stop();
    match Running::start(config, Owner::Program, make_room, ENDINGS) {
        Ok(running) => recorder.running.insert(running).announce(State::Started),
        Err(error) => {
            recorder.background.start();
            return Err(error);
        }
    }
    Ok(())
}

/// Ends the recording and gives its buffer back. It waits for no other thread's event.
///
/// With an [output](Config::output), it saves the profile there too. If that fails, it leaves the raw recording and
/// says so on stderr. Another thread may [`start`] the next recording while this one is being saved.
pub fn stop() -> Result<Profile, Error> {
    let mut recorder = lock()?;
    let Some(running) = recorder.running.take() else {
        let profile = recorder.left_by_ending.take().ok_or(Error::NotRunning)?;
        let _hold = recorder.unlock_for_others();
        return wait_for_ending(&profile);
    };
    sandbox::survey_for_ending();
    let (stopping, hooks) = running.close();
    recorder.background.start();
    let _hold = recorder.unlock_for_others();
    let profile = stopping.save(Caller::Stop);
    drop(hooks);
    profile
}

/// Waits for the profile of a recording that an ending has stopped, but no longer than the ending itself does.
fn wait_for_ending(profile: &mpsc::Receiver<Result<Profile, Error>>) -> Result<Profile, Error> {
    loop {
        match profile.recv_timeout(Duration::from_millis(50)) {
            Ok(profile) => return profile,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::NotRunning),
            Err(RecvTimeoutError::Timeout) if endings::has_given_up() => return Err(Error::Busy),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

/// See [`Control::stop_for_ending`].
fn stop_for_ending() -> bool {
    let Ok(mut recorder) = lock() else { return false };
    let Some(running) = recorder.running.take_if(|running| running.sinks.saves_at_endings()) else { return true };
    let (for_stop, left) = mpsc::sync_channel(1);
    recorder.left_by_ending = Some(left);
    let (stopping, hooks) = running.close();
    // The ending that has called us relies on the hooks until the process is gone.
    std::mem::forget(hooks);
    let _hold = recorder.unlock_for_others();
    let _ = for_stop.send(stopping.save(Caller::Ending));
    true
}

/// See [`Control::wind_down`].
fn wind_down() {
    if let Ok(mut recorder) = lock() {
        recorder.running.iter_mut().for_each(Running::wind_down);
        recorder.background.wind_down();
    }
}

/// Copies what has been recorded so far, while the recording goes on. Spans that are open show as unfinished.
pub fn snapshot() -> Result<Profile, Error> {
    let recorder = lock()?;
    recorder.running.as_ref().ok_or(Error::NotRunning)?.source.snapshot()
}

/// Stops taking events and samples until [`resume`]. Spans that are open still end. Does nothing if already paused.
pub fn pause() -> Result<(), Error> {
    let recorder = lock()?;
    let Some(running) = recorder.running_unless_ended()? else { return Ok(()) };
    if running.paused_at().is_none() {
        running.announce(State::Paused);
        running.open.set(Takes::Nothing);
        running.open.session().pool.header(Word::PauseTicks).store(clock::now(), Relaxed);
        running.sampler.iter().for_each(Sampler::notice);
    }
    Ok(())
}

/// Ends a [`pause`]. Does nothing if not paused.
pub fn resume() -> Result<(), Error> {
    let recorder = lock()?;
    let Some(running) = recorder.running_unless_ended()? else { return Ok(()) };
    if let Some(since) = running.paused_at() {
        lifecycle::write_pause(since);
        running.open.session().pool.header(Word::PauseTicks).store(0, Relaxed);
        running.open.set(Takes::Everything);
        running.sampler.iter().for_each(Sampler::notice);
        running.announce(State::Resumed);
    }
    Ok(())
}

impl Recorder {
    /// The running recording. If an ending has stopped it, that is no error, as the program cannot know.
    fn running_unless_ended(&self) -> Result<Option<&Running>, Error> {
        if self.running.is_none() && self.left_by_ending.is_none() {
            return Err(Error::NotRunning);
        }
        Ok(self.running.as_ref())
    }
}
