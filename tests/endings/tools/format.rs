//! A second reader of recordings, written from docs/recording-format.md and not from the profiler's code. It takes
//! only sound files, and finds where their parts lie.

use std::collections::BTreeSet;
use std::ops::Range;

pub const VERSION: usize = 3;
pub const VERSION_AT: usize = 8;
pub const BLOCK_SIZE_AT: usize = 16;
pub const BLOCKS_AT: usize = 24;
pub const HEADER_WORDS: usize = 29;
const TABLE_AT: usize = 4096;
const ENTRY: usize = 72;
const CELL: usize = 128;

pub struct Chunk {
    /// Its committed bytes.
    pub bytes: Range<usize>,
    pub events: u64,
    /// The offset of each record.
    pub records: Vec<usize>,
}

#[derive(Default)]
pub struct Parts {
    /// The block table.
    pub table: Range<usize>,
    pub first_block: usize,
    pub chunks: Vec<Chunk>,
    /// The offsets of the cells that start a blob.
    pub blobs: Vec<usize>,
    /// Where the last block of cells ends.
    pub cells_end: usize,
    /// Such as "record 2", "note 5", "item 3b" and "blob 1".
    pub kinds: BTreeSet<String>,
}

pub fn number(bytes: &[u8], at: usize, len: usize) -> usize {
    bytes[at..at + len].iter().rfold(0, |high, &low| high << 8 | usize::from(low))
}

impl Parts {
    pub fn of(bytes: &[u8]) -> Self {
        assert!(bytes.starts_with(b"MRKRPROF") && (1..=VERSION).contains(&number(bytes, VERSION_AT, 8)));
        let (block_size, blocks) = (number(bytes, BLOCK_SIZE_AT, 8), number(bytes, BLOCKS_AT, 8));
        let table = TABLE_AT..TABLE_AT + blocks * ENTRY;
        let mut parts = Self { first_block: table.end.next_multiple_of(4096), table, ..Self::default() };
        for block in 0..blocks {
            let start = parts.first_block + block * block_size;
            let pieces = |size| (start..start + block_size).step_by(size);
            match bytes[TABLE_AT + block * ENTRY + 2] {
                0 => {}
                5 => {
                    pieces(CELL).for_each(|cell| parts.add_cell(bytes, cell));
                    parts.cells_end = start + block_size;
                }
                class => pieces(32 << (3 * class)).for_each(|chunk| parts.add_chunk(bytes, chunk)),
            }
        }
        parts
    }

    fn add_cell(&mut self, bytes: &[u8], at: usize) {
        if number(bytes, at, 8) != 0 {
            self.blobs.push(at);
            self.kinds.insert(format!("blob {}", bytes[at + 8]));
        }
    }

    fn add_chunk(&mut self, bytes: &[u8], start: usize) {
        let end = start + number(bytes, start, 4);
        if end == start {
            return;
        }
        let mut from = Cursor { bytes, at: start + 16 };
        from.thread();
        let (mut records, mut events) = (Vec::new(), 0);
        while from.at < end {
            records.push(from.at);
            let (first, site, _delta) = (from.number(1), from.number(3), from.number(4));
            let kind = first & 0x7f;
            self.kinds.insert(if kind == 4 { format!("note {site}") } else { format!("record {kind}") });
            events += usize::from(kind <= 2);
            from.at += [0, 0, 4, 8, 0][kind];
            let items_end = if first & 0x80 != 0 { from.number(2) + from.at } else { from.at };
            while from.at < items_end {
                self.kinds.insert(format!("item {:02x}", from.item()));
            }
            assert_eq!(from.at, items_end);
        }
        assert!(from.at == end && events == number(bytes, start + 4, 2));
        self.chunks.push(Chunk { bytes: start..end, events: events as u64, records });
    }
}

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    fn number(&mut self, len: usize) -> usize {
        self.at += len;
        number(self.bytes, self.at - len, len)
    }

    fn varint(&mut self) -> usize {
        let byte = self.number(1);
        if byte < 0x80 { byte } else { byte & 0x7f | self.varint() << 7 }
    }

    fn thread(&mut self) {
        self.at += 16;
        self.at += self.number(1);
    }

    /// Returns its tag, without an integer's length.
    fn item(&mut self) -> usize {
        let tag = self.number(1);
        match tag {
            0x01..=0x03 => {}
            0x04 | 0x32 | 0x42 => self.at += 4,
            0x05 | 0x0b..=0x0d | 0x33..=0x36 | 0x38..=0x3a | 0x40 => self.at += 8,
            0x06 | 0x07 => self.at += 16,
            0x08..=0x0a | 0x30 | 0x31 => self.at += self.number(2) & 0x7fff,
            0x10..=0x18 | 0x20..=0x28 => {
                self.at += tag & 0xf;
                return tag & 0xf0;
            }
            0x43..=0x45 => self.at += 6,
            0x37 => self.thread(),
            0x3b => self.stack(),
            0x3c => self.at += 12,
            0x41 => _ = (self.varint(), self.varint(), self.number(1)),
            _ => panic!("no item has the tag {tag:#x}"),
        }
        tag
    }

    fn stack(&mut self) {
        let (flags, _shared, count) = (self.number(1), self.varint(), self.varint());
        (0..count).for_each(|_| _ = self.varint());
        while flags & 8 == 0 && self.varint() != 0 {
            let (_site, _distance) = (self.varint(), self.varint());
            self.at += self.number(1);
        }
    }
}
