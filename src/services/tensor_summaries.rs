//! The statistics and a small histogram of every entry in a bundle. Each summary is computed once,
//! and other threads can read it as soon as it is complete.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::base::error::Result;
use crate::base::ids::{EntryId, IdVec};
use crate::base::progress::Progress;
use crate::bundle::Bundle;
use crate::tensor::Tensor;
use crate::tensor::analysis::leading_digits::F16_OVERFLOW_THRESHOLD;
use crate::tensor::analysis::stats::Stats;

const BIN_COUNT: usize = 24;

pub struct TensorSummary {
    pub stats: Stats,
    /// Equal-width bins from the minimum to the maximum. A constant tensor has one bin, and a
    /// tensor without finite values has none.
    pub bin_counts: Vec<u64>,
    /// Whether a finite value of a floating-point tensor would become infinite in F16.
    pub overflows_f16: bool,
}

impl TensorSummary {
    fn compute(tensor: &Tensor, progress: &Progress) -> Result<Self> {
        let (stats, histogram) = tensor.compute_stats_and_histogram(BIN_COUNT, progress)?;
        let max_magnitude = stats.range_stats.get_max_magnitude();
        Ok(Self {
            stats,
            bin_counts: histogram.counts,
            overflows_f16: tensor.dtype.is_float() && max_magnitude >= F16_OVERFLOW_THRESHOLD,
        })
    }
}

pub struct TensorSummaries {
    summaries: IdVec<EntryId, OnceLock<Box<Result<TensorSummary>>>>,
    completed_count: AtomicUsize,
}

impl TensorSummaries {
    /// Reads no values: every summary is pending.
    pub fn new(bundle: &Bundle) -> Self {
        Self {
            summaries: bundle.entries.iter().map(|_| OnceLock::new()).collect(),
            completed_count: AtomicUsize::new(0),
        }
    }

    /// Returns `None` while the summary is pending, and an error if the values are unreadable, as
    /// encrypted ones are.
    pub fn get_summary(&self, entry_id: EntryId) -> Option<&Result<TensorSummary>> {
        self.summaries[entry_id].get().map(Box::as_ref)
    }

    /// Counts the entries that are no longer pending.
    pub fn count_completed(&self) -> usize {
        self.completed_count.load(Ordering::Acquire)
    }

    pub fn is_complete(&self) -> bool {
        self.count_completed() == self.summaries.len()
    }

    /// Computes the pending summaries, the smallest entry first. The only error is cancellation,
    /// after which another call continues with the remaining entries.
    pub fn compute_pending(&self, bundle: &Bundle, progress: &Progress) -> Result<()> {
        let mut entry_ids: Vec<EntryId> = bundle.entries.keys().collect();
        entry_ids.sort_by_cached_key(|&entry_id| bundle.entries[entry_id].data.tensor.len());
        // A large tensor is scanned in parallel. A parallel loop over the entries as well would
        // occupy the thread pool until the last one, and delay every other job.
        for entry_id in entry_ids {
            if self.get_summary(entry_id).is_some() {
                continue;
            }
            let summary = TensorSummary::compute(&bundle.entries[entry_id].data.tensor, progress);
            progress.check_cancelled()?;
            if self.summaries[entry_id].set(Box::new(summary)).is_ok() {
                self.completed_count.fetch_add(1, Ordering::Release);
            }
        }
        Ok(())
    }
}
