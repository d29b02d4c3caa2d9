//! Tells threads that are parked until there is work from threads that are held up in their work.
//!
//! Nothing that a thread does inside a span is idle. Outside any, it is idle where it waits
//!
//! - on a condition, a channel or an event queue with none of the program's code on its stack, as the workers of tokio and
//!   rayon do;
//! - in `accept` or `epoll_wait`, or in a `block_on` of `main` or of a thread's first function;
//! - on a condition or a channel in the loop of a worker that the program has written itself. That is the outermost such
//!   wait of a thread other than the main one, if it is in the thread's first function or another thread shares it. The
//!   function that waits must be the one under which the thread works, or be named as a queue's is.
//!
//! In the last two cases, the program must have asked for that wait itself. A barrier, a full channel and a blocking
//! client all end in the same functions, but hold the thread up.
//!
//! A task or a job that blocks its runtime's worker is never idle.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::Origins;
use crate::profile::timeline::names::{last_segment, without_generic_arguments};
use crate::profile::timeline::origin::Origin;
use crate::profile::timeline::{Frame, FrameKind, StackId, State, Timeline, Track, Weights};

/// Parts of the names of library functions that wait until another thread has something to do for this one.
const WAITS_FOR_WORK: [&str; 8] =
    ["Condvar", "condition_variable", "pthread_cond_", "Receiver", "::select::", "::Select", "sem_wait", "sigwait"];
/// These do so wherever they are called.
const EVENT_LOOPS: [&str; 4] = ["epoll_", "kevent", "mio::poll::", "accept"];
/// Parts of the names of the program's functions that fetch a worker's next job.
const FETCHERS: [&str; 7] = ["pop", "take", "recv", "receive", "next", "job", "task"];
/// Without debug information, a thread's first function is inlined into this one and has no frame of its own.
const THREAD_START: &str = "__rust_begin_short_backtrace";
const RUNTIMES: [&str; 4] = ["tokio", "rayon", "rayon_core", "async_executor"];
/// Workers that share one receiver line up for its lock, which they take this near to where they receive.
const LINES_TO_LOCK: u32 = 3;

/// The stacks in which threads are idle.
pub(crate) struct Idle(FxHashSet<StackId>);

enum Wait<'a> {
    Idle,
    /// It is idle if this is a worker's loop.
    ForWork(Site<'a>),
    /// It is idle if a worker's loop is beside it.
    ForLock(Site<'a>),
    /// It is idle if several threads do nothing else.
    Sleep(Site<'a>),
    Other,
}

/// The program's own innermost frame, and how many of its frames the stack has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Site<'a> {
    depth: usize,
    function: &'a str,
    line: Option<u32>,
}

impl Idle {
    pub fn find(timeline: &Timeline, origins: &Origins) -> Self {
        let mut waits = FxHashMap::default();
        // A site is a worker's loop if it gets two votes. Each thread gives one to its own outermost wait for work, and a
        // second if that is in its first function.
        let mut loops = BTreeMap::<Site, usize>::new();
        for track in &timeline.tracks {
            let blocked = track.samples.iter().filter(|sample| sample.state == State::Blocked);
            let stacks = FxHashSet::from_iter(blocked.filter_map(|sample| sample.stack));
            let never_ran = track.samples.iter().all(|sample| sample.state == State::Blocked);
            let sites = stacks.iter().filter_map(|&stack| {
                match *waits.entry(stack).or_insert_with(|| Wait::at(origins, stack)) {
                    Wait::ForWork(site) => Some((site, if site.depth == 1 { 2 } else { 1 })),
                    Wait::Sleep(site) if never_ran && stacks.len() == 1 => Some((site, 1)),
                    _ => None,
                }
            });
            let outermost = sites.min().filter(|_| !track.is_main_thread);
            if let Some((site, votes)) = outermost.filter(|(site, _)| site.may_be_loop_of(track, origins)) {
                // A track of windows has all the threads of a pool.
                *loops.entry(site).or_default() += votes + usize::from(track.name.ends_with('*'));
            }
        }
        // The threads that line up for a shared receiver's lock show that there is a pool, too.
        for wait in waits.values() {
            if let Wait::ForLock(lock) = wait {
                loops.iter_mut().filter(|(site, _)| site.is_beside(lock)).for_each(|(_, votes)| *votes += 1);
            }
        }
        loops.retain(|_, votes| *votes >= 2);
        waits.retain(|_, wait| match wait {
            Wait::Idle => true,
            Wait::ForWork(site) | Wait::Sleep(site) => loops.contains_key(site),
            Wait::ForLock(lock) => loops.keys().any(|site| site.is_beside(lock)),
            Wait::Other => false,
        });
        Self(waits.into_keys().collect())
    }

    pub fn holds(&self, stack: Option<StackId>) -> bool {
        stack.is_some_and(|stack| self.0.contains(&stack))
    }

    pub fn leave_out_of(&self, mut weights: Weights) -> Weights {
        weights.retain(|stack| !self.holds(stack));
        weights
    }
}

impl Site<'_> {
    /// A worker that never runs out of jobs has no wait in its loop, and its outermost one lies within a job.
    fn may_be_loop_of(&self, track: &Track, origins: &Origins) -> bool {
        let (mut under, mut beside) = (0.0, 0.0);
        for (stack, ms) in Weights::from_iter(track.samples.iter()).amounts() {
            let own = stack.into_iter().flat_map(|stack| origins.walk(stack)).filter(|(_, it)| *it == Origin::Own);
            let own = Vec::from_iter(own.map(|(frame, _)| frame.function));
            match own.iter().position(|&function| function == self.function) {
                _ if own.is_empty() => {}
                Some(0) => {}
                Some(_) => under += ms,
                None => beside += ms,
            }
        }
        under >= beside || self.function.contains(THREAD_START) || has(last_segment(self.function), &FETCHERS)
    }

    fn is_beside(&self, other: &Site) -> bool {
        let is_near = self.line.zip(other.line).is_none_or(|(one, other)| one.abs_diff(other) <= LINES_TO_LOCK);
        (self.depth, self.function) == (other.depth, other.function) && is_near
    }
}

fn has(name: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| name.contains(part))
}

impl<'a> Wait<'a> {
    fn at(origins: &Origins<'a>, stack: StackId) -> Self {
        let frames = Vec::from_iter(origins.walk(stack));
        if frames.iter().any(|(frame, _)| frame.kind == FrameKind::Label) {
            return Self::Other;
        }
        let first_own = frames.iter().position(|(_, origin)| *origin == Origin::Own).or_else(|| {
            let has_dependency = frames.iter().any(|(_, origin)| matches!(origin, Origin::Dependency(_)));
            frames.iter().position(|(frame, _)| frame.function.contains(THREAD_START) && !has_dependency)
        });
        let (library, callers) = frames.split_at(first_own.unwrap_or(frames.len()));
        let names = Vec::from_iter(library.iter().map(|(frame, _)| without_generic_arguments(frame.function)));
        let waits_for_work = |name: &str| {
            has(name, &WAITS_FOR_WORK)
                || (name.contains("std::thread::") && last_segment(name).starts_with("park"))
                || (name.contains("::mpmc::") && name.contains("::recv"))
        };
        let is_parked = names.iter().any(|name| waits_for_work(name) || has(name, &EVENT_LOOPS));

        let Some(&(Frame { function, line, .. }, _)) = callers.first() else {
            // Without its outer frames, a stack does not show whose wait it is.
            let is_cut = frames.iter().any(|(frame, _)| frame.kind == FrameKind::Cut);
            return if is_parked && !is_cut { Self::Idle } else { Self::Other };
        };
        let is_runtime = |origin: &Origin| matches!(origin, Origin::Dependency(name) if RUNTIMES.contains(name));
        if callers.iter().any(|(_, origin)| is_runtime(origin)) {
            return Self::Other;
        }
        let depth = callers.iter().filter(|(_, origin)| *origin == Origin::Own).count().max(1);
        let site = Site { depth, function, line };
        // A loop over a channel or a listener calls it through an iterator.
        let call =
            names.iter().rev().find(|name| !has(name, &["core::iter::", "core::ops::"])).map_or("", String::as_str);
        let is_outermost = site.depth == 1 || last_segment(function) == "main";
        if has(call, &EVENT_LOOPS) || (is_parked && is_outermost && call.contains("block_on")) {
            Self::Idle
        } else if waits_for_work(call) {
            Self::ForWork(site)
        } else if has(call, &["Mutex", "mutex_lock"]) {
            Self::ForLock(site)
        } else if call.contains("sleep") {
            Self::Sleep(site)
        } else {
            Self::Other
        }
    }
}
