//! The result of a comparison, and the kernels that compute it for a block or for one pair.

use serde::Serialize;

use super::metrics::ErrorMetrics;
use super::mismatch::Mismatch;
use super::tolerance::{PairError, Tolerance};
use crate::tensor::scalar::Scalar;

/// The maximum errors cover only the pairs in which both values are finite.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    #[serde(rename = "mismatches")]
    pub mismatch_count: u64,
    /// The number of pairs that are not equal, whether or not they are within the tolerance.
    #[serde(rename = "unequal")]
    pub unequal_count: u64,
    #[serde(rename = "shared_nans")]
    pub shared_nan_count: u64,
    /// An exact integer if both dtypes are integers. Infinite if the difference overflows F64.
    #[serde(rename = "max_abs")]
    pub max_absolute_error: Scalar,
    /// Infinite if a zero is paired with another value.
    #[serde(rename = "max_rel", serialize_with = "serialize_float")]
    pub max_relative_error: f64,
    /// `None` if no values were compared.
    #[serde(flatten, serialize_with = "serialize_metrics")]
    pub metrics: Option<ErrorMetrics>,
    /// At most [`Self::MAX_LISTED_MISMATCHES`].
    #[serde(rename = "first")]
    pub first_mismatches: Vec<Mismatch>,
}

/// The JSON library would write infinity as `null`, which stands for NaN.
fn serialize_float<S: serde::Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    Scalar::Float(*value).serialize(serializer)
}

fn serialize_metrics<S: serde::Serializer>(
    metrics: &Option<ErrorMetrics>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map([
        (
            "rel_l2",
            metrics.map(|metrics| Scalar::Float(metrics.get_rel_l2())),
        ),
        (
            "cosine",
            metrics.map(|metrics| Scalar::Float(metrics.get_cosine())),
        ),
    ])
}

impl Comparison {
    pub const MAX_LISTED_MISMATCHES: usize = 20;

    /// Compares two blocks, with the limits of [`PairError::from_floats`]. Lists no mismatches.
    #[inline(always)]
    pub(super) fn from_floats(actual: &[f64], expected: &[f64], tolerance: Tolerance) -> Self {
        let mut close_count = 0;
        let mut equal_count = 0;
        let mut nan_pair_count = 0;
        // Non-negative floats order as their bits do, and integer maxima vectorise.
        let mut max_absolute_bits = 0;
        let mut max_relative_bits = 0;
        for (&actual, &expected) in actual.iter().zip(expected) {
            let error = PairError::from_floats(actual, expected);
            close_count += u64::from(tolerance.accepts_pair(actual, expected, error));
            equal_count += u64::from(error.is_equal);
            nan_pair_count += u64::from(actual.is_nan() & expected.is_nan());
            let are_finite = (actual.abs() < f64::INFINITY) & (expected.abs() < f64::INFINITY);
            let mask = -i64::from(are_finite & !error.is_equal);
            max_absolute_bits = (error.absolute.to_bits() as i64 & mask).max(max_absolute_bits);
            max_relative_bits = (error.relative.to_bits() as i64 & mask).max(max_relative_bits);
        }
        let pair_count = actual.len() as u64;
        Self {
            mismatch_count: pair_count - close_count,
            unequal_count: pair_count - equal_count - nan_pair_count,
            shared_nan_count: nan_pair_count,
            max_absolute_error: Scalar::Float(f64::from_bits(max_absolute_bits as u64)),
            max_relative_error: f64::from_bits(max_relative_bits as u64),
            ..Self::default()
        }
    }

    /// Adds one pair exactly, and returns whether it is a mismatch.
    pub(super) fn add_pair(
        &mut self,
        actual: Scalar,
        expected: Scalar,
        tolerance: Tolerance,
    ) -> bool {
        let actual_float = actual.to_f64();
        let expected_float = expected.to_f64();
        let error = PairError::from_scalars(actual, expected);
        if actual_float.is_nan() && expected_float.is_nan() {
            self.shared_nan_count += 1;
        } else if !error.is_equal {
            self.unequal_count += 1;
        }
        if !error.is_equal && actual_float.is_finite() && expected_float.is_finite() {
            let absolute = match actual.subtract(expected) {
                Scalar::Int(difference) => Scalar::Int(difference.abs()),
                _ => Scalar::Float(error.absolute),
            };
            self.update_max_errors(absolute, error.relative);
        }
        let is_mismatch = !tolerance.accepts_pair(actual_float, expected_float, error);
        self.mismatch_count += u64::from(is_mismatch);
        is_mismatch
    }

    /// Adds the comparison of the values that follow those of `self`.
    pub fn merge(&mut self, other: Self) {
        self.mismatch_count += other.mismatch_count;
        self.unequal_count += other.unequal_count;
        self.shared_nan_count += other.shared_nan_count;
        self.update_max_errors(other.max_absolute_error, other.max_relative_error);
        if let Some(metrics) = other.metrics {
            self.metrics.get_or_insert_default().merge(metrics);
        }
        let free_slot_count = self.count_free_slots();
        self.first_mismatches
            .extend(other.first_mismatches.into_iter().take(free_slot_count));
    }

    /// Returns the number of mismatches that can still be listed.
    pub(super) fn count_free_slots(&self) -> usize {
        Self::MAX_LISTED_MISMATCHES - self.first_mismatches.len()
    }

    fn update_max_errors(&mut self, absolute: Scalar, relative: f64) {
        self.max_absolute_error =
            std::cmp::max_by(self.max_absolute_error, absolute, Scalar::total_cmp);
        self.max_relative_error = self.max_relative_error.max(relative);
    }

    /// Returns a line per listed mismatch, and a line with the total if there are more.
    pub fn format_mismatches(&self, tensor_name: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for mismatch in &self.first_mismatches {
            lines.push(mismatch.format_line(tensor_name));
        }
        if self.mismatch_count > self.first_mismatches.len() as u64 {
            lines.push(format!("… {} mismatches in all", self.mismatch_count));
        }
        lines
    }
}
