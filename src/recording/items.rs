//! Encodes [`Value`]s as the items of a record.

use std::fmt::{self, Write};
use std::time::Instant;

use super::Timestamp;
use super::plain::{Item, LONGEST_TEXT, Plain, WORD_ITEM};
use super::record::Record;
use super::time::Moment;
use crate::buffer::Pool;
use crate::buffer::layout::Word;
use crate::buffer::wire::{Identity, TEXT_CUT, TEXT_LIMIT, Writer, tag};
use crate::value::{Marker, Value};

/// A text is cut so that this many bytes of the record are left for the items after it.
const ROOM_AFTER_TEXT: usize = 1024;

impl Record<'_> {
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) fn values(&mut self, values: &[Value]) -> Option<()> {
        values.iter().try_for_each(|value| self.put(Item::of(value)))
    }

    /// Adds any item. Plain ones are encoded inline, which lets the compiler keep the record in registers.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) fn put(&mut self, item: Item) -> Option<()> {
        match item {
            Item::Text { tag, bytes } if bytes.len() <= LONGEST_TEXT && self.has_room(ROOM_AFTER_TEXT) => {
                self.whole_text(tag, bytes, 0)
            }
            Item::Text { tag, bytes } => self.text(tag, bytes),
            Item::Other(value) => self.other(value),
            Item::Number { .. } => {
                let len = Plain::new(&[item])?.encode(self.reserve(WORD_ITEM)?);
                self.add(len);
                Some(())
            }
        }
    }

    /// Adds a value that is not plain.
    #[inline(never)]
    fn other(&mut self, value: &Value) -> Option<()> {
        match *value {
            Value::U128(number) => self.item(tag::U128, &number.to_le_bytes()),
            Value::I128(number) => self.item(tag::I128, &number.to_le_bytes()),
            Value::Char(letter) => self.text(tag::TEXT, letter.encode_utf8(&mut [0; 4]).as_bytes()),
            Value::Display(value) => self.formatted(format_args!("{value}")),
            Value::Debug(value) => self.formatted(format_args!("{value:?}")),
            Value::Key(key) => self.text(tag::KEY, key.as_bytes()).filter(|()| self.text_limit() != 0),
            Value::Since(&Timestamp(Moment::Instant(time))) => self.instant(time, tag::SINCE_TICKS, tag::SINCE_NS),
            Value::At(&Timestamp(Moment::Instant(time))) => self.instant(time, tag::AT_TICKS, tag::AT_NS),
            Value::Thread(thread) => self.thread(&thread.0),
            Value::Data(data) => self.data(data),
            Value::NoStack => Some(()),
            Value::Stack(here) => self.stack_here(here),
            Value::Captured(stack) => self.captured_stack(stack),
            // `Item::of` has made all others plain.
            _ => None,
        }
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn item(&mut self, tag: u8, bytes: &[u8]) -> Option<()> {
        let (first, rest) = self.reserve(1 + bytes.len())?.split_first_mut()?;
        *first = tag;
        rest.copy_from_slice(bytes);
        self.add(1 + bytes.len());
        Some(())
    }

    pub(crate) fn word(&mut self, tag: u8, word: u64) -> Option<()> {
        self.item(tag, &word.to_le_bytes())
    }

    fn instant(&mut self, instant: Instant, in_ticks: u8, in_ns: u8) -> Option<()> {
        let session = self.entry.session();
        if let Some(ticks) = session.instants.ticks_at(instant, session.tick_length()) {
            return self.word(in_ticks, ticks);
        }
        let before_start = session.instants.start.duration_since(instant).as_nanos().min(1 << 62) as u64;
        self.word(in_ns, before_start.wrapping_neg())
    }

    pub(super) fn thread(&mut self, thread: &Identity) -> Option<()> {
        let mut out = Writer::new(self.reserve(1 + Identity::MAX_LEN)?);
        out.byte(tag::THREAD);
        thread.write(&mut out);
        let len = out.len();
        self.add(len);
        Some(())
    }

    fn data(&mut self, data: &dyn Marker) -> Option<()> {
        let mut written = None;
        data.visit(&mut |site, values| {
            let site = self.entry.session().site_index(site).ok();
            written =
                site.and_then(|site| self.item(tag::DATA, &site.to_le_bytes())).and_then(|()| self.values(values));
        });
        written
    }

    fn text_limit(&self) -> usize {
        self.budget().saturating_sub(ROOM_AFTER_TEXT).min(TEXT_LIMIT)
    }

    #[inline(never)]
    fn text(&mut self, tag: u8, text: &[u8]) -> Option<()> {
        let start = cut_to(text, self.text_limit());
        let flag = self.cut_flag(start.len() < text.len());
        self.whole_text(tag, start, flag)
    }

    fn cut_flag(&self, is_cut: bool) -> u16 {
        if !is_cut {
            return 0;
        }
        self.entry.session().pool.count(Word::CutFields);
        TEXT_CUT
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    fn whole_text(&mut self, tag: u8, text: &[u8], flag: u16) -> Option<()> {
        let (head, rest) = self.reserve(3 + text.len())?.split_first_chunk_mut()?;
        let [low, high] = (text.len() as u16 | flag).to_le_bytes();
        *head = [tag, low, high];
        rest.copy_from_slice(text);
        self.add(3 + text.len());
        Some(())
    }

    /// Runs the application's formatting code, which may record, or panic.
    fn formatted(&mut self, arguments: fmt::Arguments) -> Option<()> {
        struct CountsPanic<'a>(&'a Pool);

        impl Drop for CountsPanic<'_> {
            fn drop(&mut self) {
                self.0.count(Word::DroppedPanicked);
            }
        }

        let left = self.text_limit();
        self.whole_text(tag::TEXT, &[], 0)?;
        let start = self.len();
        let guard = CountsPanic(&self.entry.session().pool);
        let mut text = Text { record: self, left, is_cut: false };
        let _ = text.write_fmt(arguments);
        std::mem::forget(guard);
        let is_cut = text.is_cut;
        let len = (self.len() - start) as u16 | self.cut_flag(is_cut);
        self.bytes().get_mut(start - 2..start)?.copy_from_slice(&len.to_le_bytes());
        Some(())
    }
}

/// Returns at most `limit` bytes from the start of `text`, without splitting a character.
pub(super) fn cut_to(text: &[u8], limit: usize) -> &[u8] {
    let is_boundary = |&end: &usize| text.get(end).is_none_or(|byte| byte & 0xc0 != 0x80);
    let limit = limit.min(text.len());
    &text[..(limit.saturating_sub(3)..=limit).rev().find(is_boundary).unwrap_or(limit)]
}

struct Text<'a, 'b> {
    record: &'a mut Record<'b>,
    left: usize,
    is_cut: bool,
}

impl Write for Text<'_, '_> {
    /// Fails once the text is cut, so that a huge value costs no more than the limit.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let start = cut_to(text.as_bytes(), self.left);
        self.is_cut |= match self.record.reserve(start.len()) {
            Some(room) if !self.is_cut => {
                room.copy_from_slice(start);
                self.record.add(start.len());
                self.left -= start.len();
                start.len() < text.len()
            }
            _ => true,
        };
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}
