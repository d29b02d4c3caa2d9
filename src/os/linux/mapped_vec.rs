//! A vector whose memory comes straight from the kernel, for a thread that may not call the allocator.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::memory::{Mapping, PAGE};

/// A vector that takes at least a page once it holds anything. Where `Vec` would abort for lack of memory, it fails.
pub(crate) struct MappedVec<T> {
    mapping: Option<Mapping>,
    /// The start of the mapping, if there is one. The first `len` items are initialised.
    items: NonNull<T>,
    len: usize,
}

impl<T> Default for MappedVec<T> {
    fn default() -> Self {
        const { assert!(size_of::<T>() != 0 && align_of::<T>() <= PAGE) };
        Self { mapping: None, items: NonNull::dangling(), len: 0 }
    }
}

impl MappedVec<u8> {
    pub(crate) fn zeroed(len: usize) -> Option<Self> {
        let mut bytes = Self::default();
        bytes.grow(len)?;
        // A new mapping is all zeros.
        bytes.len = len;
        Some(bytes)
    }
}

impl<T> MappedVec<T> {
    /// Returns whether there was room. If not, the item is dropped.
    pub(crate) fn push(&mut self, item: T) -> bool {
        let capacity = self.mapping.as_ref().map_or(0, |mapping| mapping.len() / size_of::<T>());
        if self.len == capacity && self.grow(2 * capacity + 1).is_none() {
            return false;
        }
        // SAFETY: that place lies in the mapping, and holds no item.
        unsafe { self.items.add(self.len).write(item) };
        self.len += 1;
        true
    }

    fn grow(&mut self, capacity: usize) -> Option<()> {
        let mapping = Mapping::anonymous(capacity.checked_mul(size_of::<T>())?.checked_next_multiple_of(PAGE)?).ok()?;
        let items = NonNull::new(mapping.start().cast())?;
        // SAFETY: the new mapping is aligned and larger. The old one is unmapped without dropping what was moved out.
        unsafe { items.copy_from_nonoverlapping(self.items, self.len) };
        (self.mapping, self.items) = (Some(mapping), items);
        Some(())
    }

    /// Drops the items for which `keep` says no. The others stay in order.
    pub(crate) fn retain_mut(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if keep(&mut self[index]) {
                if kept != index {
                    self.swap(kept, index);
                }
                kept += 1;
            }
        }
        self.truncate(kept);
    }

    pub(crate) fn clear(&mut self) {
        self.truncate(0);
    }

    fn truncate(&mut self, len: usize) {
        let rest: *mut [T] = &mut self[len..];
        self.len = len;
        // SAFETY: those items are initialised, and are no longer counted.
        unsafe { rest.drop_in_place() };
    }
}

impl<T> Deref for MappedVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `items` is aligned and not null, and its first `len` items are initialised.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for MappedVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `items` is aligned and not null, and its first `len` items are initialised.
        unsafe { std::slice::from_raw_parts_mut(self.items.as_ptr(), self.len) }
    }
}

impl<T> Drop for MappedVec<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn items_outlast_growth_and_are_dropped_once() {
        let (shared, mut items) = (Rc::new(()), MappedVec::default());
        assert!((0..3000).all(|number| items.push((number, shared.clone()))));
        items.retain_mut(|(number, _)| *number % 3 == 1);
        assert!(items.iter().map(|item| item.0).eq((1..3000).step_by(3)));
        assert_eq!(Rc::strong_count(&shared), 1001);
        drop(items);
        assert_eq!(Rc::strong_count(&shared), 1);
    }

    #[test]
    fn a_size_that_cannot_be_mapped_is_refused() {
        assert!(MappedVec::zeroed(usize::MAX).is_none() && MappedVec::zeroed(1 << 62).is_none());
    }
}
