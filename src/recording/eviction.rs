//! Takes old chunks from idle writers, which would otherwise pin them, and with enough threads the whole buffer.
//!
//! # Protocol
//!
//! One evictor at a time; others go on without waiting. It sets `ASKED` in the leases of lanes with old chunks, and
//! makes every thread pass a barrier. A lane that is not held after that will see the flag before it next writes, and
//! swap it away. So if the evictor can still change `ASKED` to `TAKEN`, the writer has not come back, and will forget
//! the chunk when it does.

use super::session::Session;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::thread::{lease, registry};

/// Makes room for a caller that has found no free cell. If the limit on cells is not the reason, it evicts idle writers
/// to free a block, and runs `retry`.
#[cold]
pub(super) fn evict_for_cell<R>(session: &Session, essential: bool, retry: impl FnOnce() -> Option<R>) -> Option<R> {
    if !session.pool.may_allocate_cell(essential) {
        return None;
    }
    evict_idle_writers(session);
    retry()
}

#[cold]
pub(crate) fn evict_idle_writers(session: &Session) {
    if session.is_evicting.swap(true, Acquire) {
        return;
    }
    let pool = &session.pool;
    let lanes =
        || registry::slots().iter().flat_map(|slot| slot.lanes.iter().enumerate().map(move |lane| (slot, lane)));
    let has_chunk = |lease: u32| lease & (!lease::FLAGS | lease::TAKEN) == session.id;

    let mut is_any_asked = false;
    for (_, (_, lane)) in lanes() {
        if lane.cursor.held_chunk().is_some() && lane.cursor.age(pool) >= pool.eviction_age() {
            let ask = |lease: u32| has_chunk(lease).then_some(lease | lease::ASKED);
            is_any_asked |= lane.lease.fetch_update(AcqRel, Relaxed, ask).is_ok();
        }
    }
    if is_any_asked && session.barrier() {
        for (slot, (index, lane)) in lanes() {
            let asked = lane.lease.load(Acquire);
            if has_chunk(asked)
                && asked & lease::ASKED != 0
                && !slot.held.has_lane(index)
                && let Some((offset, newest)) = lane.cursor.held_chunk()
                && lane.lease.compare_exchange(asked, asked | lease::TAKEN, AcqRel, Relaxed).is_ok()
            {
                pool.release_chunk(offset, newest);
            }
        }
    }
    session.is_evicting.store(false, Release);
}
