//! Cuts the fixture, which has every kind of record, item and blob, into small recordings.

#[expect(dead_code)]
#[path = "../../../tests/endings/tools/format.rs"]
mod format;

use std::io::Read;

use format::{HEADER_WORDS, Parts, number};

use super::pieces::{BLOB, CHUNK, CUT, HEADER_WORD, PATCH, RECORD, SNAPSHOT, TRIGGER, piece};

const FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/version-2.rec.gz");

struct Part {
    piece: Vec<u8>,
    /// The site that a record names, or that a blob describes.
    site: Option<usize>,
}

/// The fixture without its long records and its repetitions.
pub fn whole() -> Vec<u8> {
    seeds().pop().unwrap()
}

/// The fixture without its chunks, which leaves its open spans.
pub fn only_blobs() -> Vec<u8> {
    seeds().into_iter().nth_back(1).unwrap()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut file = Vec::new();
    flate2::read::GzDecoder::new(FIXTURE).read_to_end(&mut file).unwrap();
    let parts = Parts::of(&file);
    let word = |index: usize| &file[index * 8..][..8];
    let words = (4..HEADER_WORDS).filter(|&index| word(index) != [0; 8]);
    let header: Vec<u8> = words.flat_map(|index| piece(HEADER_WORD, &[&[index as u8], word(index)])).collect();
    let blobs: Vec<_> = parts.blobs.iter().map(|&cell| blob(&file, cell)).collect();
    let all_blobs: Vec<u8> = blobs.iter().flat_map(|blob| blob.piece.clone()).collect();

    let (mut seeds, mut whole) = (Vec::new(), [&header[..], &all_blobs].concat());
    for chunk in &parts.chunks {
        let opening = piece(CHUNK, &[&file[chunk.bytes.start + 8..*chunk.records.first().unwrap_or(&chunk.bytes.end)]]);
        let ends = chunk.records.iter().skip(1).chain([&chunk.bytes.end]);
        let mut records: Vec<_> = chunk.records.iter().zip(ends).map(|(&at, &end)| record(&file[at..end])).collect();
        records.retain(|record| record.piece.len() < 1000);
        // Of hundreds of the same, two will do.
        let is_third =
            |at: usize| at >= 2 && records[at - 2..at].iter().all(|old| old.piece[..5] == records[at].piece[..5]);
        let records: Vec<_> = (0..records.len()).filter(|&at| !is_third(at)).map(|at| &records[at]).collect();
        whole.extend(opening.iter().chain(records.iter().flat_map(|record| &record.piece)));
        for group in records.chunks(4) {
            let is_needed = |blob: &&Part| blob.site.is_some() && group.iter().any(|record| record.site == blob.site);
            let sites = blobs.iter().filter(is_needed).flat_map(|blob| &blob.piece);
            let records = group.iter().flat_map(|record| &record.piece);
            seeds.push(header.iter().chain(sites).chain(&opening).chain(records).copied().collect());
        }
    }
    let midway = (number(&file, 5 * 8, 8) as u64 + 500_000_000).to_le_bytes();
    let endings = [
        piece(SNAPSHOT, &[&midway]),
        piece(TRIGGER, &[&midway, &1_000_000u64.to_le_bytes()]),
        // The first block's overwritten events and samples, and their newest time.
        piece(PATCH, &[&[1, 48, 0], &[7, 0, 0, 0, 0, 0, 0, 0], &[0; 8], &midway]),
        piece(CUT, &[&[9, 0, 1]]),
    ];
    seeds.extend(endings.map(|ending| [&whole[..], &ending].concat()));
    seeds.extend([[header, all_blobs].concat(), whole]);
    seeds
}

fn record(bytes: &[u8]) -> Part {
    let kind = bytes[0] & 0x7f;
    let (head, items) = bytes.split_at(8 + [0, 0, 4, 8, 0][usize::from(kind)]);
    Part { piece: piece(RECORD, &[head, items.get(2..).unwrap_or(&[])]), site: (kind <= 2).then(|| number(head, 1, 3)) }
}

fn blob(file: &[u8], first: usize) -> Part {
    let cells = std::iter::successors(Some(first), |&cell| Some(number(file, cell + 16, 4) * 128));
    let bytes = cells.flat_map(|cell| &file[cell + 56..cell + 128]).take(number(file, first + 12, 4));
    let bytes: Vec<u8> = bytes.copied().collect();
    let kind = file[first + 8];
    let piece = piece(BLOB, &[&file[first..first + 12], &file[first + 20..first + 24], &bytes]);
    Part { piece, site: (kind == 1).then(|| number(file, first + 9, 3)) }
}
