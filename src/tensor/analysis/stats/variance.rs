//! The population variance, accurate even where the spread is one ulp of the mean.

use std::ops::Range;

use super::range::{LANE_COUNT, RangeStats};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{TensorReader, map_partitions, visit_lanes};
use crate::tensor::simd_dispatch::simd;

/// The sum of squared deviations of some values, which merges by Chan's formula.
///
/// The mean is the unevaluated sum `origin + offset`: rounding it to one `f64` could add an error
/// as large as the spread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Variance {
    count: f64,
    origin: f64,
    offset: f64,
    squared_deviations: f64,
}

impl Variance {
    /// Applies the corrected two-pass algorithm. `values` must be finite and not empty, and `range`
    /// must have their minimum, maximum and sum.
    #[inline(always)]
    pub fn from_block(values: &[f64], range: &RangeStats) -> Self {
        let count = values.len() as f64;
        let origin = (range.sum / count).clamp(range.min, range.max);
        let mut sums = [0.0; LANE_COUNT];
        let mut squares = [0.0; LANE_COUNT];
        visit_lanes::<LANE_COUNT, _>(
            values,
            #[inline(always)]
            |lane, value| {
                let deviation = value - origin;
                sums[lane] += deviation;
                squares[lane] += deviation * deviation;
            },
        );
        // Without these barriers the compiler shapes the loop above after the scalar sums.
        let sum: f64 = std::hint::black_box(sums).iter().sum();
        let square_sum: f64 = std::hint::black_box(squares).iter().sum();
        let offset = sum / count;
        Self {
            count,
            origin,
            offset,
            squared_deviations: square_sum - sum * offset,
        }
    }

    pub fn merge(&mut self, other: Self) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let mean_difference = (other.origin - self.origin) + (other.offset - self.offset);
            let weight = other.count / (self.count + other.count);
            self.squared_deviations +=
                other.squared_deviations + mean_difference * mean_difference * self.count * weight;
            self.offset += mean_difference * weight;
            self.count += other.count;
        }
    }

    pub fn compute_std(&self) -> f64 {
        (self.squared_deviations / self.count).sqrt()
    }
}

/// Computes the variance of the finite values that `read_block` appends for each block of `tensor`.
pub fn compute_variance(
    tensor: &Tensor,
    progress: &Progress,
    read_block: impl Fn(&mut TensorReader, Range<usize>, &mut Vec<f64>) -> Result<()> + Sync,
) -> Result<Variance> {
    let partitions = map_partitions(tensor.len(), progress, |blocks| {
        let mut variance = Variance::default();
        let mut reader = TensorReader::new(tensor);
        let mut values = Vec::new();
        for block in blocks {
            values.clear();
            read_block(&mut reader, block, &mut values)?;
            if !values.is_empty() {
                let range = simd!(RangeStats::from_values(&values));
                variance.merge(simd!(Variance::from_block(&values, &range)));
            }
        }
        Ok(variance)
    })?;
    let mut total = Variance::default();
    for partition in partitions {
        total.merge(partition);
    }
    Ok(total)
}
