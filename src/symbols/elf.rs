//! One 64-bit ELF file, read on demand.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, SectionId, UnwindSection};
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, ReadCache, ReadRef};

use super::entries::Reader;
use super::mini_debug_info::MiniDebugInfo;
use super::table::{Entry, SymbolTable};
use super::{Binary, path_from};
use crate::os::fingerprint::Fingerprint;
use crate::os::shared_bytes::SharedBytes;

type Header = FileHeader64<LE>;
type Data = ReadCache<Source>;

#[derive(Clone)]
enum Source {
    File(Rc<File>),
    Memory(Cursor<SharedBytes>),
}

impl Read for Source {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.as_ref().read(out),
            Self::Memory(bytes) => bytes.read(out),
        }
    }
}

impl Seek for Source {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self {
            Self::File(file) => file.as_ref().seek(to),
            Self::Memory(bytes) => bytes.seek(to),
        }
    }
}

/// Opens a regular file. Opening a FIFO would block, and opening a device can act on it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let check = |metadata: fs::Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::other("not a regular file")),
    };
    check(fs::metadata(path)?)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.read(true).open(path)?;
    check(file.metadata()?)?;
    Ok(file)
}

/// A section of DWARF.
pub(super) struct DebugSection<'a> {
    /// Without `.debug_` and `.dwo`.
    pub name: &'a [u8],
    /// After inflating, if it is compressed.
    pub size: usize,
    pub is_compressed: bool,
    offset: u64,
}

pub(super) struct Elf {
    pub path: PathBuf,
    source: Source,
    data: Data,
    mapping: OnceCell<SharedBytes>,
    fingerprint: OnceCell<Option<Fingerprint>>,
    /// Whether its MiniDebugInfo has turned out to be damaged, or packed in a way that the decoder does not know.
    has_bad_mini_debug_info: Cell<bool>,
}

impl Elf {
    pub fn open(path: &Path) -> io::Result<Elf> {
        Self::new(path, Source::File(open_regular(path)?.into()))
    }

    /// `path` only says where to look for its debug files.
    pub fn in_memory(path: &Path, bytes: SharedBytes) -> io::Result<Elf> {
        Self::new(path, Source::Memory(Cursor::new(bytes)))
    }

    /// This process's vDSO. It has no file, but is the same in every process under one kernel.
    pub fn own_vdso(path: &Path) -> Option<Elf> {
        let maps = fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let (start, end) = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split(' ').next()?.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let mut image = vec![0; end.checked_sub(start)? as usize];
        let mut memory = File::open("/proc/self/mem").ok()?;
        memory.seek(SeekFrom::Start(start)).and_then(|_| memory.read_exact(&mut image)).ok()?;
        Self::in_memory(path, image.into()).ok()
    }

    fn new(path: &Path, source: Source) -> io::Result<Elf> {
        let (mapping, fingerprint, has_bad_mini_debug_info) = Default::default();
        let elf = Elf {
            path: path.to_owned(),
            data: ReadCache::new(source.clone()),
            source,
            mapping,
            fingerprint,
            has_bad_mini_debug_info,
        };
        elf.header().ok_or_else(|| io::Error::other("not a 64-bit ELF file"))?;
        Ok(elf)
    }

    /// Closes the file, and reads from a mapping of it from now on. The pages that have been read so far are given
    /// back.
    pub fn close(&mut self) -> io::Result<()> {
        let bytes = self.mapped()?;
        if matches!(self.source, Source::File(_)) {
            *self = Self::in_memory(&self.path, bytes.clone())?;
        }
        bytes.release_pages();
        Ok(())
    }

    fn mapped(&self) -> io::Result<SharedBytes> {
        match (&self.source, self.mapping.get()) {
            (Source::Memory(bytes), _) => Ok(bytes.get_ref().clone()),
            (Source::File(_), Some(mapping)) => Ok(mapping.clone()),
            (Source::File(file), None) => SharedBytes::map(file).map(|new| self.mapping.get_or_init(|| new).clone()),
        }
    }

    fn header(&self) -> Option<&Header> {
        Header::parse(&self.data).ok().filter(|header| header.is_little_endian())
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        let all = self.header().and_then(|header| header.program_headers(LE, &self.data).ok()).unwrap_or_default();
        all.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    fn sections(&self) -> SectionTable<'_, Header, &Data> {
        self.header().and_then(|header| header.sections(LE, &self.data).ok()).unwrap_or_default()
    }

    fn section(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let (_, section) = self.sections().section_by_name(LE, name.as_bytes())?;
        (section.sh_type(LE) != elf::SHT_NOBITS && section.sh_size(LE) > 0).then_some(section)
    }

    /// The virtual address that relative addresses count from.
    pub fn base(&self) -> u64 {
        self.segments(elf::PT_LOAD).next().map_or(0, |segment| segment.p_vaddr(LE))
    }

    /// Whether opening its path would give this very file.
    pub fn is_at_its_path(&self) -> bool {
        let Source::File(file) = &self.source else { return false };
        let identity = |about: fs::Metadata| {
            #[cfg(unix)]
            let inode = std::os::unix::fs::MetadataExt::ino(&about);
            #[cfg(not(unix))]
            let inode = 0;
            (inode, about.len(), about.modified().ok())
        };
        file.metadata().is_ok_and(|ours| self.path.metadata().is_ok_and(|there| identity(ours) == identity(there)))
    }

    pub fn is_build_of(&self, binary: &Binary) -> bool {
        if binary.has_build_id {
            return self.build_id() == Some(&binary.id);
        }
        let is_same = |recorded: Fingerprint| self.fingerprint().is_some_and(|ours| ours.is_same_build(recorded));
        self.build_id().is_none()
            && (Fingerprint::from_bytes(&binary.id).is_some_and(is_same)
                || self.fingerprint_of_version_1().is_some_and(|id| id == *binary.id))
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        // A debug file's segments may not match its contents, and a binary may have lost its section headers.
        let sections = self.sections();
        let in_sections = sections.iter().map(|section| section.notes(LE, &self.data));
        let in_segments = self.segments(elf::PT_NOTE).map(|segment| segment.notes(LE, &self.data));
        in_sections.chain(in_segments).find_map(|notes| build_id_in(notes.ok()??))
    }

    /// Reads all of the code, so it goes past the cache of reads.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        let mut source = self.source.clone();
        let mut read =
            |at, out: &mut [u8]| source.seek(SeekFrom::Start(at)).and_then(|_| source.read_exact(out)).is_ok();
        *self.fingerprint.get_or_init(|| Fingerprint::of_file(&mut read))
    }

    /// What recordings of the first format have: the start of the code and of the unwind index, folded into 16 bytes.
    pub fn fingerprint_of_version_1(&self) -> Option<[u8; 16]> {
        let code = self.segments(elf::PT_LOAD).find(|segment| segment.p_flags(LE) & elf::PF_X != 0);
        let mut id = [0; 16];
        for segment in code.into_iter().chain(self.segments(elf::PT_GNU_EH_FRAME).next()) {
            let bytes = self.data.read_bytes_at(segment.p_offset(LE), segment.p_filesz(LE).min(4096)).ok()?;
            bytes.iter().enumerate().for_each(|(i, byte)| id[i % 16] ^= byte);
        }
        Some(id)
    }

    pub fn machine(&self) -> Option<u16> {
        Some(self.header()?.e_machine(LE))
    }

    /// Bytes of an executable segment, and of nothing else.
    pub fn code(&self, address: u32, size: u32) -> Option<&[u8]> {
        // A debug file may keep the segments' headers, but not their contents.
        let sections = self.sections();
        if sections.section_by_name(LE, b".text").is_some_and(|(_, text)| text.sh_type(LE) == elf::SHT_NOBITS) {
            return None;
        }
        let address = self.base().checked_add(address.into())?;
        self.segments(elf::PT_LOAD).filter(|segment| segment.p_flags(LE) & elf::PF_X != 0).find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(LE))?;
            let left = segment.p_filesz(LE).checked_sub(offset).filter(|&left| left > 0)?;
            self.data.read_bytes_at(segment.p_offset(LE).checked_add(offset)?, left.min(size.into())).ok()
        })
    }

    pub fn has_symtab(&self) -> bool {
        self.section(".symtab").is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_line").or_else(|| self.section(".zdebug_line")).is_some()
    }

    /// Whether the Rust compiler has signed it.
    pub fn is_from_rustc(&self) -> bool {
        let comment = self.section(".comment").and_then(|section| section.data(LE, &self.data).ok());
        comment.is_some_and(|text| text.windows(5).any(|word| word == b"rustc"))
    }

    /// The addresses of split units are in a section that few other builds have.
    pub fn may_have_split_units(&self) -> bool {
        self.section(".debug_addr").or_else(|| self.section(".zdebug_addr")).is_some()
    }

    /// Maps the file, and returns a function for gimli that gives each section. One without a `name` is empty.
    pub fn sections_of_dwarf<N: Fn(SectionId) -> Option<&'static str>>(
        &self,
        name: N,
    ) -> Option<impl FnMut(SectionId) -> gimli::Result<Reader> + use<N>> {
        let whole = Reader::new(self.mapped().ok()?, gimli::LittleEndian);
        Some(move |id| {
            let file = object::read::elf::ElfFile64::<LE>::parse(whole.bytes()).map_err(|_| gimli::Error::Io)?;
            let Some(section) = name(id).and_then(|name| file.section_by_name(name)) else {
                return Ok(whole.range(0..0));
            };
            Ok(match section.uncompressed_data().map_err(|_| gimli::Error::Io)? {
                Cow::Owned(inflated) => Reader::new(inflated.into(), gimli::LittleEndian),
                Cow::Borrowed([]) => whole.range(0..0),
                Cow::Borrowed(bytes) => {
                    let start = bytes.as_ptr().addr() - whole.bytes().as_ptr().addr();
                    whole.range(start..start + bytes.len())
                }
            })
        })
    }

    /// The bytes that [`function_around`](Self::function_around) reads.
    pub fn unwind_tables_size(&self) -> usize {
        self.size_of(".eh_frame_hdr") + self.size_of(".eh_frame")
    }

    /// The bounds of the function that holds `address`, from the unwind tables, which stripping leaves.
    pub fn function_around(&self, address: u32) -> Option<Range<u32>> {
        let segment = self.segments(elf::PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr(LE));
        let header = EhFrameHdr::new(segment.data(LE, &self.data).ok()?, gimli::LittleEndian).parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let (bases, frames) = (bases.set_eh_frame(start), EhFrame::new(self.eh_frame(start)?, gimli::LittleEndian));
        let address = self.base().checked_add(address.into())?;
        let entry = header.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        let relative = |address: u64| u32::try_from(address.checked_sub(self.base())?).ok();
        Some(relative(entry.initial_address())?..relative(entry.end_address())?)
    }

    /// Without section headers, it is taken to run from `start` to the end of its segment.
    fn eh_frame(&self, start: u64) -> Option<&[u8]> {
        if let Some(section) = self.section(".eh_frame") {
            return section.data(LE, &self.data).ok();
        }
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let offset = start.checked_sub(segment.p_vaddr(LE))?;
            let left = segment.p_filesz(LE).checked_sub(offset)?;
            self.data.read_bytes_at(segment.p_offset(LE).checked_add(offset)?, left).ok()
        })
    }

    pub fn file_size(&self) -> usize {
        (&self.data).len().unwrap_or(0) as usize
    }

    /// The bytes of the entries that [`symbols`](Self::symbols) reads, without their names.
    pub fn symbol_table_size(&self) -> usize {
        self.size_of(if self.has_symtab() { ".symtab" } else { ".dynsym" })
    }

    /// The bytes of those names.
    pub fn symbol_names_size(&self) -> usize {
        self.size_of(if self.has_symtab() { ".strtab" } else { ".dynstr" })
    }

    fn size_of(&self, section: &str) -> usize {
        self.section(section).map_or(0, |section| section.sh_size(LE) as usize).min(self.file_size())
    }

    pub fn debug_sections(&self) -> impl Iterator<Item = DebugSection<'_>> {
        let sections = self.sections();
        sections.iter().filter_map(move |section| {
            let (name, offset) = (sections.section_name(LE, section).ok()?, section.sh_offset(LE));
            let (name, inflated) = match name.strip_prefix(b".zdebug_") {
                // The older GNU format opens with "ZLIB" and the size.
                Some(name) => {
                    (name, Some(u64::from_be_bytes(*self.data.read_bytes_at(offset, 12).ok()?.last_chunk()?)))
                }
                None => {
                    let name = name.strip_prefix(b".debug_")?;
                    (name, section.compression(LE, &self.data).ok()?.map(|(header, ..)| header.ch_size.get(LE)))
                }
            };
            let size = inflated.unwrap_or(section.sh_size(LE).min(self.file_size() as u64)) as usize;
            let name = name.strip_suffix(b".dwo").unwrap_or(name);
            Some(DebugSection { name, size, is_compressed: inflated.is_some(), offset })
        })
    }

    /// How many units a section holds, and the size of the largest. What cannot be read counts as one unit.
    pub fn units(&self, section: &DebugSection) -> (usize, usize) {
        /// Bounds the memory that the lengths take in the cache of reads.
        const MAX_UNITS: usize = 20_000;
        let (mut count, mut largest, mut done) = (0, 0, 0);
        while done < section.size && count < MAX_UNITS && !section.is_compressed {
            let length = self.data.read_at::<object::U32<LE>>(section.offset.saturating_add(done as u64));
            // The length leaves out its own four bytes. That of 64-bit DWARF reads as all the rest.
            let size = length.map_or(usize::MAX, |length| length.get(LE) as usize + 4).min(section.size - done);
            (count, largest, done) = (count + 1, largest.max(size), done + size);
        }
        (count + 1, largest.max(section.size - done))
    }

    /// The name and CRC-32 of the split debug file.
    pub fn debug_link(&self) -> Option<(PathBuf, u32)> {
        let (name, rest) = self.link(".gnu_debuglink")?;
        Some((name, u32::from_le_bytes(*rest.last_chunk()?)))
    }

    /// The path and build id of the file into which `dwz` moved shared DWARF.
    pub fn debug_alt_link(&self) -> Option<(PathBuf, &[u8])> {
        self.link(".gnu_debugaltlink")
    }

    fn link(&self, section: &str) -> Option<(PathBuf, &[u8])> {
        let bytes = self.section(section)?.data(LE, &self.data).ok()?;
        let end = bytes.iter().position(|&byte| byte == 0)?;
        Some((path_from(&bytes[..end]), &bytes[end + 1..]))
    }

    /// The packed symbols of a stripped file, if this build can unpack them.
    fn mini_debug_info(&self) -> Option<MiniDebugInfo<'_>> {
        if !cfg!(feature = "cli") || self.has_symtab() || self.has_bad_mini_debug_info.get() {
            return None;
        }
        MiniDebugInfo::new(self.section(".gnu_debugdata")?.data(LE, &self.data).ok()?)
    }

    /// The bytes that its MiniDebugInfo unpacks to.
    pub fn mini_debug_info_size(&self) -> usize {
        self.mini_debug_info().map_or(0, |packed| packed.size)
    }

    /// Whether it has names for the functions that it does not export.
    pub fn has_private_names(&self) -> bool {
        self.has_symtab() || self.mini_debug_info().is_some()
    }

    /// The functions of the full symbol table or, failing that, the exported ones and those of its MiniDebugInfo.
    pub fn symbols(&self) -> SymbolTable {
        let (mut entries, mut strings) = self.functions(self.base()).unwrap_or_default();
        let unpacked =
            self.mini_debug_info().and_then(|packed| Self::in_memory(&self.path, packed.unpack()?.into()).ok());
        if let Some((more_entries, more_strings)) = unpacked.and_then(|elf| elf.functions(self.base())) {
            let moved =
                |entry: Entry| Some(Entry { name: entry.name.checked_add(strings.len().try_into().ok()?)?, ..entry });
            entries.extend(more_entries.into_iter().filter_map(moved));
            strings.extend(more_strings);
        } else {
            self.has_bad_mini_debug_info.set(true);
        }
        SymbolTable::new(entries, strings)
    }

    /// The functions of its fullest table, with addresses that count from `base`, and the strings of their names.
    fn functions(&self, base: u64) -> Option<(Vec<Entry>, Vec<u8>)> {
        let sections = self.sections();
        let kind = if self.has_symtab() { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM };
        let table = sections.symbols(LE, &self.data, kind).ok()?;
        let strings = self.copy_of(sections.section(table.string_section()).ok()?)?;
        let is_code = |symbol: &&elf::Sym64<LE>| match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => !symbol.is_undefined(LE),
            // Assembly often gives a size but no type.
            elf::STT_NOTYPE => !symbol.is_undefined(LE) && symbol.st_size(LE) > 0,
            _ => false,
        };
        let entries = table.iter().filter(is_code).filter_map(|symbol| {
            Some(Entry {
                address: symbol.st_value(LE).checked_sub(base)?.try_into().ok()?,
                size: symbol.st_size(LE).try_into().ok()?,
                name: symbol.st_name(LE),
                is_local: symbol.is_local(),
            })
        });
        Some((entries.collect(), strings))
    }

    /// It goes past the cache of reads, which would keep a second copy.
    fn copy_of(&self, section: &SectionHeader64<LE>) -> Option<Vec<u8>> {
        let (offset, size) = section.file_range(LE).filter(|&(_, size)| size <= self.file_size() as u64)?;
        let (mut source, mut bytes) = (self.source.clone(), Vec::with_capacity(size as usize));
        source.seek(SeekFrom::Start(offset)).and_then(|_| source.take(size).read_to_end(&mut bytes)).ok()?;
        (bytes.len() as u64 == size).then_some(bytes)
    }
}

fn build_id_in(mut notes: NoteIterator<'_, Header>) -> Option<&[u8]> {
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID && !note.desc().is_empty() {
            return Some(note.desc());
        }
    }
    None
}
