//! The calls that change the profiler's state, each under the control lock.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use super::callbacks::{self, State};
use super::endings::output::Output;
#[cfg(unix)]
use super::forks;
#[cfg(not(portable))]
use super::native::{prepare_back_end, start_sampler, warn_of_fences};
#[cfg(portable)]
use super::portable::prepare_back_end;
use super::triggers::Triggers;
use super::{Config, endings, paths, status, threads};
use crate::buffer::Pool;
use crate::buffer::budget::OutOfMemory;
use crate::buffer::copy::Contents;
use crate::buffer::layout::{Geometry, Word};
use crate::os::memory::Mapping;
use crate::os::{clock, sandbox};
use crate::recording::session::{Closed, Open, Session, Takes};
use crate::recording::{Filter, lifecycle};
#[cfg(not(portable))]
use crate::sampler::Sampler;
use crate::sync::{Rank, RankedGuard, RankedMutex};
use crate::{Error, Profile};

#[derive(Default)]
struct Recorder {
    running: Option<Running>,
    /// Sessions that still had a writer when they were stopped.
    closed: Vec<Closed>,
}

struct Running {
    open: Open,
    is_in_file: bool,
    #[cfg(not(portable))]
    sampler: Option<Sampler>,
    triggers: Option<Triggers>,
    /// The callbacks have been told that it is stopping.
    is_wound_down: bool,
}

static CONTROL: RankedMutex<Recorder> = RankedMutex::new(Rank::Control);

fn lock() -> Result<RankedGuard<'static, Recorder>, Error> {
    #[cfg(unix)]
    forks::watch();
    let mut recorder = CONTROL.lock(&threads::slot()?.held)?;
    recorder.closed.retain_mut(|closed| !closed.has_no_writers());
    Ok(recorder)
}

/// For a forked child, in which nothing is running.
#[cfg(unix)]
pub(super) fn abandon() {
    CONTROL.abandon();
}

/// Starts recording. Any thread may, and again after each [`stop`].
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
pub fn start(config: Config) -> Result<(), Error> {
    start_with(config, |_config| {
        #[cfg(not(portable))]
        super::retention::remove_old_runs(_config);
    })
}

/// For a followed child, which belongs to its parent's run.
#[cfg(unix)]
pub(super) fn start_beside_others(config: Config) -> Result<(), Error> {
    start_with(config, |_| ())
}

/// `make_room` runs once the settings are known to be good.
fn start_with(config: Config, make_room: fn(&Config)) -> Result<(), Error> {
    let mut recorder = lock()?;
    if recorder.running.is_some() {
        return Err(Error::AlreadyRunning);
    }
    let config = config.with_absolute_paths()?;
    config.problem().map_or(Ok(()), |reason| Err(Error::InvalidConfig { reason }))?;
    let (config, shortfalls) = prepare_back_end(config);
    let time = paths::now();
    let (mut output, trigger_folder) = (Output::prepare(&config, &time)?, Triggers::prepare(&config, &time)?);
    make_room(&config);
    let recording_file = config.recording_file.as_deref().map(|path| paths::expand(path, &time));
    let (session, recording_file) = new_session(&config, recording_file.as_deref())?;
    let open = session.open();
    if recording_file.is_some() {
        open.detach_in_children();
    }
    output.iter_mut().for_each(|output| output.recording_file.clone_from(&recording_file));
    let running = recorder.running.insert(Running {
        open,
        is_in_file: recording_file.is_some(),
        #[cfg(not(portable))]
        sampler: None,
        triggers: None,
        is_wound_down: false,
    });
    let session = running.open.session();
    shortfalls.into_iter().for_each(|text| status::warn(session, text));
    #[cfg(not(portable))]
    warn_of_fences(session);
    #[cfg(unix)]
    if config.follow_forks {
        let start_unix_ns = session.pool.header(Word::StartUnixNs).load(Relaxed);
        forks::follow(&config, output.as_ref().and_then(|output| output.as_ancestor(start_unix_ns)));
    }
    endings::begin(session, &config, output);
    running.triggers = trigger_folder.and_then(|folder| {
        let warn =
            |error: &_| status::warn(session, &format!("triggers are not saved: cannot start a thread: {error}"));
        Triggers::start(session, folder, &config).inspect_err(warn).ok()
    });
    #[cfg(not(portable))]
    {
        running.sampler = start_sampler(session, &config);
    }
    running.open.set(Takes::Everything);
    running.announce(State::Started);
    Ok(())
}

/// Also returns the path of the recording file that it has made.
fn new_session(config: &Config, file: Option<&Path>) -> Result<(Session, Option<PathBuf>), Error> {
    let geometry = Geometry::within(config.capacity);
    let (mapping, file) = match file {
        #[cfg(not(portable))]
        Some(path) => super::recording_file::create(path, geometry.len()).map(|(map, path)| (map, Some(path)))?,
        _ => (Mapping::anonymous(geometry.len()).map_err(Error::io("map the profiler's buffer", None))?, None),
    };
    let pool = Pool::new(mapping, geometry);
    let max_age = config.max_age.map_or(0, |age| u64::try_from(age.as_nanos()).unwrap_or(u64::MAX));
    pool.header(Word::MaxAgeNs).store(max_age, Relaxed);
    pool.header(Word::EmbedSources).store(config.embed_sources.into(), Relaxed);
    let threads = Filter::new(config.threads.as_deref(), &config.exclude_threads);
    let categories = Filter::new(config.categories.as_deref(), &config.exclude_categories);
    Ok((Session::new(pool, config.stack_depth, threads, categories), file))
}

/// Ends the recording and gives its buffer back. It waits for no other thread's event.
///
/// With an [output](Config::output), it saves the profile there too. If that fails, it leaves the raw recording and
/// says so on stderr.
pub fn stop() -> Result<Profile, Error> {
    let mut recorder = lock()?;
    let mut running = recorder.running.take().ok_or(Error::NotRunning)?;
    sandbox::survey_for_ending();
    running.wind_down();
    bring_up_to_date(running.open.session());

    let unsaved = endings::lock_for_stop();
    let mut closed = running.open.close();
    status::end();
    let stopped_at = clock::now();
    closed.session().pool.header(Word::Heartbeat).store(stopped_at, Relaxed);
    unsaved.leave_raw_recording();
    let profile = take_profile(&mut closed);
    if running.is_in_file {
        if unsaved.save(profile.as_ref()) {
            closed.session().pool.header(Word::StopTicks).store(stopped_at, Relaxed);
        }
        recorder.retire(closed);
    } else {
        // The buffer goes first, as saving may need the room.
        recorder.retire(closed);
        unsaved.save(profile.as_ref());
    }
    endings::end();
    profile
}

impl Recorder {
    /// Frees a session now or, if it still has a writer, later.
    fn retire(&mut self, mut closed: Closed) {
        if !closed.has_no_writers() {
            closed.release();
            self.closed.push(closed);
        }
    }
}

/// Leaves the header as it is, but may empty the blocks.
fn take_profile(closed: &mut Closed) -> Result<Profile, Error> {
    own_profile(closed.take_contents(), None).map_err(no_room_for_copy)
}

fn no_room_for_copy(error: OutOfMemory) -> Error {
    Error::io("copy the recording", None)(error.into())
}

/// For a program that is ending: stops taking events, but leaves the recording in place.
pub(super) fn wind_down() {
    if let Ok(mut recorder) = lock() {
        recorder.running.iter_mut().for_each(Running::wind_down);
    }
}

/// Copies what has been recorded so far, while the recording goes on. Spans that are open show as unfinished.
pub fn snapshot() -> Result<Profile, Error> {
    let recorder = lock()?;
    copy(recorder.running.as_ref().ok_or(Error::NotRunning)?.open.session())
}

/// Needs no lock.
pub(super) fn copy(session: &Session) -> Result<Profile, Error> {
    bring_up_to_date(session);
    let mut retries = 0..8;
    loop {
        let until = clock::now();
        let contents = Contents::of(&session.pool).map_err(no_room_for_copy)?;
        // If we were held up, the writers may have overwritten all that we came for.
        if contents.horizon < until || retries.next().is_none() {
            return own_profile(Ok(contents), Some(until)).map_err(no_room_for_copy);
        }
    }
}

/// At the end of a recording, this lets go of its libraries' files even if there is no profile to give them to.
fn own_profile(contents: Result<Contents, OutOfMemory>, until: Option<u64>) -> Result<Profile, OutOfMemory> {
    #[cfg(not(portable))]
    let files = crate::stack::modules::anchored_files(until.is_none());
    let profile = Profile::new(contents?, until);
    #[cfg(portable)]
    let profile = profile.map(|profile| profile.with_loader(super::portable::loader()));
    #[cfg(not(portable))]
    let profile = profile.map(|profile| profile.with_own_files(files, crate::stack::modules::loaded_files));
    profile
}

/// Gets a recording ready to be read: its clock, the sampler's accounts, and the names that threads have taken
/// since they last wrote.
pub(super) fn bring_up_to_date(session: &Session) {
    #[cfg(not(portable))]
    status::catch_sampler_up();
    #[cfg(not(portable))]
    endings::crash::settle_now();
    lifecycle::write_names(session);
    session.refresh();
}

/// Stops taking events and samples until [`resume`]. Spans that are open still end. Does nothing if already paused.
pub fn pause() -> Result<(), Error> {
    let recorder = lock()?;
    let running = recorder.running.as_ref().ok_or(Error::NotRunning)?;
    if running.paused_at().is_none() {
        running.announce(State::Paused);
        running.open.set(Takes::Nothing);
        running.open.session().pool.header(Word::PauseTicks).store(clock::now(), Relaxed);
        #[cfg(not(portable))]
        running.sampler.iter().for_each(Sampler::notice);
    }
    Ok(())
}

/// Ends a [`pause`]. Does nothing if not paused.
pub fn resume() -> Result<(), Error> {
    let recorder = lock()?;
    let running = recorder.running.as_ref().ok_or(Error::NotRunning)?;
    if let Some(since) = running.paused_at() {
        lifecycle::write_pause(since);
        running.open.session().pool.header(Word::PauseTicks).store(0, Relaxed);
        running.open.set(Takes::Everything);
        #[cfg(not(portable))]
        running.sampler.iter().for_each(Sampler::notice);
        running.announce(State::Resumed);
    }
    Ok(())
}

impl Running {
    fn paused_at(&self) -> Option<u64> {
        Some(self.open.session().pool.header(Word::PauseTicks).load(Relaxed)).filter(|&ticks| ticks != 0)
    }

    fn announce(&self, state: State) {
        status::update(|status| status.is_running = true);
        if !callbacks::notify(state) {
            status::warn(self.open.session(), &format!("an on_state_change callback panicked on {state:?}"));
        }
    }

    fn wind_down(&mut self) {
        if !std::mem::replace(&mut self.is_wound_down, true) {
            if self.paused_at().is_some() {
                self.open.set(Takes::CallbacksOnly);
            }
            self.announce(State::Stopping);
        }
        self.open.set(Takes::Nothing);
        #[cfg(unix)]
        forks::stop_following();
        #[cfg(not(portable))]
        self.sampler.take().into_iter().for_each(Sampler::stop);
        self.triggers.take().into_iter().for_each(Triggers::stop);
        // Only now, as a thread or an event may come late.
        let session = self.open.session();
        for pattern in session.threads.unmatched() {
            status::warn(session, &format!("{pattern:?} in `threads` matches no thread that recorded or was sampled"));
        }
        for pattern in session.categories.unmatched() {
            status::warn(session, &format!("{pattern:?} in `categories` matches no event"));
        }
    }
}
