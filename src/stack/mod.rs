//! Walks stacks without frame pointers, locks or allocation.
//!
//! Each frame is unwound by a [`rule`] from a shared table, derived from `.eh_frame` on a miss ([`cfi`]); the few that
//! no rule expresses go a slower way, as does code that has no tables. A [`Walker`] remembers its last walk, and stops
//! as soon as it meets frames that it can prove are still there. What depends on the CPU is in [`arch`].

mod anchors;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod callers;
mod candidates;
mod cfi;
mod depth;
mod extent;
mod findings;
mod indirect;
pub(crate) mod modules;
mod own;
mod recall;
mod remote;
mod rule;
mod side_stack;
mod step;
mod walker;

use std::sync::OnceLock;

pub(crate) use callers::{for_each_caller, function_around};
#[cfg(feature = "tracing")]
pub(crate) use depth::NEAR;
pub(crate) use extent::Extent;
pub(crate) use own::{Bounds, OwnStack};
pub(crate) use recall::Recall;
pub(crate) use remote::RemoteStack;
pub(crate) use side_stack::SideStack;
pub(crate) use walker::{Frame, Walker};

use crate::buffer::wire::Cut;
use crate::os::cpu::Registers;
use crate::os::elf::Image;
use crate::os::loader;

/// A frame pointer that is not known. No real one is odd.
pub(crate) const UNKNOWN_FP: u64 = 1;

/// Gets ready to walk. Returns warnings about what the C library puts out of reach. Not for the recording path.
pub(crate) fn prepare() -> Vec<&'static str> {
    static SEES_LATE_CODE: OnceLock<bool> = OnceLock::new();
    let sees_late_code = *SEES_LATE_CODE.get_or_init(|| {
        loader::pin_ourselves();
        modules::add_permanent();
        loader::prepare()
    });
    let mut warnings = Vec::new();
    // A static musl program cannot load any.
    if !sees_late_code && !cfg!(all(target_env = "musl", target_feature = "crt-static")) {
        warnings.push("stacks end in libraries loaded with dlopen: this C library lacks _dl_find_object");
    }
    if cfg!(target_env = "musl") {
        warnings.push(arch::WITH_MUSL);
    }
    warnings
}

/// A module's unwind tables, and the addresses that they are loaded at.
pub(crate) struct Tables<'a> {
    pub(crate) header: &'a [u8],
    pub(crate) header_address: u64,
    pub(crate) frames: &'a [u8],
    pub(crate) frames_address: u64,
}

impl Tables<'_> {
    /// # Safety
    /// The image must stay loaded while the result is in use.
    pub(crate) unsafe fn in_place(image: &Image) -> Option<Self> {
        if image.eh_frame.is_empty() {
            return None;
        }
        // SAFETY: both ranges lie in loaded, constant segments.
        let [header, frames] = [&image.eh_frame_hdr, &image.eh_frame].map(|range| unsafe {
            std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
        });
        Some(Self { header, header_address: image.eh_frame_hdr.start, frames, frames_address: image.eh_frame.start })
    }
}

/// How a walk gets at memory: directly on the thread itself, through the kernel from another.
pub(crate) trait Memory {
    /// Otherwise a walk starts with only `pc` and `sp`, and may map memory.
    const KNOWS_REGISTERS: bool = true;

    /// Whether the stack is the running thread's, so that no module on it can be unloaded during the walk.
    const IS_OWN: bool = false;

    /// Steps from a frame whose rule needs a register that is not known.
    fn step_with_lost_registers(&mut self, _at: Registers, _rule: rule::Rule) -> Result<Option<Registers>, Cut> {
        Err(Cut::NoFramePointer)
    }

    /// A word of the stack, if it can be read.
    fn word(&mut self, address: u64) -> Option<u64>;

    /// Whether `address` lies on the thread's own stack, so that all from there up stays readable.
    fn is_on_own_stack(&self, address: u64) -> bool;

    /// Like [`word`](Self::word), but faster.
    ///
    /// # Safety
    /// [`is_on_own_stack`](Self::is_on_own_stack) must have been true on this thread of `address`, or of one
    /// below it and one above.
    unsafe fn own_word(&self, address: u64) -> u64;

    /// Copies from a module whose code is on the stack, or from what the loader keeps about it.
    fn copy(&mut self, address: u64, out: &mut [u8]) -> bool;

    /// Copies from a page that the stack says is code, and that need not be a module's. Fails if it cannot be read.
    fn copy_code(&mut self, address: u64, out: &mut [u8]) -> bool;

    /// Copies from a page that may hold anything, and that another thread may unmap meanwhile. Returns whether it could
    /// be read, or `None` if there is no safe way to try.
    #[cfg(target_arch = "x86_64")]
    fn peek(&mut self, address: u64, out: &mut [u8]) -> Option<bool>;

    /// Whether the walk starts from the registers that a signal has saved.
    fn is_interrupted(&self) -> bool {
        false
    }

    /// Runs `work` where it has plenty of stack, or not at all if there is no such place.
    fn with_room(&mut self, work: &mut dyn FnMut(&mut Self));

    /// The unwind tables of such a module.
    fn tables(&mut self, module: &modules::Placed) -> Option<Tables<'_>>;
}
