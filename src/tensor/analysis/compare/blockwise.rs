//! Compares two tensors block by block, with the fastest kernel that is exact for each block.

use std::ops::Range;

use super::closeness::{Float, count_close_unequal_pairs};
use super::comparison::Comparison;
use super::metrics::ErrorMetrics;
use super::mismatch::Mismatch;
use super::pair_reader::{BlockPair, PairReader};
use super::tolerance::Tolerance;
use crate::base::error::{Result, ensure};
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::Scalar;
use crate::tensor::scan::map_partitions;
use crate::tensor::simd_dispatch::simd;

/// Compares two tensors value by value. Fails if their shapes differ.
pub fn compare_tensors(
    actual: &Tensor,
    expected: &Tensor,
    tolerance: Tolerance,
    progress: &Progress,
) -> Result<Comparison> {
    ensure!(
        actual.shape == expected.shape,
        "the shapes differ: {} and {}",
        actual.shape,
        expected.shape
    );
    let are_integers = !actual.dtype.is_float() && !expected.dtype.is_float();
    let tolerance = if are_integers {
        Tolerance::default()
    } else {
        tolerance
    };
    let partitions = map_partitions(actual.len(), progress, |blocks| {
        let mut total = Comparison::default();
        let mut reader = PairReader::new(actual, expected);
        for block in blocks {
            let comparison = compare_block(&mut reader, block, tolerance, &total)?;
            total.merge(comparison);
        }
        Ok(total)
    })?;
    let mut total = Comparison {
        metrics: Some(ErrorMetrics::default()),
        ..Comparison::default()
    };
    for partition in partitions {
        total.merge(partition);
    }
    if are_integers && let Some(integer_error) = total.max_absolute_error.to_integer() {
        total.max_absolute_error = Scalar::Int(integer_error);
    }
    Ok(total)
}

/// `total` is the comparison of the preceding blocks of the partition.
fn compare_block(
    reader: &mut PairReader,
    block: Range<usize>,
    tolerance: Tolerance,
    total: &Comparison,
) -> Result<Comparison> {
    // An error below this bound is within the tolerance, and is not a new maximum.
    let relative_bound = tolerance.rtol.min(total.max_relative_error);
    let is_likely_close = total.mismatch_count == 0 && total.shared_nan_count == 0;
    if is_likely_close
        && let Some([actual, expected]) = reader.read_f32_block(block.clone())?
        && let Some(comparison) = try_compare_close_floats(actual, expected, relative_bound)
    {
        return Ok(comparison);
    }
    let pair = reader.read_block(block.clone())?;
    if is_likely_close
        && !pair.is_inexact
        && let Some(comparison) =
            try_compare_close_floats(pair.actual, pair.expected, relative_bound)
    {
        return Ok(comparison);
    }
    let metrics = Some(ErrorMetrics::from_block(pair.actual, pair.expected));
    let fast_comparison = if pair.is_inexact {
        reader
            .is_identical(block.clone())?
            .then(Comparison::default)
    } else {
        try_compare_floats(&pair, tolerance, total)
    };
    let comparison = match fast_comparison {
        Some(comparison) => comparison,
        None => compare_scalars(reader, block, tolerance, total.count_free_slots())?,
    };
    Ok(Comparison {
        metrics,
        ..comparison
    })
}

/// Returns `None` unless all relative errors are below `relative_bound`, and computes none of them.
fn try_compare_close_floats<T: Float>(
    actual: &[T],
    expected: &[T],
    relative_bound: f64,
) -> Option<Comparison> {
    let unequal_count = simd!(count_close_unequal_pairs(actual, expected, relative_bound))?;
    let metrics = ErrorMetrics::from_block(actual, expected);
    Some(Comparison {
        unequal_count,
        max_absolute_error: Scalar::Float(metrics.max_absolute_error),
        metrics: Some(metrics),
        ..Comparison::default()
    })
}

/// Compares with SIMD. Returns `None` if a difference overflows, or a mismatch must be listed.
fn try_compare_floats(
    pair: &BlockPair,
    tolerance: Tolerance,
    total: &Comparison,
) -> Option<Comparison> {
    let BlockPair {
        actual, expected, ..
    } = *pair;
    let comparison = simd!(Comparison::from_floats(actual, expected, tolerance));
    let must_list_mismatches = comparison.mismatch_count > 0 && total.count_free_slots() > 0;
    if must_list_mismatches || !comparison.max_absolute_error.to_f64().is_finite() {
        return None;
    }
    Some(comparison)
}

/// Compares one pair at a time, and lists up to `max_listed_count` mismatches.
fn compare_scalars(
    reader: &mut PairReader,
    block: Range<usize>,
    tolerance: Tolerance,
    max_listed_count: usize,
) -> Result<Comparison> {
    let mut comparison = Comparison::default();
    for index in block {
        let [actual, expected] = reader.read_scalars(index)?;
        let is_mismatch = comparison.add_pair(actual, expected, tolerance);
        if is_mismatch && comparison.first_mismatches.len() < max_listed_count {
            let coordinates = reader.shape().compute_coordinates(index);
            comparison.first_mismatches.push(Mismatch {
                coordinates,
                actual,
                expected,
            });
        }
    }
    Ok(comparison)
}
