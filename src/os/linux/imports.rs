//! Redirects the calls that loaded files make to a function of the C library, by rewriting their import tables. Unlike
//! an exported symbol of that name, this cannot clash with anything. Not for the recording path.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cpu::syscall;
use super::memory::page_size;
use super::startup_libraries::{dynamic_section, relocated};

/// The most words that any redirected function takes. One that takes fewer ignores the rest, and they hold junk.
pub(crate) type Arguments = [usize; 7];
/// A thread that is cancelled in such a function is unwound through it.
pub(crate) type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

pub(crate) struct Redirection {
    pub(crate) name: &'static CStr,
    pub(crate) replacement: Function,
    /// It gets the address of the C library's function before any call is redirected.
    pub(crate) original: &'static AtomicUsize,
}

/// A call that the program has made. Of a narrower argument or result, only the low bits mean anything.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) arguments: Arguments,
    original: usize,
}

impl Call {
    /// # Safety
    /// `original` must be a function that takes only integers and pointers, and the arguments must stay valid for it.
    #[inline(always)]
    pub(crate) unsafe fn new(original: usize, arguments: Arguments) -> Self {
        Self { arguments, original }
    }

    /// Passes it on to the C library.
    #[inline(always)]
    pub(crate) fn make(self) -> usize {
        let [a, b, c, d, e, f, g] = self.arguments;
        // SAFETY: `new` has asked for that. On both CPUs, a function ignores arguments beyond its own.
        unsafe { std::mem::transmute::<usize, Function>(self.original)(a, b, c, d, e, f, g) }
    }
}

/// The [`Redirection`] of the function with that name to `$handle`, which takes the [`Call`] and returns its result.
macro_rules! redirection {
    ($name:literal, $handle:expr) => {{
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

        use $crate::os::imports::{Call, Redirection};

        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C-unwind" fn replacement(
            a: usize,
            b: usize,
            c: usize,
            d: usize,
            e: usize,
            f: usize,
            g: usize,
        ) -> usize {
            // SAFETY: it is called in that function's place, with the program's arguments.
            let call = unsafe { Call::new(ORIGINAL.load(Relaxed), [a, b, c, d, e, f, g]) };
            ($handle)(call)
        }
        Redirection { name: $name, replacement, original: &ORIGINAL }
    }};
}
pub(crate) use redirection;

/// The relocations that fill in a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const IMPORTS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// Redirects the calls of the files that are loaded now. A function that the program or another library replaces, as a
/// sanitizer does, is left alone.
///
/// # Safety
/// Each function must take only integers and pointers, and our code must stay loaded. No other thread may be loading a
/// library.
pub(crate) unsafe fn redirect(redirections: &[Redirection]) {
    // SAFETY: the name is a C string.
    let find = |scope, name: &CStr| unsafe { libc::dlsym(scope, name.as_ptr()) };
    let mut wanted = Vec::new();
    for redirection in redirections {
        let original = find(libc::RTLD_NEXT, redirection.name);
        if !original.is_null() && original == find(libc::RTLD_DEFAULT, redirection.name) {
            redirection.original.store(original.addr(), Relaxed);
            wanted.push(redirection);
        }
    }
    // SAFETY: `visit` casts its last argument back to the vector, which outlives the call. `dlerror` clears our error,
    // which the program would otherwise take for its own.
    unsafe {
        libc::dl_iterate_phdr(Some(visit), (&raw mut wanted).cast());
        libc::dlerror();
    }
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, wanted: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid `info` of a file that stays loaded, and `wanted` is the vector above.
    unsafe { redirect_in(&*info, &*wanted.cast::<Vec<&Redirection>>()) };
    0
}

/// # Safety
/// As for [`redirect`], and `info` must be the loader's.
unsafe fn redirect_in(info: &libc::dl_phdr_info, wanted: &[&Redirection]) -> Option<()> {
    const PLTRELSZ: u64 = 2;
    const STRTAB: u64 = 5;
    const SYMTAB: u64 = 6;
    const RELA: u64 = 7;
    const RELASZ: u64 = 8;
    const JMPREL: u64 = 23;
    const RELACOUNT: u64 = 0x6fff_fff9;
    // SAFETY: the caller vouches for `info`.
    let entries = unsafe { dynamic_section(info) };
    let value = |wanted: u64| entries.iter().find(|[tag, _]| *tag == wanted).map(|[_, value]| *value);
    let address = |tag: u64| value(tag).map(|value| relocated(value, info));
    let table = |start: u64, size: u64| match address(start).zip(value(size)) {
        // SAFETY: the dynamic section says that a table of relocations is mapped there. Each has three words.
        Some((start, size)) => unsafe { std::slice::from_raw_parts(start as *const [u64; 3], size as usize / 24) },
        None => &[],
    };
    let (names, symbols) = (address(STRTAB)?, address(SYMTAB)? as *const libc::Elf64_Sym);
    // Those that name no symbol come first, and a large program has half a million of them.
    let of_data = table(RELA, RELASZ).iter().skip(value(RELACOUNT).unwrap_or(0) as usize);
    for &[offset, symbol_and_kind, _] in of_data.chain(table(JMPREL, PLTRELSZ)) {
        if !IMPORTS.contains(&(symbol_and_kind as u32)) {
            continue;
        }
        // SAFETY: a relocation names one of the file's symbols.
        let symbol = unsafe { &*symbols.add((symbol_and_kind >> 32) as usize) };
        if symbol.st_shndx != 0 {
            continue;
        }
        // SAFETY: a symbol names one of the file's strings.
        let name = unsafe { CStr::from_ptr((names + u64::from(symbol.st_name)) as *const _) };
        if let Some(found) = wanted.iter().find(|redirection| redirection.name == name) {
            let replacement = found.replacement as usize;
            // SAFETY: the word holds that function's address, and the caller vouches for the replacement.
            unsafe { overwrite(info.dlpi_addr.wrapping_add(offset) as usize, replacement, read_only_part(info)) };
        }
    }
    Some(())
}

/// The pages that the loader has protected after relocating them.
fn read_only_part(info: &libc::dl_phdr_info) -> Range<usize> {
    // SAFETY: the loader's `info` points to that many headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_GNU_RELRO) else { return 0..0 };
    let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
    page_of(start)..page_of(start + header.p_memsz as usize)
}

fn page_of(address: usize) -> usize {
    address & !(page_size() - 1)
}

/// # Safety
/// `address` must be that of an entry in an import table, for which `value` is valid.
unsafe fn overwrite(address: usize, value: usize, read_only: Range<usize>) {
    let protect = |protection: c_int| {
        // SAFETY: the page stays readable, and ends up as it was.
        let call = || unsafe { syscall(libc::SYS_mprotect, [page_of(address), page_size(), protection as usize]) };
        !read_only.contains(&address) || call().is_ok()
    };
    if protect(libc::PROT_READ | libc::PROT_WRITE) {
        // SAFETY: the word is aligned and writable. A thread that calls through it meanwhile gets either function.
        unsafe { (address as *mut usize).write_volatile(value) };
        protect(libc::PROT_READ);
    }
}

/// Whether `malloc` is glibc's own.
#[cfg(feature = "cli")]
pub(crate) fn has_glibcs_malloc() -> bool {
    // SAFETY: the names are C strings. `dlerror` clears our error, which the program would otherwise take for its own.
    unsafe {
        let [used, glibcs] = [c"malloc", c"__libc_malloc"].map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        libc::dlerror();
        used == glibcs
    }
}
