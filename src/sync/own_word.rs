//! Reads of an atomic word by the only thread that writes it.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// A word that other threads may read at any time, and that only its owner writes.
pub(crate) trait OwnWord {
    type Value;

    /// A plain read. Unlike an atomic load, the compiler folds it into the instruction that uses it.
    ///
    /// # Safety
    /// No other thread may be writing the word.
    unsafe fn read_own(&self) -> Self::Value;
}

macro_rules! own_words {
    ($($atomic:ty => $value:ty),*) => {$(
        impl OwnWord for $atomic {
            type Value = $value;

            #[inline(always)]
            unsafe fn read_own(&self) -> $value {
                // SAFETY: only a write could race with this read, and the caller rules that out.
                unsafe { *self.as_ptr() }
            }
        }
    )*};
}

own_words!(AtomicU32 => u32, AtomicU64 => u64, AtomicUsize => usize);
