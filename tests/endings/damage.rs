//! Recordings that are cut, damaged, newer or no recordings at all.

use std::fs::{self, File};

use profiler::{Error, Profile};
use support::ProfileFile;

use crate::tools::everything;
use crate::tools::format::{BLOCK_SIZE_AT, BLOCKS_AT, HEADER_WORDS, Parts, VERSION, VERSION_AT};
use crate::tools::{RECORDING, Random, allocator, assert_work, config, numbers, read, start_and_work};

const EXTREMES: [u64; 8] = [0, 1, 0xffff, 0xffff_ffff, 1 << 32, i64::MAX as u64, 1 << 63, u64::MAX];

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_foreign_or_newer_file_gives_a_clear_error,
        a_cut_recording_gives_its_whole_chunks_and_counts_the_rest,
        a_damaged_chunk_costs_only_itself,
        a_damaged_block_table_costs_no_chunk,
        any_header_word_may_be_anything,
        a_header_cannot_ask_for_more_than_the_file_holds,
        seeded_damage_gives_a_valid_profile: 600,
    ]
}

fn recover(bytes: &[u8]) -> Result<Profile, Error> {
    // Recovery takes the write permission away.
    let _ = fs::remove_file("damaged.rec");
    fs::write("damaged.rec", bytes).unwrap();
    Profile::recover("damaged.rec")
}

/// With other build ids, so that neither time nor memory goes to the symbols of this machine's libraries.
fn fixture() -> Vec<u8> {
    let mut bytes = everything::fixture(VERSION);
    for cell in Parts::of(&bytes).blobs {
        let is_module = bytes[cell + 8] == 2;
        bytes[cell + 56 + 19] ^= u8::from(is_module);
    }
    bytes
}

fn with_word(bytes: &[u8], at: usize, word: u64) -> Vec<u8> {
    [&bytes[..at], &word.to_le_bytes(), &bytes[at + 8..]].concat()
}

#[track_caller]
fn refusal(bytes: &[u8]) -> String {
    let error = recover(bytes).unwrap_err();
    assert!(matches!(error, Error::InvalidRecording { .. }) && error.to_string().contains("damaged.rec"), "{error}");
    error.to_string()
}

/// Asserts that recovery gives a valid profile or a refusal, in bounded memory.
fn survive(what: &str, bytes: &[u8]) -> Option<(Profile, ProfileFile)> {
    // Shown if the test fails.
    println!("with {what}");
    let (recovered, peak) = allocator::peak_of(|| {
        let profile = recover(bytes)?;
        profile.write_json(File::create("damaged.json").unwrap()).map(|()| profile)
    });
    // The constant is for the symbol table of this binary.
    assert!(peak < 16 * bytes.len() + (16 << 20), "{peak} bytes of memory");
    if let Err(Error::InvalidRecording { .. }) = recovered {
        return None;
    }
    // The constant is for the half a million rows over which any profile may spread its waits.
    let len = fs::metadata("damaged.json").unwrap().len() as usize;
    assert!(len < 16 * bytes.len() + (24 << 20), "{len} bytes of JSON");
    Some((recovered.unwrap(), ProfileFile::read("damaged.json")))
}

fn a_foreign_or_newer_file_gives_a_clear_error() {
    let sound = fixture();
    for foreign in [&b""[..], b"MRKR", b"{\"meta\": {}}", &[0; 1 << 16], &sound[1..]] {
        assert!(refusal(foreign).contains("not a"), "{}", refusal(foreign));
    }
    let newer = refusal(&with_word(&sound, VERSION_AT, 77));
    assert!(newer.contains("version") && newer.contains("77"), "{newer}");
    for cut in [8, 20, 4096] {
        refusal(&sound[..cut]);
    }

    // SAFETY: a plain system call on a C string.
    assert_eq!(unsafe { libc::mkfifo(c"pipe".as_ptr(), 0o600) }, 0);
    for path in ["missing.rec", ".", "pipe", "/dev/zero"] {
        assert!(Profile::recover(path).unwrap_err().to_string().contains(path));
    }
}

fn steps() -> Vec<u8> {
    start_and_work(config().capacity(256 << 10).recording_file(RECORDING));
    fs::read(RECORDING).unwrap()
}

fn a_cut_recording_gives_its_whole_chunks_and_counts_the_rest() {
    let (bytes, mut random) = (steps(), Random(1));
    let parts = Parts::of(&bytes);
    let end = parts.chunks.last().unwrap().bytes.end;
    let edges = parts.chunks.iter().flat_map(|chunk| [chunk.bytes.start + 4, chunk.bytes.end - 1, chunk.bytes.end]);
    let anywhere = (0..30).map(|_| parts.first_block + random.below(end - parts.first_block));
    assert!(parts.chunks.len() > 3 && parts.cells_end < parts.chunks[0].bytes.end);

    for cut in edges.chain(anywhere).chain([parts.first_block]) {
        let (profile, file) = survive(&format!("a cut at {cut}"), &bytes[..cut]).unwrap();
        let (whole, lost): (Vec<_>, Vec<_>) = parts.chunks.iter().partition(|chunk| chunk.bytes.end <= cut);
        let events: u64 = whole.iter().map(|chunk| chunk.events).sum();
        assert!(numbers(&file.markers("step")).into_iter().eq(0..events), "cut at {cut}");
        let counted = profile.stats().damaged_chunks();
        assert!(counted >= lost.len() as u64, "cut at {cut}: {counted} of {} counted", lost.len());
        assert!(lost.is_empty() || profile.warnings().iter().any(|warning| warning.contains("damaged")));
    }
}

fn a_damaged_chunk_costs_only_itself() {
    let bytes = steps();
    let mut first = 0;
    for chunk in Parts::of(&bytes).chunks {
        let lost = first..first + chunk.events;
        first = lost.end;
        for at in [chunk.bytes.start, chunk.records[chunk.records.len() / 2]] {
            let profile = recover(&with_word(&bytes, at, u64::MAX)).unwrap();
            let found = numbers(&read(&profile).markers("step"));
            assert!(found.into_iter().eq((0..2500).filter(|n| !lost.contains(n))), "damage at {at}");
            assert_eq!(profile.stats().damaged_chunks(), 1);
        }
    }
    assert_eq!(first, 2500);
}

/// The entry's tallies say how many events have been overwritten, and up to what time.
fn a_damaged_block_table_costs_no_chunk() {
    let bytes = steps();
    for word in 6..9 {
        let profile = recover(&with_word(&bytes, Parts::of(&bytes).table.start + word * 8, 1 << 60)).unwrap();
        assert_work(&read(&profile));
        assert!(profile.stats().damaged_chunks() == 1 && profile.stats().recorded() == 2501, "{profile:?}");
    }
}

fn any_header_word_may_be_anything() {
    let sound = fixture();
    for word in 0..HEADER_WORDS {
        for value in [0, 1, i64::MAX as u64, u64::MAX] {
            let profile = survive(&format!("header word {word} as {value:#x}"), &with_word(&sound, word * 8, value));
            assert!(profile.is_some() || word * 8 <= BLOCKS_AT, "word {word} is not vital");
        }
    }
}

fn a_header_cannot_ask_for_more_than_the_file_holds() {
    let huge = with_word(&with_word(&fixture(), BLOCK_SIZE_AT, 64 << 10), BLOCKS_AT, 8 << 20);
    refusal(&huge);

    // A table that fills the file, of blocks that are all in use and all missing.
    for class in 1..=5 {
        let mut bytes = with_word(&huge[..4096], BLOCKS_AT, 10_000);
        (0..10_000).for_each(|_| bytes.extend(with_word(&[0; 72], 0, 1 << 32 | class << 16)));
        bytes.resize(bytes.len().next_multiple_of(4096), 0);
        let (profile, _) = survive(&format!("missing blocks of class {class}"), &bytes).unwrap();
        assert!(profile.stats().damaged_chunks() >= 10_000, "class {class}: {profile:?}");
    }
}

/// `DAMAGE_SEEDS=200..5000` asks for other seeds.
fn seeded_damage_gives_a_valid_profile() {
    let sound = fixture();
    let parts = Parts::of(&sound);
    let mut with_loss = 0;
    let seeds = std::env::var("DAMAGE_SEEDS").unwrap_or("0..200".into());
    let seeds = seeds.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap()).unwrap();
    for seed in seeds {
        let (mut bytes, random) = (sound.clone(), &mut Random(seed));
        (0..1 << random.below(6)).for_each(|_| damage(&mut bytes, &parts, random));
        if random.below(8) == 0 {
            bytes.truncate(parts.first_block + random.below(bytes.len() - parts.first_block));
        }
        let (profile, _) = survive(&format!("seed {seed}"), &bytes).unwrap();
        with_loss += u32::from(profile.stats().damaged_chunks() != 0);
    }
    assert!(with_loss > 50, "the damage mostly missed");
}

/// Most of a file is unused, so this aims at its parts.
fn damage(bytes: &mut [u8], parts: &Parts, random: &mut Random) {
    let place = |random: &mut Random| {
        let chunk = &parts.chunks[random.below(parts.chunks.len())];
        match random.below(8) {
            0 => parts.table.start + random.below(parts.table.len()),
            1 => random.pick(&parts.blobs) + random.below(24),
            2 => random.pick(&parts.blobs) + 56 + random.below(72),
            3 => chunk.bytes.start + random.below(40),
            _ => chunk.bytes.start + random.below(chunk.bytes.len()),
        }
    };
    let (at, from) = (place(random), place(random));
    let len = (1 << random.below(4)).min(bytes.len() - at.max(from));
    match random.below(4) {
        0 => bytes[at] ^= 1 << random.below(8),
        1 => bytes[at..at + len].copy_from_slice(&random.next().to_le_bytes()[..len]),
        2 => bytes[at..at + len].copy_from_slice(&random.pick(&EXTREMES).to_le_bytes()[..len]),
        _ => bytes.copy_within(from..from + len, at),
    }
}
