//! The range and the L2 norm of a tensor's finite values, and its distance from an earlier version.

use super::stats::RangeStats;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{
    BLOCK_LENGTH, Summary, TensorReader, map_partitions, split_range, visit_lanes,
};
use crate::tensor::simd_dispatch::simd;

const LANE_COUNT: usize = 16;
/// A smaller sum of squares may have lost digits to underflow.
const MIN_ACCURATE_SQUARE_SUM: f64 = 1e-280;

#[derive(Clone, Copy, Debug)]
pub struct NormStats {
    pub range: RangeStats,
    /// The L2 norm of the finite values.
    norm: f64,
}

impl NormStats {
    const EMPTY: Self = Self {
        range: RangeStats::EMPTY,
        norm: 0.0,
    };

    fn add_values(&mut self, values: &[f64]) {
        self.range.add_block(0, values);
        self.norm = self.norm.hypot(compute_norm(values));
    }

    pub fn merge(&mut self, other: Self) {
        self.range.merge(other.range);
        self.norm = self.norm.hypot(other.norm);
    }

    pub fn is_finite(&self) -> bool {
        self.range.nan_count == 0 && self.range.infinite_count == 0
    }

    /// Returns `None` if no value is finite.
    pub fn get_norm(&self) -> Option<f64> {
        (self.range.finite_count > 0).then_some(self.norm)
    }

    /// Returns `None` if no value is finite, or if their sum overflows F64.
    pub fn get_mean(&self) -> Option<f64> {
        let mean = self.range.sum / self.range.finite_count as f64;
        mean.is_finite().then_some(mean + 0.0)
    }
}

/// Returns the L2 norm of the finite `values`, without overflow or underflow of their squares.
fn compute_norm(values: &[f64]) -> f64 {
    let square_sum: f64 = simd!({
        let mut sums = [0.0; LANE_COUNT];
        visit_lanes::<LANE_COUNT, _>(values, |lane, value| sums[lane] += value * value);
        sums.iter().sum()
    });
    if square_sum.is_finite() && square_sum >= MIN_ACCURATE_SQUARE_SUM {
        return square_sum.sqrt();
    }
    let scale = simd!(RangeStats::from_values(values)).get_max_magnitude();
    if scale == 0.0 {
        return 0.0;
    }
    let finite_values = values.iter().filter(|value| value.is_finite());
    let scaled_sum: f64 = finite_values.map(|value| (value / scale).powi(2)).sum();
    scale * scaled_sum.sqrt()
}

/// One of several versions of a tensor.
#[derive(Clone, Copy)]
pub struct VersionStats {
    pub stats: NormStats,
    /// The norm of the difference from the previous version, divided by that version's norm.
    /// `None` for the first version, if either has a non-finite value, or if the divisor is 0.
    pub relative_change: Option<f64>,
}

#[derive(Clone, Copy)]
struct VersionTotals {
    stats: NormStats,
    distance: f64,
}

/// Reads `versions`, which must have one shape, in step, so that each is read once.
pub fn summarize_versions(versions: &[&Tensor], progress: &Progress) -> Result<Vec<VersionStats>> {
    let empty_totals = VersionTotals {
        stats: NormStats::EMPTY,
        distance: 0.0,
    };
    let length = versions.first().map_or(0, |tensor| tensor.len());
    let partitions = map_partitions(length, progress, |blocks| {
        let mut totals = vec![empty_totals; versions.len()];
        let mut readers: Vec<_> = versions.iter().copied().map(TensorReader::new).collect();
        let mut previous_values: Vec<f64> = Vec::new();
        for block in blocks {
            previous_values.clear();
            for (reader, total) in readers.iter_mut().zip(&mut totals) {
                let values = reader.read_values(block.clone())?;
                total.stats.add_values(values);
                for (difference, value) in previous_values.iter_mut().zip(values) {
                    *difference -= value;
                }
                total.distance = total.distance.hypot(compute_norm(&previous_values));
                values.clone_into(&mut previous_values);
            }
        }
        Ok(totals)
    })?;

    let mut summaries: Vec<VersionStats> = Vec::new();
    for version_index in 0..versions.len() {
        let mut total = empty_totals;
        for partition in &partitions {
            total.stats.merge(partition[version_index].stats);
            total.distance = total.distance.hypot(partition[version_index].distance);
        }
        let previous = summaries.last();
        summaries.push(VersionStats {
            stats: total.stats,
            relative_change: previous.and_then(|previous| divide_distance(total, previous.stats)),
        });
    }
    Ok(summaries)
}

fn divide_distance(current: VersionTotals, previous: NormStats) -> Option<f64> {
    if !current.stats.is_finite() || !previous.is_finite() {
        return None;
    }
    if current.distance == 0.0 {
        return Some(0.0);
    }
    Some(current.distance / previous.norm).filter(|ratio| ratio.is_finite())
}

/// Summarises each of `part_count` consecutive parts of `tensor`, which divides its length.
pub fn summarize_parts(
    tensor: &Tensor,
    part_count: usize,
    progress: &Progress,
) -> Result<Vec<NormStats>> {
    let part_length = tensor.len() / part_count.max(1);
    let mut reader = TensorReader::new(tensor);
    let mut parts = Vec::new();
    for part_index in 0..part_count {
        let start_index = part_index * part_length;
        let mut stats = NormStats::EMPTY;
        for block in split_range(start_index..start_index + part_length, BLOCK_LENGTH) {
            progress.check_cancelled()?;
            stats.add_values(reader.read_values(block)?);
        }
        parts.push(stats);
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_norm_ignores_non_finite_values_and_survives_extreme_magnitudes() {
        assert_eq!(compute_norm(&[3.0, f64::NAN, -4.0, f64::INFINITY]), 5.0);
        for scale in [2f64.powi(-900), 1.0, 2f64.powi(900)] {
            assert_eq!(compute_norm(&[3.0 * scale, 4.0 * scale]), 5.0 * scale);
        }
    }
}
