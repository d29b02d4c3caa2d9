//! Moves an open span's items from a draft to its cell, changes them there, and copies them to the record that ends it.
//!
//! Items that fit one cell are copied with all of the cell, as a fixed size needs no call and no loop.

use super::record::Record;
use crate::buffer::Cursor;
use crate::buffer::cells::{Cell, DATA};
use crate::buffer::wire::{Reader, tag};
use crate::sync::atomic::Ordering::Relaxed;

impl Record<'_> {
    /// Copies a draft to an empty cell.
    #[inline(always)]
    pub(crate) fn store_in(mut self, cell: &Cell) -> Option<()> {
        let (pool, len) = (&self.entry.session().pool, self.len());
        if len <= DATA && self.has_room(DATA - len) {
            self.add(DATA - len);
            return cell.encode_with(|data| {
                *data = *self.bytes().first_chunk()?;
                Some(len)
            });
        }
        if self.set_aside + len > Cursor::max_record(pool) {
            return None;
        }
        self.entry.spans().append(cell, self.bytes())
    }

    /// Adds the items of a cell.
    #[inline(always)]
    pub(crate) fn load_from(&mut self, cell: &Cell) -> Option<()> {
        let (pool, len) = (&self.entry.session().pool, cell.len.load(Relaxed) as usize);
        if len <= DATA && self.has_room(DATA) {
            *self.reserve(DATA)?.first_chunk_mut()? = cell.data();
        } else {
            pool.read_blob(cell, self.reserve(len)?);
        }
        self.add(len);
        Some(())
    }
}

/// Reads a `KEY` item and the value after it. Returns the key, and the length of both items.
fn first_pair(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let mut rest = Reader(bytes);
    if rest.byte()? != tag::KEY {
        return None;
    }
    let (key, _) = rest.text()?;
    match rest.byte()? {
        tag::TEXT | tag::PATH | tag::URL => rest.text()?.0,
        tag::F32 => rest.bytes(4)?,
        tag::F64 | tag::BYTES | tag::FRACTION | tag::DURATION => rest.bytes(8)?,
        tag::U128 | tag::I128 => rest.bytes(16)?,
        integer @ tag::UNSIGNED.. => rest.bytes((integer & 15).into())?,
        _ => &[],
    };
    Some((key, bytes.len() - rest.0.len()))
}

fn has_key(mut pairs: &[u8], wanted: &[u8]) -> bool {
    while let Some((key, len)) = first_pair(pairs) {
        if key == wanted {
            return true;
        }
        pairs = &pairs[len..];
    }
    false
}

/// Adds the keys and values in `draft` to an open span, and removes earlier ones with the same keys. The record that
/// ends the span needs `overhead` bytes besides.
pub(crate) fn revise(cell: &Cell, mut draft: Record, overhead: usize) -> Option<()> {
    if draft.len() == 0 {
        return Some(());
    }
    let spans = draft.entry.spans();
    let (new, fixed) = (draft.len(), cell.fixed_len());
    let old = (cell.len.load(Relaxed) as usize).checked_sub(fixed)?;
    spans.pool.read_blob_from(cell, fixed, draft.reserve(old)?);
    draft.add(old);

    let (added, earlier) = draft.bytes().split_at_mut_checked(new)?;
    let (mut kept, mut next) = (0, 0);
    while let Some((key, len)) = first_pair(&earlier[next..]) {
        if !has_key(added, key) {
            earlier.copy_within(next..next + len, kept);
            kept += len;
        }
        next += len;
    }
    if overhead + fixed + kept + new > Cursor::max_record(spans.pool) {
        return None;
    }
    if kept == old {
        return spans.append(cell, added);
    }
    cell.rewrite(|| spans.append(cell, &earlier[..kept]).and_then(|()| spans.append(cell, added)))
}
