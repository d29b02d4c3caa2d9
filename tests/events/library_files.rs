//! A library keeps its names whatever becomes of its file, and never gets those of another.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};
use std::{env, os::unix};

use profiler::{Config, Profile};
use support::{Child, ProfileFile};

use crate::names::{callers, record_calls, warnings_about};
use crate::tools::native::{Library, compile};
use crate::tools::{finish, leaf, on_thread, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        one_that_is_deleted_before_the_start_keeps_its_names_without_privileges,
        one_that_came_with_the_program_keeps_its_names,
        one_whose_headers_are_not_loaded_keeps_its_names,
        one_that_is_unloaded_and_replaced_keeps_its_names,
        one_from_a_memfd_keeps_its_names,
        names_outlast_a_chroot,
        a_relative_path_is_recorded_in_full,
        builds_without_an_id_that_take_turns_are_never_confused,
        a_rebuild_without_an_id_gives_a_recovery_no_names,
        few_files_are_held_and_none_after_the_profile_is_dropped,
        a_changed_or_locked_page_is_left_alone,
        a_filter_from_after_the_start_kills_nothing,
        a_program_that_was_replaced_before_the_start_keeps_its_name,
    ]
}

const NO_ID: &str = "-Wl,--build-id=none";

/// A library whose private function is `name`. Only its file has that name, and the inlined function.
fn plugin(name: &str, flags: &[&str]) -> PathBuf {
    compile("private.c", name, &[&[format!("-DNAME={name}").as_str()], flags].concat())
}

/// Each call of `enter` calls back twice.
#[track_caller]
fn assert_named(file: &ProfileFile, expected: &[&str]) {
    let found = callers(file).into_iter().step_by(2).map(|frames| [&*frames[0].function, &frames[1].function]);
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected.iter().map(|&name| ["inlined", name])));
    assert_eq!(warnings_about(file, ".so"), [""; 0]);
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The lines of `/proc/self/maps` that name `text`.
fn mappings_of(text: &str) -> Vec<String> {
    fs::read_to_string("/proc/self/maps").unwrap().lines().filter(|line| line.contains(text)).map(Into::into).collect()
}

fn one_that_is_deleted_before_the_start_keeps_its_names_without_privileges() {
    let paths = [plugin("with_id", &[]), plugin("without_id", &[NO_ID])];
    let libraries = paths.each_ref().map(|path| Library::open(path));
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    // SAFETY: takes no pointers. It fails only for a user who has no privileges to lose.
    let become_user = |id| unsafe { libc::seteuid(id) };
    become_user(65534);
    let before = descriptors();
    let file = record_calls(|enter| {
        libraries.iter().for_each(enter);
        assert_eq!(descriptors(), before);
    });
    become_user(0);
    assert_named(&file, &["with_id", "without_id"]);
}

fn one_that_came_with_the_program_keeps_its_names() {
    let scenario = || {
        let path = PathBuf::from(env::var_os("LD_PRELOAD").unwrap());
        let library = Library::open(&path);
        fs::rename(path.with_file_name("libnew.so"), &path).unwrap();
        assert_named(&record_calls(|enter| enter(&library)), &["old"]);
    };
    for flags in [&[][..], &[NO_ID]] {
        plugin("new", flags);
        Child::scenario(scenario).env("LD_PRELOAD", plugin("old", flags)).run().assert_success();
    }
}

fn one_whose_headers_are_not_loaded_keeps_its_names() {
    let scenario = || {
        let library = Library::open(Path::new(&env::var_os("LD_PRELOAD").unwrap()));
        assert_named(&record_calls(|enter| enter(&library)), &["headless"]);
    };
    // Where an ELF header would tell the place of the other headers, the first section has a number far too large.
    let script = "
        PHDRS { code PT_LOAD; data PT_LOAD; dynamic PT_DYNAMIC; index PT_GNU_EH_FRAME; stack PT_GNU_STACK FLAGS(6); }
        SECTIONS {
            .padding 0x10000 : { FILL(0x11111111) BYTE(0x11) . += 63; } :code
            .text : { *(.text*) } :code
            .eh_frame_hdr : { *(.eh_frame_hdr) } :code :index
            .eh_frame : { *(.eh_frame) } :code
            .dynamic ALIGN(0x10000) : { *(.dynamic) } :data :dynamic
            .data : { *(.data*) } :data
        }";
    let script_path = std::path::absolute("headless.ld").unwrap();
    fs::write(&script_path, script).unwrap();
    let path = plugin("headless", &[NO_ID, "-nostartfiles", &format!("-Wl,-T,{}", script_path.display())]);
    Child::scenario(scenario).env("LD_PRELOAD", path).run().assert_success();
}

fn one_that_is_unloaded_and_replaced_keeps_its_names() {
    let [old, new] = ["old", "new"].map(|name| plugin(name, &[]));
    let mut snapshot = None;
    let file = record_calls(|enter| {
        enter(&Library::open(&old));
        fs::rename(new, &old).unwrap();
        snapshot = profiler::snapshot().ok();
    });
    assert_named(&file, &["old"]);
    assert_named(&read(&snapshot.unwrap()), &["old"]);
}

fn load_from_memory(path: &Path) -> Library {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let mut file = unsafe { File::from_raw_fd(libc::memfd_create(c"plugin".as_ptr(), 0)) };
    file.write_all(&fs::read(path).unwrap()).unwrap();
    Library::open(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))
}

fn one_from_a_memfd_keeps_its_names() {
    let path = plugin("in_memory", &[]);
    let file = record_calls(|enter| enter(&load_from_memory(&path)));
    assert_named(&file, &["in_memory"]);
    assert_eq!(callers(&file)[0][0].lib.as_deref(), Some("memfd:plugin"));
}

/// There is no `/proc` either.
fn names_outlast_a_chroot() {
    // SAFETY: takes no pointers.
    if unsafe { libc::geteuid() != 0 && libc::unshare(libc::CLONE_NEWUSER) != 0 } {
        support::skip("chroot needs root or a user namespace");
    }
    // Only this thread gets the new root, as the test runner still needs the old one.
    on_thread("jailed", || {
        // SAFETY: takes no pointers.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_FS) }, 0);
        let library = Library::open(&plugin("outside", &[]));
        let file = record_calls(|enter| {
            unix::fs::chroot(".").unwrap();
            enter(&library);
        });
        assert_named(&file, &["outside"]);
    });
}

/// What a reader in another process would get, which has only the recorded paths and ids.
fn recovered(body: impl FnOnce()) -> ProfileFile {
    let path = std::path::absolute("recording").unwrap();
    profiler::start(Config::default().recording_file(&path)).unwrap();
    body();
    read(&Profile::recover(path).unwrap())
}

extern "C" fn callback() {
    leaf("called back", 0);
}

fn a_relative_path_is_recorded_in_full() {
    plugin("near", &[]);
    let library = Library::open(Path::new("./libnear.so"));
    let file = recovered(|| {
        env::set_current_dir("/").unwrap();
        library.call_back(c"enter", callback);
    });
    assert_named(&file, &["near"]);
}

/// What is loaded of the two is the same, byte for byte, and so are their addresses and paths.
fn builds_without_an_id_that_take_turns_are_never_confused() {
    let paths = ["alpha", "omega"].map(|name| plugin(name, &[NO_ID]));
    let file = record_calls(|enter| paths.iter().cycle().take(6).for_each(|path| enter(&load_from_memory(path))));
    assert_named(&file, &["alpha", "omega"].repeat(3));
}

fn a_rebuild_without_an_id_gives_a_recovery_no_names() {
    let [kept, old, new] = ["kept", "old", "new"].map(|name| plugin(name, &[NO_ID]));
    let file = recovered(|| {
        [&kept, &old].iter().for_each(|path| Library::open(path).call_back(c"enter", callback));
        fs::rename(new, &old).unwrap();
    });
    let [kept, _, old, _] = callers(&file)[..] else { panic!() };
    assert_eq!(kept[1].function, "kept");
    assert!(old[..2].iter().all(|frame| frame.function.starts_with("libold.so+0x")), "{old:?}");
    assert!(warnings_about(&file, "libold.so")[0].contains("rebuilt"));
}

fn few_files_are_held_and_none_after_the_profile_is_dropped() {
    let mut bytes = fs::read(plugin("many", &[])).unwrap();
    let id = bytes.windows(8).position(|bytes| bytes == b"\x03\0\0\0GNU\0").unwrap() + 8;
    profiler::start(Config::default()).unwrap();
    for n in 0..100 {
        bytes[id] = n;
        fs::write("passing.so", &bytes).unwrap();
        Library::open(Path::new("./passing.so")).call_back(c"enter", callback);
        fs::remove_file("passing.so").unwrap();
    }
    assert_eq!(mappings_of("passing.so").len(), 64);
    drop(profiler::stop().unwrap());
    assert_eq!(mappings_of("passing.so"), [""; 0]);
}

fn a_changed_or_locked_page_is_left_alone() {
    /// A byte of the ELF header that means nothing.
    const PADDING: usize = 15;
    let page = support::target::page_size();
    let names = ["changed", "writable", "locked"];
    let libraries = names.map(|name| Library::open(&plugin(name, &[])));
    let [changed, writable, locked] = names.map(|name| {
        let first = &mappings_of(&format!("lib{name}.so"))[0];
        usize::from_str_radix(first.split('-').next().unwrap(), 16).unwrap() as *mut u8
    });
    let usual = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: each is the first page of a library that stays loaded, and keeps the access that it needs.
    unsafe {
        for start in [changed, writable] {
            assert_eq!(libc::mprotect(start.cast(), page, usual | libc::PROT_WRITE), 0);
            start.add(PADDING).write(7);
        }
        assert_eq!([libc::mprotect(changed.cast(), page, usual), libc::mlock(locked.cast(), page)], [0, 0]);
    }
    assert_named(&record_calls(|enter| libraries.iter().for_each(enter)), &names);
    // SAFETY: as above. That call changes nothing, and fails for a page that is locked.
    unsafe {
        assert_eq!([changed, writable].map(|start| start.add(PADDING).read_volatile()), [7, 7]);
        assert_eq!(libc::msync(locked.cast(), page, libc::MS_INVALIDATE), -1);
    }
}

fn a_filter_from_after_the_start_kills_nothing() {
    let [_, gone] = [plugin("kept", &[NO_ID]), plugin("gone", &[])];
    let libraries = [Path::new("./libkept.so"), &gone].map(Library::open);
    fs::remove_file(gone).unwrap();
    let file = record_calls(|enter| {
        support::process::filter_calls(&[libc::SYS_readlinkat], libc::SECCOMP_RET_KILL_PROCESS);
        libraries.iter().for_each(enter);
        assert!(mappings_of("libkept.so").iter().all(|line| !line.contains("---p 00000000")));
    });
    assert_eq!(callers(&file)[0][1].function, "kept");
    assert!(warnings_about(&file, "libgone.so")[0].contains("missing"));
}

fn a_program_that_was_replaced_before_the_start_keeps_its_name() {
    use std::os::unix::process::CommandExt;
    if env::var_os("IS_COPY").is_none() {
        let program = env::current_exe().unwrap();
        fs::hard_link(&program, "server").or_else(|_| fs::copy(&program, "server").map(drop)).unwrap();
        panic!("{}", support::target::command("./server").env("IS_COPY", "1").exec());
    }
    fs::remove_file("server").and_then(|()| fs::write("server", "the next release")).unwrap();
    profiler::start(Config::default()).unwrap();
    leaf("event", 0);
    let file = finish();
    assert_eq!(file.json["meta"]["product"], "server");
    assert!(file.marker("event").stack[0].is("leaf") && warnings_about(&file, "server").is_empty());
}
