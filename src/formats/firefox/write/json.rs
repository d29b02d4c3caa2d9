//! A JSON writer for long columns. It keeps the first error, so that callers check once.

use std::io::{self, Write};

use crate::buffer::budget::Budget;
use crate::profile::Ns;
use crate::profile::timeline::Id;

const FLUSH_AT: usize = 128 << 10;

/// The digits of each number below 1,000, with the first in the lowest byte.
static THREE_DIGITS: [u32; 1000] = {
    let (mut table, mut number) = ([0; _], 0);
    while number < 1000 {
        table[number as usize] = 0x30_3030 | (number / 100) | (number / 10 % 10) << 8 | (number % 10) << 16;
        number += 1;
    }
    table
};

pub(super) struct Json<'a> {
    buffer: Vec<u8>,
    sink: &'a mut dyn Write,
    budget: &'a Budget,
    result: io::Result<()>,
    /// The last whole number of milliseconds, its digits, and how many those are.
    whole: (u64, [u8; 16], usize),
}

impl<'a> Json<'a> {
    pub(super) fn new(sink: &'a mut dyn Write, budget: &'a Budget) -> Self {
        Self { buffer: Vec::with_capacity(2 * FLUSH_AT), sink, budget, result: Ok(()), whole: (0, [b'0'; 16], 1) }
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.result.and_then(|()| self.sink.flush())
    }

    fn flush(&mut self) {
        if self.result.is_ok() {
            // A file in a tmpfs counts against a cgroup's limit.
            let room = self.budget.take(self.buffer.len()).map_err(io::Error::from);
            self.result = room.and_then(|()| self.sink.write_all(&self.buffer));
        }
        self.buffer.clear();
    }

    /// Text that is JSON already.
    #[inline]
    pub(super) fn raw(&mut self, json: &str) {
        self.buffer.extend_from_slice(json.as_bytes());
    }

    /// The comma before an element or a key, unless it is the first.
    #[inline]
    pub(super) fn next(&mut self) {
        if !matches!(self.buffer.last(), Some(b'[' | b'{')) {
            if self.buffer.len() >= FLUSH_AT {
                self.flush();
            }
            self.buffer.push(b',');
        }
    }

    #[inline]
    pub(super) fn key(&mut self, key: &str) -> &mut Self {
        self.next();
        self.string(key);
        self.raw(":");
        self
    }

    pub(super) fn object(&mut self, members: impl FnOnce(&mut Self)) {
        self.raw("{");
        members(self);
        self.raw("}");
    }

    #[inline]
    pub(super) fn array<T>(&mut self, elements: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        self.raw("[");
        for element in elements {
            self.next();
            write(self, element);
        }
        self.raw("]");
    }

    /// A column of integers; `None` is `null`.
    pub(super) fn column<N: itoa::Integer>(&mut self, key: &str, cells: impl IntoIterator<Item = Option<N>>) {
        self.key(key).array(cells, |out, cell| match cell {
            Some(number) => out.integer(number),
            None => out.raw("null"),
        });
    }

    /// A column that holds the same JSON in each row.
    pub(super) fn constant_column(&mut self, key: &str, json: &str, len: usize) {
        self.key(key).raw("[");
        self.repeat(json, len);
        self.raw("]");
    }

    /// Elements of an array that are all the same JSON.
    #[inline]
    pub(super) fn repeat(&mut self, json: &str, mut count: usize) {
        while count != 0 {
            self.next();
            let (start, batch) = (self.buffer.len(), count.min(4096));
            let end = start + batch * (json.len() + 1) - 1;
            self.raw(json);
            self.raw(",");
            while self.buffer.len() < end {
                self.buffer.extend_from_within(start..);
            }
            self.buffer.truncate(end);
            count -= batch;
        }
    }

    pub(super) fn value(&mut self, value: &serde_json::Value) {
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut self.buffer, value);
    }

    /// The members of an object.
    pub(super) fn members(&mut self, object: &serde_json::Value) {
        for (key, value) in object.as_object().into_iter().flatten() {
            self.key(key).value(value);
        }
    }

    #[inline]
    pub(super) fn string(&mut self, text: &str) {
        if !self.plain_string(text.as_bytes()) {
            let _ = serde_json::to_writer(&mut self.buffer, text);
        }
    }

    /// Writes text that is ASCII and needs no escapes. Returns whether it was.
    #[inline(always)]
    fn plain_string(&mut self, text: &[u8]) -> bool {
        const ONES: u64 = u64::MAX / 255;
        // The high bit of a byte is set if some byte is not ASCII, below a space, a quote or a backslash.
        let special = |word: &[u8; 8]| {
            let word = u64::from_ne_bytes(*word);
            let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit);
            word | below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1)
        };
        let found = match text.last_chunk() {
            Some(last) => text.as_chunks().0.iter().fold(special(last), |found, word| found | special(word)),
            // A short one, as most keys are, is filled up with letters.
            None => special(&text.iter().fold(ONES * 0x61, |word, &byte| word << 8 | u64::from(byte)).to_ne_bytes()),
        };
        let is_plain = found & (ONES << 7) == 0;
        if is_plain {
            self.buffer.push(b'"');
            self.buffer.extend_from_slice(text);
            self.buffer.push(b'"');
        }
        is_plain
    }

    #[inline]
    pub(super) fn integer(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    /// `null` unless it is finite.
    pub(super) fn float(&mut self, number: f64) {
        if number.fract() == 0.0 && number.abs() < 1e15 {
            return self.integer(number as i64);
        }
        let _ = serde_json::to_writer(&mut self.buffer, &number);
    }

    /// A number, or a string if it has a suffix.
    #[inline]
    pub(super) fn id(&mut self, id: Id) {
        if id.suffix == 0 { self.integer(id.number) } else { self.string(&id.to_string()) }
    }

    #[inline(always)]
    pub(super) fn optional_time(&mut self, time: Option<Ns>) {
        match time {
            Some(time) => self.time(time),
            None => self.raw("null"),
        }
    }

    /// A time or a duration, in milliseconds that are exact to the nanosecond.
    #[inline(always)]
    pub(super) fn time(&mut self, ns: Ns) {
        if ns < 0 {
            self.raw("-");
        }
        let ns = ns.unsigned_abs();
        let (whole, fraction) = (ns / 1_000_000, (ns % 1_000_000) as u32);
        // Neighbours in a column mostly lie in the same millisecond.
        if whole != self.whole.0 {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(whole).as_bytes();
            self.whole.1[..digits.len()].copy_from_slice(digits);
            (self.whole.0, self.whole.2) = (whole, digits.len());
        }
        let [high, low] = [fraction / 1000, fraction % 1000].map(|part| u64::from(THREE_DIGITS[part as usize]));
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&[0; 24]);
        let (room, whole_len) = (&mut self.buffer[start..], self.whole.2);
        room[..16].copy_from_slice(&self.whole.1);
        room[whole_len..][..8].copy_from_slice(&(u64::from(b'.') | high << 8 | low << 32).to_le_bytes());
        self.buffer.truncate(start + whole_len + if fraction == 0 { 0 } else { 7 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Json)) -> String {
        let (mut bytes, budget) = (Vec::new(), Budget::new());
        let mut out = Json::new(&mut bytes, &budget);
        write(&mut out);
        out.finish().unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn any_character_at_any_place_is_escaped_as_serde_would() {
        for (letter, len) in ('\0'..='\u{a0}').flat_map(|letter| (1..20).map(move |len| (letter, len))) {
            for at in 0..len {
                let text: String = (0..len).map(|index| if index == at { letter } else { 'a' }).collect();
                assert_eq!(written(|out| out.string(&text)), serde_json::to_string(&text).unwrap());
            }
        }
    }

    #[test]
    fn times_are_exact() {
        let times = [0, 1, 999_999, 1_000_000, 1_020_304, 1 << 59, -1_500_000];
        let expected = "[0,0.000001,0.999999,1,1.020304,576460752303.423488,-1.500000]";
        assert_eq!(written(|out| out.array(times, Json::time)), expected);
    }

    #[test]
    fn runs_have_their_length() {
        for len in [0, 1, 2, 3, 4096, 4097, 100_000] {
            let column = written(|out| out.object(|out| out.constant_column("a", "null", len)));
            assert_eq!(column, serde_json::json!({"a": vec![(); len]}).to_string());
        }
    }
}
