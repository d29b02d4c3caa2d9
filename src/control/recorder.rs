//! The calls that change the profiler's state.
//!
//! # Protocol
//!
//! Each change is made under the control lock. Stopping has two steps. The first, under the lock, ends the events and
//! the samples and closes the session. The second saves it, which may take long, and so runs without the lock: another
//! thread may start the next recording meanwhile. All that the second step uses is in [`Stopping`].

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::callbacks::{self, State};
use super::{back_end, forks, signals, status, threads};
use crate::buffer::Pool;
use crate::buffer::layout::{Geometry, Word};
use crate::os::memory::Mapping;
use crate::os::{clock, sandbox};
use crate::recording::session::{Closed, Open, Session, Takes};
use crate::recording::{Filter, lifecycle};
use crate::sampler::Sampler;
use crate::sinks::endings::{self, Control, Hooks};
use crate::sinks::{Prepared, Sinks, Source, paths, source};
use crate::sync::{ForkSafe, Rank, RankedGuard, RankedMutex};
use crate::{Config, Error, Profile};

#[derive(Default)]
struct Recorder {
    running: Option<Running>,
    /// The profile of a recording that an ending has stopped. The program does not know of that, and may still call
    /// `stop`, from an exit handler or another thread.
    left_by_ending: Option<mpsc::Receiver<Result<Profile, Error>>>,
}

struct Running {
    open: Open,
    source: Arc<Source>,
    sampler: Option<Sampler>,
    sinks: Sinks,
    hooks: Hooks,
    /// Whether the callbacks have been told that it is stopping.
    is_wound_down: bool,
}

/// A recording that takes no more events, and is not saved yet.
struct Stopping {
    closed: Closed,
    sinks: Sinks,
    is_in_file: bool,
    stop_ticks: u64,
}

static CONTROL: RankedMutex<Recorder> = RankedMutex::new(Rank::Control);
/// Sessions that still had a writer when they were saved. Each control call frees those whose writers have left.
static RETIRED: ForkSafe<Vec<Closed>> = ForkSafe::new();

fn lock() -> Result<RankedGuard<'static, Recorder>, Error> {
    forks::watch();
    let recorder = CONTROL.lock(&threads::slot()?.held)?;
    RETIRED.get().lock().retain_mut(|closed| !closed.has_no_writers());
    Ok(recorder)
}

/// Forgets the parent's recordings, in a forked child.
pub(super) fn reset_after_fork() {
    CONTROL.abandon();
    RETIRED.abandon();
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
    let (config, warnings) = back_end::prepare_back_end(config.checked()?);
    let time = paths::now();
    let sinks = Prepared::new(&config, &time)?;
    make_room(&config);
    let recording_file = config.recording_file.as_deref().map(|path| paths::expand(path, &time));
    let (session, recording_file) = new_session(&config, recording_file.as_deref())?;
    let open = session.open();
    if recording_file.is_some() {
        open.detach_in_children();
    }

    let source = Arc::new(Source::new(open.session().clone(), recording_file));
    warnings.into_iter().for_each(|text| source.warn(text));
    back_end::warn_of_fences(&source);
    let sinks = sinks.start(&source, &config);
    if config.follow_forks {
        forks::follow(&config, &source);
    }
    let hooks = Hooks::install(&source, &config, Control { stop_for_ending, wind_down });
    let sampler = back_end::start_sampler(&source, &config);
    source.set_sampler(sampler.as_ref().map(Sampler::monitor));
    status::begin(&source);

    let running = recorder.running.insert(Running { open, source, sampler, sinks, hooks, is_wound_down: false });
    running.open.set(Takes::Everything);
    running.announce(State::Started);
    Ok(())
}

/// Maps a buffer, in `file` if there is one. Returns its session, and the path that the file has got.
fn new_session(config: &Config, file: Option<&Path>) -> Result<(Session, Option<PathBuf>), Error> {
    let geometry = Geometry::within(config.capacity);
    let (mapping, file) = match file {
        Some(path) => back_end::create_recording_file(path, geometry.len()).map(|(map, path)| (map, Some(path)))?,
        None => (Mapping::anonymous(geometry.len()).map_err(Error::io("map the profiler's buffer", None))?, None),
    };
    let pool = Pool::new(mapping, geometry);
    let max_age = config.max_age.map_or(0, |age| u64::try_from(age.as_nanos()).unwrap_or(u64::MAX));
    pool.header(Word::MaxAgeNs).store(max_age, Relaxed);
    pool.header(Word::EmbedSources).store(config.embed_sources.into(), Relaxed);
    let threads = Filter::new(config.threads.as_deref(), &config.exclude_threads);
    let categories = Filter::new(config.categories.as_deref(), &config.exclude_categories);
    let mut session = Session::new(pool, config.stack_depth, threads, categories);
    if config.awaits {
        session.record_awaits();
    }
    Ok((session, file))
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
    }
}

#[derive(PartialEq)]
enum Caller {
    Stop,
    Ending,
}

impl Stopping {
    /// Takes the profile out of the buffer, so that the two never fill memory together, and gives it to the sinks.
    fn save(mut self, caller: Caller) -> Result<Profile, Error> {
        let mut sinks = self.sinks.stop();
        let profile = source::take_profile(&mut self.closed);
        if self.is_in_file {
            // A file that is marked as stopped may be replaced. So the profile must be saved, or in the program's
            // hands.
            let is_safe = sinks.save(profile.as_ref()).unwrap_or(caller == Caller::Stop && profile.is_ok());
            if is_safe {
                self.closed.session().pool.header(Word::StopTicks).store(self.stop_ticks, Relaxed);
            }
            retire(self.closed);
        } else {
            // The buffer is freed first, as saving may need the room.
            retire(self.closed);
            sinks.save(profile.as_ref());
        }
        profile
    }
}

/// Frees a session now or, if it still has a writer, later.
fn retire(mut closed: Closed) {
    if !closed.has_no_writers() {
        closed.release();
        RETIRED.get().lock().push(closed);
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

impl Running {
    fn paused_at(&self) -> Option<u64> {
        Some(self.open.session().pool.header(Word::PauseTicks).load(Relaxed)).filter(|&ticks| ticks != 0)
    }

    fn announce(&self, state: State) {
        if !callbacks::notify(state) {
            self.source.warn(&format!("an on_state_change callback panicked on {state:?}"));
        }
    }

    /// Tells the callbacks, and ends the events and the samples. It may be called again.
    fn wind_down(&mut self) {
        if !self.is_wound_down {
            self.is_wound_down = true;
            if self.paused_at().is_some() {
                self.open.set(Takes::CallbacksOnly);
            }
            self.announce(State::Stopping);
        }
        self.open.set(Takes::Nothing);
        forks::stop_following();
        if let Some(sampler) = self.sampler.take() {
            sampler.stop();
        }
        // A pattern is known to be in vain only now, as its thread or event may come late.
        let session = self.open.session();
        for pattern in session.threads.unmatched() {
            self.source.warn(&format!("{pattern:?} in `threads` matches no thread that recorded or was sampled"));
        }
        for pattern in session.categories.unmatched() {
            self.source.warn(&format!("{pattern:?} in `categories` matches no event"));
        }
    }

    /// The part of stopping that needs the control lock. The hooks must be kept until the recording is saved.
    fn close(mut self) -> (Stopping, Hooks) {
        self.wind_down();
        self.source.bring_up_to_date();
        self.source.set_sampler(None);
        self.sinks.announce_stop();
        let closed = self.open.close();
        status::end();
        let stop_ticks = clock::now();
        closed.session().pool.header(Word::Heartbeat).store(stop_ticks, Relaxed);
        let is_in_file = self.source.recording_file.is_some();
        (Stopping { closed, sinks: self.sinks, is_in_file, stop_ticks }, self.hooks)
    }
}
