//! Finds DWARF call frame information. Needs tens of KiB of stack in a debug build, and no heap.

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

use super::{Tables, arch};

pub(super) type Bytes<'a> = EndianSlice<'a, NativeEndian>;
pub(super) type Context = UnwindContext<usize, OnStack>;

/// The most operations that an expression may have.
pub(super) const MAX_OPERATIONS: usize = 12;

pub(super) struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// The entry that covers an address.
pub(super) struct Function<'a> {
    pub(super) section: EhFrame<Bytes<'a>>,
    pub(super) bases: BaseAddresses,
    pub(super) entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a> Function<'a> {
    pub(super) fn at(tables: &Tables<'a>, address: u64) -> Option<Self> {
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(tables.header_address).set_eh_frame(tables.frames_address);
        let header = EhFrameHdr::new(tables.header, NativeEndian).parse(&bases, 8).ok()?;
        let mut section = EhFrame::new(tables.frames, NativeEndian);
        section.set_vendor(arch::VENDOR);
        let entry = header.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(Self { section, bases, entry })
    }

    pub(super) fn row<'c>(&self, address: u64, context: &'c mut Context) -> Option<&'c UnwindTableRow<usize, OnStack>> {
        self.entry.unwind_info_for_address(&self.section, &self.bases, context, address).ok()
    }

    /// `None` for an expression longer than any that we handle.
    pub(super) fn operations(
        &self,
        expression: UnwindExpression<usize>,
    ) -> Option<[Option<Operation<Bytes<'a>>>; MAX_OPERATIONS]> {
        let encoding = self.entry.cie().encoding();
        let mut rest = expression.get(&self.section).ok()?.operations(encoding);
        let mut operations = [None; MAX_OPERATIONS];
        for operation in &mut operations {
            *operation = rest.next().ok()?;
        }
        rest.next().ok()?.is_none().then_some(operations)
    }
}
