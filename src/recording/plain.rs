//! Encodes *plain* values: numbers, flags, flows and short texts. They run no code of the application's and are never
//! cut, so an event that has no others needs neither an `Entry` nor a `Record`.
//!
//! A call site turns each value into an [`Item`]. The compiler knows the value's type there, so that costs nothing, and
//! leaves only numbers and texts to tell apart (`shapes`).

use std::time::Duration;

use super::time::Moment;
use super::{Timestamp, shapes};
use crate::buffer::wire::tag;
use crate::value::Value;

/// The longest text that is plain.
pub(super) const LONGEST_TEXT: usize = 64;
/// The most that a plain item takes apart from a text's bytes: a tag and a whole word.
pub(super) const WORD_ITEM: usize = 9;

/// A value in the form that it takes in a record.
#[allow(missing_docs)]
#[derive(Clone, Copy)]
pub enum Item<'a> {
    /// Each leading byte that is zero in both `bits` and `kept` is left out, and takes one from `tag`. So an integer
    /// keeps none, a float keeps all, and a flag has no bytes. `kept` is extended by its sign.
    Number {
        tag: u8,
        kept: i32,
        bits: u64,
    },
    Text {
        tag: u8,
        bytes: &'a [u8],
    },
    /// A value that is not plain.
    Other(&'a Value<'a>),
}

impl<'a> Item<'a> {
    /// Without optimisation, each call site would get a copy of the whole `match`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn of(value: &'a Value<'a>) -> Self {
        let integer = |tag: u8, bits| Self::Number { tag: tag + 8, kept: 0, bits };
        let text = |tag, bytes| Self::Text { tag, bytes };
        let word = |tag, bits| Self::Number { tag, kept: -1, bits };
        match *value {
            Value::Unsigned(number) => integer(tag::UNSIGNED, number),
            Value::Signed(number) if number >= 0 => integer(tag::UNSIGNED, number as u64),
            Value::Signed(number) => integer(tag::NEGATIVE, !number as u64),
            Value::None => integer(tag::NONE, 0),
            Value::Bool(flag) => integer(if flag { tag::TRUE } else { tag::FALSE }, 0),
            Value::F32(number) => Self::Number { tag: tag::F32 + 4, kept: i32::MAX, bits: number.to_bits().into() },
            Value::F64(number) => word(tag::F64, number.to_bits()),
            Value::Bytes(size) => word(tag::BYTES, size),
            Value::Fraction(share) => word(tag::FRACTION, share.to_bits()),
            Value::Duration(duration) => word(tag::DURATION, milliseconds(duration).to_bits()),
            Value::Flow(flow) => word(tag::FLOW, flow.id()),
            Value::EndFlow(flow) => word(tag::END_FLOW, flow.id()),
            Value::Since(&Timestamp(Moment::Ticks(ticks))) => word(tag::SINCE_TICKS, ticks),
            Value::At(&Timestamp(Moment::Ticks(ticks))) => word(tag::AT_TICKS, ticks),
            Value::Text(value) => text(tag::TEXT, value.as_bytes()),
            Value::Name(name) => text(tag::NAME, name.as_bytes()),
            Value::Url(url) => text(tag::URL, url.as_bytes()),
            Value::Path(path) => text(tag::PATH, path.as_os_str().as_encoded_bytes()),
            _ => Self::Other(value),
        }
    }
}

/// It does without 128-bit numbers, whose conversion is a call.
#[inline]
pub(super) fn milliseconds(duration: Duration) -> f64 {
    (duration.as_secs() as f64 * 1e9 + f64::from(duration.subsec_nanos())) / 1e6
}

/// Items that are all plain, and have that [shape](shapes).
#[derive(Clone, Copy)]
pub(crate) struct Plain<'a, const SHAPE: usize = { shapes::ANY }> {
    items: &'a [Item<'a>],
    max_len: usize,
}

impl<'a> Plain<'a> {
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn new(items: &'a [Item<'a>]) -> Option<Self> {
        // SAFETY: any list has this shape.
        unsafe { Self::with_shape(items) }
    }
}

impl<'a, const SHAPE: usize> Plain<'a, SHAPE> {
    /// # Safety
    /// `SHAPE` must be that of the items.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) unsafe fn with_shape(items: &'a [Item<'a>]) -> Option<Self> {
        let mut max_len = 0;
        for index in 0..items.len() {
            // SAFETY: the caller vouches for the shape.
            max_len += match unsafe { shapes::item::<SHAPE>(items, index) } {
                Item::Number { .. } => WORD_ITEM,
                Item::Text { bytes, .. } if bytes.len() <= LONGEST_TEXT => 3 + bytes.len(),
                Item::Text { .. } | Item::Other(_) => return None,
            };
        }
        Some(Self { items, max_len })
    }

    /// The room that [`encode`](Self::encode) needs.
    #[inline(always)]
    pub(crate) fn max_len(self) -> usize {
        self.max_len
    }

    /// Encodes the items at the start of `out`, and returns their length. It writes nothing without that room.
    ///
    /// It makes no call, so that the events' quick ways need no stack frame.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) fn encode(self, out: &mut [u8]) -> usize {
        let Some(out) = out.get_mut(..self.max_len) else { return 0 };
        let start = out.as_mut_ptr();
        let mut at = start;
        for index in 0..self.items.len() {
            // SAFETY: the shape is right, there is room for the most that each item takes, and no text is too long.
            unsafe {
                match shapes::item::<SHAPE>(self.items, index) {
                    Item::Number { tag, kept, bits } => {
                        let zeros = (bits | i64::from(kept) as u64).leading_zeros() as usize / 8;
                        at.add(1).cast::<u64>().write_unaligned(bits.to_le());
                        at.write(tag - zeros as u8);
                        at = at.add(WORD_ITEM).sub(zeros);
                    }
                    Item::Text { tag, bytes } => {
                        at.write(tag);
                        at.add(1).cast::<u16>().write_unaligned((bytes.len() as u16).to_le());
                        copy(bytes, at.add(3));
                        at = at.add(3 + bytes.len());
                    }
                    Item::Other(_) => {}
                }
            }
        }
        at.addr() - start.addr()
    }
}

/// Copies a text of up to [`LONGEST_TEXT`] bytes, in pieces of a fixed size that may overlap.
///
/// # Safety
/// `to` must be writable for as many bytes.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn copy(text: &[u8], to: *mut u8) {
    let len = text.len();
    // SAFETY: the caller vouches for `to`.
    unsafe {
        if len > 32 {
            copy_ends::<{ LONGEST_TEXT / 2 }>(text, to);
        } else if len >= 16 {
            copy_ends::<16>(text, to);
        } else if len >= 8 {
            copy_ends::<8>(text, to);
        } else if len >= 4 {
            copy_ends::<4>(text, to);
        } else if len != 0 {
            [0, len / 2, len - 1].into_iter().for_each(|index| to.add(index).write(text[index]));
        }
    }
}

/// Copies the first and the last `N` bytes, if there are as many.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_ends<const N: usize>(text: &[u8], to: *mut u8) {
    if let (Some(first), Some(last)) = (text.first_chunk::<N>(), text.last_chunk::<N>()) {
        // SAFETY: both pieces lie within the text's length.
        unsafe {
            to.cast::<[u8; N]>().write(*first);
            to.add(text.len() - N).cast::<[u8; N]>().write(*last);
        }
    }
}
