//! A thread's view of the stack that it is running on, which may be its own, a signal stack or a coroutine's.
//!
//! Only memory known to be readable is read. The thread's own stack is probed once, page by page, down from its top.
//! Any other may be unmapped between walks, so each walk probes the pages that it touches.

use super::modules::Placed;
use super::{Memory, SideStack, Tables};
use crate::os::memory::{PAGE, is_readable};
use crate::os::{cpu, signal, thread};

const PAGE_MASK: u64 = !(PAGE as u64 - 1);

/// A stack pointer further below what is known of the stack is taken to be on another.
const MAX_STEP: u64 = 64 << 20;

/// What is known of a thread's own stack. All zeros: nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds {
    /// `low..high` is readable while the thread lives.
    low: u64,
    high: u64,
    /// A page below `low` that is not.
    gap: u64,
}

impl Bounds {
    #[inline]
    fn extend_to(&mut self, sp: u64) {
        if self.high == 0 || (sp < self.low && sp > self.gap) {
            self.probe(sp);
        }
    }

    #[cold]
    fn probe(&mut self, sp: u64) {
        if self.high == 0 {
            self.high = thread::stack_top();
            self.low = self.high & PAGE_MASK;
        }
        let page = sp & PAGE_MASK;
        if page < self.low && self.low - page <= MAX_STEP {
            match (page..self.low).step_by(PAGE).find(|&page| !is_readable(page)) {
                None => self.low = page,
                Some(gap) => self.gap = gap | !PAGE_MASK,
            }
        }
    }
}

pub(crate) struct OwnStack<'a> {
    bounds: &'a mut Bounds,
    /// The page of another stack that was probed last.
    page: u64,
    /// Pages of code that this walk has probed.
    code_pages: [u64; 4],
    is_interrupted: bool,
    /// Whether the walk runs on a stack that is known to be large enough for reading unwind tables.
    has_room: bool,
}

impl<'a> OwnStack<'a> {
    /// # Safety
    /// `bounds` must be this thread's.
    #[inline]
    pub(crate) unsafe fn new(bounds: &'a mut Bounds, sp: u64, has_room: bool) -> Self {
        bounds.extend_to(sp);
        Self { bounds, page: 1, code_pages: [1; _], is_interrupted: false, has_room }
    }

    /// Says whether the walk starts from the registers that a signal has saved.
    #[inline]
    pub(crate) fn set_interrupted(&mut self, is_interrupted: bool) {
        self.is_interrupted = is_interrupted;
    }

    #[cold]
    fn probe(&mut self, address: u64) -> Option<()> {
        // A walk that began on a signal stack finds the thread's own one here.
        self.bounds.extend_to(address);
        is_readable(address).then(|| self.page = address & PAGE_MASK)
    }
}

impl Memory for OwnStack<'_> {
    const IS_OWN: bool = true;

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if !self.is_on_own_stack(address) && address & PAGE_MASK != self.page {
            self.probe(address)?;
        }
        // SAFETY: aligned, and on a readable page.
        Some(unsafe { self.own_word(address) })
    }

    #[inline(always)]
    fn is_on_own_stack(&self, address: u64) -> bool {
        (self.bounds.low..self.bounds.high).contains(&address)
    }

    #[inline(always)]
    unsafe fn own_word(&self, address: u64) -> u64 {
        // SAFETY: the caller vouches for the address.
        unsafe { cpu::load(address) }
    }

    fn copy(&mut self, address: u64, out: &mut [u8]) -> bool {
        // SAFETY: a module cannot be unloaded while its code is on the running thread's stack.
        unsafe { out.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, out.len()) };
        true
    }

    fn copy_code(&mut self, address: u64, out: &mut [u8]) -> bool {
        let page = address & PAGE_MASK;
        if address - page + out.len() as u64 > PAGE as u64 {
            return false;
        }
        if !self.code_pages.contains(&page) {
            // The probe would take a null pointer for an argument that is left out.
            if !is_readable(page | 8) {
                return false;
            }
            self.code_pages.rotate_right(1);
            self.code_pages[0] = page;
        }
        // SAFETY: the bytes lie on one readable page, and code is not unmapped while a thread is to return to it.
        unsafe { crate::os::memory::copy_racy(address as *const u8, out) };
        true
    }

    #[cfg(target_arch = "x86_64")]
    fn peek(&mut self, address: u64, out: &mut [u8]) -> Option<bool> {
        use crate::os::memory::MemoryReader;
        use crate::os::sandbox;

        if !is_readable(address & PAGE_MASK | 8) {
            return Some(false);
        }
        let may_ask_kernel = sandbox::allows(libc::SYS_process_vm_readv) && !sandbox::has_late_filter();
        (may_ask_kernel && MemoryReader::new(false).read(address, out) == out.len()).then_some(true)
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    fn with_room(&mut self, work: &mut dyn FnMut(&mut Self)) {
        if self.has_room {
            return work(self);
        }
        // Signals are blocked first, so that no handler can keep the stack from others, or leave without returning it.
        let _blocked = signal::Blocked::all();
        let Some(mut stack) = SideStack::take() else { return };
        self.has_room = true;
        // SAFETY: signals are blocked.
        unsafe { stack.run(&mut || work(self)) };
        self.has_room = false;
    }

    fn tables(&mut self, module: &Placed) -> Option<Tables<'_>> {
        // SAFETY: as for `copy`.
        unsafe { Tables::in_place(&module.image) }
    }
}
