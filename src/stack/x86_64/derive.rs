//! Derives a [`Rule`] from call frame information.

use gimli::{CfaRule, Operation, RegisterRule, UnwindExpression, X86_64};

use super::general::can_evaluate;
use crate::stack::Tables;
use crate::stack::cfi::{Context, Function};
use crate::stack::indirect::Indirect;
use crate::stack::rule::{Kind, Rule};

/// The start of the function around `address`, and the place in it from which `rbp` is its frame pointer.
pub(super) fn frame_set_up(tables: &Tables, address: u64) -> Option<(u64, u64)> {
    let function = Function::at(tables, address)?;
    let mut context = Context::new_in();
    let mut rows = function.entry.rows(&function.section, &function.bases, &mut context).ok()?;
    loop {
        let row = rows.next_row().ok()??;
        if matches!(row.cfa(), CfaRule::RegisterAndOffset { register: X86_64::RBP, offset: 16 }) {
            return Some((function.entry.initial_address(), row.start_address()));
        }
    }
}

impl Function<'_> {
    pub(in super::super) fn rule(&self, address: u64) -> Option<Rule> {
        let mut context = Context::new_in();
        let row = self.row(address, &mut context)?;
        if let Some(frame) = Indirect::in_row(self, row) {
            return frame.pack();
        }
        match row.register(X86_64::RA) {
            None | Some(RegisterRule::Undefined) => return Some(Rule::of(Kind::Root)),
            Some(RegisterRule::Offset(-8)) => {}
            Some(_) => return None,
        }
        let saved_fp = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
            Some(RegisterRule::Offset(offset)) => offset.checked_neg()?,
            Some(RegisterRule::Expression(saved_at)) => return self.realigned(row.cfa(), saved_at),
            Some(_) => return None,
        };
        let general = Rule::of(Kind::General);
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                Rule::new(Kind::Sp, offset, saved_fp).or(Some(general))
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                Rule::new(Kind::Fp, offset, saved_fp).or(Some(general))
            }
            CfaRule::RegisterAndOffset { .. } => None,
            CfaRule::Expression(cfa) => self.operations(cfa)?.iter().flatten().all(can_evaluate).then_some(general),
        }
    }

    fn realigned(&self, cfa: &CfaRule<usize>, fp_saved_at: UnwindExpression<usize>) -> Option<Rule> {
        let CfaRule::Expression(cfa) = *cfa else { return None };
        match (self.operations(cfa)?, self.operations(fp_saved_at)?) {
            (
                [
                    Some(Operation::RegisterOffset { register: X86_64::RBP, offset, .. }),
                    Some(Operation::Deref { size: 8, .. }),
                    None,
                    ..,
                ],
                [Some(Operation::RegisterOffset { register: X86_64::RBP, offset: 0, .. }), None, ..],
            ) => Rule::new(Kind::Realigned, offset.checked_neg()?, 0),
            _ => None,
        }
    }
}
