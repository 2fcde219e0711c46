//! Accumulates the error of one tensor over all batches.

use super::f16_range::{F16_MAX, RangeViolations};
use super::lockstep::Observation;
use super::report::TensorError;
use crate::tensor::analysis::compare::ErrorMetrics;
use crate::tensor::{Dtype, Scalar, TensorType};

pub struct Measurement {
    pub actual_type: TensorType,
    expected_type: TensorType,
    metrics: ErrorMetrics,
    /// `None` if the op could not be repeated on the reference's inputs in some batch.
    local_metrics: Option<ErrorMetrics>,
    /// Those of the expected values, if the actual ones are F16.
    violations: RangeViolations,
    /// The number of feed elements that were compared.
    pub element_count: usize,
    /// The first batch whose own error exceeds the tolerance.
    pub first_divergent_batch: Option<usize>,
    /// The first feed element whose own error exceeds the tolerance, or else the first of all.
    pub sample_element: usize,
}

impl Measurement {
    /// Creates a measurement to which `first` is still to be added.
    pub fn new(first: &Observation) -> Self {
        Self {
            actual_type: first.actual.ty.clone(),
            expected_type: first.expected.ty.clone(),
            metrics: ErrorMetrics::default(),
            local_metrics: Some(ErrorMetrics::default()),
            violations: RangeViolations::default(),
            element_count: 0,
            first_divergent_batch: None,
            sample_element: first.element,
        }
    }

    pub fn add_observation(&mut self, observation: &Observation, tolerance: f64) {
        let Observation {
            actual, expected, ..
        } = observation;
        let metrics = ErrorMetrics::from_arrays(actual, expected);
        let local_metrics = match &observation.local {
            Some(local) if local.is_identical(actual) => metrics,
            Some(local) => ErrorMetrics::from_arrays(local, expected),
            None => None,
        };
        match (&mut self.local_metrics, local_metrics) {
            (Some(total), Some(metrics)) => total.merge(metrics),
            _ => self.local_metrics = None,
        }
        match metrics {
            Some(metrics) => self.metrics.merge(metrics),
            None => {
                self.actual_type = actual.ty.clone();
                self.expected_type = expected.ty.clone();
            }
        }
        if actual.ty.dtype == Dtype::F16 {
            self.violations.add_values(expected);
        }
        self.element_count += 1;
        let diverges = metrics.is_none_or(|metrics| metrics.get_rel_l2() > tolerance);
        if diverges && self.first_divergent_batch.is_none() {
            self.first_divergent_batch = Some(observation.batch);
            self.sample_element = observation.element;
        }
    }

    pub fn get_local_rel_l2(&self) -> Option<f64> {
        Some(self.local_metrics?.get_rel_l2())
    }

    /// Counts the values of an F16 result that are beyond its range, or that are not finite because
    /// the op rounds a large input.
    pub fn count_overflows(&self) -> u64 {
        let (Dtype::F16, Some(local)) = (self.actual_type.dtype, self.local_metrics) else {
            return self.violations.overflow_count;
        };
        let non_finite_count = local.nan_count + local.infinite_count;
        let added_count = non_finite_count.min(local.non_finite_mismatch_count);
        added_count.max(self.violations.overflow_count)
    }

    /// Counts the non-zero values that are too small for an F16 result.
    pub fn count_underflows(&self) -> u64 {
        self.violations.underflow_count
    }

    pub fn to_error(&self, tolerance: f64) -> TensorError {
        let metrics = &self.metrics;
        let mut error = TensorError {
            rel_l2: Scalar::Float(metrics.get_rel_l2()),
            cosine: Some(metrics.get_cosine()).filter(|cosine| !cosine.is_nan()),
            max_abs: Scalar::Float(metrics.max_absolute_error),
            nan: metrics.nan_count,
            inf: metrics.infinite_count,
            f16_headroom: None,
            diverges: metrics.get_rel_l2() > tolerance,
            shape_mismatch: None,
        };
        if self.expected_type.dtype.is_float() && metrics.max_expected_magnitude > 0.0 {
            error.f16_headroom = Some(F16_MAX / metrics.max_expected_magnitude);
        }
        if metrics.non_finite_mismatch_count > 0 {
            error.max_abs = Scalar::Float(f64::INFINITY);
        }
        if self.actual_type.shape != self.expected_type.shape {
            error.rel_l2 = Scalar::Float(f64::INFINITY);
            error.max_abs = Scalar::Float(f64::INFINITY);
            error.cosine = None;
            error.diverges = true;
            error.shape_mismatch = Some(format!(
                "{}, expected {}",
                self.actual_type, self.expected_type
            ));
        }
        error
    }
}
