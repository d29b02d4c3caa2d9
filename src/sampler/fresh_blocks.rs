//! Takes the page faults of the buffer's first lap ahead of the writers, which would otherwise stall for each block.

use crate::buffer::Pool;

/// The most blocks that are made resident before they are needed. The fastest writer fills them in some 10 ms.
const MOST_AHEAD: u64 = 128;

#[derive(Default)]
pub(super) struct FreshBlocks {
    /// The ring's position in the last round.
    position: u64,
}

impl FreshBlocks {
    /// Makes twice as many blocks ready as the writers have taken since the last round, so an idle program pays nothing.
    pub(super) fn stay_ahead(&mut self, pool: &Pool) {
        let position = pool.ring_position();
        let taken = position.saturating_sub(std::mem::replace(&mut self.position, position));
        pool.populate_ahead((2 * taken).min(MOST_AHEAD) as usize);
    }
}
