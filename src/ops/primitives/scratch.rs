//! Temporary `f32` buffers that a thread reuses, so that they stay in its cache.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// The number of `f32` values in a cache line, and in the widest SIMD vector.
pub const CACHE_LINE_LENGTH: usize = 16;
/// A longer buffer is freed after use.
const MAX_RETAINED_LENGTH: usize = 4 << 20;

thread_local!(static FREE_BUFFERS: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) });

/// A buffer of arbitrary values, aligned to a cache line.
pub struct Scratch {
    buffer: Vec<f32>,
    start: usize,
    length: usize,
}

impl Scratch {
    pub fn new(length: usize) -> Self {
        let mut buffer = FREE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
        if buffer.len() < length + CACHE_LINE_LENGTH {
            buffer = vec![0.0; length + CACHE_LINE_LENGTH];
        }
        let start = buffer.as_ptr().addr().wrapping_neg() / size_of::<f32>() % CACHE_LINE_LENGTH;
        Self {
            buffer,
            start,
            length,
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.buffer[self.start..][..self.length]
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[self.start..][..self.length]
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.buffer.len() <= MAX_RETAINED_LENGTH {
            let buffer = std::mem::take(&mut self.buffer);
            FREE_BUFFERS.with_borrow_mut(|buffers| buffers.push(buffer));
        }
    }
}
