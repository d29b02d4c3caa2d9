//! Tells the libraries that were loaded at start-up, which are never unloaded, from those that `dlopen` has loaded.
//!
//! The loader lists the start-up libraries first, but does not say where they end. They end with the last one that an
//! earlier one names in `DT_NEEDED`.

use std::ffi::{CStr, c_int, c_void};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::elf::Headers;
use super::loader::Object;
use super::mapped_vec::MappedVec;

/// The loaded objects and their dependencies. It is filled under the loader's lock, where nothing may call the
/// allocator. So it holds hashes in place of names. To free a large block would also change where glibc puts the
/// program's.
#[derive(Default)]
struct Listing {
    /// Each object, with the hashes of its file name and of its `DT_SONAME`.
    objects: MappedVec<(Object, [u64; 2])>,
    /// An object's index, and a name that it needs.
    needs: MappedVec<(usize, u64)>,
}

/// Returns all loaded objects, and how many of the first were loaded at start-up. Takes the loader's lock, and
/// allocates only outside it.
pub(super) fn list_loaded() -> (Vec<Object>, usize) {
    let mut listing = Listing::default();
    // SAFETY: `visit` casts its last argument back to a `Listing`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut listing).cast()) };
    let mut count = 1;
    for &(dependent, name) in listing.needs.iter() {
        if dependent < count {
            let found = listing.objects.iter().position(|(_, names)| names.contains(&name));
            count = count.max(found.map_or(0, |index| index + 1));
        }
    }
    (listing.objects.iter().map(|(object, _)| object.clone()).collect(), count)
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, listing: *mut c_void) -> c_int {
    const NEEDED: u64 = 1;
    const STRTAB: u64 = 5;
    const SONAME: u64 = 14;
    // SAFETY: the loader passes a valid `info`, and `listing` is the one above.
    let (info, Listing { objects, needs }) = unsafe { (&*info, &mut *listing.cast::<Listing>()) };
    let hash = |name: u64| {
        // SAFETY: both callers pass one of the object's C strings, and it stays loaded during this call.
        let path = if name == 0 { &[] } else { unsafe { CStr::from_ptr(name as *const _) }.to_bytes() };
        FxBuildHasher.hash_one(path.rsplit(|&byte| byte == b'/').next())
    };
    let mut names = [hash(info.dlpi_name as u64); 2];
    // SAFETY: `info` is the loader's, and the object stays loaded during this callback.
    let entries = unsafe { dynamic_section(info) };
    if let Some(&[_, strings]) = entries.iter().find(|[tag, _]| *tag == STRTAB) {
        let strings = relocated(strings, info);
        for &[tag, name] in entries {
            match tag {
                SONAME => names[1] = hash(strings + name),
                NEEDED => _ = needs.push((objects.len(), hash(strings + name))),
                _ => {}
            }
        }
    }
    let headers = Headers { address: info.dlpi_phdr as u64, count: info.dlpi_phnum };
    let has_room = objects.push((Object { bias: info.dlpi_addr, headers, path: info.dlpi_name as u64 }, names));
    (!has_room).into()
}

/// An address from the dynamic section. glibc adds the bias to it if it can write there; musl never does.
pub(super) fn relocated(address: u64, info: &libc::dl_phdr_info) -> u64 {
    if address < info.dlpi_addr { address.wrapping_add(info.dlpi_addr) } else { address }
}

/// The tags and values of an object's dynamic section.
///
/// # Safety
/// `info` must be the loader's, and the object stay loaded.
pub(super) unsafe fn dynamic_section(info: &libc::dl_phdr_info) -> &[[u64; 2]] {
    // SAFETY: the headers are mapped, and so is the section that one of them names.
    let entries: &[[u64; 2]] = unsafe {
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC) else { return &[] };
        std::slice::from_raw_parts(
            info.dlpi_addr.wrapping_add(header.p_vaddr) as *const _,
            header.p_memsz as usize / 16,
        )
    };
    entries.split(|[tag, _]| *tag == 0).next().unwrap_or(&[])
}
