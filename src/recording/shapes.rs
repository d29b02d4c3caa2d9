//! The *shape* of a short list of plain items says how many there are, and which of them are texts.
//!
//! A quick way has one copy for each shape, which needs no loop and no test of an item's kind. A call site knows its
//! shape at compile time, and calls that copy. A copy for each list of Rust types would save a few more instructions,
//! but a program has too many such lists for its instruction cache.

use std::hint::unreachable_unchecked;

use super::plain::Item;

/// The most items that a shape describes.
const MOST_ITEMS: usize = 4;
/// How many shapes there are, with [`ANY`].
pub(crate) const COUNT: usize = 2 << MOST_ITEMS;
/// The shape of all other lists.
pub(crate) const ANY: usize = 0;

/// A shape has a bit for each item, which is set for a text, and one more set bit above those.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn of(items: &[Item]) -> usize {
    if items.len() > MOST_ITEMS {
        return ANY;
    }
    let mut shape = 1;
    for item in items.iter().rev() {
        shape = match item {
            Item::Number { .. } => shape << 1,
            Item::Text { .. } => shape << 1 | 1,
            Item::Other(_) => return ANY,
        };
    }
    shape
}

/// The same items. The compiler knows their number, and so need not keep it in a register.
///
/// # Safety
/// `SHAPE` must be that [`of`] the items.
#[inline(always)]
pub(crate) unsafe fn all<'a, const SHAPE: usize>(items: &'a [Item<'a>]) -> &'a [Item<'a>] {
    // SAFETY: the caller vouches for it.
    unsafe { items.get_unchecked(..if SHAPE == ANY { items.len() } else { SHAPE.ilog2() as usize }) }
}

/// One of the items. It is built anew, so that the compiler knows its kind.
///
/// # Safety
/// `SHAPE` must be that [`of`] the items, and `index` below their number.
#[inline(always)]
pub(super) unsafe fn item<'a, const SHAPE: usize>(items: &[Item<'a>], index: usize) -> Item<'a> {
    // SAFETY: the caller vouches for both.
    unsafe {
        let item = items.get_unchecked(index);
        if SHAPE == ANY {
            *item
        } else if SHAPE >> index & 1 == 1 {
            let &Item::Text { tag, bytes } = item else { unreachable_unchecked() };
            Item::Text { tag, bytes }
        } else {
            let &Item::Number { tag, kept, bits } = item else { unreachable_unchecked() };
            Item::Number { tag, kept, bits }
        }
    }
}

/// An array with the copies of a function that is generic over a shape.
macro_rules! for_each_shape {
    ($function:ident) => {
        for_each_shape!($function:
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
        )
    };
    ($function:ident: $($shape:literal)*) => {
        [$($function::<$shape>),*]
    };
}

pub(crate) use for_each_shape;
