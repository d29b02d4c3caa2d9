//! Names for generated code, from the list that a JIT compiler writes to `/tmp/perf-PID.map`.
//!
//! A map can take hundreds of megabytes, and keeps growing. So it is never held in memory. It is read once, a block at
//! a time, and only a few ranges of addresses are kept for each block. A later look-up reads what has been appended,
//! and those earlier blocks that may hold an address which the look-up before it did not ask for.

mod blocks;
mod lines;
mod owner;

use std::fs::File;
use std::io;
use std::rc::Rc;

use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use blocks::Blocks;
use lines::Entry;
pub(crate) use owner::Owner;

/// What a map says about an address.
#[derive(Clone, Default, PartialEq, Debug)]
pub(crate) enum Listing {
    #[default]
    Unlisted,
    Named(Rc<str>),
    /// Several functions have had the address. A map has no times, so there is no telling which of them ran.
    Replaced,
}

/// What has been read of one process's map.
#[derive(Default)]
pub(crate) struct PerfMap {
    blocks: Blocks,
    /// The answers of the last look-up, in order of their addresses.
    answers: Vec<Answer>,
}

type Answer = (u64, Listing);

impl PerfMap {
    /// What the map of `owner` says about each of `addresses`, which are in order. The error of a map that is refused
    /// says why. Names are left out once `budget` is exhausted.
    pub fn look_up(&mut self, owner: &Owner, addresses: &[u64], budget: &Budget) -> io::Result<&[Answer]> {
        // After a failure nothing is kept, as the blocks and the answers might not agree.
        let earlier = std::mem::take(self);
        *self = earlier.updated(&owner.open_map()?, addresses, budget)?;
        Ok(&self.answers)
    }

    fn updated(mut self, file: &File, addresses: &[u64], budget: &Budget) -> io::Result<Self> {
        if !self.blocks.are_still_in(file) {
            self = Self::default();
        }
        let (mut answers, mut new) = (Vec::new(), Vec::new());
        budget.reserve(&mut answers, addresses.len())?;
        for &address in addresses {
            match self.answers.binary_search_by_key(&address, |answer| answer.0) {
                Ok(index) => answers.push(self.answers[index].clone()),
                Err(_) => budget.push(&mut new, (address, Listing::Unlisted)),
            }
        }

        let wanted = Vec::from_iter(new.iter().map(|answer| answer.0));
        self.blocks.read_again(file, &wanted, budget, |entry| apply(entry, &mut new, budget))?;
        answers.append(&mut new);
        answers.sort_unstable_by_key(|answer| answer.0);
        self.blocks.read_on(file, budget, |entry| apply(entry, &mut answers, budget))?;
        budget.check()?;
        Ok(Self { answers, ..self })
    }
}

fn apply(entry: &Entry, answers: &mut [Answer], budget: &Budget) {
    let [first, end] = [entry.code.start, entry.code.end].map(|bound| answers.partition_point(|it| it.0 < bound));
    if first == end || budget.take(3 * entry.name.len() + SMALL_ALLOCATION).is_err() {
        return;
    }
    let name = Rc::<str>::from(entry.readable_name());
    for (_, listing) in &mut answers[first..end] {
        match listing {
            Listing::Unlisted => *listing = Listing::Named(name.clone()),
            Listing::Named(earlier) if *earlier != name => *listing = Listing::Replaced,
            Listing::Named(_) | Listing::Replaced => {}
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fmt::Write;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn update(map: &mut PerfMap, file: &File, addresses: &[u64]) -> Vec<String> {
        *map = std::mem::take(map).updated(file, addresses, &Budget::new()).unwrap();
        let text = |(_, listing): &Answer| match listing {
            Listing::Named(name) => name.to_string(),
            other => format!("{other:?}"),
        };
        map.answers.iter().map(text).collect()
    }

    fn append(file: &File, bytes: &[u8]) {
        file.write_all_at(bytes, file.metadata().unwrap().len()).unwrap();
    }

    #[test]
    fn lines_are_read_as_compilers_write_them() {
        let (mut map, file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        append(&file, b"10 10 JS:*add a@b.js:1\r\nnonsense\n0x0020\t0X10  caf\xe9\n30 0 empty\n40 8 _ZN3jit1fEv\n");
        append(&file, b"ffffffffffffffff 99 beyond the end\n50 8 ");
        // The end of this name would pass for a line.
        append(&file, &[&b" ".repeat(blocks::BLOCK)[..], b"60 8 inside\n70 8 half"].concat());
        let names = update(&mut map, &file, &[0x1f, 0x20, 0x30, 0x40, 0x60, 0x70]);
        assert_eq!(names, ["JS:*add a@b.js:1", "caf\u{fffd}", "Unlisted", "jit::f()", "Unlisted", "Unlisted"]);
        append(&file, b" written\n");
        assert_eq!(update(&mut map, &file, &[0x70]), ["half written"]);
    }

    #[test]
    fn only_the_addresses_that_two_functions_have_had_lose_their_names() {
        let (mut map, file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        append(&file, b"10 20 old\n10 20 old\n");
        assert_eq!(update(&mut map, &file, &[0x10, 0x20]), ["old", "old"]);
        append(&file, b"20 20 new\n");
        assert_eq!(update(&mut map, &file, &[0x10, 0x20, 0x21, 0x30]), ["old", "Replaced", "Replaced", "new"]);
    }

    #[test]
    fn a_later_look_up_reads_only_what_it_needs_unless_the_map_is_written_anew() {
        let (mut map, file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        let mut text = String::new();
        (0..20_000).for_each(|n| writeln!(text, "{:08x} 10 f{n}", n * 0x10).unwrap());
        append(&file, text.as_bytes());
        assert_eq!(update(&mut map, &file, &[0]), ["f0"]);
        // To read the first block again would find this.
        file.write_all_at(b"00000000 ffffff g\n", 0).unwrap();
        assert_eq!(update(&mut map, &file, &[0, 10_000 * 0x10]), ["f0", "f10000"]);

        file.write_all_at(text.replace(" f", " h").as_bytes(), 0).unwrap();
        assert_eq!(update(&mut map, &file, &[0]), ["h0"]);
    }
}
