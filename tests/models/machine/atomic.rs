//! `std::sync::atomic`, with the same layouts, on the shadows of `memory`.

use std::cell::UnsafeCell;
use std::rc::Rc;
pub use std::sync::atomic::Ordering;

use super::{memory, threads};

pub type AtomicBool = Atomic<bool>;
pub type AtomicU8 = Atomic<u8>;
pub type AtomicU16 = Atomic<u16>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

pub fn fence(order: Ordering) {
    memory::flush();
    loom::sync::atomic::fence(order);
}

/// The product has these only as the cheap half of `membarrier`.
pub fn compiler_fence(_: Ordering) {
    memory::flush();
    threads::meet_barriers();
}

pub trait Bits: Copy {
    fn bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Bits for $integer {
            fn bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 usize);

impl Bits for bool {
    fn bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

impl<T> Bits for *mut T {
    fn bits(self) -> u64 {
        self as u64
    }

    fn from_bits(bits: u64) -> Self {
        bits as Self
    }
}

#[derive(Default)]
#[repr(transparent)]
pub struct Atomic<T: Bits>(UnsafeCell<T>);

// SAFETY: all of loom's threads run on one of the system's.
unsafe impl<T: Bits> Sync for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T: Bits> Send for Atomic<T> {}

impl<T: Bits> From<T> for Atomic<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Bits> Drop for Atomic<T> {
    fn drop(&mut self) {
        memory::free(self.0.get() as usize, size_of::<T>());
    }
}

impl<T: Bits> Atomic<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub unsafe fn from_ptr<'a>(pointer: *mut T) -> &'a Self {
        // SAFETY: as for the real one.
        unsafe { &*pointer.cast() }
    }

    /// A shadow starts at zero, so it holds the word's value XOR its first, which is returned too.
    fn shadow(&self) -> (Rc<loom::sync::atomic::AtomicU64>, u64) {
        let address = self.0.get() as usize;
        // SAFETY: no other thread is running.
        let first = if memory::is_in_a_recording(address) { 0 } else { unsafe { *self.0.get() }.bits() };
        (memory::shadow(address, size_of::<T>()), first)
    }

    fn written(&self, bits: u64) {
        memory::written(self.0.get() as usize, &bits.to_le_bytes()[..size_of::<T>()]);
    }

    pub fn load(&self, order: Ordering) -> T {
        let (shadow, first) = self.shadow();
        T::from_bits(shadow.load(order) ^ first)
    }

    pub fn store(&self, value: T, order: Ordering) {
        let (shadow, first) = self.shadow();
        shadow.store(value.bits() ^ first, order);
        self.written(value.bits());
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        let (shadow, first) = self.shadow();
        let old = shadow.swap(value.bits() ^ first, order);
        self.written(value.bits());
        T::from_bits(old ^ first)
    }

    pub fn compare_exchange(&self, old: T, new: T, success: Ordering, failure: Ordering) -> Result<T, T> {
        let (shadow, first) = self.shadow();
        let found = shadow.compare_exchange(old.bits() ^ first, new.bits() ^ first, success, failure);
        found.map(|_| old).map_err(|found| T::from_bits(found ^ first)).inspect(|_| self.written(new.bits()))
    }

    pub fn fetch_update(&self, set: Ordering, get: Ordering, mut change: impl FnMut(T) -> Option<T>) -> Result<T, T> {
        let mut old = self.load(get);
        loop {
            match self.compare_exchange(old, change(old).ok_or(old)?, set, get) {
                Ok(old) => return Ok(old),
                Err(found) => old = found,
            }
        }
    }
}

pub trait OwnWord {
    type Value;
    unsafe fn read_own(&self) -> Self::Value;
}

impl<T: Bits> OwnWord for Atomic<T> {
    type Value = T;

    unsafe fn read_own(&self) -> T {
        self.load(Ordering::Relaxed)
    }
}

macro_rules! arithmetic {
    ($($method:ident => $result:expr),*) => {
        impl<T: Bits> Atomic<T> {$(
            pub fn $method(&self, value: T, order: Ordering) -> T {
                let (shadow, first) = self.shadow();
                assert_eq!(first, 0, "arithmetic needs a word that starts at zero");
                let old = shadow.$method(value.bits(), order);
                self.written($result(old, value.bits()));
                T::from_bits(old)
            }
        )*}
    };
}

arithmetic!(
    fetch_add => u64::wrapping_add,
    fetch_sub => u64::wrapping_sub,
    fetch_max => u64::max,
    fetch_or => std::ops::BitOr::bitor,
    fetch_and => std::ops::BitAnd::bitand
);
