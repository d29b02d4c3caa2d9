#!/usr/bin/env bash
# Shows that the models bite: weakens one ordering or check at a time, in a copy of the source, and expects a failure.
set -euo pipefail
cd "$(dirname "$0")/../.."
copy=$PWD/target/weakened
mkdir -p "$copy"
git ls-files -z | tar --create --null --files-from=- | tar --extract --directory="$copy"
cd "$copy"

survivors=0
# weaken FILE SED_COMMAND MODELS
weaken() {
    cp "src/$1" original
    sed --in-place "$2" "src/$1"
    ! cmp --silent original "src/$1" || { echo "no longer applies: $1 $2" && exit 2; }
    cargo test --quiet --test models --no-run 2>log || { cat log && exit 2; }
    if cargo test --quiet --test models -- "$3" >log 2>&1; then
        echo "SURVIVED  $1  $2"
        survivors=$((survivors + 1))
    else
        echo "caught    $1  $2"
    fi
    cp original "src/$1"
}

relaxed=std::sync::atomic::Ordering::Relaxed
weaken buffer/cursor.rs "s/store(commit, Release)/store(commit, $relaxed)/" a_snapshot_sees_whole
weaken buffer/pool.rs '/^ *fence(Release);/d' a_snapshot_never_mixes
weaken buffer/pool.rs "s/fetch_sub(pins as u64, Release)/fetch_sub(pins as u64, $relaxed)/" no_block_is_reused_twice
weaken buffer/copy/mod.rs '/^ *fence(Acquire);/d' a_snapshot_never_mixes
weaken buffer/cells.rs '/^ *fence(Release);/d' a_replaced_field
weaken buffer/cells.rs '/wrapping_add(REUSE)/d' nor_when_both_begin_in_one_tick
weaken recording/open_spans.rs '/gone\.$/{n;/fence(Release)/d}' a_reused_cell
weaken buffer/free_cells.rs 's/(old | self.index_mask()).wrapping_add(1) |/old \& !self.index_mask() |/' a_free_cell
weaken buffer/free_cells.rs "s/fetch_update(Release,/fetch_update($relaxed,/" a_free_cell
weaken buffer/copy/blobs.rs 's/taker.is_current(self.source)/taker.first != 0/' a_cell_that_leaves
weaken recording/eviction.rs 's/ && session.barrier()//' an_idle_writers_chunk
weaken recording/session.rs 's/let is_sure = self.0.barrier()/let is_sure = true/' stop_never_unmaps
weaken recording/session.rs '/^    fence(SeqCst);/d' nor_without_membarrier
weaken recording/session.rs '/lease.fetch_or(lease::SLOW, Release)/d' stop_never_unmaps
weaken recording/entry.rs 's/if session::active() != session.id {/if false {/' a_pause_holds
weaken recording/session.rs 's/self.is_fenced() || barrier::everywhere()/true/' nor_as_the_fences
weaken sync/held.rs '/^ *compiler_fence(SeqCst);/d' stop_never_unmaps
weaken sync/held.rs "s/!bit, Release)/!bit, $relaxed)/" stop_finds_a_deferred
weaken thread/registry.rs 's/ || self.has_ended(slot)/ || true/' a_slot_is_not_reused
weaken thread/registry.rs "s/word.fetch_and(!bit, Acquire) & bit != 0/word.fetch_and(!bit, Acquire) < u64::MAX/" a_vacant_slot
weaken thread/slot.rs 's/serial << 2 |/self.serial() << 2 |/g' the_sampler_retires
weaken event/task/relay.rs "s/fetch_sub(self.tag.weight(), AcqRel)/fetch_sub(self.tag.weight(), $relaxed)/" wakers::
weaken event/task/relay.rs "s/fetch_or(ABANDONED, AcqRel)/fetch_or(ABANDONED, $relaxed)/" a_relay_is_freed_once
weaken event/task/relay.rs "s/weight(), 0, AcqRel, Relaxed)/weight(), 0, $relaxed, Relaxed)/" a_relay_is_freed_once
weaken event/task/relay.rs 's/hold.wakes(runtime).then_some(hold)/Some(hold)/' a_relay_is_never_held
weaken event/task/mailbox.rs "s/store(FULL, Release)/store(FULL, $relaxed)/" a_wake_is_read_whole
exit $((survivors > 0))
