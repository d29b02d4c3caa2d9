//! What the dynamic loader knows about loaded code.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::super::fingerprint::{Read, bytes_at};
use super::elf::{Headers, Image};
use super::file_view::{Anchor, without_deleted};
use super::process::auxiliary;
use super::{procfs, startup_libraries};

unsafe extern "C" {
    /// The linker points this at the ELF header of the file that our code is in.
    static __ehdr_start: libc::Elf64_Ehdr;
}

/// A loaded file.
#[derive(Clone)]
pub(crate) struct Object {
    /// What the loader added to the file's addresses.
    pub(crate) bias: u64,
    pub(crate) headers: Headers,
    /// The address of its path, a C string; empty for the main program.
    pub(crate) path: u64,
}

/// Copies from a loaded file.
///
/// # Safety
/// The bytes must stay mapped during the call.
pub(crate) unsafe fn read_in_place(address: u64, out: &mut [u8]) -> bool {
    // SAFETY: the caller guarantees that the bytes stay mapped.
    unsafe { out.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, out.len()) };
    true
}

#[repr(C)]
struct Found {
    flags: u64,
    start: u64,
    end: u64,
    link_map: u64,
    eh_frame_hdr: u64,
    reserved: [u64; 7],
}

type FindObject = unsafe extern "C" fn(u64, *mut Found) -> c_int;

static FIND_OBJECT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// Looks for `_dl_find_object` (glibc 2.35), without which [`find`] finds nothing. Not for the recording path.
pub(crate) fn prepare() -> bool {
    // SAFETY: the name is a C string.
    let function = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()) };
    // SAFETY: the call takes no arguments. It clears our error, which the application would otherwise take for its own.
    unsafe { libc::dlerror() };
    FIND_OBJECT.store(function, Relaxed);
    !function.is_null()
}

/// The addresses of the file that holds `address`, and of its `link_map`. Takes no lock.
pub(crate) fn find(address: u64) -> Option<(Range<u64>, u64)> {
    // SAFETY: the pointer is null or that function.
    let function = unsafe { std::mem::transmute::<*mut c_void, Option<FindObject>>(FIND_OBJECT.load(Relaxed)) }?;
    let mut found = Found { flags: 0, start: 0, end: 0, link_map: 0, eh_frame_hdr: 0, reserved: [0; 7] };
    // SAFETY: `Found` has the layout of `struct dl_find_object`.
    (unsafe { function(address, &mut found) } == 0).then_some((found.start..found.end, found.link_map))
}

/// Describes what [`find`] found, reading memory through `read`.
pub(crate) fn describe(start: u64, link_map: u64, read: &mut dyn FnMut(u64, &mut [u8]) -> bool) -> Option<Object> {
    // `l_addr` and `l_name` are the first two fields of a `link_map`.
    let mut words = [[0; 8]; 2];
    if !read(link_map, words.as_flattened_mut()) {
        return None;
    }
    let [bias, path] = words.map(u64::from_ne_bytes);
    Some(Object { bias, headers: Headers::behind(start, read)?, path })
}

/// Bytes that differ from one load of a library to the next, even at the same addresses.
///
/// glibc numbers its loads in `l_serial`, the last field of a `link_map`. The size of that struct is private and
/// varies. But its eighth word, `l_libname`, points into the same allocation: behind it, two words for each auditor,
/// and one more.
pub(crate) fn load_mark(link_map: u64, read: Read) -> Option<[u8; 32]> {
    let end = u64::from_ne_bytes(bytes_at(link_map + 56, read)?);
    if !(link_map + 96..link_map + 4096).contains(&end) {
        return None;
    }
    bytes_at(end - 32, read)
}

fn our_headers() -> u64 {
    // SAFETY: the header is mapped and constant.
    &raw const __ehdr_start as u64 + unsafe { __ehdr_start.e_phoff }
}

pub(crate) fn we_are_the_main_program() -> bool {
    our_headers() == auxiliary(libc::AT_PHDR)
}

/// Whether the main program has an ELF note of that name. Not for the recording path.
#[cfg(feature = "cli")]
pub(crate) fn program_has_note(name: &[u8]) -> bool {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, name: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, whose headers and notes are mapped, and `name` is the one below.
        let has_note = unsafe {
            let (info, name) = (&*info, *name.cast::<&[u8]>());
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            headers.iter().filter(|header| header.p_type == libc::PT_NOTE).any(|header| {
                let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as *const u8;
                std::slice::from_raw_parts(start, header.p_memsz as usize).windows(name.len()).any(|it| it == name)
            })
        };
        // The program comes first, and anything but 0 ends the search.
        if has_note { 1 } else { -1 }
    }
    // SAFETY: `visit` casts its last argument back to a slice, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw const name).cast_mut().cast()) == 1 }
}

/// Where the code lies that the kernel maps into every process; 0 if there is none.
pub(crate) fn vdso() -> u64 {
    auxiliary(libc::AT_SYSINFO_EHDR)
}

/// Whether `address` is in the few instructions with which the dynamic loader begins. They call the libraries'
/// constructors, and have no unwind tables.
pub(crate) fn is_entry_code(address: u64) -> bool {
    let loader = auxiliary(libc::AT_BASE);
    // SAFETY: unless that is 0, the loader's ELF header is mapped there for good.
    let entry = unsafe { (loader as *const libc::Elf64_Ehdr).as_ref() }.map(|header| loader + header.e_entry);
    entry.is_some_and(|entry| (entry..entry + 192).contains(&address))
}

/// The functions that end the process and a thread.
#[cfg(target_arch = "x86_64")]
pub(crate) fn exits() -> [u64; 2] {
    [libc::exit as *const (), libc::pthread_exit as *const ()].map(|function| function as u64)
}

/// Keeps our code loaded for good, as its handlers and call sites outlive a recording. Not for the recording path.
pub(crate) fn pin_ourselves() {
    if we_are_the_main_program() {
        return;
    }
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` fills in a C string. With NOLOAD, `dlopen` runs no code.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr((&raw const __ehdr_start).cast(), &mut info) != 0 {
            libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// The files that can never be unloaded, the main program first, with their paths. Not for the recording path.
pub(crate) fn permanent_objects() -> Vec<(Object, Vec<u8>)> {
    let (mut list, startup_count) = startup_libraries::list_loaded();
    // musl's `dlclose` does nothing.
    if !cfg!(target_env = "musl") {
        let later = list.split_off(startup_count.min(list.len()));
        list.extend(later.into_iter().filter(|object| object.headers.address == our_headers()));
    }
    let vdso = vdso_object();
    list.retain(|object| vdso.as_ref().is_none_or(|vdso| vdso.headers.address != object.headers.address));
    let named = list.iter().enumerate().map(|(index, object)| (object.clone(), path_of(object, index == 0)));
    named.chain(vdso.clone().map(|vdso| (vdso, b"linux-vdso.so.1".to_vec()))).collect()
}

/// Describes the vDSO from its own headers, since musl lists it without a name, or not at all.
fn vdso_object() -> Option<Object> {
    let start = Some(vdso()).filter(|start| *start != 0)?;
    // SAFETY: the kernel has mapped an ELF file there, whose first program header is that of its one segment.
    unsafe {
        let file = &*(start as *const libc::Elf64_Ehdr);
        let headers = Headers { address: start + file.e_phoff, count: file.e_phnum };
        let segment = &*(headers.address as *const libc::Elf64_Phdr);
        Some(Object { bias: start.wrapping_sub(segment.p_vaddr), headers, path: 0 })
    }
}

/// Whether a path from the loader may name another file once the program has changed its folder or closed a descriptor.
pub(crate) fn is_unstable_path(name: &[u8]) -> bool {
    !name.starts_with(b"/") || name.starts_with(b"/proc/") || name.starts_with(b"/dev/fd/")
}

/// The path of a permanent object. If the dynamic loader was run as a command, `/proc/self/exe` names the loader, and
/// `AT_BASE` is 0. Then, and for an unstable path, the path comes from `/proc/self/maps`.
fn path_of(object: &Object, is_main: bool) -> Vec<u8> {
    let name = if is_main {
        std::env::current_exe().unwrap_or_default().into_os_string().into_vec()
    } else {
        // SAFETY: the name of a permanent object is a C string that stays.
        unsafe { CStr::from_ptr(object.path as *const _) }.to_bytes().to_vec()
    };
    let is_doubtful = is_unstable_path(&name) || (is_main && auxiliary(libc::AT_BASE) == 0);
    let mapped = if is_doubtful { procfs::mapped_file(object.headers.address) } else { None };
    without_deleted(&mapped.unwrap_or(name)).to_vec()
}

/// An anchor for each loaded file that has this build id or, for `None`, that has none. Takes the loader's lock, and
/// allocates only outside it.
pub(crate) fn anchors_of(build_id: Option<&[u8]>) -> Vec<Anchor> {
    type Search<'a> = (Option<&'a [u8]>, Vec<Anchor>);
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `search` is the one below.
        let (info, (wanted, anchors)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        let headers = Headers { address: info.dlpi_phdr as u64, count: info.dlpi_phnum };
        let object = Object { bias: info.dlpi_addr, headers, path: 0 };
        // SAFETY: nothing is unloaded during this call.
        let image = Image::read(&object, &mut |address, out| unsafe { read_in_place(address, out) });
        if let Some(image) = image.filter(|image| image.build_id.as_ref().map(|id| id.bytes()) == *wanted) {
            // SAFETY: the loader's lock is held during this callback, so the file stays loaded.
            anchors.extend(unsafe { Anchor::of_loaded(image.addresses.start) });
        }
        (anchors.len() == anchors.capacity()).into()
    }
    let mut search: Search = (build_id, Vec::with_capacity(1024));
    // SAFETY: `visit` casts its last argument back to a `Search`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
