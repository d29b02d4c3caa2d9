//! The buffer's protocols, below the level of events.

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;

use super::cells::blob;
use super::copy::Contents;
use super::layout::{CELL, Commit, Geometry, MIN_CAPACITY, State, entry};
use super::wire::{Identity, Reader, Writer, kind};
use super::{Cursor, Pool};
use crate::os::memory::Mapping;

fn pool(capacity: usize) -> Pool {
    let geometry = Geometry::within(capacity);
    Pool::new(Mapping::anonymous(geometry.len()).unwrap(), geometry)
}

fn cursor() -> Cursor {
    // SAFETY: zeros are a cursor without a chunk.
    unsafe { std::mem::zeroed() }
}

/// A marker whose site repeats its time, so that a torn one shows.
fn write(pool: &Pool, cursor: &Cursor, time: u64) {
    // SAFETY: the cursor is this thread's, and its chunks are from this pool.
    unsafe {
        let push = || cursor.push((time as u32) << 8 | u32::from(kind::MARKER), time, None);
        while push().is_none() {
            cursor.advance(pool, &Identity::new(1, 1, 0, b"writer"), time, 8, 0);
        }
    }
}

fn times(chunk: &[u8]) -> Vec<u64> {
    let mut from = Reader(chunk);
    let (commit, mut time) = (Commit(from.u64().unwrap()), from.u64().unwrap());
    Identity::read(&mut from).unwrap();
    let next = |head: u64| {
        time += head >> 32;
        assert_eq!(head as u32, u32::from(kind::MARKER) | (time as u32) << 8, "a torn record");
        time
    };
    let times: Vec<u64> = std::iter::from_fn(|| from.u64()).map(next).collect();
    assert_eq!(times.len() as u64, commit.events());
    times
}

#[test]
fn the_mapping_fits_any_capacity_and_wastes_less_than_two_blocks() {
    for capacity in (0..200).map(|step| MIN_CAPACITY + step * step * 7919) {
        let geometry = Geometry::within(capacity);
        assert!(geometry.len() <= capacity && capacity - geometry.len() < 2 * geometry.block_size, "{capacity}");
        assert!(Geometry::checked(geometry.block_size as u64, geometry.blocks as u64).is_some());
    }
}

#[test]
fn all_after_the_horizon_is_kept_and_all_the_rest_counted() {
    const EVENTS: u64 = 100_000;
    let (pool, fast, slow) = (pool(MIN_CAPACITY), cursor(), cursor());
    for time in 1..=EVENTS {
        write(&pool, if time % 500 == 0 { &slow } else { &fast }, time);
    }
    let contents = Contents::of(&pool).unwrap();
    let mut kept: Vec<u64> = contents.chunks().flat_map(times).collect();
    assert_eq!(kept.len() as u64 + contents.overwritten_events, EVENTS);
    kept.sort_unstable();
    kept.retain(|&time| time > contents.horizon);
    assert_eq!(kept, (contents.horizon + 1..=EVENTS).collect::<Vec<_>>());
    assert!(kept.len() > 1000, "only {} kept", kept.len());
}

#[test]
fn a_reader_sees_only_whole_records_while_writers_lap_it() {
    let (pool, barrier) = (pool(2 * MIN_CAPACITY), Barrier::new(3));
    std::thread::scope(|scope| {
        let writer = || {
            let cursor = cursor();
            barrier.wait();
            (1..=500_000).for_each(|time| write(&pool, &cursor, time));
        };
        let writers = [scope.spawn(writer), scope.spawn(writer)];
        barrier.wait();
        while !writers.iter().all(|writer| writer.is_finished()) {
            let contents = Contents::of(&pool).unwrap();
            assert_eq!(contents.damaged, 0);
            assert!(contents.chunks().map(times).all(|times| times.windows(2).all(|pair| pair[0] + 1 == pair[1])));
        }
    });
    let contents = Contents::of(&pool).unwrap();
    assert_eq!(contents.chunks().flat_map(times).count() as u64 + contents.overwritten_events, 1_000_000);
}

#[test]
fn threads_that_race_for_the_first_cell_pin_one_block() {
    for _ in 0..200 {
        let (pool, barrier) = (pool(1 << 20), Barrier::new(4));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (barrier.wait(), pool.take_cells(1, true).unwrap()));
            }
        });
        let pins = |block| State::unpack(pool.word(pool.geometry().entry(block, entry::STATE)).load(Relaxed)).pins;
        assert_eq!((0..pool.geometry().blocks).filter(|&block| pins(block) != 0).count(), 1);
    }
}

#[test]
fn blobs_of_any_length_come_back_until_cells_fill_half_the_blocks() {
    let pool = pool(MIN_CAPACITY);
    let bytes = |len: u32| (0..len).map(|byte| (byte + len) as u8).collect::<Vec<u8>>();
    let publish = |len: u32| {
        let bytes = bytes(len);
        let (first, second) = bytes.split_at(len as usize / 3);
        pool.publish(blob::FACT, len, |blob| blob.bytes(first).and_then(|()| blob.bytes(second)))
    };
    let published = (0..).take_while(|&len| publish(len).is_some()).count();
    let blobs = Contents::of(&pool).unwrap().blobs;
    assert!(blobs.len() == published && published > 100 && published * CELL <= MIN_CAPACITY / 2);
    assert!(blobs.iter().all(|blob| blob.bytes == bytes(blob.index)));
}

#[test]
fn varints_survive_at_every_width() {
    for value in (0..63).flat_map(|bit| [1i64 << bit, (1 << bit) - 1, -(1 << bit)]).chain([i64::MIN, i64::MAX]) {
        let mut bytes = [0; 10];
        let mut out = Writer::new(&mut bytes);
        out.zigzag(value);
        let len = out.len();
        assert_eq!(len, ((value << 1 ^ value >> 63) as u64 | 1).ilog2() as usize / 7 + 1);
        assert_eq!(Reader(&bytes[..len]).zigzag(), Some(value));
    }
}

/// Beyond the end of a file, as in a hole on a full disk, a write raises SIGBUS.
#[test]
#[cfg(not(portable))]
fn a_full_disk_makes_the_ring_smaller() {
    let (file, geometry) = (tempfile::tempfile().unwrap(), Geometry::within(4 << 20));
    let mapping = crate::os::file::map_sparse(&file, b"magic", geometry.block(0), geometry.len()).unwrap();
    file.set_len(geometry.block(8) as u64).unwrap();
    let (pool, cursor) = (Pool::sparse(mapping, geometry), cursor());
    assert!(!pool.is_short_of_disk());
    (1..=200_000).for_each(|time| write(&pool, &cursor, time));
    let contents = Contents::of(&pool).unwrap();
    assert!(pool.is_short_of_disk() && contents.overwritten_events > 100_000 && contents.horizon < 190_000);
}
