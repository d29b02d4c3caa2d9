//! Derives a frame's layout from call frame information.

use gimli::{AArch64, CfaRule, RegisterRule};

use super::packing::Layout;
use crate::stack::cfi::{Context, Function};
use crate::stack::indirect::Indirect;
use crate::stack::rule::{Kind, Rule};

impl Function<'_> {
    pub(in super::super) fn rule(&self, address: u64) -> Option<Rule> {
        let indirect = || Indirect::in_row(self, self.row(address, &mut Context::new_in())?)?.pack();
        self.layout(address).map(Layout::rule).or_else(indirect)
    }

    pub(super) fn layout(&self, address: u64) -> Option<Layout> {
        if self.entry.cie().return_address_register() != AArch64::X30 {
            return None;
        }
        let mut context = Context::new_in();
        let row = self.row(address, &mut context)?;
        if row.register(AArch64::X30) == Some(RegisterRule::Undefined) {
            return Some(Layout { kind: Kind::Root, ..Layout::leaf(0) });
        }
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(offset @ ..0)) => Some(offset.unsigned_abs()),
            Some(_) => None,
        };
        let (kind, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => (Kind::Sp, offset),
            CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => (Kind::Fp, offset),
            _ => return None,
        };
        let offset = offset.try_into().ok()?;
        Some(Layout { kind, offset, saved_ra: saved(AArch64::X30)?, saved_fp: saved(AArch64::X29)? })
    }

    /// The first place from which the frame is found through `fp`.
    pub(super) fn frame_set_up(&self) -> Option<u64> {
        let mut context = Context::new_in();
        let mut rows = self.entry.rows(&self.section, &self.bases, &mut context).ok()?;
        loop {
            let row = rows.next_row().ok()??;
            if matches!(row.cfa(), CfaRule::RegisterAndOffset { register: AArch64::X29, .. }) {
                return Some(row.start_address());
            }
        }
    }
}
