//! Chunks: handing out, publication, reuse and eviction.

use std::sync::Arc;

use crate::buffer::copy::{Contents, Source};
use crate::buffer::layout::{State, Word, entry};
use crate::buffer::wire::{Identity, kind};
use crate::buffer::{Cursor, Pool};
use crate::event;
use crate::machine::explore;
use crate::machine::threads::spawn;
use crate::profile::records::Chunk;
use crate::sync::MAIN_LANE;
use crate::sync::atomic::Ordering::Relaxed;
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        no_chunk_is_dealt_twice,
        no_block_is_reused_twice,
        a_snapshot_sees_whole_events_in_order,
        a_snapshot_never_mixes_a_blocks_generations,
        an_idle_writers_chunk_is_taken_or_kept,
    ]
}

/// Writes a chunk with one record for each number. The number is its thread's id, and the record's site.
fn write_chunks(pool: &Pool, numbers: impl IntoIterator<Item = u32>) -> u64 {
    let mut written = 0;
    for number in numbers {
        // SAFETY: zeros are a cursor, and its chunk is ours.
        unsafe {
            let cursor: Cursor = std::mem::zeroed();
            if cursor.advance(pool, &Identity::new(0, number, 0, &[]), 1, 8, 0).is_some() {
                cursor.push(number << 8 | u32::from(kind::MARKER), 1, None).unwrap();
                written += 1;
            }
            cursor.release(pool);
        }
    }
    written
}

/// The numbers that [`write_chunks`] has written, and how many more are lost.
fn read_chunks(pool: &Pool) -> (Vec<u32>, u64) {
    let contents = Contents::of(pool).unwrap();
    assert_eq!(contents.damaged, 0);
    let mut numbers = Vec::new();
    for mut chunk in contents.chunks().map(|bytes| Chunk::open(bytes).unwrap()) {
        let sites: Vec<u32> = chunk.by_ref().map(|record| record.site).collect();
        assert!(chunk.is_finished() && (sites.is_empty() || sites == [chunk.thread.tid]), "a torn chunk: {sites:?}");
        numbers.extend(sites);
    }
    numbers.sort_unstable();
    (numbers, contents.overwritten_events)
}

fn no_chunk_is_dealt_twice() {
    explore(2, || {
        let pool = Arc::new(pool(512, 4));
        let other = spawn({
            let pool = pool.clone();
            move || write_chunks(&pool, [1, 2])
        });
        assert_eq!(write_chunks(&pool, [3]) + other.join(), 3);
        assert_eq!(read_chunks(&pool), (vec![1, 2, 3], 0));
    });
}

fn no_block_is_reused_twice() {
    explore(1, || {
        let pool = Arc::new(pool(256, 2));
        write_chunks(&pool, [1]);
        let other = spawn({
            let pool = pool.clone();
            move || write_chunks(&pool, [2])
        });
        let written = 1 + write_chunks(&pool, [3, 4]) + other.join();
        let (kept, lost) = read_chunks(&pool);
        assert_eq!(kept.len() as u64 + lost, written, "{kept:?} and {lost} lost");
    });
}

fn a_snapshot_sees_whole_events_in_order() {
    explore(2, || {
        let open = start(pool(256, 4));
        event::bare_marker(&BARE);
        let session = open.session().clone();
        let reader = spawn(move || numbers(&snapshot(&session)));
        // The first one publishes its call site.
        numbered(1);
        numbered(2);
        assert!([1, 2].starts_with(&reader.join()));
    });
}

fn a_snapshot_never_mixes_a_blocks_generations() {
    explore(1, || {
        let pool = Arc::new(pool(256, 2));
        write_chunks(&pool, [1, 2]);
        let reader = spawn({
            let pool = pool.clone();
            move || read_chunks(&pool)
        });
        write_chunks(&pool, [3]);
        let (kept, lost) = reader.join();
        assert!(matches!((&kept[..], lost), ([1, 2], 0) | ([2] | [2, 3], 1)), "{kept:?} and {lost} lost");
    });
}

fn an_idle_writers_chunk_is_taken_or_kept() {
    explore(3, || {
        let open = start(pool(256, 8));
        event::bare_marker(&BARE);
        let session = open.session().clone();
        let (chunk, _) = crate::thread::current().unwrap().lanes[MAIN_LANE].cursor.held_chunk().unwrap();
        let word = move |pool: &Pool, offset: usize| Source::word(pool, offset).unwrap();
        let state = session.pool.geometry().entry(session.pool.geometry().block_of(chunk), entry::STATE);
        // Ages the chunk.
        session.pool.header(Word::RingPosition).fetch_add(8, Relaxed);
        let evictor = spawn(move || {
            crate::recording::eviction::evict_idle_writers(&session);
            (State::unpack(word(&session.pool, state)).pins == 0).then(|| word(&session.pool, chunk))
        });
        event::bare_marker(&BARE);
        let (when_taken, pool) = (evictor.join(), &open.session().pool);
        assert!(when_taken.is_none_or(|commit| commit == word(pool, chunk)), "written to after it was taken");
        assert_eq!(State::unpack(word(pool, state)).pins, u16::from(when_taken.is_none()));
        assert_eq!(stop(open).0.stats().kept(), 2);
    });
}
