//! An output whose parts several tasks write concurrently.

use std::marker::PhantomData;
use std::ops::Range;

/// A mutable slice that tasks share. They must access disjoint elements.
pub struct DisjointSlice<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: each element is accessed by one thread at a time, as the users of the methods guarantee.
unsafe impl<T: Send> Sync for DisjointSlice<'_, T> {}

impl<'a, T> DisjointSlice<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self {
            start: values.as_mut_ptr(),
            length: values.len(),
            borrow: PhantomData,
        }
    }

    /// Returns a pointer to the start of `range`. Panics if `range` is out of bounds.
    #[inline(always)]
    pub fn get_pointer(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.length);
        self.start.wrapping_add(range.start)
    }

    /// # Safety
    ///
    /// Nothing else may access `range` while the result is in use.
    #[inline(always)]
    pub unsafe fn get_part(&self, range: Range<usize>) -> &'a mut [T] {
        let length = range.len();
        // SAFETY: `get_pointer` checks the bounds, and the caller guarantees exclusive access.
        unsafe { std::slice::from_raw_parts_mut(self.get_pointer(range), length) }
    }
}
