//! Keeps what searches through code without unwind tables have found, for as long as that code stays the same.
//!
//! # Protocol
//!
//! Any thread or signal handler may read or overwrite an entry at any time, a word at a time. One word is a hash of the
//! others and of the code that they name, and each reader computes it anew. So an entry that is torn, or whose code has
//! been replaced, is merely a miss.

mod excerpt;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHasher};

use super::Memory;
use super::arch::{Finding, Question, search};
pub(super) use excerpt::{Excerpt, LINE, MAX_LINES};

struct Entry {
    /// A hash of the question.
    key: AtomicU64,
    finding: AtomicU64,
    hash: AtomicU64,
    /// The lines that the search has read, counted from the one that it began in. [`END`] follows the last.
    lines: [AtomicI32; MAX_LINES],
}

const END: i32 = i32::MIN;

// SAFETY: zeros are valid for atomics.
static ENTRIES: [Entry; 1024] = unsafe { std::mem::zeroed() };

/// Searches the code, unless the answer is known.
pub(super) fn answer(question: Question, memory: &mut impl Memory) -> Option<Finding> {
    let key = FxBuildHasher.hash_one(question);
    let entry = &ENTRIES[key as usize % ENTRIES.len()];
    let first_line = question.start() / LINE as u64;
    let mut finding = entry.read(key, first_line, memory);
    if finding.is_none() {
        memory.with_room(&mut |memory| {
            let mut excerpt = Excerpt::new();
            let found = search(question, &mut excerpt, memory);
            entry.write(key, first_line, found, &excerpt);
            finding = Some(found);
        });
    }
    finding
}

impl Entry {
    #[inline(never)]
    fn read(&self, key: u64, first_line: u64, memory: &mut impl Memory) -> Option<Finding> {
        if self.key.load(Relaxed) != key {
            return None;
        }
        let (finding, mut hasher, mut bytes) = (self.finding.load(Relaxed), FxHasher::default(), [0; LINE]);
        (key, finding).hash(&mut hasher);
        for line in self.lines.iter().map(|line| line.load(Relaxed)).take_while(|&line| line != END) {
            let address = first_line.wrapping_add_signed(line.into()).wrapping_mul(LINE as u64);
            if !memory.copy_code(address, &mut bytes) {
                return None;
            }
            (address, &bytes).hash(&mut hasher);
        }
        (hasher.finish() == self.hash.load(Relaxed)).then(|| Finding::unpack(finding))
    }

    fn write(&self, key: u64, first_line: u64, finding: Finding, excerpt: &Excerpt) {
        let (mut hasher, mut lines) = (FxHasher::default(), self.lines.iter());
        (key, finding.pack()).hash(&mut hasher);
        for ((address, bytes), line) in excerpt.lines().zip(&mut lines) {
            line.store((address / LINE as u64).wrapping_sub(first_line) as i32, Relaxed);
            (address, bytes).hash(&mut hasher);
        }
        lines.for_each(|line| line.store(END, Relaxed));
        self.finding.store(finding.pack(), Relaxed);
        self.hash.store(hasher.finish(), Relaxed);
        self.key.store(key, Relaxed);
    }
}
