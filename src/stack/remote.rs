//! Another thread's stack, read while that thread is blocked.
//!
//! It may wake at any moment, end, or unload a library, so every read goes through the kernel, and a late module's
//! unwind tables are copied. The caller checks afterwards that the thread has not run. It is the sampler's thread,
//! so nothing here calls the allocator.

use super::modules::Placed;
use super::rule::Rule;
use super::{Memory, Tables, arch};
use crate::buffer::wire::Cut;
use crate::os::cpu::Registers;
use crate::os::mapped_vec::MappedVec;
use crate::os::memory::{MemoryReader, PAGE};

/// How many bytes of late modules' tables are kept.
const KEPT_TABLES: usize = 32 << 20;

pub(crate) struct RemoteStack {
    reader: MemoryReader,
    /// A copy of `len` bytes of the stack from `start` on.
    window: [u8; 2 * PAGE],
    start: u64,
    len: usize,
    tables: MappedVec<CopiedTables>,
    findings: arch::Findings,
}

struct CopiedTables {
    /// The late module's index.
    module: usize,
    /// Its `.eh_frame_hdr`, and its `.eh_frame`.
    header: MappedVec<u8>,
    frames: MappedVec<u8>,
}

impl RemoteStack {
    pub(crate) fn new(has_own_table: bool) -> Self {
        let reader = MemoryReader::new(has_own_table);
        Self { reader, window: [0; _], start: 0, len: 0, tables: MappedVec::default(), findings: Default::default() }
    }

    pub(crate) fn can_read(&self) -> bool {
        self.reader.works()
    }

    /// Call before each walk.
    pub(crate) fn forget_stack(&mut self) {
        self.len = 0;
    }

    fn in_window(&self, address: u64) -> Option<u64> {
        let bytes = self.window[..self.len].get(address.checked_sub(self.start)? as usize..)?;
        bytes.first_chunk().copied().map(u64::from_ne_bytes)
    }

    /// Returns their place in `tables`.
    fn copy_tables(&mut self, module: &Placed, index: usize) -> Option<usize> {
        let [header, frames] = [&module.image.eh_frame_hdr, &module.image.eh_frame].map(|range| {
            let len = Some((range.end - range.start) as usize).filter(|len| (1..1 << 30).contains(len))?;
            let mut bytes = MappedVec::zeroed(len)?;
            self.copy(range.start, &mut bytes).then_some(bytes)
        });
        // It may have been replaced while we copied.
        Placed::at(module.image.eh_frame_hdr.start, self).filter(|now| now.late == Some(index))?;
        if self.tables.iter().map(|kept| kept.header.len() + kept.frames.len()).sum::<usize>() > KEPT_TABLES {
            self.tables.clear();
        }
        let place = self.tables.len();
        self.tables.push(CopiedTables { module: index, header: header?, frames: frames? }).then_some(place)
    }
}

impl Memory for RemoteStack {
    const KNOWS_REGISTERS: bool = false;

    fn step_with_lost_registers(&mut self, at: Registers, rule: Rule) -> Result<Option<Registers>, Cut> {
        let mut findings = std::mem::take(&mut self.findings);
        let caller = arch::step_with_lost_registers(at, rule, &mut findings, self);
        self.findings = findings;
        caller
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        self.in_window(address).or_else(|| {
            // A frame's saved registers lie just below its return address.
            self.start = address.saturating_sub(64).max(address & !(PAGE as u64 - 1));
            self.len = self.reader.read(self.start, &mut self.window[..2 * PAGE - self.start as usize % PAGE]);
            self.in_window(address)
        })
    }

    fn is_on_own_stack(&self, _: u64) -> bool {
        false
    }

    unsafe fn own_word(&self, address: u64) -> u64 {
        self.in_window(address).unwrap_or(0)
    }

    fn copy(&mut self, address: u64, out: &mut [u8]) -> bool {
        self.reader.read(address, out) == out.len()
    }

    fn copy_code(&mut self, address: u64, out: &mut [u8]) -> bool {
        self.copy(address, out)
    }

    #[cfg(target_arch = "x86_64")]
    fn peek(&mut self, address: u64, out: &mut [u8]) -> Option<bool> {
        Some(self.copy(address, out))
    }

    fn with_room(&mut self, work: &mut dyn FnMut(&mut Self)) {
        work(self);
    }

    fn tables(&mut self, module: &Placed) -> Option<Tables<'_>> {
        let Some(index) = module.late else {
            // SAFETY: a permanent module is never unloaded.
            return unsafe { Tables::in_place(&module.image) };
        };
        let kept = self.tables.iter().position(|kept| kept.module == index);
        let place = kept.or_else(|| self.copy_tables(module, index))?;
        let CopiedTables { header, frames, .. } = &self.tables[place];
        Some(Tables {
            header,
            header_address: module.image.eh_frame_hdr.start,
            frames,
            frames_address: module.image.eh_frame.start,
        })
    }
}
