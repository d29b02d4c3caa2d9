//! A *fingerprint* identifies the build of an ELF file that has no build id, by checksums of its contents. The recorder
//! and the readers both compute it here.
//!
//! It calls no allocator, and takes a little over 4 KiB of stack.

use std::ops::Range;

use flate2::Crc;

/// Copies the bytes at a position into a buffer; false if they cannot be read.
pub(crate) type Read<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> bool;

/// How much of a file's end is summed. Linkers put the symbol table there, behind any amount of debug information.
const TAIL: u64 = 4 << 20;
const HEADER: usize = 64;
const SEGMENT_HEADER: u64 = 56;
const SECTION_HEADER: u64 = 64;
const LOADED: u32 = 1;
const EXECUTABLE: u32 = 1;
const WRITABLE: u32 = 2;
const READABLE: u32 = 4;
/// Ends the bytes of a fingerprint.
const MAGIC: [u8; 2] = *b"FP";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    /// CRC-32s of the executable segments, and of the other read-only ones. Stripping changes neither.
    code: u32,
    constants: u32,
    /// The CRC-32 of the file's end, which tells apart builds that differ only in names or lines.
    tail: u32,
    /// How many sections the file has; 0 if `tail` is not known.
    sections: u16,
}

impl Fingerprint {
    /// Computes the fingerprint of a whole file. `read` takes offsets in the file.
    pub(crate) fn of_file(read: Read) -> Option<Self> {
        let header = bytes_at::<HEADER>(0, read).filter(|header| header.starts_with(b"\x7fELF"))?;
        let mut fingerprint = Self::of_segments(None, number(&header[32..40]), number(&header[56..58]), read)?;
        let (table, sections) = (number(&header[40..48]), number(&header[60..62]));
        let end = table.checked_add(sections * SECTION_HEADER)?;
        let mut tail = Crc::new();
        add(&mut tail, end.saturating_sub(TAIL)..end, read)?;
        (fingerprint.tail, fingerprint.sections) = (tail.sum(), sections as u16);
        Some(fingerprint)
    }

    /// For a file that can be seen only as it is loaded at `start`, where its ELF header need not be. The loader has
    /// `count` segment headers at `table`. `read` takes addresses.
    #[cfg(not(portable))]
    pub(crate) fn of_loaded(start: u64, table: u64, count: u16, read: Read) -> Option<Self> {
        Self::of_segments(Some(start), table, count.into(), read)
    }

    fn of_segments(loaded_at: Option<u64>, table: u64, count: u64, read: Read) -> Option<Self> {
        let (mut code, mut constants, mut first_address) = (Crc::new(), Crc::new(), None);
        for index in 0..count {
            let segment: [u8; SEGMENT_HEADER as usize] = bytes_at(table.checked_add(index * SEGMENT_HEADER)?, read)?;
            let (kind, flags) = (number(&segment[..4]) as u32, number(&segment[4..8]) as u32);
            let [offset, address, size] = [8, 16, 32].map(|at| number(&segment[at..at + 8]));
            if kind != LOADED {
                continue;
            }
            let distance = address.checked_sub(*first_address.get_or_insert(address))?;
            if flags & (READABLE | WRITABLE) == READABLE {
                let position = loaded_at.map_or(Some(offset), |start| start.checked_add(distance))?;
                // Stripping rewrites the headers, with which the first segment begins.
                let headers = if offset == 0 { HEADER as u64 + count * SEGMENT_HEADER } else { 0 };
                let sum = if flags & EXECUTABLE != 0 { &mut code } else { &mut constants };
                sum.update(&address.to_le_bytes());
                add(sum, position.checked_add(headers)?..position.checked_add(size)?, read)?;
            }
        }
        Some(Self { code: code.sum(), constants: constants.sum(), tail: 0, sections: 0 })
    }

    /// Whether both are of one build. A file with another number of sections is the same build, stripped more or less.
    pub(crate) fn is_same_build(self, other: Self) -> bool {
        (self.code, self.constants) == (other.code, other.constants)
            && (self.sections != other.sections || self.tail == other.tail)
    }

    /// Whether it covers the symbols too.
    pub(crate) fn has_tail(self) -> bool {
        self.sections != 0
    }

    #[cfg(any(test, not(portable)))]
    pub(crate) fn to_bytes(self) -> [u8; 16] {
        let last = u32::from(self.sections) | u32::from(u16::from_le_bytes(MAGIC)) << 16;
        let words = [self.code, self.constants, self.tail, last].map(u32::to_le_bytes);
        std::array::from_fn(|at| words[at / 4][at % 4])
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.strip_suffix(&MAGIC).filter(|rest| rest.len() == 14)?;
        let [code, constants, tail] = [0, 4, 8].map(|at| number(&bytes[at..at + 4]) as u32);
        Some(Self { code, constants, tail, sections: number(&bytes[12..]) as u16 })
    }
}

fn add(sum: &mut Crc, range: Range<u64>, read: Read) -> Option<()> {
    let mut buffer = [0; 4096];
    for position in range.clone().step_by(buffer.len()) {
        let piece = &mut buffer[..(range.end - position).min(4096) as usize];
        if !read(position, piece) {
            return None;
        }
        sum.update(piece);
    }
    Some(())
}

pub(crate) fn bytes_at<const N: usize>(position: u64, read: Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    read(position, &mut bytes).then_some(bytes)
}

/// Decodes a little-endian number.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, &low| high << 8 | u64::from(low))
}
