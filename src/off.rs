//! Stand-ins for the engine, so that the same code builds without it. The engine's items have the docs.
#![allow(missing_docs, unused_variables)]

#[path = "formats/pprof_kind.rs"]
mod pprof_kind;
#[allow(dead_code)]
#[path = "profile/stats.rs"]
mod stats;

use std::cell::Cell;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::path::Path;
use std::time::Duration;

pub use pprof_kind::PprofKind;
pub use stats::{DropCause, Stats};

use crate::site::Site;
use crate::value::{Field, Value};
use crate::{Config, Error};

#[derive(Clone, Copy, Debug)]
pub struct Timestamp(());

impl Timestamp {
    #[inline(always)]
    pub fn now() -> Self {
        Self(())
    }
}

impl From<std::time::Instant> for Timestamp {
    fn from(_: std::time::Instant) -> Self {
        Self(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadHandle(());

#[inline(always)]
pub fn current_thread() -> ThreadHandle {
    ThreadHandle(())
}

#[derive(Clone, Debug)]
pub struct Stack {
    _private: (),
}

impl Stack {
    #[inline(always)]
    pub fn capture() -> Self {
        Self { _private: () }
    }
}

#[derive(Debug)]
#[must_use = "a span ends when it is dropped: bind it with `let _span = ...`, or use `scope!`"]
pub struct Span {
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Span {
    #[doc(hidden)]
    pub const NONE: Self = Self { _stays_on_its_thread: PhantomData };

    #[inline(always)]
    pub fn record(&self, key: &str, value: impl Field) {}
}

/// So that borrows end, and `drop` is linted, as they are with the engine.
impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {}
}

#[derive(Debug)]
#[must_use = "a task records nothing until it wraps a future: call `.wrap(future)`"]
pub struct Task {
    _private: (),
}

impl Drop for Task {
    #[inline(always)]
    fn drop(&mut self) {}
}

impl Task {
    #[inline(always)]
    pub fn wrap<F: IntoFuture>(self, future: F) -> Profiled<F::IntoFuture> {
        Profiled { future: future.into_future() }
    }
}

#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Profiled<F> {
    future: F,
}

impl<F: Future> Future for Profiled<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> std::task::Poll<F::Output> {
        // SAFETY: the field is never moved: `Profiled` has no `Drop`, and is `Unpin` only if `F` is.
        unsafe { self.map_unchecked_mut(|this| &mut this.future) }.poll(context)
    }
}

impl<F> std::fmt::Debug for Profiled<F> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Profiled").finish_non_exhaustive()
    }
}

#[derive(Debug)]
#[must_use = "a profile is lost unless it is saved"]
pub struct Profile {
    never: Infallible,
}

impl Profile {
    pub fn recover(path: impl AsRef<Path>) -> Result<Self, Error> {
        Err(Error::Unsupported)
    }

    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        match self.never {}
    }

    pub fn write_json(&self, out: impl std::io::Write) -> Result<(), Error> {
        match self.never {}
    }

    pub fn write_pprof(&self, out: impl std::io::Write, kind: PprofKind) -> Result<(), Error> {
        match self.never {}
    }

    pub fn stats(&self) -> &Stats {
        match self.never {}
    }

    pub fn warnings(&self) -> Vec<String> {
        match self.never {}
    }

    #[cfg(feature = "open")]
    pub fn open(&self) -> Result<(), Error> {
        match self.never {}
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    Started,
    Paused,
    Resumed,
    Stopping,
}

#[derive(Debug)]
#[must_use = "the callback is unsubscribed when this is dropped"]
pub struct Subscription {
    _callback: PhantomData<Box<dyn Fn(State) + Send + Sync>>,
}

pub fn on_state_change(callback: impl Fn(State) + Send + Sync + 'static) -> Subscription {
    Subscription { _callback: PhantomData }
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    _private: (),
}

impl Status {
    pub fn sampler(&self) -> &str {
        "none"
    }

    pub fn rate(&self) -> f64 {
        0.0
    }

    pub fn interval(&self) -> Option<Duration> {
        None
    }

    pub fn listening_on(&self) -> Option<std::net::SocketAddr> {
        None
    }

    pub fn pushed(&self) -> u64 {
        0
    }

    pub fn pushes_given_up(&self) -> u64 {
        0
    }

    pub fn warnings(&self) -> &[String] {
        &[]
    }
}

#[derive(Clone, Debug)]
pub struct ThreadInfo {
    never: Infallible,
}

impl ThreadInfo {
    pub fn name(&self) -> &str {
        match self.never {}
    }

    pub fn tid(&self) -> u32 {
        match self.never {}
    }

    pub fn handle(&self) -> ThreadHandle {
        match self.never {}
    }
}

/// Knows no thread.
pub fn for_each_thread(visit: impl FnMut(&ThreadInfo)) -> Result<(), Error> {
    Ok(())
}

#[derive(Debug)]
pub struct ThreadData {
    name: String,
    _stays_on_its_thread: PhantomData<(*const (), &'static Cell<()>)>,
}

impl ThreadData {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Always 0.
    pub fn tid(&self) -> u32 {
        0
    }

    pub fn set_name(&mut self, name: impl AsRef<str>) {
        name.as_ref().clone_into(&mut self.name);
    }
}

/// Still calls `work`, as the program may depend on that. The name starts empty, and is not kept.
pub fn with_current_thread<R>(work: impl FnOnce(&mut ThreadData) -> R) -> Result<R, Error> {
    Ok(work(&mut ThreadData { name: String::new(), _stays_on_its_thread: PhantomData }))
}

#[inline(always)]
pub fn trigger(reason: &str) {}

pub fn start(config: Config) -> Result<(), Error> {
    Err(Error::Unsupported)
}

macro_rules! constant_functions {
    ($($($name:ident),+ -> $type:ty = $value:expr;)*) => {$($(
        #[inline(always)]
        pub fn $name() -> $type {
            $value
        }
    )+)*};
}

constant_functions! {
    stop, snapshot -> Result<Profile, Error> = Err(Error::Unsupported);
    status -> Status = Status::default();
    start_from_env -> Result<bool, Error> = Ok(false);
    pause, resume -> Result<(), Error> = Err(Error::Unsupported);
    is_running, is_recording, is_locked_on_current_thread -> bool = false;
}

pub(crate) mod private {
    use super::{Site, Span, Task, Value};

    pub struct Registers;

    pub struct Item;

    impl Item {
        pub fn of(_: &Value) -> Self {
            Self
        }
    }

    constant_functions! {
        here -> Registers = Registers;
        is_on -> bool = false;
    }

    #[inline(always)]
    pub fn is_wanted(_: &'static Site) -> bool {
        false
    }

    pub fn bare_marker(_: &'static Site) {}

    pub fn marker(_: &'static Site, _: &[Value]) {}

    pub fn plain_marker(_: &'static Site, _: &[Item]) {}

    pub fn point(_: &'static Site, _: &[Value]) {}

    #[inline(always)]
    pub fn bare_task(_: &'static Site) -> Task {
        Task { _private: () }
    }

    pub fn task(_: &'static Site, _: &[Value]) -> Task {
        Task { _private: () }
    }

    pub fn bare_span(_: &'static Site) -> Span {
        Span::NONE
    }

    pub fn plain_span(_: &'static Site, _: &[Item]) -> Span {
        Span::NONE
    }

    pub fn span(_: &'static Site, _: &[Value]) -> Span {
        Span::NONE
    }
}
