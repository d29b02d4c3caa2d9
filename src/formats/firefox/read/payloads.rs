//! The markers' `data`, in a compact form that moves to a temporary file once there is much of it.
//!
//! A file names its strings and schemas after its markers, so a payload cannot be understood when it is parsed. Its
//! type and keys become a numbered *shape*, and its values are stored as they are. Numbers below are varints.
//!
//! ```text
//! payload = shape length cause value*     with a value for each key of the shape
//! cause   = 0 | stack+1 flags [time] [tid tid-suffix]
//! value   = tag [number | float:8 bytes | length text]
//! ```

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::{env, fmt};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tempfile::SpooledTempFile;

use super::columns::{ParseState, StoredId};
use super::nanoseconds;
use crate::buffer::wire::{Reader, Writer};
use crate::profile::timeline::{Cause, Id, Value};

/// Beyond this many bytes, the payloads move to a file.
const IN_MEMORY: usize = 16 << 20;
const BLOCK: usize = 64 << 10;
/// It ends each key of a shape, as no UTF-8 has this byte.
const END_OF_KEY: u8 = 0xff;

mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const JSON: u8 = 6;
}

const HAS_TIME: i64 = 1;
const HAS_THREAD: i64 = 2;

pub(super) struct Shape {
    pub(super) type_name: Option<String>,
    pub(super) keys: Vec<String>,
}

/// Those of a whole file.
pub(super) struct Payloads {
    pub(super) shapes: Vec<Shape>,
    /// The number of each shape, by its keys and then its encoded type.
    shape_numbers: FxHashMap<Vec<u8>, u32>,
    store: RefCell<SpooledTempFile>,
}

impl Default for Payloads {
    fn default() -> Self {
        Self { shapes: Vec::new(), shape_numbers: FxHashMap::default(), store: SpooledTempFile::new(IN_MEMORY).into() }
    }
}

/// Those of one thread.
#[derive(Default)]
pub(super) struct PayloadColumn {
    pub(super) len: usize,
    /// The shapes that it has.
    pub(super) shapes: FxHashSet<u32>,
    /// The highest stack that a cause names.
    pub(super) max_stack: Option<u32>,
    /// The offset and length of each block of whole payloads in the store.
    blocks: Vec<(u64, usize)>,
}

impl Payloads {
    /// Reads a column's payloads back, a block at a time.
    pub(super) fn for_each_block(
        &self,
        column: &PayloadColumn,
        mut visit: impl FnMut(Block) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut block = Vec::new();
        for &(offset, len) in &column.blocks {
            block.resize(len, 0);
            self.store.borrow_mut().seek(SeekFrom::Start(offset))?;
            self.store.borrow_mut().read_exact(&mut block)?;
            visit(Block(Reader(&block)))?;
        }
        Ok(())
    }

    /// Appends a payload to a column's current block.
    fn encode(&mut self, row: &mut Row, column: &mut PayloadColumn, block: &mut Vec<u8>) {
        let keys_len = row.keys.len();
        row.keys.extend_from_slice(&row.type_name);
        let shape = self.shape_numbers.get(&row.keys).copied().unwrap_or_else(|| {
            let keys = row.keys[..keys_len].split_inclusive(|&byte| byte == END_OF_KEY);
            let keys = keys.map(|key| String::from_utf8_lossy(&key[..key.len() - 1]).into_owned()).collect();
            let type_name = match decode_value(&mut Reader(&row.type_name)) {
                Some(Value::Text(name)) => Some(name.into_owned()),
                _ => None,
            };
            self.shape_numbers.insert(row.keys.clone(), self.shapes.len() as u32);
            self.shapes.push(Shape { type_name, keys });
            self.shapes.len() as u32 - 1
        });
        column.len += 1;
        column.shapes.insert(shape);

        let StoredCause { stack, time, tid } = row.cause.take().unwrap_or_default();
        column.max_stack = column.max_stack.max(stack);
        row.encoded_cause.clear();
        push_number(&mut row.encoded_cause, stack.map_or(0, |stack| i64::from(stack) + 1));
        if stack.is_some() {
            let time = time.and_then(nanoseconds);
            push_number(&mut row.encoded_cause, time.map_or(0, |_| HAS_TIME) | tid.map_or(0, |_| HAS_THREAD));
            let id = tid.map(|StoredId(id)| [id.number as i64, id.suffix.into()]);
            time.into_iter()
                .chain(id.into_iter().flatten())
                .for_each(|number| push_number(&mut row.encoded_cause, number));
        }
        push_number(block, shape.into());
        push_number(block, (row.encoded_cause.len() + row.values.len()) as i64);
        block.extend_from_slice(&row.encoded_cause);
        block.extend_from_slice(&row.values);
    }

    fn store_block(&mut self, column: &mut PayloadColumn, block: &mut Vec<u8>) -> io::Result<()> {
        let store = self.store.get_mut();
        column.blocks.push((store.stream_position()?, block.len()));
        store.write_all(block)?;
        block.clear();
        Ok(())
    }
}

/// Whole payloads, one after another.
pub(super) struct Block<'a>(Reader<'a>);

impl<'a> Iterator for Block<'a> {
    type Item = Payload<'a>;

    #[inline]
    fn next(&mut self) -> Option<Payload<'a>> {
        let (shape, len) = (self.0.zigzag()? as u32, self.0.zigzag()? as usize);
        Some(Payload { shape, rest: Reader(self.0.bytes(len)?) })
    }
}

pub(super) struct Payload<'a> {
    pub(super) shape: u32,
    rest: Reader<'a>,
}

impl<'a> Payload<'a> {
    /// Fills `values`, and returns the cause, whose stack is an index into the file's own table.
    #[inline]
    pub(super) fn decode(mut self, values: &mut Vec<Value<'a>>) -> Option<Cause> {
        let cause = decode_cause(&mut self.rest);
        values.clear();
        values.extend(std::iter::from_fn(|| decode_value(&mut self.rest)));
        cause
    }
}

fn decode_cause(from: &mut Reader) -> Option<Cause> {
    let stack = u32::try_from(from.zigzag()? - 1).ok()?;
    let flags = from.zigzag()?;
    let time = if flags & HAS_TIME != 0 { from.zigzag() } else { None };
    let mut id = || Some(Id { number: from.zigzag()? as u64, suffix: from.zigzag()? as u32 });
    Some(Cause { stack, time, thread: if flags & HAS_THREAD != 0 { id() } else { None } })
}

#[inline]
fn push_number(out: &mut Vec<u8>, number: i64) {
    let mut bytes = [0; 10];
    let mut writer = Writer::new(&mut bytes);
    writer.zigzag(number);
    let end = out.len() + writer.len();
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

fn decode_value<'a>(from: &mut Reader<'a>) -> Option<Value<'a>> {
    let text = |from: &mut Reader<'a>| {
        let len = from.zigzag()? as usize;
        str::from_utf8(from.bytes(len)?).ok().map(Cow::Borrowed)
    };
    Some(match from.byte()? {
        tag::FALSE => Value::Bool(false),
        tag::TRUE => Value::Bool(true),
        tag::INTEGER => Value::Integer(from.zigzag()?),
        tag::FLOAT => Value::Float(f64::from_bits(from.u64()?)),
        tag::TEXT => Value::Text(text(from)?),
        tag::JSON => Value::Json(text(from)?),
        _ => Value::Null,
    })
}

impl<'de> Deserialize<'de> for PayloadColumn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ParseState::with(|state| deserializer.deserialize_seq(ColumnVisitor(state)))
    }
}

struct ColumnVisitor<'a>(&'a mut ParseState);

impl<'de> Visitor<'de> for ColumnVisitor<'_> {
    type Value = PayloadColumn;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<PayloadColumn, A::Error> {
        let ParseState { payloads, refusal, .. } = self.0;
        let (mut column, mut block, mut row) = (PayloadColumn::default(), Vec::new(), Row::default());
        loop {
            let has_row = rows.next_element_seed(&mut row)?.is_some();
            if has_row {
                payloads.encode(&mut row, &mut column, &mut block);
            }
            let is_due = block.len() >= BLOCK || (!has_row && !block.is_empty());
            if is_due && let Err(error) = payloads.store_block(&mut column, &mut block) {
                let folder = env::temp_dir();
                *refusal = Some(format!("cannot keep its markers in {}: {error}; set TMPDIR", folder.display()));
                return Err(de::Error::custom("refused"));
            }
            if !has_row {
                return Ok(column);
            }
        }
    }
}

#[derive(Default, Deserialize)]
struct StoredCause {
    stack: Option<u32>,
    time: Option<f64>,
    tid: Option<StoredId>,
}

/// The payload that is being parsed.
#[derive(Default)]
struct Row {
    keys: Vec<u8>,
    /// These two are encoded as values.
    values: Vec<u8>,
    type_name: Vec<u8>,
    cause: Option<StoredCause>,
    encoded_cause: Vec<u8>,
}

impl<'de> DeserializeSeed<'de> for &mut Row {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        for buffer in [&mut self.keys, &mut self.values, &mut self.type_name] {
            buffer.clear();
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Row {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the data of a marker: an object, or null")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key_seed(KeySeed(&mut self.keys))? {
            match key {
                Key::Type => members.next_value_seed(ValueSeed(&mut self.type_name))?,
                Key::Cause => self.cause = members.next_value()?,
                Key::Field => members.next_value_seed(ValueSeed(&mut self.values))?,
            }
        }
        Ok(())
    }
}

enum Key {
    Type,
    Cause,
    Field,
}

/// Appends the key of a field.
struct KeySeed<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for KeySeed<'_> {
    type Value = Key;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Key, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for KeySeed<'_> {
    type Value = Key;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Key, E> {
        Ok(match key {
            "type" => Key::Type,
            "cause" => Key::Cause,
            _ => {
                self.0.extend_from_slice(key.as_bytes());
                self.0.push(END_OF_KEY);
                Key::Field
            }
        })
    }
}

/// Appends a value.
struct ValueSeed<'a>(&'a mut Vec<u8>);

impl ValueSeed<'_> {
    fn push_text<E>(self, tag: u8, text: &str) -> Result<(), E> {
        self.0.push(tag);
        push_number(self.0, text.len() as i64);
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ValueSeed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueSeed<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.0.push(tag::NULL);
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        self.0.push(if flag { tag::TRUE } else { tag::FALSE });
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.0.push(tag::INTEGER);
        push_number(self.0, number);
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => self.push_text(tag::JSON, &number.to_string()),
        }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.0.push(tag::FLOAT);
        self.0.extend_from_slice(&number.to_le_bytes());
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.push_text(tag::TEXT, text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<(), A::Error> {
        self.push_text(tag::JSON, &serde_json::Value::deserialize(SeqAccessDeserializer::new(elements))?.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<(), A::Error> {
        self.push_text(tag::JSON, &serde_json::Value::deserialize(MapAccessDeserializer::new(members))?.to_string())
    }
}
