//! One recording, from its start until it is saved. [`recorder`](super::recorder) has the protocol.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::back_end::collector;
use super::callbacks::{self, State};
use super::{back_end, forks, status};
use crate::buffer::Pool;
use crate::buffer::layout::{Geometry, Word};
use crate::os::clock;
use crate::os::memory::Mapping;
use crate::recording::session::{Closed, Open, Session, Takes};
use crate::recording::{Filter, lifecycle};
use crate::sampler::Sampler;
use crate::sinks::endings::{Control, Hooks};
use crate::sinks::{Prepared, Sinks, Source, paths, source};
use crate::sync::ForkSafe;
use crate::{Config, Error, Profile};

/// Who has asked for a recording.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Program,
    Collector,
}

pub(super) struct Running {
    pub(super) open: Open,
    pub(super) source: Arc<Source>,
    pub(super) sampler: Option<Sampler>,
    pub(super) sinks: Sinks,
    hooks: Hooks,
    dropping_fences: Option<back_end::SlowCall>,
    /// Whether the callbacks have been told that it is stopping.
    is_wound_down: bool,
    owner: Owner,
    /// The collector's symbolic link to the program's own recording file, if it has one.
    collectors_link: Option<PathBuf>,
}

/// A recording that takes no more events, and is not saved yet.
pub(super) struct Stopping {
    closed: Closed,
    sinks: Sinks,
    is_in_file: bool,
    collectors_link: Option<PathBuf>,
    stop_ticks: u64,
}

/// Sessions that still had a writer when they were saved. Each control call frees those whose writers have left.
static RETIRED: ForkSafe<Vec<Closed>> = ForkSafe::new();

pub(super) fn free_retired() {
    RETIRED.get().lock().retain_mut(|closed| !closed.has_no_writers());
}

pub(super) fn reset_after_fork() {
    RETIRED.abandon();
    collector::reset_after_fork();
}

impl Running {
    /// The caller must hold the control lock. `config` has been checked.
    pub(super) fn start(config: Config, owner: Owner, make_room: fn(&Config), endings: Control) -> Result<Self, Error> {
        // A constructor of the program's may have come before ours.
        lifecycle::on_load();
        let (config, warnings) = back_end::prepare_back_end(config);
        let time = paths::now();
        let sinks = Prepared::new(&config, &time)?;
        make_room(&config);
        let recording_file = config.recording_file.as_deref().map(|path| paths::expand(path, &time));
        let (pool, recording_file) = new_pool(&config, recording_file.as_deref(), owner)?;
        status::IS_IN_BACKGROUND.store(owner == Owner::Collector, Relaxed);
        let open = new_session(&config, pool).open();
        if recording_file.is_some() || collector::is_collected() {
            open.detach_in_children();
        }
        let collectors_link = recording_file.as_deref().and_then(collector::link_to);

        let source = Arc::new(Source::new(open.session().clone(), recording_file));
        warnings.into_iter().for_each(|text| source.warn(text));
        let dropping_fences = back_end::drop_fences(&source, &config);
        let sinks = sinks.start(&source, &config);
        if config.follow_forks && owner == Owner::Program {
            forks::follow(&config, &source);
        }
        let hooks = Hooks::install(&source, &config, endings);
        let sampler = back_end::start_sampler(&source, &config, owner);
        source.set_sampler(sampler.as_ref().map(Sampler::monitor));
        collector::recording_has_begun(source.sampler());
        if owner == Owner::Program {
            status::begin(&source);
        }
        open.set(Takes::Everything);
        Ok(Self { open, source, sampler, sinks, hooks, dropping_fences, is_wound_down: false, owner, collectors_link })
    }

    pub(super) fn paused_at(&self) -> Option<u64> {
        Some(self.open.session().pool.header(Word::PauseTicks).load(Relaxed)).filter(|&ticks| ticks != 0)
    }

    pub(super) fn announce(&self, state: State) {
        if self.owner == Owner::Program && !callbacks::notify(state) {
            self.source.warn(&format!("an on_state_change callback panicked on {state:?}"));
        }
    }

    /// Tells the callbacks, and ends the events and the samples. It may be called again.
    pub(super) fn wind_down(&mut self) {
        if !self.is_wound_down {
            self.is_wound_down = true;
            if self.paused_at().is_some() {
                self.open.set(Takes::CallbacksOnly);
            }
            self.announce(State::Stopping);
        }
        self.open.set(Takes::Nothing);
        forks::stop_following();
        collector::recording_has_ended();
        if let Some(sampler) = self.sampler.take() {
            sampler.stop();
        }
        self.dropping_fences = None;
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
    pub(super) fn close(mut self) -> (Stopping, Hooks) {
        self.wind_down();
        self.source.bring_up_to_date();
        self.source.set_sampler(None);
        self.sinks.announce_stop();
        let closed = self.open.close();
        status::end();
        let stop_ticks = clock::now();
        closed.session().pool.header(Word::Heartbeat).store(stop_ticks, Relaxed);
        let is_in_file = self.source.recording_file.is_some();
        (
            Stopping { closed, sinks: self.sinks, is_in_file, collectors_link: self.collectors_link, stop_ticks },
            self.hooks,
        )
    }
}

/// Maps a buffer, in `file` if there is one. Returns its pool, and the path that the file has got.
fn new_pool(config: &Config, file: Option<&Path>, owner: Owner) -> Result<(Pool, Option<PathBuf>), Error> {
    let geometry = Geometry::within(config.capacity);
    if let Some(path) = file {
        let (mapping, path) = back_end::create_recording_file(path, geometry.len())?;
        return Ok((Pool::new(mapping, geometry), Some(path)));
    }
    if let Some(mapping) = collector::map_sparse_file(geometry) {
        return Ok((Pool::sparse(mapping, geometry), None));
    }
    if owner == Owner::Collector {
        return Err(Error::NotRunning);
    }
    let mapping = Mapping::anonymous(geometry.len()).map_err(Error::io("map the profiler's buffer", None))?;
    Ok((Pool::new(mapping, geometry), None))
}

fn new_session(config: &Config, pool: Pool) -> Session {
    let max_age = config.max_age.map_or(0, |age| u64::try_from(age.as_nanos()).unwrap_or(u64::MAX));
    pool.header(Word::MaxAgeNs).store(max_age, Relaxed);
    pool.header(Word::EmbedSources).store(config.embed_sources.into(), Relaxed);
    let threads = Filter::new(config.threads.as_deref(), &config.exclude_threads);
    let categories = Filter::new(config.categories.as_deref(), &config.exclude_categories);
    let mut session = Session::new(pool, config.stack_depth, threads, categories);
    if config.awaits {
        session.record_awaits();
    }
    session
}

#[derive(PartialEq)]
pub(super) enum Caller {
    Stop,
    Ending,
}

impl Stopping {
    /// Takes the profile out of the buffer, so that the two never fill memory together, and gives it to the sinks.
    pub(super) fn save(mut self, caller: Caller) -> Result<Profile, Error> {
        self.collectors_link.iter().for_each(|link| collector::replace_with_copy(link));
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

    /// For a background recording, whose file is all that the collector needs.
    pub(super) fn leave_in_file(self) {
        drop(self.sinks.stop());
        retire(self.closed);
    }
}

/// Frees a session now or, if it still has a writer, later.
fn retire(mut closed: Closed) {
    if !closed.has_no_writers() {
        closed.release();
        RETIRED.get().lock().push(closed);
    }
}
