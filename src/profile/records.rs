//! Reads the records of a chunk, and the items of a record; `buffer::wire` says how they are encoded.

use std::borrow::Cow;

use super::{Clock, MAX_NS, Ns};
use crate::buffer::layout::Commit;
use crate::buffer::wire::{Activity, ID_LEN, Identity, Reader, kind, stack, tag};

pub(crate) struct Chunk<'a> {
    pub(crate) commit: Commit,
    pub(crate) thread: Identity,
    /// Of the record read last; at first, of the chunk's opening.
    pub(crate) time: u64,
    rest: Reader<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) kind: u8,
    pub(crate) site: u32,
    /// When it was written.
    pub(crate) time: u64,
    /// Of a span, in ticks, unless it has a `Began` item.
    pub(crate) duration: u32,
    pub(crate) items: Items<'a>,
}

impl<'a> Chunk<'a> {
    pub(crate) fn open(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = Reader(bytes);
        let (commit, time) = (Commit(rest.u64()?), rest.u64()?);
        Some(Self { commit, time, thread: Identity::read(&mut rest)?, rest })
    }

    /// The record that begins `offset` bytes into a chunk, given the time at which it was written.
    pub(crate) fn record_at(bytes: &'a [u8], offset: usize, time: u64) -> Option<(Identity, Record<'a>)> {
        let mut chunk = Self { rest: Reader(bytes.get(offset..)?), ..Self::open(bytes)? };
        Some((chunk.thread, Record { time, ..chunk.next()? }))
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.rest.0.len()
    }

    /// After the last record: whether that was the end, rather than damage.
    pub(crate) fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }
}

impl<'a> Iterator for Chunk<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let mut rest = self.rest;
        let mut head = rest.u64()?;
        while head as u8 == kind::CLOCK {
            self.time = rest.u64()?;
            self.rest = rest;
            head = rest.u64()?;
        }
        let kind = head as u8 & !kind::ITEMS;
        let duration = match kind {
            kind::SPAN => rest.u32()?,
            kind::MARKER | kind::NOTE => 0,
            _ => return None,
        };
        let len = if head as u8 & kind::ITEMS != 0 { rest.u16()? } else { 0 };
        let items = Items(Reader(rest.bytes(len.into())?));
        self.time = self.time.wrapping_add(head >> 32);
        self.rest = rest;
        Some(Record { kind, site: head as u32 >> 8, time: self.time, duration, items })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) is_cut: bool,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub(crate) fn to_str(self) -> Cow<'a, str> {
        let text = str::from_utf8(self.bytes).map_or_else(|_| String::from_utf8_lossy(self.bytes), Cow::Borrowed);
        if self.is_cut { Cow::Owned(text.into_owned() + "…[cut]") } else { text }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    None,
    Bool(bool),
    /// A sign and a size.
    Integer(bool, u128),
    F32(f32),
    F64(f64),
    Text(Text<'a>),
    Path(Text<'a>),
    Url(Text<'a>),
    Bytes(u64),
    Fraction(f64),
    Milliseconds(f64),
}

#[derive(Clone, Copy)]
pub(crate) enum Moment {
    Ticks(u64),
    Ns(Ns),
}

impl Moment {
    pub(crate) fn ns(self, clock: Clock) -> Ns {
        match self {
            Self::Ticks(ticks) => clock.ns(ticks),
            Self::Ns(ns) => ns.clamp(-MAX_NS, MAX_NS),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Stack<'a> {
    pub(crate) flags: u8,
    pub(crate) shared: usize,
    frames: Reader<'a>,
    /// Empty with `SAME_LABELS`.
    pub(crate) labels: Labels<'a>,
}

impl Stack<'_> {
    /// The frames after the shared ones, the last of which is `previous`.
    pub(crate) fn frames(mut self, mut previous: u64) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || {
            previous = previous.wrapping_add_signed(self.frames.zigzag()?);
            Some(previous)
        })
    }
}

pub(crate) struct Label<'a> {
    /// How many frames lie outside the span.
    pub(crate) depth: usize,
    pub(crate) site: u32,
    /// From the last of them to where the span was opened; 0 if unknown.
    pub(crate) distance: i64,
    pub(crate) name: &'a [u8],
}

/// Newest first.
#[derive(Clone, Copy)]
pub(crate) struct Labels<'a>(pub(crate) Reader<'a>);

impl<'a> Iterator for Labels<'a> {
    type Item = Label<'a>;

    fn next(&mut self) -> Option<Label<'a>> {
        let from = &mut self.0;
        let (depth, site, distance) = (from.varint()?.checked_sub(1)? as usize, from.varint()? as u32, from.zigzag()?);
        let len = from.byte()?;
        Some(Label { depth, site, distance, name: from.bytes(len.into())? })
    }
}

pub(crate) enum Item<'a> {
    Field(Field<'a>),
    Name(Text<'a>),
    Key(Text<'a>),
    Data(u32),
    Since(Moment),
    At(Moment),
    Thread(Identity),
    Flow(u64),
    EndFlow(u64),
    Began(u64),
    Origin { tid: u32, time: u64 },
    Opener { serial: u32, tid: u32 },
    Activity(Activity),
    Holder(u32),
    Id(u64),
    Parent(u64),
    Task(u64),
    Stack(Stack<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Items<'a>(pub(crate) Reader<'a>);

impl<'a> Items<'a> {
    /// After the last item: whether that was the end, rather than damage.
    pub(crate) fn is_finished(&self) -> bool {
        self.0.is_empty()
    }

    /// The serial number and tid of the thread that a span began on, if it may have ended on another.
    #[inline]
    pub(crate) fn opener(mut self) -> Option<(u32, u32)> {
        self.find_map(|item| if let Item::Opener { serial, tid } = item { Some((serial, tid)) } else { None })
    }

    /// The thread that a record is about, if it names one.
    pub(crate) fn thread(mut self) -> Option<Identity> {
        self.find_map(|item| if let Item::Thread(thread) = item { Some(thread) } else { None })
    }

    /// The first `N` unsigned numbers, which is how notes carry theirs.
    pub(crate) fn numbers<const N: usize>(self) -> [u64; N] {
        let mut all = self.filter_map(|item| match item {
            Item::Field(Field::Integer(false, number)) => Some(number.min(MAX_NS as u128) as u64),
            _ => None,
        });
        [(); N].map(|()| all.next().unwrap_or(0))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    /// Texts, small numbers and stacks are most of all items, and are read in place.
    #[inline(always)]
    fn next(&mut self) -> Option<Item<'a>> {
        let mut rest = self.0;
        let field = match rest.byte()? {
            tag::TEXT => rest.text().map(|(bytes, is_cut)| Field::Text(Text { bytes, is_cut }))?,
            tag @ tag::UNSIGNED..=0x18 => Field::Integer(false, short(&mut rest, tag - tag::UNSIGNED)?),
            tag::STACK => return read_stack(&mut rest).map(Item::Stack).inspect(|_| self.0 = rest),
            tag => return read_rarer(tag, &mut rest).inspect(|_| self.0 = rest),
        };
        self.0 = rest;
        Some(Item::Field(field))
    }
}

#[inline]
fn short(from: &mut Reader, len: u8) -> Option<u128> {
    Some(from.bytes(len.into())?.iter().rfold(0u64, |high, &low| high << 8 | u64::from(low)).into())
}

#[inline(never)]
fn read_rarer<'a>(tag: u8, from: &mut Reader<'a>) -> Option<Item<'a>> {
    let text = |from: &mut Reader<'a>| from.text().map(|(bytes, is_cut)| Text { bytes, is_cut });
    let field = match tag {
        tag @ tag::NEGATIVE..=0x28 => Field::Integer(true, short(from, tag - tag::NEGATIVE)? + 1),
        tag::NONE => Field::None,
        tag::FALSE => Field::Bool(false),
        tag::TRUE => Field::Bool(true),
        tag::F32 => Field::F32(f32::from_bits(from.u32()?)),
        tag::F64 => Field::F64(f64::from_bits(from.u64()?)),
        tag::U128 => Field::Integer(false, u128::from_le_bytes(from.array()?)),
        tag::I128 => {
            from.array().map(i128::from_le_bytes).map(|number| Field::Integer(number < 0, number.unsigned_abs()))?
        }
        tag::PATH => Field::Path(text(from)?),
        tag::URL => Field::Url(text(from)?),
        tag::BYTES => Field::Bytes(from.u64()?),
        tag::FRACTION => Field::Fraction(f64::from_bits(from.u64()?)),
        tag::DURATION => Field::Milliseconds(f64::from_bits(from.u64()?)),
        option => {
            return Some(match option {
                tag::NAME => Item::Name(text(from)?),
                tag::KEY => Item::Key(text(from)?),
                tag::DATA => Item::Data(from.u32()?),
                tag::SINCE_TICKS => Item::Since(Moment::Ticks(from.u64()?)),
                tag::SINCE_NS => Item::Since(Moment::Ns(from.u64()? as Ns)),
                tag::AT_TICKS => Item::At(Moment::Ticks(from.u64()?)),
                tag::AT_NS => Item::At(Moment::Ns(from.u64()? as Ns)),
                tag::THREAD => Item::Thread(Identity::read(from)?),
                tag::FLOW => Item::Flow(from.u64()?),
                tag::END_FLOW => Item::EndFlow(from.u64()?),
                tag::BEGAN => Item::Began(from.u64()?),
                tag::ORIGIN => Item::Origin { tid: from.u32()?, time: from.u64()? },
                tag::OPENER => Item::Opener { serial: from.u32()?, tid: from.u32()? },
                tag::ACTIVITY => Item::Activity(Activity::read(from)?),
                tag::HOLDER => Item::Holder(from.u32()?),
                tag::ID => Item::Id(short(from, ID_LEN as u8)? as u64),
                tag::PARENT => Item::Parent(short(from, ID_LEN as u8)? as u64),
                tag::TASK => Item::Task(short(from, ID_LEN as u8)? as u64),
                _ => return None,
            });
        }
    };
    Some(Item::Field(field))
}

#[inline(always)]
fn read_stack<'a>(from: &mut Reader<'a>) -> Option<Stack<'a>> {
    let (flags, shared, count) = (from.byte()?, from.varint()? as usize, from.varint()?);
    let mut end = *from;
    for _ in 0..count {
        end.varint()?;
    }
    let frames = Reader(from.bytes(from.0.len() - end.0.len())?);
    let mut end = Labels(*from);
    if flags & stack::SAME_LABELS == 0 {
        while *end.0.0.first()? != 0 {
            end.next()?;
        }
        end.0.byte();
    }
    let labels = Labels(Reader(from.bytes(from.0.len() - end.0.0.len())?));
    Some(Stack { flags, shared, frames, labels })
}
