//! A stack that is written by hand, and the frames that are truly on it.

use std::cell::Cell;
use std::mem::offset_of;

use super::functions::Function::{self, *};

/// Words at each end of an area that no frame uses.
const MARGIN: usize = 64;
/// Eight `int3` instructions.
const TRAPS: u64 = 0xcccc_cccc_cccc_cccc;

#[derive(Clone, Copy)]
pub struct Frame {
    pub function: Function,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// Whether it has taken more than its prologue says.
    pub has_grown: bool,
}

pub struct Stack<'a> {
    /// Part of the thread's own stack, and another stack.
    areas: [&'a [Cell<u64>]; 2],
    /// From the root.
    pub frames: Vec<Frame>,
    /// The index of the outermost frame whose words have been overwritten.
    damaged: Option<usize>,
}

impl<'a> Stack<'a> {
    pub fn new(areas: [&'a [Cell<u64>]; 2], area: usize) -> Self {
        // A word that points into an area may be taken for a return address, and the area read as code. Traps end that
        // search before it gets to the memory beyond, which changes from one walk to the next.
        for area in areas {
            area[area.len() - 2..].iter().for_each(|word| word.set(TRAPS));
        }
        let mut stack = Self { areas, frames: Vec::new(), damaged: None };
        let sp = stack.top(area);
        stack.frames.push(Frame { function: Root, pc: Root.call(false), sp, fp: 0, has_grown: false });
        stack
    }

    fn top(&self, area: usize) -> u64 {
        (self.areas[area].as_ptr_range().end as u64 - 8 * MARGIN as u64) & !15
    }

    /// The area that holds `address`, and how many words lie below it there.
    fn place(&self, address: u64) -> Option<(usize, usize)> {
        let index = |area: usize| (address.wrapping_sub(self.areas[area].as_ptr() as u64) / 8) as usize;
        (0..2).map(|area| (area, index(area))).find(|&(area, index)| index < self.areas[area].len())
    }

    pub fn holds(&self, address: u64) -> bool {
        self.place(address).is_some()
    }

    pub fn leaf(&self) -> Frame {
        self.frames[self.frames.len() - 1]
    }

    pub fn is_sound(&self) -> bool {
        self.damaged.is_none()
    }

    fn store(&self, address: u64, word: u64) {
        let (area, index) = self.place(address).unwrap();
        self.areas[area][index].set(word);
    }

    /// Overwrites a word, if there is one at `address`.
    pub fn scribble(&mut self, address: u64, word: u64) {
        let Some((area, _)) = self.place(address) else { return };
        self.store(address, word);
        let is_below = |frame: &Frame| self.place(frame.sp).unwrap().0 == area && frame.sp <= address;
        self.damaged = self.frames.iter().position(is_below).into_iter().chain(self.damaged).min();
    }

    /// The words of frames that have returned stay where they are.
    pub fn unwind(&mut self, count: usize) {
        self.frames.truncate(self.frames.len().saturating_sub(count).max(1));
        self.damaged.take_if(|frame| *frame >= self.frames.len());
    }

    pub fn move_to(&mut self, is_second_call: bool) {
        let leaf = self.frames.last_mut().unwrap();
        leaf.pc = leaf.function.call(is_second_call);
    }

    /// `extra` bytes, a multiple of 16, go to a frame whose size can vary. If there are any, a function that can
    /// change stacks does so.
    pub fn call(&mut self, function: Function, extra: u64) {
        let caller = self.leaf();
        let Some((area, _)) = self.place(caller.sp).filter(|(_, below)| *below > 2 * MARGIN) else { return };
        let (mut cfa, mut fp) = (caller.sp, caller.fp);
        let may_leave = extra != 0 && self.frames.iter().all(|frame| self.place(frame.sp).unwrap().0 == area);
        let other_stack = may_leave.then(|| self.top(1 - area));
        if function != Signal {
            self.store(cfa - 8, caller.pc + 1);
        }
        let sp = match function {
            Leaf => cfa - 8,
            Root | Plain | General | Unknown => cfa - 32,
            SavesFp => {
                self.store(cfa - 16, std::mem::replace(&mut fp, extra));
                cfa - 32
            }
            UsesFp | Untabled => {
                self.store(cfa - 16, std::mem::replace(&mut fp, cfa - 16));
                fp - 16 - extra
            }
            Realigned => {
                fp = (cfa - 16 - extra) & !15;
                self.store(fp, caller.fp);
                self.store(fp - 8, cfa);
                fp - 16
            }
            Indirect => {
                self.store(cfa - 32 - extra, cfa - 8);
                cfa - 32 - extra
            }
            Switch => {
                self.store(cfa - 16, std::mem::replace(&mut fp, cfa - 16));
                other_stack.unwrap_or(fp - 32)
            }
            Coroutine => {
                self.store(cfa - 16, caller.pc + 1);
                self.store(cfa - 24, caller.fp);
                fp = other_stack.unwrap_or((cfa - 32) & !15);
                self.store(fp, cfa - 24);
                fp - extra
            }
            Signal => {
                cfa = other_stack.unwrap_or(cfa);
                for (register, word) in [(libc::REG_RIP, caller.pc), (libc::REG_RSP, caller.sp), (libc::REG_RBP, fp)] {
                    let offset = offset_of!(libc::ucontext_t, uc_mcontext) + 8 * register as usize;
                    self.store(cfa - 256 + offset as u64, word);
                }
                cfa - 256
            }
        };
        self.frames.push(Frame { function, pc: function.call(false), sp, fp, has_grown: extra != 0 });
    }
}
