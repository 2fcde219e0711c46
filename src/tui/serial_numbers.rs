//! Unique numbers, which distinguish sets of values in the keys of jobs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A counter that its clones share.
#[derive(Clone, Default)]
pub struct SerialNumbers(Arc<AtomicU64>);

impl SerialNumbers {
    pub fn allocate_number(&self) -> u64 {
        self.0.fetch_add(1, Ordering::Relaxed)
    }
}
