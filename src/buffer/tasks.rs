//! What a recording holds about the polls and waits of tasks. Like `wire`, this is part of the recording format.
//!
//! These records name their stacks by number. A *known stack* is written once, and is either a stack or a pair of
//! known stacks. Pairs make up the list of places at which a task waits at once, as in a `select!`. 0 stands for none.

/// The numbers from here on are those of known stacks that lie in notes. Lower ones are those of blobs.
pub(crate) const FIRST_STACK_IN_RING: u32 = 1 << 24;
/// No known stack has so high a number.
pub(crate) const STACKS_END: u32 = 1 << 30;

/// A task's places of waiting are its *arms*, which count from 0. This stands for one that is not known.
pub(crate) const UNKNOWN_ARM: u8 = 15;

/// One call of a task's `poll`.
#[derive(Clone, Copy)]
pub(crate) struct Poll {
    pub(crate) task: u64,
    pub(crate) site: u32,
    pub(crate) ticks: u64,
    /// Whether the task has ended with it.
    pub(crate) is_last: bool,
}

impl Poll {
    #[inline(always)]
    pub(crate) fn numbers(self) -> [u64; 4] {
        [self.task, self.site.into(), self.ticks, self.is_last.into()]
    }

    pub(crate) fn from_numbers([task, site, ticks, is_last]: [u64; 4]) -> Self {
        Self { task, site: site as u32, ticks, is_last: is_last != 0 }
    }
}

/// The time from the end of a task's poll until the next one begins, or the task is dropped.
#[derive(Clone, Copy)]
pub(crate) struct Suspension {
    pub(crate) task: u64,
    pub(crate) site: u32,
    pub(crate) ticks: u64,
    pub(crate) stacks: u32,
    pub(crate) is_dropped: bool,
    /// For how many of those ticks the task had been woken, and by what. `None` if no wake was seen.
    pub(crate) wake: Option<(u64, Cause)>,
}

/// What has woken a task.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cause {
    /// The arm whose waker was used.
    pub(crate) arm: u8,
    pub(crate) stack: u32,
    /// The serial number of the thread, or 0 if that is not known.
    pub(crate) thread: u32,
    /// The task that the thread was polling, or 0, and its site.
    pub(crate) task: u64,
    pub(crate) site: u32,
}

impl Suspension {
    #[inline(always)]
    pub(crate) fn numbers(self) -> [u64; 10] {
        let (queued, by) = self.wake.unwrap_or_default();
        let flags = u64::from(self.is_dropped) | u64::from(self.wake.is_some()) << 1 | u64::from(by.arm) << 2;
        let [site, stacks, stack, thread, by_site] =
            [self.site, self.stacks, by.stack, by.thread, by.site].map(u64::from);
        [self.task, site, self.ticks, stacks, flags, queued, stack, thread, by.task, by_site]
    }

    pub(crate) fn from_numbers(
        [task, site, ticks, stacks, flags, queued, stack, thread, by, by_site]: [u64; 10],
    ) -> Self {
        let arm = (flags >> 2) as u8;
        let cause = Cause { arm, stack: stack as u32, thread: thread as u32, task: by, site: by_site as u32 };
        let wake = (flags & 2 != 0).then_some((queued.min(ticks), cause));
        Self { task, site: site as u32, ticks, stacks: stacks as u32, is_dropped: flags & 1 != 0, wake }
    }
}

/// What a task has been doing since the time in its cell: `state:u2 subject:u30 detail:u32`, from the top.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// It is being polled by the thread with this serial number.
    Polled { thread: u32 },
    /// It waits at these stacks.
    Parked { stacks: u32 },
    /// It did, and was woken this many ticks after that time.
    Woken { stacks: u32, after: f32 },
}

impl State {
    /// `since` makes the word differ from that of an earlier, equal state.
    #[inline(always)]
    pub(crate) fn pack(self, since: u64) -> u64 {
        let (state, subject, detail) = match self {
            Self::Polled { thread } => (1, thread, since as u32),
            Self::Parked { stacks } => (2, stacks, since as u32),
            Self::Woken { stacks, after } => (3, stacks, after.to_bits()),
        };
        state << 62 | u64::from(subject % STACKS_END) << 32 | u64::from(detail)
    }

    /// `None` if the state is not known.
    #[inline(always)]
    pub(crate) fn unpack(word: u64) -> Option<Self> {
        let subject = (word >> 32) as u32 % STACKS_END;
        match word >> 62 {
            1 => Some(Self::Polled { thread: subject }),
            2 => Some(Self::Parked { stacks: subject }),
            3 => Some(Self::Woken { stacks: subject, after: f32::from_bits(word as u32) }),
            _ => None,
        }
    }
}
