//! What one path through the code has done to `sp`, `fp` and the link register.

use super::finding::{Base, DISTANCE_BITS, Frame};
use crate::stack::arch::instruction::{FP, Instruction, LR, SP};

/// A place on the stack.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub(super) base: Base,
    pub(super) offset: i32,
}

impl Place {
    const OF_FP: Self = Self { base: Base::Fp, offset: 0 };

    fn is_below(self, other: Self) -> bool {
        self.base == other.base && self.offset < other.offset
    }

    fn plus(self, amount: i64) -> Option<Self> {
        Some(Self { offset: (i64::from(self.offset) + amount).try_into().ok()?, ..self })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// What the register held when the path began.
    Unchanged,
    /// What this place held then.
    LoadedFrom(Place),
    PointsTo(Place),
    Lost,
}

#[derive(Clone, Copy)]
struct Register {
    value: Value,
    /// Where the path has last saved it, and what it held.
    saved: Option<(Place, Value)>,
}

#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) pc: u64,
    pub(super) sp: Option<Place>,
    /// What lies below this place has been popped, or was never part of the frame.
    highest_sp: Place,
    fp: Register,
    lr: Register,
    /// Where the function that the path began in has last pointed `fp` to.
    record: Option<Place>,
    /// A callee may pop its arguments, so `sp` is in doubt after a call.
    has_called: bool,
}

impl Path {
    pub(super) fn new(pc: u64) -> Self {
        let register = Register { value: Value::Unchanged, saved: None };
        let sp = Place { base: Base::Sp, offset: 0 };
        Self { pc, sp: Some(sp), highest_sp: sp, fp: register, lr: register, record: None, has_called: false }
    }

    /// Applies an instruction's effect on the three registers.
    pub(super) fn apply(&mut self, instruction: Instruction) {
        use Instruction::*;
        match instruction {
            Call(_) | CallIndirect => (self.lr.value, self.has_called) = (Value::Lost, true),
            Add { to: SP, from, amount } => self.set_sp(self.place(from, amount)),
            Add { to: FP, from, amount } => {
                let place = self.place(from, amount);
                self.fp.value = place.map_or(Value::Lost, Value::PointsTo);
                let follows_tail_call = matches!(self.fp.saved, Some((_, Value::LoadedFrom(_))));
                self.record = place.filter(|_| !follows_tail_call).or(self.record);
            }
            Add { to, .. } | Page { to, .. } => self.overwrite(to),
            Align { .. } | MovesSp => self.sp = None,
            Transfer { is_load, registers, base, offset, moves } => {
                let places = [self.place(base, offset), self.place(base, offset + 8)];
                for (number, place) in registers.into_iter().zip(places) {
                    // Go keeps `fp` just below `sp`.
                    let slack = if number == Some(FP) { 8 } else { 0 };
                    let is_live =
                        place.and_then(|place| place.plus(slack)).is_some_and(|it| !it.is_below(self.highest_sp));
                    if let Some(register) = number.and_then(|number| self.register(number)) {
                        if is_load { register.load(place, is_live) } else { register.store(place) }
                    }
                }
                match base {
                    SP => self.set_sp(self.place(SP, moves)),
                    _ if moves != 0 => self.overwrite(base),
                    _ => {}
                }
            }
            Jump(_) | JumpIndirect(_) | Branch(_) | Return | Hint | Other => {}
        }
    }

    /// Notes that a general register now holds something unknown.
    pub(super) fn overwrite(&mut self, number: u8) {
        if let Some(register) = self.register(number) {
            register.value = Value::Lost;
        }
    }

    /// Whether it has taken a frame record off the stack, and made no room since. An indirect jump is then a tail call,
    /// and not one through a table.
    pub(super) fn has_left_frame(&self) -> bool {
        let has_restored = match (self.lr.value, self.fp.value) {
            (Value::LoadedFrom(_), Value::LoadedFrom(_)) => true,
            (Value::Unchanged, Value::Unchanged) => self.record.is_some(),
            _ => false,
        };
        has_restored && self.sp == Some(self.highest_sp)
    }

    /// The frame that it began in, if it returns now. `has_varying_depth` says that a loop moves `sp`.
    pub(super) fn frame_at_return(&self, has_varying_depth: bool) -> Option<Frame> {
        let distance = |bytes: i64| u32::try_from(bytes).ok().filter(|bytes| bytes >> DISTANCE_BITS == 0);
        let cfa = self.sp?;
        let (base, offset) = (cfa.base, distance(cfa.offset.into())?);
        let bare = Frame { base, offset, saved_ra: 0, has_saved_fp: false, is_linked: false, is_in_doubt: false };
        let Value::LoadedFrom(ra) = self.lr.value else {
            let is_bare = (self.lr.value, self.fp.value, base) == (Value::Unchanged, Value::Unchanged, Base::Sp);
            return (is_bare && !has_varying_depth).then_some(bare);
        };
        if ra.base != base {
            return None;
        }
        let saved_ra = distance(i64::from(cfa.offset) - i64::from(ra.offset)).filter(|&bytes| bytes != 0)?;
        let record = ra.plus(-8)?;
        let has_saved_fp = self.fp.value == Value::LoadedFrom(record);
        if !has_saved_fp && self.fp.value != Value::Unchanged {
            return None;
        }
        let frame = Frame { saved_ra, has_saved_fp, ..bare };
        match (base, self.record) {
            (Base::Fp, _) => (has_saved_fp && record == Place::OF_FP).then_some(frame),
            // The path has begun in the prologue, and has itself pointed `fp` to the record.
            (Base::Sp, Some(pointed_to)) => (pointed_to == record).then_some(frame),
            (Base::Sp, None) => {
                let is_in_doubt = self.has_called || has_varying_depth;
                (has_saved_fp || !is_in_doubt).then_some(Frame { is_linked: has_saved_fp, is_in_doubt, ..frame })
            }
        }
    }

    fn set_sp(&mut self, sp: Option<Place>) {
        self.sp = sp;
        self.highest_sp = sp.filter(|sp| !sp.is_below(self.highest_sp)).unwrap_or(self.highest_sp);
    }

    /// The place that far from where a register points.
    fn place(&self, number: u8, offset: i64) -> Option<Place> {
        match (number, self.fp.value) {
            (SP, _) => self.sp?.plus(offset),
            (FP, Value::Unchanged) => Place::OF_FP.plus(offset),
            (FP, Value::PointsTo(place)) => place.plus(offset),
            _ => None,
        }
    }

    fn register(&mut self, number: u8) -> Option<&mut Register> {
        match number {
            FP => Some(&mut self.fp),
            LR => Some(&mut self.lr),
            _ => None,
        }
    }
}

impl Register {
    /// `is_live` says that the place still holds what it did when the path began.
    fn load(&mut self, from: Option<Place>, is_live: bool) {
        self.value = match (from, self.saved) {
            (Some(from), Some((place, value))) if from == place => value,
            // The path has saved the caller's value elsewhere, so it has lost track of `sp`.
            (_, Some((_, Value::Unchanged))) if self.value == Value::Lost => Value::Lost,
            (Some(from), _) if is_live => Value::LoadedFrom(from),
            _ => Value::Lost,
        };
    }

    /// A register that has become scratch may be spilled too, which says nothing.
    fn store(&mut self, to: Option<Place>) {
        let is_worth_keeping = matches!(self.value, Value::Unchanged | Value::LoadedFrom(_));
        if let Some(to) = to.filter(|&to| is_worth_keeping || self.saved.is_none_or(|(place, _)| place == to)) {
            self.saved = Some((to, self.value));
        }
    }
}
