//! An ELF symbol table, sorted for look-up by address.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ffi::CStr;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{NativeSymbol, names};

pub(super) struct Entry {
    pub address: u32,
    /// 0 where the assembler was not told.
    pub size: u32,
    /// Offset into the string table.
    pub name: u32,
    pub is_local: bool,
}

#[derive(Default)]
pub(super) struct SymbolTable {
    entries: Vec<Entry>,
    strings: Vec<u8>,
    /// For each distinct legacy Rust name, in order, hashes of its path and of the rest.
    legacy_names: OnceCell<Vec<[u64; 2]>>,
}

impl SymbolTable {
    pub fn new(mut entries: Vec<Entry>, strings: Vec<u8>) -> SymbolTable {
        entries.retain(|entry| !name_at(&strings, entry.name).is_empty());
        // Of aliases keep the one that callers use: `malloc`, not `__libc_malloc`.
        let preference = |entry: &Entry| {
            let name = name_at(&strings, entry.name);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (Reverse(entry.size), entry.is_local, underscores, name.len(), name)
        };
        entries.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| preference(a).cmp(&preference(b))));
        // A label without a size inside a function would hide the rest of that function.
        let mut covered = 0;
        entries.retain(|entry| {
            let keep = entry.size > 0 || entry.address >= covered;
            covered = covered.max(entry.address.saturating_add(entry.size));
            keep
        });
        entries.dedup_by_key(|entry| entry.address);
        SymbolTable { entries, strings, legacy_names: OnceCell::new() }
    }

    /// The symbol that contains `address`. One without a size contains only its first byte.
    pub fn covering(&self, address: u32) -> Option<NativeSymbol> {
        self.entry_at(address).map(|entry| NativeSymbol {
            name: names::readable(&String::from_utf8_lossy(name_at(&self.strings, entry.name))),
            address: entry.address,
            size: (entry.size > 0).then_some(entry.size),
        })
    }

    /// The name of that symbol, as the linker has it.
    pub fn mangled_name(&self, address: u32) -> Option<&str> {
        str::from_utf8(name_at(&self.strings, self.entry_at(address)?.name)).ok()
    }

    /// Whether several legacy Rust names have this mangled path, as the instances of a generic function do.
    pub fn has_several(&self, path: &str) -> bool {
        let all = self.legacy_names.get_or_init(|| {
            let names = self.entries.iter().filter_map(|entry| str::from_utf8(name_at(&self.strings, entry.name)).ok());
            let hashes = |(path, hash)| [path, hash].map(|part: &str| FxBuildHasher.hash_one(part));
            let mut all = Vec::from_iter(names.filter_map(names::split_legacy).map(hashes));
            all.sort_unstable();
            all.dedup();
            all
        });
        let path = FxBuildHasher.hash_one(path);
        all.get(all.partition_point(|name| name[0] < path) + 1).is_some_and(|second| second[0] == path)
    }

    /// Where that symbol starts.
    pub fn start_of(&self, address: u32) -> Option<u32> {
        self.entry_at(address).map(|entry| entry.address)
    }

    fn entry_at(&self, address: u32) -> Option<&Entry> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        before.last().filter(|entry| address - entry.address < entry.size.max(1))
    }
}

fn name_at(strings: &[u8], offset: u32) -> &[u8] {
    strings.get(offset as usize..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok()).map_or(&[], CStr::to_bytes)
}
