//! How records are encoded. Like `layout`, this is part of the recording format. Numbers are little-endian.
//!
//! ```text
//! chunk   = commit:u64 time:u64 thread record*
//! thread  = serial:u32 tid:u32 born:u64 length:u8 name
//! record  = kind:u8 site:u24 ticks-since-previous:u32 [duration:u32] [length:u16 item*]
//! item    = tag:u8 value
//! ```

/// Longer text is cut.
pub(crate) const TEXT_LIMIT: usize = 4096;
/// Set in a text's length if it was cut.
pub(crate) const TEXT_CUT: u16 = 1 << 15;
pub(crate) const NAME_LIMIT: usize = 63;
/// The most that comes before a chunk's first record.
pub(crate) const CHUNK_HEADER: usize = 16 + Identity::MAX_LEN;
/// The bytes of the id of a task or a `tracing` span. They last for nine years at a million a second.
pub(crate) const ID_LEN: usize = 6;
pub(crate) const MAX_SITE: u32 = (1 << 24) - 1;

/// The kinds of record.
pub(crate) mod kind {
    pub(crate) const MARKER: u8 = 1;
    /// Written at its end, with a duration.
    pub(crate) const SPAN: u8 = 2;
    /// A `u64` follows: the time that the next record counts from.
    pub(crate) const CLOCK: u8 = 3;
    /// The profiler's own, not counted as an event. Its site is a [`note`](super::note).
    pub(crate) const NOTE: u8 = 4;
    /// Added to a kind if items follow.
    pub(crate) const ITEMS: u8 = 0x80;
}

/// The kinds of *note*: a record that the profiler writes for itself, such as a thread's name or a sample, and that is
/// not an event. Each comment lists what the note holds.
pub(crate) mod note {
    /// A thread's name from now on.
    pub(crate) const NAME: u32 = 1;
    /// A thread's end, and its last name.
    pub(crate) const EXIT: u32 = 2;
    /// The end of a pause.
    pub(crate) const PAUSE: u32 = 3;
    /// The numbers of a [`Sample`](super::Sample) of the running thread, and its stack.
    pub(crate) const RUNNING: u32 = 4;
    /// A thread, the numbers of a [`Slice`](super::Slice) of its time, and its stack if it is blocked at the end.
    pub(crate) const SLICE: u32 = 5;
    /// Bytes of resident memory, without those of `OUR_MEMORY`.
    pub(crate) const RESIDENT: u32 = 6;
    /// Nanoseconds for which the cgroup has been throttled since the last such note.
    pub(crate) const THROTTLED: u32 = 7;
    /// A thread, and the stack of the wait that its slice of the same time began in.
    pub(crate) const WAS_BLOCKED: u32 = 8;
    /// The numbers of a [`Balance`](super::Balance).
    pub(crate) const BALANCE: u32 = 9;
    /// A thread that the sampler has found to have ended, and a number. That is 0 if it has used so little CPU time
    /// that all its ticks were sampled for short threads.
    pub(crate) const THREAD_GONE: u32 = 10;
    /// A thread, a time, the share of its samples' weight since then that may be biased because it runs in step with
    /// the kernel's ticks (in thousandths), and which of two checks found that. It replaces an earlier note with the
    /// same thread, time and check.
    pub(crate) const IN_STEP: u32 = 11;
    /// Bytes of resident memory that the profiler itself holds.
    pub(crate) const OUR_MEMORY: u32 = 12;
    /// The numbers of a [`Poll`](crate::buffer::tasks::Poll) by the writer, which ends now.
    pub(crate) const POLL: u32 = 13;
    /// The numbers of a [`Suspension`](crate::buffer::tasks::Suspension), which the writer ends now.
    pub(crate) const SUSPENSION: u32 = 14;
    /// The items of a [known stack](crate::buffer::tasks) for which there was no blob, after its number.
    pub(crate) const KNOWN_STACK: u32 = 15;
}

/// What a sample of a running thread stands for. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub(crate) cpu: u64,
    /// The CPU time of its thread that it stands for. It is 0 if the sample was taken only for the next two fields.
    pub(crate) weight: u64,
    /// The CPU time of all short threads that it stands for, if its thread turns out to be a short one.
    pub(crate) short_weight: u64,
    /// Whether a kernel tick caused it. If that tick preempted the thread, the stack shows where it waited for a CPU.
    pub(crate) is_tick: bool,
}

impl Sample {
    #[cfg(not(portable))]
    pub(crate) fn numbers(self) -> [u64; 4] {
        [self.cpu, self.weight, self.short_weight, self.is_tick.into()]
    }

    pub(crate) fn from_numbers([cpu, weight, short_weight, is_tick]: [u64; 4]) -> Self {
        Self { cpu, weight, short_weight, is_tick: is_tick != 0 }
    }
}

/// The process's CPU time compared with the sum of its threads', over the `wall` nanoseconds before a record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Balance {
    pub(crate) wall: u64,
    /// The CPU time in the recording so far that no thread's clock accounts for, at the start and at the end of that
    /// period. Either may be too high, since the sampler may later find that a thread has used some of it.
    pub(crate) unseen_before: u64,
    pub(crate) unseen: u64,
    /// The CPU time that the profiler's own threads have used.
    pub(crate) profiler_cpu: u64,
    /// The share of recent short threads that block the sampler's signal, in thousandths.
    pub(crate) signal_blocking_share: u64,
    /// The CPU time that the process has used in the recording so far, without its pauses.
    pub(crate) process_cpu: u64,
}

impl Balance {
    #[cfg(not(portable))]
    pub(crate) fn numbers(self) -> [u64; 6] {
        [self.wall, self.unseen_before, self.unseen, self.profiler_cpu, self.signal_blocking_share, self.process_cpu]
    }

    pub(crate) fn from_numbers(numbers: [u64; 6]) -> Self {
        let [wall, unseen_before, unseen, profiler_cpu, signal_blocking_share, process_cpu] = numbers;
        Self { wall, unseen_before, unseen, profiler_cpu, signal_blocking_share, process_cpu }
    }
}

/// A *slice* of one thread's time: how it spent the `wall` nanoseconds before a record. It was blocked for whatever
/// remains after `on_cpu`, `waiting` and `stopped`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Slice {
    pub(crate) wall: u64,
    pub(crate) on_cpu: u64,
    /// For how long it was runnable but waited for a CPU.
    pub(crate) waiting: u64,
    /// For how long it is known to have stayed in the wait in which the previous slice ended.
    pub(crate) still: u64,
    pub(crate) switches: u64,
    pub(crate) migrations: u64,
    /// For how long it is known to have been in the wait that ends the slice.
    pub(crate) arrived: u64,
    /// For how long it was blocked in waits that may not have been seen.
    pub(crate) unplaced: u64,
    /// For how long the whole process was stopped.
    pub(crate) stopped: u64,
}

impl Slice {
    pub(crate) fn numbers(self) -> [u64; 9] {
        let Self { wall, on_cpu, waiting, still, switches, migrations, arrived, unplaced, stopped } = self;
        [wall, on_cpu, waiting, still, switches, migrations, arrived, unplaced, stopped]
    }

    pub(crate) fn from_numbers(numbers: [u64; 9]) -> Self {
        let [wall, on_cpu, waiting, still, switches, migrations, arrived, unplaced, stopped] = numbers;
        Self { wall, on_cpu, waiting, still, switches, migrations, arrived, unplaced, stopped }
    }

    /// The blocked time that is not yet attributed to any wait.
    #[cfg(not(portable))]
    pub(crate) fn loose(self) -> u64 {
        let parts = [self.on_cpu, self.waiting, self.stopped, self.still, self.arrived, self.unplaced];
        parts.into_iter().fold(self.wall, u64::saturating_sub)
    }
}

/// Packs a record's first word.
#[inline(always)]
pub(crate) fn head(kind: u8, site: u32, delta: u32) -> u64 {
    u64::from(kind) | u64::from(site << 8) | u64::from(delta) << 32
}

/// The first byte of each item, which says how its value is encoded.
pub(crate) mod tag {
    // Values of fields, which take the site's keys in order.
    pub(crate) const NONE: u8 = 1;
    pub(crate) const FALSE: u8 = 2;
    pub(crate) const TRUE: u8 = 3;
    pub(crate) const F32: u8 = 4;
    pub(crate) const F64: u8 = 5;
    pub(crate) const U128: u8 = 6;
    pub(crate) const I128: u8 = 7;
    pub(crate) const TEXT: u8 = 8;
    pub(crate) const PATH: u8 = 9;
    pub(crate) const URL: u8 = 10;
    pub(crate) const BYTES: u8 = 11;
    pub(crate) const FRACTION: u8 = 12;
    /// Milliseconds, as `f64`.
    pub(crate) const DURATION: u8 = 13;
    /// An unsigned integer. The number of bytes that follow, up to 8, is added to this tag.
    pub(crate) const UNSIGNED: u8 = 0x10;
    /// Likewise, for the complement of a negative number.
    pub(crate) const NEGATIVE: u8 = 0x20;

    /// A name made at run time. First, if present.
    pub(crate) const NAME: u8 = 0x30;
    /// The key of the next value.
    pub(crate) const KEY: u8 = 0x31;
    /// A site whose keys the following values take.
    pub(crate) const DATA: u8 = 0x32;
    pub(crate) const SINCE_TICKS: u8 = 0x33;
    /// Signed nanoseconds from the start of the recording.
    pub(crate) const SINCE_NS: u8 = 0x34;
    pub(crate) const AT_TICKS: u8 = 0x35;
    pub(crate) const AT_NS: u8 = 0x36;
    /// The thread that the record is about.
    pub(crate) const THREAD: u8 = 0x37;
    pub(crate) const FLOW: u8 = 0x38;
    pub(crate) const END_FLOW: u8 = 0x39;
    /// When a span began, if that is too long ago for its duration field.
    pub(crate) const BEGAN: u8 = 0x3a;
    pub(crate) const STACK: u8 = 0x3b;
    /// The tid and time at which the following stack was kept.
    pub(crate) const ORIGIN: u8 = 0x3c;
    /// The serial number and tid of the thread that a span began on, which need not be the one that ends it.
    pub(crate) const OPENER: u8 = 0x40;
    /// An [`Activity`](super::Activity).
    pub(crate) const ACTIVITY: u8 = 0x41;
    /// The serial number of the thread that held a lock.
    pub(crate) const HOLDER: u8 = 0x42;
    /// These three have [`ID_LEN`](super::ID_LEN) bytes: the id of a task or a `tracing` span, that of its parent, and
    /// that of the task whose polls and suspensions it shares. A later one replaces an earlier one.
    pub(crate) const ID: u8 = 0x43;
    pub(crate) const PARENT: u8 = 0x44;
    pub(crate) const TASK: u8 = 0x45;
}

/// How much of its interval a future or a `tracing` span was at work: `busy:varint count:varint ending:u8`.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// In ticks.
    pub(crate) busy: u64,
    /// How often it was polled or entered.
    pub(crate) count: u64,
    pub(crate) ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Completed,
    Cancelled,
    /// A `tracing` span has closed. `tracing` does not say whether its work was completed.
    Closed,
}

impl Activity {
    pub(crate) const MAX_LEN: usize = 21;

    #[inline]
    pub(crate) fn write(self, out: &mut Writer) {
        out.varint(self.busy);
        out.varint(self.count);
        out.byte(self.ending as u8);
    }

    pub(crate) fn read(from: &mut Reader) -> Option<Self> {
        let (busy, count) = (from.varint()?, from.varint()?);
        let ending = *[Ending::Completed, Ending::Cancelled, Ending::Closed].get(usize::from(from.byte()?))?;
        Some(Self { busy, count, ending })
    }
}

/// ```text
/// stack = flags:u8 shared:varint count:varint frame-delta:zigzag* [label* 0]
/// label = depth+1:varint site:varint pc-delta:zigzag length:u8 name
/// ```
///
/// Frames run from the root. A stack shares its first frames with the chunk's previous one that is not `ALONE`.
pub(crate) mod stack {
    /// The bits that hold a [`Cut`](super::Cut).
    pub(crate) const CUT: u8 = 7;
    /// No labels follow: they are those of the previous stack.
    pub(crate) const SAME_LABELS: u8 = 8;
    /// Neither builds on the previous stack nor replaces it.
    pub(crate) const ALONE: u8 = 16;
    /// The leaf's innermost inlined function is the profiler's.
    pub(crate) const OUR_LEAF: u8 = 32;

    /// A label's `pc-delta` if the span was opened too far away to be in its frame's function.
    pub(crate) const ELSEWHERE: i64 = (1 << 20) - 1;

    pub(crate) const MAX_FRAMES: usize = 4096;

    /// A frame is an absolute address, or, with this bit, a module's index above a 32-bit offset into it.
    pub(crate) const RELATIVE: u64 = 1 << 48;
}

/// Why a stack does not reach its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cut {
    TooDeep = 1,
    NoUnwindInfo,
    Unreadable,
    NoRoom,
    NotRecording,
    NoFramePointer,
}

impl Cut {
    pub(crate) fn from_flags(flags: u8) -> Option<Self> {
        use Cut::*;
        [TooDeep, NoUnwindInfo, Unreadable, NoRoom, NotRecording, NoFramePointer]
            .into_iter()
            .find(|cut| *cut as u8 == flags & stack::CUT)
    }
}

/// What a call site records. `SiteKind` has the same numbers.
pub(crate) mod site {
    pub(crate) const FRAME: u8 = 2;
    pub(crate) const GAUGE: u8 = 3;
    pub(crate) const COUNTER: u8 = 4;
    pub(crate) const INTEGRATION: u8 = 16;
    /// Its spans are the lives of sampled blocks. Version 1 has an event of this kind and one of `FREE` instead.
    pub(crate) const ALLOCATION: u8 = 17;
    pub(crate) const FREE: u8 = 18;

    /// Whether its events are drawn for the process, rather than as markers of their thread.
    pub(crate) fn is_process_wide(kind: u8) -> bool {
        matches!(kind, GAUGE | COUNTER | ALLOCATION | FREE)
    }
}

/// The bytes that a sampled block stands for: its size over its chance of being picked.
pub(crate) fn sample_weight(size: u64, interval: u64) -> u64 {
    let chance = -(-(size as f64) / interval as f64).exp_m1();
    (size as f64 / chance).round() as u64
}

/// Who a thread is. Unlike its tid, its serial number is not reused.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) serial: u32,
    pub(crate) tid: u32,
    /// When the profiler first saw it.
    pub(crate) born: u64,
    name: [u8; NAME_LIMIT],
    name_len: u8,
}

impl Identity {
    pub(crate) const MAX_LEN: usize = 17 + NAME_LIMIT;

    /// The name ends at its first zero, or at the limit.
    pub(crate) fn new(serial: u32, tid: u32, born: u64, name: &[u8]) -> Self {
        let len = name.iter().position(|&byte| byte == 0).unwrap_or(name.len()).min(NAME_LIMIT);
        let mut identity = Self { serial, tid, born, name: [0; NAME_LIMIT], name_len: len as u8 };
        identity.name[..len].copy_from_slice(&name[..len]);
        identity
    }

    pub(crate) fn name(&self) -> &[u8] {
        &self.name[..usize::from(self.name_len)]
    }

    pub(crate) fn write(&self, out: &mut Writer) {
        out.bytes(&self.serial.to_le_bytes());
        out.bytes(&self.tid.to_le_bytes());
        out.bytes(&self.born.to_le_bytes());
        out.byte(self.name_len);
        out.bytes(self.name());
    }

    pub(crate) fn read(from: &mut Reader) -> Option<Self> {
        let (serial, tid, born, len) = (from.u32()?, from.u32()?, from.u64()?, from.byte()?);
        Some(Self::new(serial, tid, born, from.bytes(len.into())?))
    }
}

/// Fills a slice. What does not fit is left out, so callers reserve room first.
pub(crate) struct Writer<'a> {
    out: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    /// The most that a varint of a frame's or an address's size takes.
    pub(crate) const MAX_FRAME: usize = 8;

    #[inline]
    pub(crate) fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.out.len() - self.len
    }

    #[inline]
    pub(crate) fn into_room(self) -> &'a mut [u8] {
        &mut self.out[self.len..]
    }

    #[inline]
    pub(crate) fn byte(&mut self, byte: u8) {
        if let Some(room) = self.out.get_mut(self.len) {
            *room = byte;
            self.len += 1;
        }
    }

    #[inline]
    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        if let Some(room) = self.out.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
            self.len += bytes.len();
        }
    }

    #[inline]
    pub(crate) fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.byte(value as u8 | 0x80);
            value >>= 7;
        }
        self.byte(value as u8);
    }

    /// Their lengths vary too much for a branch to be predicted, so those of up to four bytes are encoded without one.
    #[inline]
    pub(crate) fn zigzag(&mut self, value: i64) {
        let value = (value << 1 ^ value >> 63) as u64;
        let room = self.out.get_mut(self.len..).and_then(|room| room.first_chunk_mut());
        let Some(room) = room.filter(|_| value < 1 << 28) else { return self.varint(value) };
        let halves = value as u32 & 0x3fff | (value as u32) << 2 & 0x3fff_0000;
        let groups = halves + (halves & 0x3f80_3f80);
        let last = (groups | 1).ilog2() / 8;
        *room = (groups | 0x0080_8080 >> (24 - 8 * last)).to_le_bytes();
        self.len += last as usize + 1;
    }
}

/// Reads bytes that may be damaged.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A length and its bytes; and whether the text was cut.
    #[inline]
    pub(crate) fn text(&mut self) -> Option<(&'a [u8], bool)> {
        let len = self.u16()?;
        Some((self.bytes(usize::from(len & !TEXT_CUT))?, len & TEXT_CUT != 0))
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    pub(crate) fn zigzag(&mut self) -> Option<i64> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }
}
