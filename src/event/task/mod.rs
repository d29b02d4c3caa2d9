//! Futures: one interval from the first poll to the end, a label during each poll, and a record of each suspension.
//!
//! A task that gets the runtime's waker is a *root*, and offers its futures a waker of its own (`wakers`). The tasks
//! that get that one are nested in it, and share its polls and suspensions (`waits`).

mod awaits;
pub(crate) mod mailbox;
pub(crate) mod relay;
mod tug_of_war;
mod waits;
mod wakers;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::buffer::wire::{Activity, Ending};
use crate::event::marker;
use crate::flow::Flow;
use crate::os::{self, clock, cpu};
use crate::recording::Interval;
use crate::recording::entry::{Entry, Purpose};
use crate::recording::field_writer::FieldWriter;
use crate::recording::label::Label;
use crate::recording::links::{self, InTask, Links, Root};
use crate::recording::{is_wanted, session};
use crate::site::{Key, Site, SiteKind};
use crate::value::Value;
use waits::{Offer, Outcome, Waits};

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
    /// Its [id](links), and that of its root at its first poll. Both are 0 until a recording needs them.
    id: u64,
    root: u64,
    has_changed_root: bool,
    waits: Waits,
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
    Task {
        site,
        interval: Interval::NONE,
        flow: None,
        described_in: 0,
        activity,
        thread: 0,
        id: 0,
        root: 0,
        has_changed_root: false,
        waits: Waits::NONE,
    }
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
        self.described_in = session::active();
        self.id = crate::thread::current().map_or(0, links::new_id);
        let flow = *self.flow.insert(given.unwrap_or_else(|| links::flow_of(self.id)));
        self.interval = Interval::plain(self.site, values, given.is_none().then_some(flow)).unwrap_or_else(|| {
            Interval::new(self.site, false, |fields| {
                for value in values {
                    if matches!(value, Value::Stack(_)) {
                        fields.put_origin();
                    }
                    fields.put(*value);
                }
                if given.is_none() {
                    fields.put(Value::Flow(&flow));
                }
            })
        });
    }

    /// Runs on the first poll, and whenever the task has moved to another thread.
    #[inline(never)]
    fn arrive(&mut self, thread: usize, waker: &Waker) {
        static RESUMED: Site =
            Site::new(SiteKind::Marker, Some("task resumed"), "Async", (file!(), line!()), &[Key::new("task")]);
        if std::mem::replace(&mut self.thread, thread) != 0 {
            if let Some(flow) = self.flow.filter(|_| self.interval.is_current() && is_wanted(&RESUMED)) {
                marker(&RESUMED, &[self.site.name.map_or(Value::None, Value::Text), Value::Flow(&flow)]);
            }
            return;
        }
        let is_wanted = is_wanted(self.site);
        if !(is_wanted && self.begin(waker)) {
            let is_described = self.described_in == session::active();
            self.end(|_| ());
            // The task was made before this recording began, so its fields are gone. It is recorded by its name alone.
            if is_wanted && !is_described && self.site.name.is_some() {
                self.describe(&[]);
                self.begin(waker);
            }
        }
    }

    #[inline]
    fn begin(&mut self, waker: &Waker) -> bool {
        self.interval.begin(|entry| {
            self.root = match wakers::is_on_offer(waker) {
                true => Root::of(entry.slot).id,
                false if entry.session().records_awaits() => self.id,
                false => 0,
            };
            Links { id: self.id, parent: entry.enclosing_id(), root: self.root }
        })
    }

    /// Polls `future` as this task. Once that is ready, the caller should [complete](Self::complete) the task.
    #[inline(always)]
    pub(crate) fn poll<F: Future>(&mut self, future: Pin<&mut F>, context: &mut Context<'_>) -> Poll<F::Output> {
        let thread = os::thread::pointer();
        if thread != self.thread {
            self.arrive(thread, context.waker());
        }
        // Polls during a pause count too.
        let is_timed = is_wanted(self.site) || self.interval.is_recorded() || self.waits.is_in_a_recording();
        let mut polling = None;
        if is_timed {
            Polling::begin(&mut polling, self, context.waker(), cpu::position());
        }
        // SAFETY: the waker is not dropped, and `polling` stays as it is until the future has returned.
        let waker = polling.as_ref().and_then(|polling| unsafe { polling.offer.as_ref()?.waker() });
        let poll = match &waker {
            Some(waker) => future.poll(&mut Context::from_waker(waker)),
            None => future.poll(context),
        };
        if let Some(polling) = &mut polling {
            polling.is_pending = poll.is_pending();
        }
        poll
    }

    #[cfg(feature = "tower")]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Whether its interval is the one that it got in the recording with this id.
    #[cfg(feature = "tower")]
    pub(crate) fn is_described_in(&self, recording: u32) -> bool {
        self.interval.recording() == recording
    }

    /// Ends the task, with the fields that `fill` gives.
    #[inline]
    pub(crate) fn complete(&mut self, fill: impl FnOnce(&mut FieldWriter)) {
        self.activity.ending = Ending::Completed;
        self.end(fill);
    }

    #[inline]
    fn end(&mut self, fill: impl FnOnce(&mut FieldWriter)) {
        self.waits.end(self.id);
        std::mem::replace(&mut self.interval, Interval::NONE).end_with(Some(self.activity), |fields| {
            // The waits of the root that it began in are no longer its own.
            if self.has_changed_root {
                fields.put_links(Links { root: self.id, ..Links::default() });
            }
            fill(fields);
        });
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        self.end(|_| ());
    }
}

/// A future that is being recorded, from [`Task::wrap`].
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Profiled<F> {
    /// This field is dropped first, so that the interval of a cancelled future covers its drop.
    future: F,
    task: Task,
}

/// A poll that is being recorded. Dropping it ends the poll, also one that panics.
struct Polling<'a> {
    task: &'a mut Task,
    label: Label,
    /// `None` unless the task is a root whose waits are being recorded.
    offer: Option<Offer<'a>>,
    in_task: Option<InTask>,
    is_pending: bool,
}

impl<'a> Polling<'a> {
    /// Fills `place`, as the result is too large to be moved at each poll. `position` is that of the poll's frame.
    #[inline(never)]
    fn begin(place: &mut Option<Self>, task: &'a mut Task, runtime: &'a Waker, position: (u64, u64)) {
        let this = place.insert(Self { task, label: Label::NONE, offer: None, in_task: None, is_pending: false });
        if !is_wanted(this.task.site) || this.enter(runtime, position).is_none() {
            this.label.since = clock::now();
        }
        let task = &mut *this.task;
        match &mut this.offer {
            Some(offer) => task.waits.choose_waker(offer, runtime),
            None if task.waits.is_parked() => task.waits.leave_suspension(task.id, false),
            None => {}
        }
    }

    /// Opens the label and, for a root, ends its suspension.
    #[inline(always)]
    fn enter(&mut self, runtime: &'a Waker, position: (u64, u64)) -> Option<()> {
        let (entry, task) = (Entry::enter(Purpose::Event).ok()?, &mut *self.task);
        let site = task.site.index_in(entry.session().id)?;
        self.label = Label::open(&entry, (task.site, site), task.interval, position)?;
        if task.id == 0 {
            task.id = links::new_id(entry.slot);
        }
        let root = Root { id: task.id, recording: entry.session().id, site, runtime_task: runtime.data().addr() };
        if wakers::is_on_offer(runtime) {
            task.has_changed_root |= Root::of(entry.slot).id != task.root;
        } else if entry.session().records_awaits() {
            let since = self.label.since;
            // An assignment would build the offer elsewhere and copy it, which stalls the processor.
            self.offer.get_or_insert_with(|| task.waits.resume(&entry, (root, task.interval), runtime, since));
            task.has_changed_root |= task.id != task.root;
        }
        self.in_task = Some(InTask::enter(entry.slot, task.id, self.offer.is_some().then_some(root)));
        Some(())
    }
}

impl Drop for Polling<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        let Task { waits, activity, .. } = &mut *self.task;
        let outcome = match self.is_pending {
            true => Outcome::Pending,
            false if activity.count == 0 => Outcome::DoneAtOnce,
            false => Outcome::Done,
        };
        let recorded = self.offer.as_mut().and_then(|offer| waits.end_poll(offer, outcome, self.label));
        let now = recorded.unwrap_or_else(|| {
            self.label.close();
            clock::now()
        });
        if self.offer.is_none() && waits.is_in_a_recording() {
            // A task that has a label but offers no waker is nested, and so is its root's to show.
            waits.end_unrecorded_poll(self.is_pending && self.in_task.is_none(), now);
        }
        activity.busy += now.saturating_sub(self.label.since);
        activity.count += 1;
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
        let poll = task.poll(future, context);
        if poll.is_ready() {
            task.complete(|_| ());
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
