//! Puts a function of the program back on a blocked thread's stack, if it has left that with a tail call.
//!
//! A function that ends in a call such as `thread::sleep` is the very one that a reader looks for. Its caller's call
//! instruction still names it. Only the innermost of the program's calls is checked, as the stacks of running and of blocked
//! threads must agree on their outer frames.

use rustc_hash::FxHashMap;

use super::integration_frames::{STANDARD, is_in};
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::profile::timeline::{Frame, FrameId, FrameKind, StackId, Stacks, Symbol};
use crate::symbols::Lookup;

/// The program is the first library.
const PROGRAM: u32 = 0;

/// For an address in the program that calls one of the program's functions, a frame at the start of that.
#[derive(Default)]
pub(super) struct Callees(FxHashMap<u32, FrameId>);

impl Callees {
    pub(super) fn add(
        &mut self,
        address: u32,
        symbols: &dyn Lookup,
        stacks: &mut Stacks,
        budget: &Budget,
    ) -> Result<(), OutOfMemory> {
        let is_programs = |name: &str| name.contains("::") && !name.starts_with("__") && !is_in(&STANDARD, name);
        let Some(callee) = symbols.function_called_at(address).filter(|it| is_programs(&it.name)) else {
            return Ok(());
        };
        let symbol = Some(Symbol { address: callee.address, size: callee.size, name: &*callee.name });
        let frame =
            Frame { place: Some((PROGRAM, callee.address)), symbol, ..Frame::named(FrameKind::Code, &*callee.name) };
        budget.reserve_entry(&mut self.0)?;
        self.0.insert(address, stacks.add_frame(frame));
        Ok(())
    }

    pub(super) fn restore(&self, stacks: &mut Stacks, stack: StackId) -> StackId {
        let Some((caller, missing)) = self.find_missing(stacks, stack) else { return stack };
        let inner = Vec::from_iter(stacks.ancestry(stack).take_while(|&it| it != caller).map(|it| stacks.leaf_id(it)));
        [missing]
            .into_iter()
            .chain(inner.into_iter().rev())
            .fold(caller, |stack, frame| stacks.add_stack(Some(stack), frame))
    }

    /// The part of `stack` that has called a function which is not on it, and a frame for that function.
    fn find_missing(&self, stacks: &Stacks, stack: StackId) -> Option<(StackId, FrameId)> {
        let start_of =
            |frame: &Frame<&str>| frame.place.zip(frame.symbol).map(|((library, _), it)| (library, it.address));
        let is_programs =
            |frame: &Frame<&str>| frame.place.is_some_and(|it| it.0 == PROGRAM) && !is_in(&STANDARD, frame.function);
        // Only these are on the machine's stack. The others are labels, or inlined into them.
        let mut real =
            stacks.ancestry(stack).filter(|&it| stacks.leaf(it).place.is_some() && stacks.leaf(it).inline_depth == 0);
        let callee = real.by_ref().take_while(|&it| !is_programs(&stacks.leaf(it))).last()?;
        let caller = stacks.caller(callee)?;
        let (PROGRAM, address) = stacks.leaf(caller).place? else { return None };
        let called = *self.0.get(&address)?;
        (start_of(&stacks.frame(called)) != start_of(&stacks.leaf(callee))).then_some((caller, called))
    }
}
