//! Futures: one interval from the first poll to the end, and a label during each poll.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::buffer::wire::{Activity, Ending};
use crate::event::marker;
use crate::flow::Flow;
use crate::os::{self, clock, cpu};
use crate::recording::Interval;
use crate::recording::label::Label;
use crate::recording::{is_wanted, session};
use crate::site::{Key, Site, SiteKind};
use crate::value::Value;

/// The name and fields for a future, from [`task!`](crate::task!).
#[must_use = "a task records nothing until it wraps a future: call `.wrap(future)`"]
pub struct Task {
    site: &'static Site,
    interval: Interval,
    /// `None` until it has an interval.
    flow: Option<Flow>,
    /// The id of the last recording that was offered the task's fields, whether or not it had room for them.
    described_in: u32,
    activity: Activity,
    /// The thread of the last poll; 0 before the first.
    thread: usize,
}

/// Describes a future. Its values are recorded now, and show from its first poll.
#[inline(never)]
pub fn task(site: &'static Site, values: &[Value]) -> Task {
    let mut task = bare_task(site);
    task.describe(values);
    task
}

/// Describes a future by its name alone.
#[inline(always)]
pub fn bare_task(site: &'static Site) -> Task {
    let activity = Activity { busy: 0, count: 0, ending: Ending::Cancelled };
    Task { site, interval: Interval::NONE, flow: None, described_in: 0, activity, thread: 0 }
}

impl Task {
    /// Records `future` as this task. The result is `Send` if the future is.
    #[inline]
    pub fn wrap<F: IntoFuture>(self, future: F) -> Profiled<F::IntoFuture> {
        Profiled { future: future.into_future(), task: self }
    }

    fn describe(&mut self, values: &[Value]) {
        let given = values.iter().find_map(|value| match value {
            Value::Flow(flow) | Value::EndFlow(flow) => Some(**flow),
            _ => None,
        });
        let flow = *self.flow.insert(given.unwrap_or_else(Flow::new));
        self.described_in = session::active();
        self.interval = Interval::new(self.site, false, |fields| {
            for value in values {
                if matches!(value, Value::Stack(_)) {
                    fields.put_origin();
                }
                fields.put(*value);
            }
            if given.is_none() {
                fields.put(Value::Flow(&flow));
            }
        });
    }

    /// Runs on the first poll, and whenever the task has moved to another thread.
    #[inline(never)]
    fn arrive(&mut self, thread: usize) {
        static RESUMED: Site =
            Site::new(SiteKind::Marker, Some("task resumed"), "Async", (file!(), line!()), &[Key::new("task")]);
        if std::mem::replace(&mut self.thread, thread) != 0 {
            if let Some(flow) = self.flow.filter(|_| self.interval.is_current() && is_wanted(&RESUMED)) {
                marker(&RESUMED, &[self.site.name.map_or(Value::None, Value::Text), Value::Flow(&flow)]);
            }
            return;
        }
        let is_wanted = is_wanted(self.site);
        if !(is_wanted && self.interval.begin()) {
            let is_described = self.described_in == session::active();
            self.end();
            // The task was made before this recording began, so its fields are gone. It is recorded by its name alone.
            if is_wanted && !is_described && self.site.name.is_some() {
                self.describe(&[]);
                self.interval.begin();
            }
        }
    }

    #[inline]
    fn end(&mut self) {
        std::mem::replace(&mut self.interval, Interval::NONE).end(Some(self.activity));
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

/// A future that is being recorded, from [`Task::wrap`].
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Profiled<F> {
    /// This field is dropped first, so that the interval of a cancelled future covers its drop.
    future: F,
    task: Task,
}

/// Ends a poll, also one that panics.
struct Polling<'a>(&'a mut Activity, Label);

impl Drop for Polling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy += clock::now().saturating_sub(self.1.since);
        self.0.count += 1;
        self.1.close();
    }
}

impl<F: Future> Future for Profiled<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved: `Profiled` has no `Drop`, and is `Unpin` only if `F` is.
        let (future, task) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.future), &mut this.task)
        };
        let thread = os::thread::pointer();
        if thread != task.thread {
            task.arrive(thread);
        }
        let polling = match is_wanted(task.site) {
            true => Some(Label::open(task.site, task.interval, cpu::position())),
            // Polls during a pause count too.
            false => task.interval.is_recorded().then(Label::none),
        }
        .map(|label| Polling(&mut task.activity, label));
        let poll = future.poll(context);
        drop(polling);
        if poll.is_ready() {
            task.activity.ending = Ending::Completed;
            task.end();
        }
        poll
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Task").field("name", &self.site.name).finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for Profiled<F> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profiled").field("task", &self.task).finish_non_exhaustive()
    }
}
