//! Steps from frames that no rule expresses: PLT stubs, and frames over 1 MiB.
//!
//! Each step reads the unwind tables anew and keeps all its state on the stack. So it needs no lock and no allocator,
//! any number of threads can take one at once, and a `fork` leaves nothing held.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, EvaluationStorage, Location, Operation, Piece, Register, RegisterRule,
    UnwindExpression, Value, X86_64,
};

use crate::os::cpu::Registers;
use crate::stack::Memory;
use crate::stack::cfi::{Bytes, Context, Function, MAX_OPERATIONS, OnStack};
use crate::stack::modules::Placed;
use crate::stack::step::caller_at;

impl<'a> EvaluationStorage<Bytes<'a>> for OnStack {
    type Stack = [Value; MAX_OPERATIONS];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// The caller's registers, for a frame whose rule is `General`.
pub(super) fn step(at: Registers, memory: &mut impl Memory) -> Option<Registers> {
    let mut layout = None;
    memory.with_room(&mut |memory| {
        let module = Placed::at(at.pc, memory);
        layout = module.and_then(|module| Function::at(&memory.tables(&module)?, at.pc)?.layout(at));
    });
    let (cfa, saved_fp) = layout?;
    caller_at(cfa, at, 8, saved_fp, memory)
}

/// Whether [`step`] can evaluate an operation. None of these reads memory or jumps.
pub(super) fn can_evaluate(operation: &Operation<Bytes>) -> bool {
    use Operation::*;
    matches!(
        operation,
        RegisterOffset { register: X86_64::RSP | X86_64::RBP | X86_64::RA, .. }
            | UnsignedConstant { .. }
            | SignedConstant { .. }
            | PlusConstant { .. }
            | Plus
            | Minus
            | And
            | Shl
            | Ge
            | Lt
    )
}

impl Function<'_> {
    /// The frame's CFA, and how far below it the caller's `fp` is saved; 0 if that is still in its register.
    fn layout(&self, at: Registers) -> Option<(u64, u64)> {
        let mut context = Context::new_in();
        let row = self.row(at.pc, &mut context)?;
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => value_of(register, at)?.wrapping_add_signed(offset),
            CfaRule::Expression(expression) => self.evaluate(expression, at)?,
        };
        let saved_fp = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => offset.wrapping_neg() as u64,
            _ => 0,
        };
        Some((cfa, saved_fp))
    }

    fn evaluate(&self, expression: UnwindExpression<usize>, at: Registers) -> Option<u64> {
        let bytecode = expression.get(&self.section).ok()?.0;
        let mut evaluation = Evaluation::<_, OnStack>::new_in(bytecode, self.entry.cie().encoding());
        let mut state = evaluation.evaluate().ok()?;
        while let EvaluationResult::RequiresRegister { register, .. } = state {
            state = evaluation.resume_with_register(Value::Generic(value_of(register, at)?)).ok()?;
        }
        if !matches!(state, EvaluationResult::Complete) {
            return None;
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Some(*address),
            _ => None,
        }
    }
}

fn value_of(register: Register, at: Registers) -> Option<u64> {
    match register {
        X86_64::RSP => Some(at.sp),
        X86_64::RBP => Some(at.fp),
        X86_64::RA => Some(at.pc),
        _ => None,
    }
}
