//! Against real binaries, with `nm` as the oracle for addresses.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;

const C_SOURCE: &str = "volatile int sink;
static inline __attribute__((always_inline)) void inner(void) { sink = 1; }
__attribute__((noinline)) void f(void) { inner(); }
static __attribute__((noinline)) void hidden(void) { sink = 2; }
int main(void) { f(); hidden(); }
";

/// A folder with `a.c`, in which `script` has run.
fn build(script: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("a.c"), C_SOURCE).unwrap();
    sh(&dir, script);
    dir
}

fn sh(dir: &TempDir, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn binary(dir: &TempDir, name: &str) -> Binary {
    identify(&Elf::open(&dir.path().join(name)).unwrap())
}

fn identify(elf: &Elf) -> Binary {
    let id = elf.build_id().map_or_else(|| elf.fingerprint().unwrap().to_bytes().to_vec(), <[u8]>::to_vec);
    Binary::new(elf.path.clone(), id, elf.build_id().is_some())
}

fn address_of(dir: &TempDir, file: &str, pattern: &str) -> u32 {
    u32::from_str_radix(&sh(dir, &format!("nm {file} | grep -i ' t {pattern}$'"))[..16], 16).unwrap()
}

fn chain(symbols: &Symbols, address: u32) -> Vec<(String, Option<u32>)> {
    let frames = symbols.lookup(address).map(|found| found.frames).unwrap_or_default();
    frames.into_iter().map(|frame| (frame.function, frame.line)).collect()
}

fn f_with_inner() -> Vec<(String, Option<u32>)> {
    vec![("f".into(), Some(3)), ("inner".into(), Some(2))]
}

#[test]
fn inlined_frames_come_outermost_first_however_dwarf_is_stored() {
    for (script, base) in [
        ("cc -O1 -g a.c -o a", 0),
        ("cc -O1 -g -no-pie a.c -o a", 0x40_0000),
        ("cc -O1 -g -gz a.c -o a", 0),
        ("cc -O1 -g -Wl,--build-id=none a.c -o a", 0),
        ("cc -O1 -g -gsplit-dwarf a.c -o a", 0),
        ("cc -O1 -gdwarf-4 -gsplit-dwarf a.c -o a; dwp -e a -o a.dwp; rm *.dwo", 0),
    ] {
        let dir = build(script);
        let symbols = Symbols::load(&binary(&dir, "a"));
        let address = address_of(&dir, "a", "f") - base;
        assert_eq!(chain(&symbols, address), f_with_inner(), "{script}");
        let found = symbols.lookup(address + 1).unwrap();
        assert_eq!((found.symbol.name.as_str(), found.symbol.address), ("f", address));
        assert!(found.frames[0].file.as_ref().unwrap().ends_with("a.c"));
        assert_eq!(symbols.warning(true), None);
    }
}

#[test]
fn only_the_units_of_expected_addresses_are_read() {
    let other = "echo 'int other(void) { return 7; }' > b.c";
    // After link-time optimisation, the names of `f` and `inner` are in a unit that has no code.
    for (flags, is_other_hidden) in [("", true), ("-flto", false)] {
        let dir = build(&format!("{other}; cc -O1 -g -rdynamic {flags} a.c b.c -o a"));
        let (mut symbols, address) = (Symbols::load(&binary(&dir, "a")), address_of(&dir, "a", "f"));
        symbols.expect_only(&[address]);
        assert_eq!(chain(&symbols, address), f_with_inner(), "{flags}");
        assert_eq!(chain(&symbols, address_of(&dir, "a", "other"))[0].1.is_none(), is_other_hidden, "{flags}");
    }
}

#[test]
fn split_debug_files_are_found_and_checked() {
    for link in ["--build-id", "--build-id=none"] {
        let dir = build(&format!(
            "cc -O1 -g -Wl,{link} a.c -o full; objcopy --only-keep-debug full a.debug
             objcopy --strip-all --add-gnu-debuglink=a.debug full a; mv a.debug right
             sed 's/= 1/= 7/' a.c > b.c; cc -O1 -g -Wl,{link} b.c -o b; objcopy --only-keep-debug b wrong"
        ));
        let (binary, address) = (binary(&dir, "a"), address_of(&dir, "full", "f"));
        let mut places =
            vec!["a.debug".into(), ".debug/a.debug".into(), format!("root{}/a.debug", dir.path().display())];
        if binary.has_build_id {
            places.push(format!("root/.build-id/{}/{}.debug", code_id(&binary.id[..1]), code_id(&binary.id[1..])));
        }
        for place in places {
            for (file, expected) in [("right", f_with_inner()), ("wrong", Vec::new())] {
                sh(&dir, &format!("install -D {file} {place}"));
                let symbols = Symbols::load_with_debug_dir(&binary, &dir.path().join("root"));
                assert_eq!(chain(&symbols, address), expected, "{file} at {place} with {link}");
            }
        }
    }
}

#[test]
fn a_rebuilt_binary_gives_no_names_unless_the_old_one_is_elsewhere() {
    for link in ["--build-id", "--build-id=none"] {
        let dir = build(&format!("cc -O1 -g -Wl,{link} a.c -o a"));
        let (mut binary, address) = (binary(&dir, "a"), address_of(&dir, "a", "f"));
        sh(&dir, &format!("mv a old; sed -i 's/= 1/= 7/' a.c; cc -O1 -g -Wl,{link} a.c -o a"));
        let symbols = Symbols::load(&binary);
        assert_eq!(symbols.lookup(address), None);
        assert!(symbols.warning(false).unwrap().contains("rebuilt"));

        binary.also_at.push(dir.path().join("old"));
        assert_eq!(chain(&Symbols::load(&binary), address), f_with_inner());
    }
}

#[test]
fn without_a_build_id_any_change_makes_another_build_but_stripping_does_not() {
    // The padding puts the functions beyond the first page of code.
    let cc = "cc -O1 -g -fno-toplevel-reorder -Wl,--build-id=none a.c -o a";
    let dir =
        build(&format!(r#"sed -i '1s/^/asm(".text; .zero 8192"); /' a.c; {cc}; cp a.c first.c; strip a -o bare"#));
    let (full, bare) = (binary(&dir, "a"), binary(&dir, "bare"));
    let elf = Elf::open(&full.path).unwrap();
    let of_version_1 = Binary::new(full.path.clone(), elf.fingerprint_of_version_1().unwrap().to_vec(), false);
    assert!(elf.is_build_of(&bare) && elf.is_build_of(&of_version_1));
    for (edit, is_same) in [("", true), ("s/= 2/= 7/", false), ("s/hidden/secret/g", false), ("1s/^/\\n/", false)] {
        sh(&dir, &format!("sed '{edit}' first.c > a.c; {cc}"));
        assert_eq!(Symbols::load(&full).warning(false).is_none(), is_same, "{edit}");
    }
}

#[test]
fn what_is_missing_from_debug_information_gets_a_warning() {
    for (script, parts) in [
        ("cc -O1 -g a.c -o a; cp a full", &[][..]),
        ("cc -O1 -g -gsplit-dwarf a.c -o a; cp a full; rm *.dwo", &["a.dwp", "a.dwo"]),
        (
            "cc -O1 -g a.c -o full; objcopy --only-keep-debug full a.debug
             objcopy --strip-debug --add-gnu-debuglink=a.debug full a; rm a.debug",
            &["a.debug", "symbolicate"],
        ),
        (
            "cc -O1 -g a.c -o full; printf '\\377\\377' > bad; objcopy --update-section .debug_info=bad full a",
            &["damaged"],
        ),
        (
            "cc -O1 -g a.c -o full; printf 'shared.dwz\\0id' > link; objcopy --add-section .gnu_debugaltlink=link full a",
            &["shared.dwz"],
        ),
    ] {
        let dir = build(script);
        let symbols = Symbols::load(&binary(&dir, "a"));
        assert_eq!(chain(&symbols, address_of(&dir, "full", "f"))[0].0, "f");
        let mut warnings = symbols.warnings_of_lookups(Usage { is_main_program: true, ..Usage::default() });
        warnings.extend(symbols.warning(true));
        assert_eq!(warnings.len(), parts.len().min(1), "{script}: {warnings:?}");
        assert!(parts.iter().all(|part| warnings[0].contains(part)), "{warnings:?}");
    }
}

#[test]
fn legacy_names_are_completed() {
    for (path, name, outer, expected) in [
        ("a::f", "f", &[][..], "a::f"),
        ("a::W<C>::f", "f<a::B, &str>", &[], "a::W<C>::f::<a::B, &str>"),
        ("a::f::{{closure}}", "{async_fn#0}<u8>", &[], "a::f::<u8>::{async_fn#0}"),
        ("a::f::{{closure}}::{{closure}}", "{closure#0}", &["{closure#2}"], "a::f::{closure#2}::{closure#0}"),
        ("a::f::{{closure}}::{{closure}}", "{closure#1}", &[], "a::f::{{closure}}::{closure#1}"),
        ("a::f::{{closure}}::g", "g", &["{closure#1}"], "a::f::{closure#1}::g"),
        ("a::call{{vtable.shim}}", "call<a::{closure_env#1}>", &[], "a::call::<a::{closure#1}>{{vtable.shim}}"),
        ("ptr::drop_in_place<V<u8>>", "drop_in_place<V<u8, alloc::alloc::Global>>", &[], "ptr::drop_in_place::<V<u8>>"),
        ("a::f", "merged<u8>", &[], "a::f"),
    ] {
        let source = SourceName { name: name.into(), outer_closures: outer.iter().map(|&name| name.into()).collect() };
        assert_eq!(names::with_instance(path, &source), expected);
    }
}

#[test]
fn long_arguments_are_abridged_and_stay_apart() {
    let name = |depth: usize, innermost: &str| {
        names::without_path(&format!(
            "f<{}{innermost}{}>",
            "core::iter::adapters::Map<".repeat(depth),
            ">".repeat(depth)
        ))
    };
    assert!(name(4, "app::run::{closure_env#1}").starts_with("f<Map<Map<Map<Map<run::{closure#1}>>>> #"));
    assert_ne!(name(4, "a::Item"), name(4, "b::Item"));
    assert_ne!(name(500, "u8"), name(500, "i8"));
    assert!(name(500, "u8").len() < 150);
}

#[test]
fn a_stripped_library_does_not_lend_an_exported_name_to_its_neighbour() {
    let dir = build("cc -O1 -fno-toplevel-reorder -shared -fPIC a.c -o full; strip full -o a");
    let symbols = Symbols::load(&binary(&dir, "a"));
    let (exported, hidden) = (address_of(&dir, "full", "f"), address_of(&dir, "full", "hidden"));
    assert!(exported < hidden);
    assert_eq!(chain(&symbols, exported), [("f".into(), None)]);
    assert_eq!(symbols.lookup(hidden), None);
    assert_eq!(symbols.warning(false), None);
}

#[test]
fn a_main_program_in_c_is_told_of_its_own_flag() {
    let dir = build("cc -O1 a.c -o names; strip names -o bare");
    for (file, lack) in [("names", "no line information"), ("bare", "is stripped")] {
        let warning = Symbols::load(&binary(&dir, file)).warning(true).unwrap();
        assert!(warning.contains(lack), "{warning}");
        assert!(warning.contains("Build it with -g") && !warning.contains("[profile"), "{warning}");
    }
    assert_eq!(main_program_warning(), None);
}

#[test]
fn rust_names_are_whole_with_line_tables_only() {
    for mangling in ["", "-Csymbol-mangling-version=v0"] {
        let dir = build(&format!(
            "echo 'pub mod deep {{ #[inline(never)] pub fn work() {{ std::process::abort() }} }}
                   #[unsafe(no_mangle)] pub fn entry() {{ deep::work() }}' > app.rs
             rustc --crate-type cdylib -Cdebuginfo=line-tables-only {mangling} app.rs -o a"
        ));
        let address = address_of(&dir, "a", ".*4deep4work.*");
        assert_eq!(chain(&Symbols::load(&binary(&dir, "a")), address), [("app::deep::work".into(), Some(1))]);
    }
}

#[test]
fn names_lose_hashes_and_suffixes() {
    for (raw, expected) in [
        ("_ZN3app4work17h0123456789abcdefE.llvm.123456", "app::work"),
        ("_RNvCs1234_3app4work.llvm.9", "app::work"),
        ("__ZN3app4work17h0123456789abcdefE", "app::work"),
        ("__RNvCs1234_3app4work", "app::work"),
        ("__read", "__read"),
        ("_ZN2ns3addEii", "ns::add(int, int)"),
        ("helper.llvm.42", "helper"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("i", "i"),
    ] {
        assert_eq!(names::readable(raw), expected);
    }
}

#[test]
fn unusable_files_are_explained() {
    let dir = build("cc -O1 -g a.c -o a; mkfifo fifo");
    for (file, cause) in [("gone", "is missing"), ("fifo", "not a regular file"), ("a.c", "not a 64-bit ELF")] {
        let symbols = Symbols::load(&Binary { path: dir.path().join(file), ..binary(&dir, "a") });
        assert!(symbols.warning(false).unwrap().contains(cause), "{file}");
        assert_eq!(symbols.lookup(0x1000), None);
    }
}

#[test]
fn damage_does_not_panic() {
    let dir = build("cc -O1 -g a.c -o a");
    let (binary, address) = (binary(&dir, "a"), address_of(&dir, "a", "f"));
    let whole = fs::read(&binary.path).unwrap();
    let offsets = (0..whole.len()).filter(|&at| whole[at] != 0).step_by(7);
    let named = offsets.clone().filter(|&at| {
        let mut damaged = whole.clone();
        damaged[at] = 0xff;
        fs::write(&binary.path, damaged).unwrap();
        Symbols::load(&binary).lookup(address).is_some()
    });
    assert!(named.count() > offsets.count() / 2);
}

#[test]
fn the_vdso_is_read_from_memory() {
    let symbols = Symbols::load(&identify(&Elf::own_vdso(Path::new("linux-vdso.so.1")).unwrap()));
    let name = if cfg!(target_arch = "aarch64") { "__kernel_clock_gettime" } else { "clock_gettime" };
    assert!((0..0x4000).filter_map(|at| symbols.lookup(at)).any(|found| found.symbol.name == name));
}

#[test]
fn ids_are_spelled_as_the_viewer_expects() {
    let id: Vec<u8> = (0x10..0x24).collect();
    assert_eq!(breakpad_id(&id), "131211101514171618191A1B1C1D1E1F0");
    assert_eq!(code_id(&id), "101112131415161718191a1b1c1d1e1f20212223");
    assert_eq!(breakpad_id(&[1, 2]), "000002010000000000000000000000000");
}

#[test]
fn dwarf_that_would_not_fit_fails_a_program_but_only_costs_a_library_its_lines() {
    let dir = build("cc -O1 -g -gz a.c -o a");
    let (binary, address) = (binary(&dir, "a"), address_of(&dir, "a", "f"));
    let load = |is_main_program| {
        let mut symbols = Symbols::load(&binary);
        symbols.make_room(address, is_main_program, &Budget::new()).map(|()| symbols)
    };
    assert_eq!(chain(&load(false).unwrap(), address), f_with_inner());

    // The header of a compressed section gives the inflated size in its second word. No machine has room for this one.
    let offset = sh(&dir, "objdump -h a | awk '/ .debug_info/ { print $6 }'");
    let size_at = usize::from_str_radix(offset.trim(), 16).unwrap() + 8;
    let mut bytes = fs::read(&binary.path).unwrap();
    bytes[size_at..][..8].copy_from_slice(&(1u64 << 60).to_le_bytes());
    fs::write(&binary.path, bytes).unwrap();
    assert!(load(true).is_err());
    let library = load(false).unwrap();
    assert_eq!(chain(&library, address), [("f".to_owned(), None)]);
    assert!(library.warnings_of_lookups(Usage::default())[0].contains("memory was short"));
}
