//! Reads a loaded ELF file's extent, identity and unwind tables from its program headers in memory.

use std::ops::Range;

use super::super::fingerprint::{Fingerprint, Read, bytes_at};
use super::file_view::Anchor;
use super::loader::Object;

/// Where a file's program headers are.
#[derive(Clone, Copy)]
pub(crate) struct Headers {
    pub(super) address: u64,
    pub(super) count: u16,
}

struct Segment {
    kind: u32,
    flags: u32,
    start: u64,
    file_size: u64,
    memory_size: u64,
    align: u64,
}

impl Headers {
    /// The headers of the file whose ELF header is at `start`.
    pub(super) fn behind(start: u64, read: Read) -> Option<Self> {
        if bytes_at(start, read)? != *b"\x7fELF" {
            return None;
        }
        let offset = u64::from_ne_bytes(bytes_at(start + 32, read)?);
        let count = u16::from_ne_bytes(bytes_at(start + 56, read)?);
        // Only the first page is sure to be mapped.
        (offset.checked_add(u64::from(count) * 56)? <= 4096).then_some(Self { address: start + offset, count })
    }

    fn segment(self, index: u16, bias: u64, read: Read) -> Option<Segment> {
        let mut words = [[0; 8]; 7];
        if !read(self.address + u64::from(index) * 56, words.as_flattened_mut()) {
            return None;
        }
        let [head, _, address, _, file_size, memory_size, align] = words.map(u64::from_ne_bytes);
        let start = bias.wrapping_add(address);
        Some(Segment { kind: head as u32, flags: (head >> 32) as u32, start, file_size, memory_size, align })
    }
}

/// What tells one build of a file from another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FileId {
    bytes: [u8; 32],
    len: u8,
    /// Whether the bytes are a build id, rather than a [`Fingerprint`].
    pub(crate) is_build_id: bool,
}

impl FileId {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// A file as it is loaded.
#[derive(Clone, Default)]
pub(crate) struct Image {
    /// From its first loaded byte, which relative addresses count from, to its last.
    pub(crate) addresses: Range<u64>,
    pub(crate) build_id: Option<FileId>,
    /// The part of its first segment that comes from the file.
    pub(crate) head: Range<u64>,
    /// Its first executable segment.
    code: Range<u64>,
    pub(crate) eh_frame_hdr: Range<u64>,
    /// The unwind tables. The range runs to the end of their segment, as nothing in memory gives their length.
    pub(crate) eh_frame: Range<u64>,
}

impl Image {
    pub(crate) fn read(object: &Object, read: Read) -> Option<Self> {
        let mut image = Self::default();
        for index in 0..object.headers.count {
            let segment = object.headers.segment(index, object.bias, read)?;
            let in_file = segment.start..segment.start.checked_add(segment.file_size)?;
            match segment.kind {
                libc::PT_LOAD => {
                    if image.addresses.is_empty() {
                        (image.addresses.start, image.head) = (segment.start, in_file.clone());
                    }
                    image.addresses.end = segment.start.checked_add(segment.memory_size)?;
                    if image.code.is_empty() && segment.flags & libc::PF_X != 0 {
                        image.code = in_file;
                    }
                }
                libc::PT_GNU_EH_FRAME => image.eh_frame_hdr = in_file,
                libc::PT_NOTE if image.build_id.is_none() => {
                    image.build_id = build_id(in_file, segment.align.max(4), read);
                }
                _ => {}
            }
        }
        image.eh_frame = eh_frame(object, &image.eh_frame_hdr, read).unwrap_or(0..0);
        Some(image)
    }

    /// The file's build id or, without one, its fingerprint. Computing that reads all of the code, and takes a few KiB
    /// of stack. It prefers the file to the loaded image, as the file also has the symbols, and no debugger's
    /// breakpoints.
    pub(crate) fn id(&self, headers: Headers, file: Option<&Anchor>, read: Read) -> Option<FileId> {
        if self.build_id.is_some() {
            return self.build_id;
        }
        let of_file =
            file.and_then(Anchor::view).and_then(|view| Fingerprint::of_file(&mut |at, out| view.read_at(at, out)));
        let fingerprint =
            of_file.or_else(|| Fingerprint::of_loaded(self.addresses.start, headers.address, headers.count, read))?;
        let mut id = FileId { len: 16, ..FileId::default() };
        id.bytes[..16].copy_from_slice(&fingerprint.to_bytes());
        Some(id)
    }

    /// A sum of the first pages of the headers, the code and the unwind index. It is cheap enough for each walk, and
    /// differs between builds that have their functions in other places.
    pub(crate) fn quick_sum(&self, read: Read) -> Option<u32> {
        let (mut sum, mut buffer) = (flate2::Crc::new(), [0; 256]);
        for range in [&self.head, &self.code, &self.eh_frame_hdr] {
            let end = range.end.min(range.start + 4096);
            for address in (range.start..end).step_by(buffer.len()) {
                let piece = &mut buffer[..(end - address).min(256) as usize];
                if !read(address, piece) {
                    return None;
                }
                sum.update(piece);
            }
        }
        Some(sum.sum())
    }
}

fn build_id(mut notes: Range<u64>, align: u64, read: Read) -> Option<FileId> {
    const NT_GNU_BUILD_ID: u32 = 3;
    while notes.end.checked_sub(notes.start)? >= 16 {
        let mut words = [[0; 4]; 4];
        if !read(notes.start, words.as_flattened_mut()) {
            return None;
        }
        let [name_len, len, kind, _] = words.map(u32::from_ne_bytes);
        let value = (notes.start + 12 + u64::from(name_len)).checked_next_multiple_of(align)?;
        if kind == NT_GNU_BUILD_ID && words[3] == *b"GNU\0" && value + u64::from(len) <= notes.end {
            let mut id = FileId { len: len as u8, is_build_id: true, ..FileId::default() };
            return read(value, id.bytes.get_mut(..len as usize)?).then_some(id);
        }
        notes.start = (value + u64::from(len)).checked_next_multiple_of(align)?;
    }
    None
}

fn eh_frame(object: &Object, header: &Range<u64>, read: Read) -> Option<Range<u64>> {
    // The header must have version 1, and encode its pointer as a signed 32-bit relative offset, as every linker does.
    if header.end - header.start < 8 || bytes_at(header.start, read)? != [1, 0x1b] {
        return None;
    }
    let offset = i32::from_ne_bytes(bytes_at(header.start + 4, read)?);
    let start = (header.start + 4).checked_add_signed(offset.into())?;
    (0..object.headers.count).find_map(|index| {
        let segment = object.headers.segment(index, object.bias, read)?;
        let end = segment.start + segment.file_size;
        (segment.kind == libc::PT_LOAD && (segment.start..end).contains(&start)).then_some(start..end)
    })
}
