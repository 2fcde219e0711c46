//! The minimum, maximum and sum of the finite values, and the counts of the other values.

use std::hint::black_box;

use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{Summary, visit_lanes};
use crate::tensor::simd_dispatch::simd;

/// The number of independent accumulators in a vectorised reduction.
pub const LANE_COUNT: usize = 16;
/// Shorter slices are reduced with one accumulator.
const MIN_VECTORISED_LENGTH: usize = 2 * LANE_COUNT;

/// `min`, `max` and `sum` cover only the finite values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RangeStats {
    pub finite_count: u64,
    pub nan_count: u64,
    pub infinite_count: u64,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
}

impl RangeStats {
    pub const EMPTY: Self = Self {
        finite_count: 0,
        nan_count: 0,
        infinite_count: 0,
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        sum: 0.0,
    };

    #[inline(always)]
    pub fn from_values(values: &[f64]) -> Self {
        let stats = Self::from_finite_values(values);
        if stats.sum.is_finite() {
            return stats;
        }
        let nans = values.iter().filter(|value| value.is_nan()).count() as u64;
        let infinities = values.iter().filter(|value| value.is_infinite()).count() as u64;
        Self {
            finite_count: values.len() as u64 - nans - infinities,
            nan_count: nans,
            infinite_count: infinities,
            min: reduce_finite_values(values, f64::INFINITY, select_min),
            max: reduce_finite_values(values, f64::NEG_INFINITY, select_max),
            sum: reduce_finite_values(values, 0.0, |sum, value| sum + value),
        }
    }

    /// The result is valid only if its `sum` is finite.
    #[inline(always)]
    fn from_finite_values(values: &[f64]) -> Self {
        let mut stats = Self {
            finite_count: values.len() as u64,
            ..Self::EMPTY
        };
        if values.len() < MIN_VECTORISED_LENGTH {
            for &value in values {
                stats.accumulate(value, value, value);
            }
            return stats;
        }
        let mut sums = [0.0; LANE_COUNT];
        let mut minima = [f64::INFINITY; LANE_COUNT];
        let mut maxima = [f64::NEG_INFINITY; LANE_COUNT];
        visit_lanes::<LANE_COUNT, _>(
            values,
            #[inline(always)]
            |lane, value| {
                sums[lane] += value;
                minima[lane] = select_min(minima[lane], value);
                maxima[lane] = select_max(maxima[lane], value);
            },
        );
        // Without this barrier, the compiler shapes the loop above after the scalar loop below.
        let [sums, minima, maxima] = black_box([sums, minima, maxima]);
        for lane in 0..LANE_COUNT {
            stats.accumulate(sums[lane], minima[lane], maxima[lane]);
        }
        stats
    }

    #[inline(always)]
    fn accumulate(&mut self, sum: f64, min: f64, max: f64) {
        self.sum += sum;
        self.min = select_min(self.min, min);
        self.max = select_max(self.max, max);
    }

    /// Returns the minimum and the maximum, or `None` if no value is finite.
    pub fn get_bounds(&self) -> Option<(f64, f64)> {
        // Adding zero turns -0.0 into 0.0.
        (self.finite_count > 0).then_some((self.min + 0.0, self.max + 0.0))
    }

    /// Returns the largest finite magnitude, or 0 if no value is finite.
    pub fn get_max_magnitude(&self) -> f64 {
        self.max.max(-self.min).max(0.0)
    }

    /// Returns text such as `3 NaN, 1 inf`, which is empty if all values are finite.
    pub fn format_non_finite_counts(&self) -> String {
        self.list_non_finite_counts().join(", ")
    }

    /// Returns text such as `3 NaN, -1 … 2.5`.
    pub fn format_summary(&self) -> String {
        let mut phrases = self.list_non_finite_counts();
        match self.get_bounds() {
            Some((min, max)) if min == max => phrases.push(text::format_number(min)),
            Some((min, max)) => {
                let min = text::format_significant(min, 3);
                let max = text::format_significant(max, 3);
                phrases.push(format!("{min} … {max}"));
            }
            None => {}
        }
        phrases.join(", ")
    }

    fn list_non_finite_counts(&self) -> Vec<String> {
        let mut phrases = Vec::new();
        if self.nan_count > 0 {
            phrases.push(format!("{} NaN", self.nan_count));
        }
        if self.infinite_count > 0 {
            phrases.push(format!("{} inf", self.infinite_count));
        }
        phrases
    }
}

impl Summary for RangeStats {
    fn add_block(&mut self, _start_index: usize, values: &[f64]) {
        self.merge(simd!(Self::from_values(values)));
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        self.finite_count += other.finite_count;
        self.nan_count += other.nan_count;
        self.infinite_count += other.infinite_count;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum += other.sum;
    }
}

impl Tensor {
    pub(crate) fn compute_range_stats(&self, progress: &Progress) -> Result<RangeStats> {
        self.to_storage_order()
            .compute_summary(progress, || RangeStats::EMPTY)
    }
}

/// Folds `values` with `combine`, replacing each non-finite value with `identity`.
#[inline(always)]
fn reduce_finite_values(values: &[f64], identity: f64, combine: impl Fn(f64, f64) -> f64) -> f64 {
    if values.len() < MIN_VECTORISED_LENGTH {
        let mut total = identity;
        for &value in values {
            total = combine(total, replace_non_finite(value, identity));
        }
        return total;
    }
    let mut totals = [identity; LANE_COUNT];
    visit_lanes::<LANE_COUNT, _>(
        values,
        #[inline(always)]
        |lane, value| totals[lane] = combine(totals[lane], replace_non_finite(value, identity)),
    );
    // Without this barrier, the compiler shapes the loop above after the scalar fold.
    black_box(totals).into_iter().fold(identity, combine)
}

#[inline(always)]
fn replace_non_finite(value: f64, replacement: f64) -> f64 {
    if value.is_finite() {
        value
    } else {
        replacement
    }
}

/// Compiles to one instruction, unlike `f64::min`, which also handles NaN.
#[inline(always)]
fn select_min(min: f64, value: f64) -> f64 {
    if value < min { value } else { min }
}

#[inline(always)]
fn select_max(max: f64, value: f64) -> f64 {
    if value > max { value } else { max }
}
