//! One recording, and the switch that says whether events go to it.
//!
//! # Protocol
//!
//! A writer takes a lane (`sync::Held`), and only then looks at the switch, or at the lease of its main lane. To end a
//! recording, the control thread clears the switch, flags those leases, makes every thread pass a barrier, and then
//! looks at their lanes. So either the writer sees that it is off, or the control thread sees the writer. It waits for
//! none: a [`Closed`] session is freed once each thread that was writing has been seen not to.
//!
//! A writer that clears the flags of its lease looks at the switch afterwards, and sets one again if that is off.
//!
//! Until the kernel is ready for the barrier, or if it refuses, every event pays for a fence of its own instead.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::time::SystemTime;

use super::Filter;
use super::instants::Instants;
use super::known_stacks::KnownStacks;
use super::slabs::Slabs;
use super::trigger::Trigger;
use crate::buffer::Pool;
use crate::buffer::budget::OutOfMemory;
use crate::buffer::cells::blob;
use crate::buffer::copy::Contents;
use crate::buffer::layout::Word;
use crate::os::clock::{self, Reading};
use crate::os::identity::Identity;
use crate::os::{self, barrier};
use crate::stack::Walker;
use crate::sync::MAIN_LANE;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, fence};
use crate::thread::{Slot, lease, registry};

/// It fills a page of its own, which the kernel zeroes in a forked child. That switches the child off.
#[repr(C)]
#[cfg_attr(not(portable), repr(align(4096)))]
#[cfg_attr(all(target_os = "linux", target_arch = "aarch64"), repr(align(65536)))]
struct Switch {
    /// 0, or the id of the recording that takes events, perhaps with [`CALLBACKS_ONLY`].
    active: AtomicU32,
    /// `os::thread::word_offset`, from the first start on. It lies here so that the quick ways are shut in any forked
    /// child.
    word_offset: AtomicIsize,
    /// Set from start to stop, paused or not.
    session: AtomicPtr<Session>,
}

static SWITCH: Switch =
    Switch { active: AtomicU32::new(0), word_offset: AtomicIsize::new(0), session: AtomicPtr::new(null_mut()) };

/// A flag in `active` that lets only the holder of the control lock record. Every event then goes the slow way,
/// which checks for that. Ids lie below it, and it differs from the flag of a site that is switched off.
const CALLBACKS_ONLY: u32 = 1 << 30;

/// What stacks of ordinary depth touch of a walker: a page at the start of each of its halves.
const RESIDENT_WALKER: usize = 8 << 10;

/// Events that were dropped because their thread could get no slot, and so had no way to a recording.
static DROPPED_WITHOUT_SLOT: AtomicU64 = AtomicU64::new(0);

/// Whether events are being recorded. While they are not, this check is all that an event costs.
#[inline(always)]
pub fn is_on() -> bool {
    active() != 0
}

#[inline(always)]
pub(crate) fn active() -> u32 {
    SWITCH.active.load(Relaxed)
}

#[inline(always)]
pub(super) fn word_offset() -> isize {
    SWITCH.word_offset.load(Relaxed)
}

pub(crate) fn is_running() -> bool {
    !SWITCH.session.load(Relaxed).is_null()
}

/// The running session.
///
/// # Safety
/// The thread must hold a lane for as long as it uses the result.
pub(super) unsafe fn current<'a>() -> Option<&'a Session> {
    fence(SeqCst);
    // SAFETY: a session is not freed while a thread that may have seen it holds a lane.
    unsafe { SWITCH.session.load(Acquire).as_ref() }
}

pub(super) fn count_event_without_slot() {
    DROPPED_WITHOUT_SLOT.fetch_add(1, Relaxed);
}

/// A second pointer to the running session, if that lives in a file. A forked child needs it, as it finds the switch
/// wiped.
static PARENTS: AtomicPtr<Session> = AtomicPtr::new(null_mut());

/// Switches a forked child off, and puts blank pages where its parent's recording file was mapped.
pub(crate) fn abandon() {
    SWITCH.active.store(0, Relaxed);
    SWITCH.session.store(null_mut(), Relaxed);
    ABANDONED.store(null_mut(), Relaxed);
    // SAFETY: the pointer is cleared before its session is freed, and the child has no other thread.
    if let Some(session) = unsafe { PARENTS.swap(null_mut(), Acquire).as_ref() } {
        // SAFETY: writers cope with zeros (`buffer::pool`). One may be left, if its `Display` code forked.
        unsafe { session.pool.mapping().blank() };
        ABANDONED.store(std::ptr::from_ref(session).cast_mut(), Release);
    }
}

/// The parent's session, in a child that has put blank pages in its place. It is never freed.
static ABANDONED: AtomicPtr<Session> = AtomicPtr::new(null_mut());

/// Frees the address space of those pages.
///
/// # Safety
/// The thread that forked must have held no lane or lock then.
#[cfg(not(portable))]
pub(crate) unsafe fn unmap_abandoned() {
    // SAFETY: the session is leaked, so nothing else drops its mapping, and the caller says that it has no writer.
    unsafe {
        if let Some(session) = ABANDONED.swap(null_mut(), Acquire).as_ref() {
            drop(std::ptr::read(session.pool.mapping()));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    Everything,
    CallbacksOnly,
    Nothing,
}

pub(crate) struct Session {
    pub(crate) pool: Pool,
    pub(crate) id: u32,
    pub(crate) stack_depth: usize,
    pub(super) walkers: Slabs,
    /// The stacks of awaits and wakes. It is `None` if those are not recorded.
    pub(super) known_stacks: Option<KnownStacks>,
    pub(crate) threads: Filter,
    pub(crate) categories: Filter,
    /// Whether writers fence for themselves. It only ever turns false.
    is_fenced: AtomicBool,
    pub(crate) trigger: Trigger,
    #[cfg(not(portable))]
    pub(crate) wakeup: super::Wakeup,
    pub(super) sites: AtomicU32,
    pub(super) is_evicting: AtomicBool,
    pub(super) instants: Instants,
    start: Reading,
    next_calibration: AtomicU64,
}

impl Session {
    /// Makes a session that is not running yet. Like the other methods that control a session, this is not for the
    /// recording path.
    pub(crate) fn new(pool: Pool, stack_depth: usize, threads: Filter, categories: Filter) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        const STEP: u32 = lease::FLAGS + 1;
        pool.mapping().keep_from_children();
        record_identity(&pool);
        pool.header(Word::TickLength).store(rough_tick_length().to_bits(), Relaxed);
        let instants = Instants::starting_now();
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        pool.header(Word::StartTicks).store(instants.start_ticks, Relaxed);
        pool.header(Word::StartUnixNs).store(unix.as_nanos() as u64, Relaxed);
        pool.header(Word::Pid).store(os::thread::pid().into(), Relaxed);
        DROPPED_WITHOUT_SLOT.store(0, Relaxed);
        super::links::renew_flows();
        let session = Self {
            pool,
            id: (STARTED.fetch_add(1, Relaxed) % (CALLBACKS_ONLY / STEP - 1) + 1) * STEP,
            stack_depth,
            walkers: Slabs::new(Walker::size(stack_depth), RESIDENT_WALKER),
            known_stacks: None,
            threads,
            categories,
            is_fenced: true.into(),
            trigger: Trigger::default(),
            #[cfg(not(portable))]
            wakeup: Default::default(),
            sites: 0.into(),
            is_evicting: false.into(),
            instants,
            start: Reading::take(),
            next_calibration: 0.into(),
        };
        session.publish_permanent_modules();
        session
    }

    /// Has the session record where tasks wait, and what wakes them.
    pub(crate) fn record_awaits(&mut self) {
        self.known_stacks = Some(KnownStacks::new(&self.pool));
    }

    #[inline(always)]
    pub(crate) fn records_awaits(&self) -> bool {
        self.known_stacks.is_some()
    }

    /// Makes it the running session. Only the holder of the control lock may.
    pub(crate) fn open(self) -> Open {
        let session = Arc::new(self);
        // SAFETY: the switch is a page, and zeros are off.
        unsafe { os::memory::wipe_on_fork((&raw const SWITCH).cast()) };
        SWITCH.word_offset.store(os::thread::word_offset(), Relaxed);
        SWITCH.session.store(Arc::as_ptr(&session).cast_mut(), Release);
        Open(ManuallyDrop::new(session))
    }

    /// Whether this is the running session, paused or not.
    pub(crate) fn is_running(&self) -> bool {
        std::ptr::eq(SWITCH.session.load(Relaxed), self)
    }

    pub(super) fn takes_events_from(&self, slot: &Slot) -> bool {
        let active = active();
        active == self.id || (active == self.id | CALLBACKS_ONLY && slot.held.has(crate::sync::Rank::Control))
    }

    /// Lets writers do without fences once `prepare` has made the barrier ready, which may take long. Any thread may
    /// call it, also while the session runs.
    pub(crate) fn drop_fences(&self, prepare: fn() -> bool) {
        if prepare() {
            self.is_fenced.store(false, Release);
        }
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.is_fenced.load(Acquire)
    }

    /// Has every thread pass a fence. Returns false if the kernel has come to refuse that.
    pub(super) fn barrier(&self) -> bool {
        fence(SeqCst);
        self.is_fenced() || barrier::everywhere()
    }

    /// Brings the header up to date, for a reader. Safe anywhere.
    pub(crate) fn refresh(&self) {
        let now = Reading::take();
        let elapsed = now.ticks.saturating_sub(self.start.ticks);
        self.next_calibration.store(now.ticks + elapsed / 2, Relaxed);
        let measured = now.tick_length_since(self.start);
        // A large change means that one clock stood still while the machine was suspended, so it is ignored.
        if now.ns - self.start.ns > ROUGH_CALIBRATION_NS && (measured / self.tick_length() - 1.0).abs() < 0.005 {
            self.pool.header(Word::TickLength).store(measured.to_bits(), Relaxed);
        }
        // While a stopped session is being saved, the count may belong to the next one.
        if self.is_running() {
            self.pool.header(Word::DroppedNoMemory).store(DROPPED_WITHOUT_SLOT.load(Relaxed), Relaxed);
        }
    }

    /// Calls [`refresh`](Self::refresh) at ever longer intervals, so that a recording that is never stopped still has a
    /// good clock.
    pub(super) fn calibrate_if_due(&self, now: u64) {
        if now >= self.next_calibration.load(Relaxed) {
            self.refresh();
        }
    }

    /// The length of a tick in nanoseconds, as well as it is known so far.
    pub(super) fn tick_length(&self) -> f64 {
        f64::from_bits(self.pool.header(Word::TickLength).load(Relaxed))
    }

    /// Adds a warning to the profile. Safe anywhere.
    pub(crate) fn warn(&self, text: &str) {
        self.pool.publish(blob::WARNING, 0, |blob| blob.text(text.as_bytes()));
    }

    /// Adds a labelled fact to the profile.
    #[cfg(any(not(portable), feature = "allocator"))]
    pub(crate) fn add_fact(&self, label: &str, text: &str) {
        self.pool.publish(blob::FACT, 0, |blob| blob.text(label.as_bytes()).and_then(|()| blob.text(text.as_bytes())));
    }
}

impl AsRef<Pool> for Session {
    fn as_ref(&self) -> &Pool {
        &self.pool
    }
}

/// A reader needs it to tell whether a perf map is this process's.
fn record_identity(pool: &Pool) {
    let Some(identity) = Identity::of("self") else { return };
    pool.header(Word::UserPlusOne).store(u64::from(identity.user) + 1, Relaxed);
    pool.header(Word::ProcessStartUnixNs).store(identity.start_unix().as_nanos() as u64, Relaxed);
    pool.header(Word::ProcessStartAfterBootNs).store(identity.start_after_boot.as_nanos() as u64, Relaxed);
}

const ROUGH_CALIBRATION_NS: u64 = 300_000;

/// The first reading for [`rough_tick_length`]. Whoever takes it just before other work has less to wait afterwards.
pub(crate) fn begin_calibration() -> Reading {
    static FIRST: std::sync::OnceLock<Reading> = std::sync::OnceLock::new();
    *FIRST.get_or_init(Reading::take)
}

/// Measures the length of a tick, once in a process, to about one part in ten thousand.
fn rough_tick_length() -> f64 {
    static BITS: AtomicU64 = AtomicU64::new(0);
    if BITS.load(Relaxed) == 0 {
        let start = begin_calibration();
        while clock::monotonic_ns() < start.ns + ROUGH_CALIBRATION_NS {
            std::hint::spin_loop();
        }
        BITS.store(Reading::take().tick_length_since(start).to_bits(), Relaxed);
    }
    f64::from_bits(BITS.load(Relaxed))
}

/// The running session. Dropping it without [`close`](Self::close) leaks it.
pub(crate) struct Open(ManuallyDrop<Arc<Session>>);

impl Open {
    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.0
    }

    /// Has forked children let go of the session's file, which they would otherwise write to and keep locked.
    pub(crate) fn detach_in_children(&self) {
        PARENTS.store(Arc::as_ptr(&self.0).cast_mut(), Release);
    }

    pub(crate) fn set(&self, takes: Takes) {
        let active = match takes {
            Takes::Everything => self.0.id,
            Takes::CallbacksOnly => self.0.id | CALLBACKS_ONLY,
            Takes::Nothing => 0,
        };
        SWITCH.active.store(active, Release);
        if takes != Takes::Everything {
            // A slot that this misses is so new that its thread sees the switch.
            fence(SeqCst);
            for slot in registry::slots().iter() {
                slot.lanes[MAIN_LANE].lease.fetch_or(lease::SLOW, Release);
            }
        }
    }

    pub(crate) fn close(self) -> Closed {
        self.set(Takes::Nothing);
        SWITCH.session.store(null_mut(), Release);
        PARENTS.store(null_mut(), Release);
        let is_sure = self.0.barrier();
        let writers = registry::slots().iter().filter(|slot| slot.held.is_writing()).collect();
        super::back_end::free_idle_stacks();
        Closed { session: self.0, writers: is_sure.then_some(writers) }
    }
}

/// A session that takes no new events, but may still have writers in the middle of one.
pub(crate) struct Closed {
    session: ManuallyDrop<Arc<Session>>,
    /// The threads that may still be writing. It is `None` if the barrier has failed, so that any thread may be.
    writers: Option<Vec<&'static Slot>>,
}

impl Closed {
    pub(crate) fn session(&self) -> &Session {
        &self.session
    }

    pub(crate) fn has_no_writers(&mut self) -> bool {
        self.writers.as_mut().is_some_and(|writers| {
            writers.retain(|slot| slot.held.is_writing());
            writers.is_empty()
        })
    }

    /// Takes what was recorded, and must be called only once. If no writer is left, each block is given back as soon as
    /// it has been copied, so that the copy never doubles the memory in use. Where memory is short, the result keeps
    /// the mapping instead of a copy.
    pub(crate) fn take_contents(&mut self) -> Result<Contents, OutOfMemory> {
        if !self.has_no_writers() {
            return Contents::of(&self.session.pool);
        }
        let pool = &self.session.pool;
        // A sampler that `stop` has given up on may still wake, and add a warning.
        pool.freeze_for_good();
        // The result may keep the mapping, and be saved by a forked child.
        pool.mapping().pass_on_to_children();
        let mut discard = |offset: usize| {
            // SAFETY: nobody writes to the block, and the copy is done with it.
            unsafe { os::memory::discard(pool.mapping().start().add(offset), pool.geometry().block_size) };
        };
        // SAFETY: no writer is left or can come, and `release` leaves a session without writers alone. A new recording
        // unlinks an old recording file rather than write to it.
        unsafe { Contents::take(Arc::<Session>::clone(&self.session), &mut discard) }
    }

    /// Gives back the memory of a session that still has writers. One that has none is unmapped when its last owner
    /// drops it.
    pub(crate) fn release(&self) {
        if self.writers.as_ref().is_none_or(|writers| !writers.is_empty()) {
            // SAFETY: writers cope with zeros (`buffer::pool`), and no profile reads this session in place.
            unsafe { self.session.pool.mapping().blank() };
        }
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        if self.has_no_writers() {
            // SAFETY: no writer is left, and this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.session) };
        }
    }
}
