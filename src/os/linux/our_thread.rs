//! Threads of the profiler's own. Not for the recording path.
//!
//! # Protocol
//!
//! The spawner allocates the thread's task and stack. The thread has both to itself until it is joined, and the joiner
//! frees them.

use std::ffi::{CString, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::cpu::{LARGEST_PAGE, syscall};
use super::memory::Mapping;
use super::signal::Blocked;
use crate::os::OUR_PREFIX;

const STACK_SIZE: usize = 4 << 20;

/// A thread that gets none of the application's signals, and calls the allocator only if its work does.
///
/// `std::thread` allocates on the new thread, and takes process-wide locks, which in a forked child may be held for
/// good.
pub(crate) struct OurThread {
    id: libc::pthread_t,
    name: CString,
    /// A pointer from a box, which is freed by whoever joins the thread.
    task: *mut Task,
    /// We supply the stack because glibc releases its own with `madvise`, for which a sandbox may kill the thread. It
    /// is leaked if the thread is never joined.
    stack: ManuallyDrop<Mapping>,
}

// SAFETY: any thread may join it, and the task is `Send`.
unsafe impl Send for OurThread {}

struct Task {
    name: CString,
    work: Box<dyn FnMut() + Send>,
}

impl OurThread {
    pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let thread = Self::spawn_unnamed(name, work)?;
        // The name is set here too, since the sampler may look at the thread before it has run.
        // SAFETY: the thread has not been joined, and the name is a C string.
        unsafe { libc::pthread_setname_np(thread.id, thread.name.as_ptr()) };
        Ok(thread)
    }

    /// It has its spawner's name until it runs. Unlike [`spawn`](Self::spawn), this opens no file.
    pub(crate) fn spawn_unnamed(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let name = CString::new(format!("{OUR_PREFIX}{name:.6}"))?;
        let stack = Mapping::stack(LARGEST_PAGE + STACK_SIZE)?;
        // Calling a boxed `FnOnce` would free the box on the new thread.
        let mut work = Some(work);
        let work = Box::new(move || {
            if let Some(work) = work.take() {
                work();
            }
        });
        let task = Box::into_raw(Box::new(Task { name: name.clone(), work }));
        let (_blocked, mut id) = (Blocked::applications(), 0 as libc::pthread_t);
        // SAFETY: the attributes are initialised before use, and the task and the stack go to the thread or back to us.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstack(&mut attributes, stack.start().add(LARGEST_PAGE).cast(), STACK_SIZE);
            let error = libc::pthread_create(&mut id, &attributes, run, task.cast());
            libc::pthread_attr_destroy(&mut attributes);
            if error != 0 {
                drop(Box::from_raw(task));
                return Err(io::Error::from_raw_os_error(error));
            }
        }
        Ok(Self { id, name, task, stack: ManuallyDrop::new(stack) })
    }

    /// The kernel's id for it or, if it has ended already, one that no thread can have.
    pub(crate) fn tid(&self) -> u32 {
        const NOBODY: u32 = 1 << 27;
        // SAFETY: the thread has not been joined, as that consumes `self`.
        unsafe { super::thread::tid_of(self.id) }.unwrap_or(NOBODY)
    }

    pub(crate) fn join(self) {
        // SAFETY: the thread is ours and is joined once. After that, nothing else refers to the task or the stack.
        unsafe {
            libc::pthread_join(self.id, std::ptr::null_mut());
            drop(Box::from_raw(self.task));
        }
        drop(ManuallyDrop::into_inner(self.stack));
    }
}

extern "C" fn run(task: *mut c_void) -> *mut c_void {
    // SAFETY: the task is this thread's until it is joined.
    let Task { name, work } = unsafe { &mut *task.cast::<Task>() };
    // SAFETY: the name is a C string.
    let _ = unsafe { syscall(libc::SYS_prctl, [libc::PR_SET_NAME as usize, name.as_ptr() as usize]) };
    let _ = catch_unwind(AssertUnwindSafe(work));
    std::ptr::null_mut()
}
