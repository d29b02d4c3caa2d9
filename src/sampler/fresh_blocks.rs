//! Takes the page faults of the buffer's first lap ahead of the writers, which would otherwise stall for each block.

use crate::buffer::Pool;

pub(super) struct FreshBlocks {
    /// The most blocks that are made resident before they are needed.
    most_ahead: u64,
    /// The ring's position in the last round.
    position: u64,
}

impl FreshBlocks {
    /// The fastest writer fills 128 blocks in some 10 ms. A frugal sampler would pay for those with its samples.
    pub(super) fn new(is_frugal: bool) -> Self {
        Self { most_ahead: if is_frugal { 2 } else { 128 }, position: 0 }
    }

    /// Makes twice as many blocks ready as the writers have taken since the last round, so an idle program pays
    /// nothing.
    pub(super) fn stay_ahead(&mut self, pool: &Pool) {
        let position = pool.ring_position();
        let taken = position.saturating_sub(std::mem::replace(&mut self.position, position));
        pool.populate_ahead((2 * taken).min(self.most_ahead) as usize);
    }
}
