//! The C library's heap, which is the program's too. Nothing here is for the recording path.

/// Has glibc give the pages of freed blocks back to the system.
///
/// Once a large block has been freed, it keeps up to 64 MiB of them. So without this, a process would stay as large as
/// reading its debug information had made it.
pub(crate) fn release_free_pages() {
    #[cfg(all(not(portable), target_env = "gnu"))]
    if super::sandbox::allows(libc::SYS_madvise) {
        // SAFETY: it takes no pointers, and changes no block that is in use.
        unsafe { libc::malloc_trim(0) };
    }
}
