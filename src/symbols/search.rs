//! Finding the files that belong to a recorded binary, in the places where gdb looks.

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use flate2::CrcReader;

use super::cost::Cost;
use super::elf::{Elf, open_regular};
use super::{Binary, code_id};
use crate::os::fingerprint::Fingerprint;

/// The copies of one binary and its debug files, each checked against the recorded id.
pub(super) struct Files {
    matching: Vec<Elf>,
    /// The index of the first with line information.
    with_dwarf: Option<usize>,
    /// Why the file at the recorded path was not used.
    refusal: Option<String>,
    path: PathBuf,
    debug_dir: PathBuf,
}

impl Files {
    pub fn find(binary: &Binary, debug_dir: &Path) -> Files {
        let in_this_process = || {
            let own = binary.own.as_ref().filter(|_| !is_vdso(&binary.path))?;
            own.anchored(binary).or_else(|| own.still_loaded(binary))
        };
        // By such a fingerprint, a rebuild that changed only names would pass for the file that was loaded.
        let is_vague = !binary.has_build_id && Fingerprint::from_bytes(&binary.id).is_some_and(|id| !id.has_tail());
        let mut matching = Vec::from_iter(is_vague.then(in_this_process).flatten());
        let mut refusal = None;
        match Elf::open(&binary.path) {
            Ok(elf) if elf.is_build_of(binary) => matching.push(elf),
            Ok(_) => refusal = Some("was rebuilt or replaced after it was recorded".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => refusal = Some(format!("cannot be read ({error})")),
        }
        if !matching.iter().any(Elf::has_dwarf) {
            let elsewhere = binary.also_at.iter().filter_map(|path| Elf::open(path).ok());
            let vdso = is_vdso(&binary.path).then(|| Elf::own_vdso(&binary.path)).flatten();
            matching.extend(elsewhere.chain(vdso).filter(|elf| elf.is_build_of(binary)));
        }
        if matching.is_empty() {
            matching.extend(in_this_process());
        } else if !matching.iter().any(Elf::has_dwarf) {
            // A stripped copy may have taken the place of the file that was loaded.
            matching.extend(binary.own.as_ref().and_then(|own| own.anchored(binary)));
        }
        Files { refusal, ..Self::around(matching, binary, debug_dir) }
    }

    /// Adds the debug file to copies of `binary` that are known to be right.
    pub fn around(mut matching: Vec<Elf>, binary: &Binary, debug_dir: &Path) -> Files {
        if !matching.iter().any(Elf::has_dwarf) {
            let by_id = binary.has_build_id.then(|| by_build_id(&binary.id, debug_dir)).flatten();
            let debug_file = by_id.or_else(|| matching.iter().find_map(|elf| by_debug_link(elf, binary, debug_dir)));
            matching.extend(debug_file);
        }
        let with_dwarf = matching.iter().position(Elf::has_dwarf);
        Files { matching, with_dwarf, refusal: None, path: binary.path.clone(), debug_dir: debug_dir.to_owned() }
    }

    pub fn all(&self) -> &[Elf] {
        &self.matching
    }

    /// The file with the fullest symbol table; `None` only if no file matches.
    pub fn with_symbols(&self) -> Option<&Elf> {
        let find = |is_wanted: fn(&Elf) -> bool| self.matching.iter().find(|elf| is_wanted(elf));
        find(Elf::has_symtab).or_else(|| find(Elf::has_private_names)).or(self.matching.first())
    }

    pub fn with_dwarf(&self) -> Option<&Elf> {
        self.matching.get(self.with_dwarf?)
    }

    pub fn ignore_dwarf_unless(&mut self, is_wanted: fn(&Elf) -> bool) {
        self.with_dwarf.take_if(|index| !is_wanted(&self.matching[*index]));
    }

    /// See [`Elf::close`].
    pub fn close(&mut self) -> io::Result<()> {
        self.matching.iter_mut().try_for_each(Elf::close)
    }

    /// The rest of a sentence that starts with the recorded path.
    pub fn why_missing(&self) -> &str {
        self.refusal.as_deref().unwrap_or("is missing")
    }

    /// The file into which `dwz` moved part of the DWARF.
    pub fn shared_dwarf(&self) -> Option<Elf> {
        let file = self.with_dwarf()?;
        let (link, id) = file.debug_alt_link()?;
        let in_debuginfod_cache = format!("../{}/debuginfo", code_id(id)).into();
        let folder = real_path(file).with_file_name("");
        let mut nearby = [link, in_debuginfod_cache].into_iter().filter_map(|path| Elf::open(&folder.join(path)).ok());
        nearby.find(|shared| shared.build_id() == Some(id)).or_else(|| by_build_id(id, &self.debug_dir))
    }

    /// The path of that file, if there should be one and is none.
    pub fn missing_shared_dwarf(&self) -> Option<PathBuf> {
        self.with_dwarf()?.debug_alt_link().filter(|_| self.shared_dwarf().is_none()).map(|(link, _)| link)
    }

    /// The `.dwp` files beside the recorded path, which may hold another build by now, and beside each copy.
    pub fn packages(&self) -> Vec<Elf> {
        if !self.with_dwarf().is_some_and(Elf::may_have_split_units) {
            return Vec::new();
        }
        let mut paths = Vec::from_iter(self.matching.iter().map(real_path).chain([self.path.clone()]));
        paths.sort_unstable();
        paths.dedup();
        paths.iter().filter_map(|path| Elf::open(&path.with_added_extension("dwp")).ok()).collect()
    }

    pub fn dwarf_cost(&self) -> Cost {
        Cost::of(self.with_dwarf().into_iter().chain(&self.packages()).chain(&self.shared_dwarf()))
    }
}

/// `/proc/PID/exe` has no debug files beside it, but the file that it names may.
fn real_path(elf: &Elf) -> PathBuf {
    elf.path.canonicalize().unwrap_or_else(|_| elf.path.clone())
}

pub(super) fn is_vdso(path: &Path) -> bool {
    matches!(path.to_str(), Some("[vdso]" | "linux-vdso.so.1"))
}

fn by_build_id(id: &[u8], debug_dir: &Path) -> Option<Elf> {
    let (first, rest) = id.split_first()?;
    let path = debug_dir.join(format!(".build-id/{first:02x}/{}.debug", code_id(rest)));
    Elf::open(&path).ok().filter(|elf| elf.build_id() == Some(id))
}

fn by_debug_link(elf: &Elf, binary: &Binary, debug_dir: &Path) -> Option<Elf> {
    let (name, crc) = elf.debug_link()?;
    let name = name.file_name()?;
    let real_path = real_path(elf);
    let homes = [binary.path.parent(), real_path.parent()];
    let folders = homes.into_iter().flatten().flat_map(|home| {
        [home.to_owned(), home.join(".debug"), debug_dir.join(home.strip_prefix("/").unwrap_or(home))]
    });
    folders.filter_map(|folder| Elf::open(&folder.join(name)).ok()).find(|candidate| {
        // A debug file holds no code to take a fingerprint of.
        let is_ours =
            || if binary.has_build_id { candidate.is_build_of(binary) } else { crc32(&candidate.path) == Some(crc) };
        (candidate.has_dwarf() || candidate.has_symtab()) && is_ours()
    })
}

fn crc32(path: &Path) -> Option<u32> {
    let mut reader = CrcReader::new(BufReader::with_capacity(1 << 16, open_regular(path).ok()?));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
