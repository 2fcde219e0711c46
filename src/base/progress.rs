//! Progress reporting and cancellation for long operations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::error::{Error, Result};

/// Lets another thread follow and cancel an operation.
#[derive(Default)]
pub struct Progress {
    pub cancel_flag: Arc<AtomicBool>,
    completed_work: AtomicU64,
    total_work: AtomicU64,
}

impl Progress {
    pub fn cancel(&self) {
        self.cancel_flag.store(true, Relaxed);
    }

    /// Fails if the operation was cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancel_flag.load(Relaxed) {
            Err(Error::cancelled())
        } else {
            Ok(())
        }
    }

    pub fn add_total_work(&self, amount: u64) {
        self.total_work.fetch_add(amount, Relaxed);
    }

    pub fn add_completed_work(&self, amount: u64) {
        self.completed_work.fetch_add(amount, Relaxed);
    }

    /// Returns the completed share of the work announced so far, from 0 to 1.
    pub fn get_fraction(&self) -> f64 {
        self.completed_work.load(Relaxed) as f64 / self.total_work.load(Relaxed).max(1) as f64
    }
}
