//! Where things are in the mapping. All of it is part of the recording format: a change that an older reader would
//! misread needs a new [`VERSION`].
//!
//! ```text
//! | header: 4 KiB of words | one entry a block, padded to a page | block | block | ... |
//! ```
//!
//! A *block* is the unit that the ring reuses. It is cut into *pieces* of one size: either *chunks*, each of which
//! holds one writer's records, or [cells](super::cells).

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"MRKRPROF");
pub(crate) const VERSION: u64 = 3;

const PAGE: usize = 4096;
pub(crate) const MIN_CAPACITY: usize = 64 << 10;
/// Cells are named by 32-bit indexes.
pub(crate) const MAX_CAPACITY: usize = CELL << 32;
const BLOCK_SIZES: std::ops::RangeInclusive<usize> = 8 << 10..=64 << 10;
pub(crate) const CELL: usize = 128;

/// The header's 64-bit words, in order.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    Magic,
    Version,
    BlockSize,
    Blocks,
    Pid,
    StartTicks,
    StartUnixNs,
    /// Nanoseconds a tick, as `f64` bits; refined while the recording runs.
    TickLength,
    /// Zero until the recording has stopped, and its profile is safe.
    StopTicks,
    /// Zero unless the recording is paused.
    PauseTicks,
    /// When the process was last seen alive.
    Heartbeat,
    MaxAgeNs,
    /// Between samples; 0 without sampling.
    IntervalNs,
    /// Whether time off the CPU is sampled too.
    IsWallClock,
    /// The samples that running threads have given for each second of CPU time.
    SampleRate,
    EmbedSources,
    DroppedBufferFull,
    DroppedTooDeep,
    DroppedPanicked,
    DroppedNoMemory,
    Deferred,
    CutStacks,
    CutFields,
    LostSamples,
    /// How many blocks have been tried for reuse so far. Modulo the number of blocks, it is the next one to try.
    RingPosition,
    /// `Crash` markers from before this time are of faults that the program has outlived.
    CrashesWithdrawn,
    /// The process's effective user id when the recording started, plus 1. It is 0 if this and the next two words are
    /// not known.
    UserPlusOne,
    ProcessStartUnixNs,
    /// Unlike the date, this is the same whenever it is read. So it tells whether a pid still names that process.
    ProcessStartAfterBootNs,
}

pub(crate) const HEADER_WORDS: usize = Word::ProcessStartAfterBootNs as usize + 1;

/// The words of a block's entry.
pub(crate) mod entry {
    /// A [`State`](super::State).
    pub(crate) const STATE: usize = 0;
    /// The ring position when a chunk of the block was last released.
    pub(crate) const RELEASED: usize = 1;
    /// The time of the newest record in its released chunks.
    pub(crate) const NEWEST: usize = 2;
    pub(crate) const WORDS: usize = 9;

    /// The three words that describe the block's overwritten contents: the number of events, the number of samples, and
    /// the newest time. There are two sets, chosen by the generation's parity, so that one store of the generation
    /// changes all three.
    pub(crate) fn losses(generation: u32) -> [usize; 3] {
        let first = 3 + 3 * (generation as usize % 2);
        [first, first + 1, first + 2]
    }
}

/// A block's size class, which says whether it is cut into cells or into chunks, and of what size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class(pub(crate) u8);

impl Class {
    pub(crate) const EMPTY: Self = Self(0);
    pub(crate) const SMALLEST: Self = Self(1);
    pub(crate) const LARGEST: Self = Self(4);
    pub(crate) const CELLS: Self = Self(5);

    pub(crate) fn holds_chunks(self) -> bool {
        (Self::SMALLEST.0..=Self::LARGEST.0).contains(&self.0)
    }
}

/// A block's state, which is stored as one word so that it changes atomically.
#[derive(Clone, Copy)]
pub(crate) struct State {
    /// How many times the block has been claimed. It is 0 for a block that was never used.
    pub(crate) generation: u32,
    pub(crate) class: Class,
    /// How many of its pieces have not been released. While there are any, the block is *pinned* and is not reused.
    pub(crate) pins: u16,
}

impl State {
    pub(crate) fn unpack(word: u64) -> Self {
        Self { generation: (word >> 32) as u32, class: Class((word >> 16) as u8), pins: word as u16 }
    }

    pub(crate) fn pack(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.class.0) << 16 | u64::from(self.pins)
    }
}

/// A chunk's first word. From the lowest bit, it holds the committed length (32 bits) and the numbers of events and of
/// samples (16 bits each).
#[derive(Clone, Copy)]
pub(crate) struct Commit(pub(crate) u64);

impl Commit {
    pub(crate) const EVENT: u64 = 1 << 32;
    #[cfg(not(portable))]
    pub(crate) const SAMPLE: u64 = 1 << 48;

    /// The committed length in bytes, including this word.
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.0 as u32 as usize
    }

    pub(crate) fn events(self) -> u64 {
        self.0 >> 32 & 0xffff
    }

    pub(crate) fn samples(self) -> u64 {
        self.0 >> 48
    }
}

/// The size and the number of a mapping's blocks, from which all offsets follow.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub(crate) block_size: usize,
    pub(crate) blocks: usize,
}

impl Geometry {
    /// The largest geometry that fits in `capacity` bytes, which must lie between `MIN_CAPACITY` and `MAX_CAPACITY`.
    pub(crate) fn within(capacity: usize) -> Self {
        let block_size = (1 << (capacity / 64).ilog2()).clamp(*BLOCK_SIZES.start(), *BLOCK_SIZES.end());
        let mut geometry = Self { block_size, blocks: capacity / (block_size + entry::WORDS * 8) };
        while geometry.len() > capacity {
            geometry.blocks -= 1;
        }
        geometry
    }

    /// Validates the numbers from a header that may be damaged.
    pub(crate) fn checked(block_size: u64, blocks: u64) -> Option<Self> {
        let (block_size, blocks) = (usize::try_from(block_size).ok()?, usize::try_from(blocks).ok()?);
        let is_sound = block_size.is_power_of_two()
            && BLOCK_SIZES.contains(&block_size)
            && (1..=MAX_CAPACITY / block_size).contains(&blocks);
        is_sound.then_some(Self { block_size, blocks })
    }

    pub(crate) fn len(self) -> usize {
        self.block(self.blocks)
    }

    /// The offset of a word of a block's entry.
    pub(crate) fn entry(self, block: usize, word: usize) -> usize {
        PAGE + (block * entry::WORDS + word) * 8
    }

    pub(crate) fn block(self, block: usize) -> usize {
        self.entry(self.blocks, 0).next_multiple_of(PAGE) + block * self.block_size
    }

    pub(crate) fn block_of(self, offset: usize) -> usize {
        (offset - self.block(0)) / self.block_size
    }

    /// The size of a chunk (256 B, 2 KiB, 16 KiB or the whole block) or of a cell.
    pub(crate) fn piece_size(self, class: Class) -> usize {
        if class.holds_chunks() { (32 << (3 * class.0)).min(self.block_size) } else { CELL }
    }

    /// The offsets of a block's chunks or cells.
    pub(crate) fn pieces(self, block: usize, class: Class) -> impl Iterator<Item = usize> {
        (self.block(block)..self.block(block + 1)).step_by(self.piece_size(class))
    }
}
