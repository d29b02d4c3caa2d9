//! What one path through the code has done to `rsp` and `rbp`. Places on the stack count from `rsp` at its start.

use super::finding::Finding;
use crate::stack::arch::instruction::{Effect, RBP};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sp {
    At(i64),
    /// This far from the `rbp` that the path began with.
    FromFp(i64),
    Lost,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fp {
    Unchanged,
    /// Loaded from this place, which the path has not saved it in.
    LoadedFrom(i64),
    /// Points to this place, in which the path has saved it.
    Linked(i64),
    /// Points to this place, in which the path has saved nothing.
    PointsTo(i64),
    /// Popped from where it pointed to when the path began.
    Unlinked,
    /// Loaded from there, as in V8's epilogues, but also in a loop over a linked list.
    Followed,
    Lost,
}

#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) pc: u64,
    pub(super) sp: Sp,
    pub(super) fp: Fp,
    /// Where the path has saved `rbp`, and what that was.
    saved_fp: Option<(i64, Fp)>,
    /// What lies below this place has been popped.
    highest_sp: i64,
    /// The register that the highest word has been popped into.
    popped_into: Option<u8>,
    /// The last word of the stack that has been pushed again: its old and its new place. V8 moves the return address
    /// so, to put arguments above it.
    moved: Option<(i64, i64)>,
    /// The highest `rsp` at a call; the lowest number if it is not known.
    highest_call: Option<i64>,
}

impl Path {
    pub(super) fn new(pc: u64, follows_call: bool) -> Self {
        Self {
            pc,
            sp: Sp::At(0),
            fp: Fp::Unchanged,
            saved_fp: None,
            highest_sp: 0,
            popped_into: None,
            moved: None,
            highest_call: follows_call.then_some(0),
        }
    }

    pub(super) fn has_called(&self) -> bool {
        self.highest_call.is_some()
    }

    /// Whether the path has left the stack as it found it, and has taken nothing off it meanwhile.
    pub(super) fn is_balanced(&self) -> bool {
        self.sp == Sp::At(0) && self.highest_sp == 0 && self.fp == Fp::Unchanged
    }

    /// Whether the path has taken something off the stack, which may be the return address.
    pub(super) fn has_popped(&self) -> bool {
        self.highest_sp > 0
    }

    /// Applies an instruction's effect on the two registers.
    pub(super) fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Call(_) => self.highest_call = self.highest_call.max(Some(self.place(0).unwrap_or(i64::MIN))),
            Effect::Push(register) => {
                self.add_to_sp(-8);
                if register == Some(RBP) {
                    self.store_fp(0);
                } else if register.is_some() && register == self.popped_into {
                    self.moved = self.place(0).map(|to| (self.highest_sp - 8, to));
                }
            }
            Effect::PushFromStack(offset) => {
                self.moved = self.place(offset).filter(|&from| from >= self.highest_sp).zip(self.place(-8));
                self.add_to_sp(-8);
            }
            Effect::Pop(register) => self.pop(register),
            Effect::AddToSp(amount) => self.add_to_sp(amount),
            Effect::SpFromFp(offset) => self.set_sp_from_fp(offset),
            Effect::OverwriteSp => self.sp = Sp::Lost,
            Effect::Leave => {
                self.set_sp_from_fp(0);
                self.pop(RBP);
            }
            Effect::FpFromSp(offset) => {
                self.fp = match (self.place(offset), self.saved_fp) {
                    (Some(place), Some((saved_at, _))) if place == saved_at => Fp::Linked(place),
                    (Some(place), None) if self.fp == Fp::Unchanged => Fp::PointsTo(place),
                    _ => Fp::Lost,
                };
            }
            Effect::StoreFp(offset) => self.store_fp(offset),
            Effect::LoadFp(offset) => self.load_fp(offset),
            Effect::FollowFp if self.fp == Fp::Unchanged => self.fp = Fp::Followed,
            Effect::FollowFp | Effect::OverwriteFp => self.fp = Fp::Lost,
            Effect::Jump(_) | Effect::Branch(_) | Effect::IndirectJump | Effect::Return => {}
            Effect::Trap | Effect::Other => {}
        }
    }

    /// What it means if the path now returns.
    pub(super) fn finding_at_return(&self) -> Option<Finding> {
        self.finding(self.place(0)?, self.fp)
    }

    /// What it means that the path has just pointed `rbp` into the stack. In a prologue, the return address lies above.
    pub(super) fn finding_at_prologue(&self) -> Option<Finding> {
        match (self.fp, self.saved_fp) {
            (Fp::Linked(place), Some((_, fp))) => self.finding(place + 8, fp),
            (Fp::PointsTo(place), _) if !self.has_called() && place >= self.highest_sp => {
                Some(Finding::SetsUpFrame { offset: u32::try_from(place + 8).ok()? })
            }
            _ => None,
        }
    }

    /// For a path from a function's entry: what it means that it has come this far.
    pub(super) fn finding_since_entry(&self) -> Option<Finding> {
        // A callee may have popped arguments, unless the stack was as deep as now at each call.
        let sp = self.place(0).filter(|&sp| self.highest_call.is_none_or(|call| call == sp));
        let depth = sp.and_then(|sp| u32::try_from(-8 - sp).ok());
        (self.fp == Fp::Linked(-8)).then_some(Finding::Entered { depth })
    }

    /// Whether the return address cannot lie at `rsp`, as a call was made from there or above. The path has then run
    /// past a call that never returns, into another function.
    pub(super) fn has_overrun(&self) -> bool {
        let place = if let Fp::Linked(place) = self.fp { Some(place + 8) } else { self.place(0) };
        place.is_some() && place <= self.highest_call
    }

    /// `place` is where the path will find its return address, and `fp` is the caller's.
    fn finding(&self, place: i64, fp: Fp) -> Option<Finding> {
        let return_address = match self.moved {
            Some((from, to)) if to == place => from,
            _ if place >= self.highest_sp => place,
            // The path has put it there, from a register.
            _ => return None,
        };
        if Some(return_address) <= self.highest_call {
            return None;
        }
        let offset = u32::try_from(return_address).ok()?;
        let saved_fp = match fp {
            Fp::Unchanged => 0,
            Fp::LoadedFrom(place) if place < return_address => u16::try_from(return_address - place).ok()?,
            _ => return None,
        };
        if !self.has_called() {
            return Some(Finding::Returns { offset, saved_fp });
        }
        (saved_fp == 8).then_some(Finding::ReturnsAfterCall { offset })
    }

    fn place(&self, offset: i64) -> Option<i64> {
        if let Sp::At(sp) = self.sp { Some(sp + offset) } else { None }
    }

    fn pop(&mut self, register: u8) {
        if register == RBP {
            self.load_fp(0);
        }
        let is_highest = self.sp == Sp::At(self.highest_sp);
        self.add_to_sp(8);
        if is_highest {
            self.popped_into = Some(register);
        }
    }

    fn add_to_sp(&mut self, amount: i64) {
        match &mut self.sp {
            Sp::At(sp) => {
                *sp += amount;
                if *sp > self.highest_sp {
                    (self.highest_sp, self.popped_into, self.moved) = (*sp, None, None);
                }
                self.saved_fp.take_if(|(place, _)| *place < *sp);
            }
            Sp::FromFp(offset) => *offset += amount,
            Sp::Lost => {}
        }
    }

    fn set_sp_from_fp(&mut self, offset: i64) {
        self.sp = match self.fp {
            Fp::Unchanged => Sp::FromFp(offset),
            Fp::Linked(place) | Fp::PointsTo(place) => Sp::At(place + offset),
            Fp::LoadedFrom(_) | Fp::Unlinked | Fp::Followed | Fp::Lost => Sp::Lost,
        };
    }

    fn store_fp(&mut self, offset: i64) {
        self.saved_fp = self.saved_fp.or(self.place(offset).map(|place| (place, self.fp)));
    }

    fn load_fp(&mut self, offset: i64) {
        self.fp = match (self.place(offset), self.saved_fp) {
            (Some(place), Some((saved_at, fp))) if place == saved_at => fp,
            (Some(place), _) if place >= self.highest_sp => Fp::LoadedFrom(place),
            _ if self.sp == Sp::FromFp(-offset) => Fp::Unlinked,
            _ => Fp::Lost,
        };
    }
}
