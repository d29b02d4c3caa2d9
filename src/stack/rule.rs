//! How to get from a frame to its caller's, and the table that caches it for each code address.
//!
//! # Protocol
//!
//! An entry is one word that holds a rule and enough of its address to identify it, so any thread or signal handler may
//! read or replace one at any time. An address's rule never changes: unloadable code goes by module and offset.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The canonical frame address (CFA) is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// CFA = `sp + offset`.
    Sp,
    /// CFA = `fp + offset`.
    Fp,
    /// There is no caller.
    Root,
    /// The kernel's signal frame: `sp` points to the interrupted registers.
    Signal,
    /// CFA = `*(fp - offset)`, and the caller's `fp` = `*fp`: how GCC realigns a frame on x86-64.
    Realigned,
    /// The CFA is kept in memory: see `indirect`, which lays out the rule's other bits.
    Indirect,
    /// Too large or too odd for a rule, and worked out anew each time.
    General,
    Unknown,
}

/// 3 bits of kind, below 25 that `arch` lays out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule(pub(super) u32);

const RULE_BITS: u32 = 28;

impl Rule {
    /// For code that no unwind table covers. Each step from it has to look at the code.
    pub(super) const UNTABLED: Self = Self(Kind::Unknown as u32 | 1 << 3);

    pub(super) const fn of(kind: Kind) -> Self {
        Self(kind as u32)
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        use Kind::*;
        [Sp, Fp, Root, Signal, Realigned, Indirect, General, Unknown][self.0 as usize & 7]
    }

    #[inline(always)]
    pub(super) fn is(self, kind: Kind) -> bool {
        self.0 & 7 == kind as u32
    }
}

const SET_BITS: u32 = 13;
const WAYS: usize = 4;

#[repr(align(32))]
struct Set([AtomicU64; WAYS]);

static TABLE: [Set; 1 << SET_BITS] = [const { Set([const { AtomicU64::new(0) }; WAYS]) }; 1 << SET_BITS];

/// The set and the tag together give back all 49 bits of `code`. No code lies so low that its tag is an empty entry's.
#[inline(always)]
fn place(code: u64) -> (&'static Set, u64) {
    let tag = code >> SET_BITS;
    (&TABLE[(code ^ tag) as usize % TABLE.len()], tag)
}

/// The lowest address that can be code.
pub(super) const LOWEST_CODE: u64 = 1 << SET_BITS;

#[inline(always)]
pub(super) fn cached(code: u64) -> Option<Rule> {
    let (set, tag) = place(code);
    let entry = set.0.iter().map(|entry| entry.load(Relaxed)).find(|entry| entry >> RULE_BITS == tag)?;
    Some(Rule(entry as u32 % (1 << RULE_BITS)))
}

pub(super) fn cache(code: u64, rule: Rule) {
    let (set, tag) = place(code);
    // A random victim, so that addresses that collide do not evict one another for ever.
    let random = || (crate::os::clock::now().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % WAYS;
    let way = set.0.iter().position(|entry| entry.load(Relaxed) == 0).unwrap_or_else(random);
    set.0[way].store(tag << RULE_BITS | u64::from(rule.0), Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_one_set_keep_their_own_rules() {
        let codes = (1..=4).map(|i| 1 << 48 | 0x7abc << 32 | (0x1234 ^ i) | i << SET_BITS);
        let rule = |code: u64| Rule(!(code as u32) % (1 << RULE_BITS));
        assert!(codes.clone().all(|code| std::ptr::eq(place(code).0, place(codes.clone().next().unwrap()).0)));
        codes.clone().for_each(|code| cache(code, rule(code)));
        for code in codes {
            assert_eq!(cached(code), Some(rule(code)));
            assert_eq!(cached(code ^ 1 << 48), None);
        }
    }
}
