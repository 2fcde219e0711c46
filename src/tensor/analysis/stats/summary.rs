//! The statistics that are reported for a tensor.

use std::ops::Range;

use super::moments::{Moments, copy_finite_values};
use super::range::RangeStats;
use super::variance::compute_variance;
use super::wide_integers::{IntegerRange, compute_integer_std};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::{MAX_EXACT_INTEGER, Scalar};

/// If the largest magnitude is in this range, squared deviations neither overflow nor underflow.
const SQUARABLE_MAGNITUDES: Range<f64> = 1e-120..1e120;
/// The exponent of the power of two that scales any other magnitude to a squarable one.
const RESCALING_EXPONENT: i32 = 600;

/// `min`, `max`, `mean` and `std` (of the population) are `None` if no value is finite.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Stats {
    pub count: u64,
    pub min: Option<Scalar>,
    pub max: Option<Scalar>,
    /// The nearest `f64`, or for integers whose mean is beyond 2^53, the nearest integer.
    pub mean: Option<Scalar>,
    pub std: Option<f64>,
    #[serde(rename = "nan")]
    pub nan_count: u64,
    #[serde(rename = "inf")]
    pub infinite_count: u64,
    #[serde(rename = "zeros")]
    pub zero_count: u64,
    #[serde(skip)]
    pub range_stats: RangeStats,
}

/// The statistics that exist only if some value is finite.
#[derive(Clone, Copy)]
struct FiniteStats {
    min: Scalar,
    max: Scalar,
    mean: Scalar,
    std: f64,
}

impl Tensor {
    pub(crate) fn compute_stats(&self, progress: &Progress) -> Result<Stats> {
        let tensor = self.to_storage_order();
        let moments = Moments::from_tensor(&tensor, progress)?;
        let finite_stats = compute_finite_stats(&tensor, &moments, progress)?;
        Ok(Stats {
            count: self.len() as u64,
            min: finite_stats.map(|stats| stats.min),
            max: finite_stats.map(|stats| stats.max),
            mean: finite_stats.map(|stats| stats.mean),
            std: finite_stats.map(|stats| stats.std),
            nan_count: moments.range.nan_count,
            infinite_count: moments.range.infinite_count,
            zero_count: moments.zero_count,
            range_stats: moments.range,
        })
    }
}

/// Reads `tensor` again only if its magnitudes are too extreme for `moments` to be accurate.
fn compute_finite_stats(
    tensor: &Tensor,
    moments: &Moments,
    progress: &Progress,
) -> Result<Option<FiniteStats>> {
    let Some((min, max)) = moments.range.get_bounds() else {
        return Ok(None);
    };
    let max_magnitude = moments.range.get_max_magnitude();
    if tensor.dtype.is_wide_integer() && max_magnitude >= MAX_EXACT_INTEGER as f64 {
        return compute_wide_integer_stats(tensor, progress).map(Some);
    }
    let std = if min == max {
        0.0
    } else if SQUARABLE_MAGNITUDES.contains(&max_magnitude) {
        moments.variance.compute_std()
    } else {
        compute_rescaled_std(tensor, max_magnitude, progress)?
    };
    let to_scalar = |value: f64| {
        if tensor.dtype.is_float() {
            Scalar::Float(value)
        } else {
            Scalar::Int(value as i128)
        }
    };
    // Adding zero turns -0.0 into 0.0.
    let mean = Scalar::Float(moments.sum.divide_by(moments.range.finite_count) + 0.0);
    Ok(Some(FiniteStats {
        min: to_scalar(min),
        max: to_scalar(max),
        mean,
        std,
    }))
}

/// Computes the standard deviation on the finite values times a power of two.
fn compute_rescaled_std(tensor: &Tensor, max_magnitude: f64, progress: &Progress) -> Result<f64> {
    let exponent = if max_magnitude > 1.0 {
        -RESCALING_EXPONENT
    } else {
        RESCALING_EXPONENT
    };
    let scale = 2f64.powi(exponent);
    let variance = compute_variance(tensor, progress, |reader, block, values| {
        copy_finite_values(reader.read_values(block)?, values);
        for value in values {
            *value *= scale;
        }
        Ok(())
    })?;
    Ok((variance.compute_std() / scale).min(max_magnitude))
}

fn compute_wide_integer_stats(tensor: &Tensor, progress: &Progress) -> Result<FiniteStats> {
    let range = IntegerRange::from_tensor(tensor, progress)?;
    Ok(FiniteStats {
        min: Scalar::Int(range.min),
        max: Scalar::Int(range.max),
        mean: Scalar::from_ratio(range.sum, tensor.len() as u64),
        std: compute_integer_std(tensor, range.min, progress)?,
    })
}
