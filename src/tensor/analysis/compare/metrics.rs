//! The error of a whole tensor against a reference: its relative L2 norm, and their cosine.

use rayon::prelude::*;

use crate::tensor::array::Array;
use crate::tensor::element::Element;
use crate::tensor::simd_dispatch::simd;

const LANE_COUNT: usize = 8;
/// The number of pairs that are summed at once. A block with a non-finite value is summed twice.
const ARRAY_BLOCK_LENGTH: usize = 1 << 12;
/// The number of pairs in one parallel task. Fixed, so that no result depends on the thread count.
const TASK_LENGTH: usize = 1 << 17;
/// The magnitudes whose squares can be summed without overflow or loss of digits.
const SAFE_MAGNITUDES: std::ops::Range<f64> = 1e-120..1e120;
/// The unit of norms that could otherwise exceed the range of F64: 2⁶⁴.
const LARGE_UNIT: f64 = (1u128 << 64) as f64;

/// The norms and `max_absolute_error` cover the pairs in which both values are finite.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorMetrics {
    pub max_absolute_error: f64,
    /// The largest finite magnitude of the reference.
    pub max_expected_magnitude: f64,
    /// The number of actual values that are NaN.
    pub nan_count: u64,
    /// The number of actual values that are infinite.
    pub infinite_count: u64,
    /// The number of pairs with a NaN or an infinity that the other side does not have.
    pub non_finite_mismatch_count: u64,
    error_norm: f64,
    actual_norm: f64,
    expected_norm: f64,
    /// 0 if either norm is 0.
    cosine: f64,
    /// Whether the norms are multiples of [`LARGE_UNIT`].
    has_large_unit: bool,
}

impl ErrorMetrics {
    /// Measures two arrays of any dtypes in one pass. Returns `None` if their shapes differ.
    pub fn from_arrays(actual: &Array, expected: &Array) -> Option<Self> {
        if actual.ty.shape != expected.ty.shape {
            return None;
        }
        Some(match (actual.try_values(), expected.try_values()) {
            (Some(actual), Some(expected)) => Self::from_slices::<f32>(actual, expected),
            _ => Self::from_slices(&actual.to_f64(), &expected.to_f64()),
        })
    }

    /// Returns ‖actual − expected‖ / ‖expected‖. It is 0 for equal tensors, and infinite if only
    /// the reference is zero or if a non-finite value is not on both sides.
    pub fn get_rel_l2(&self) -> f64 {
        if self.non_finite_mismatch_count > 0 {
            f64::INFINITY
        } else if self.error_norm == 0.0 {
            0.0
        } else {
            self.error_norm / self.expected_norm
        }
    }

    /// Returns the cosine similarity. It is 1 for equal tensors, and NaN if only one is zero or if
    /// a non-finite value is not on both sides.
    pub fn get_cosine(&self) -> f64 {
        if self.non_finite_mismatch_count > 0 {
            f64::NAN
        } else if self.error_norm == 0.0 {
            1.0
        } else if self.actual_norm == 0.0 || self.expected_norm == 0.0 {
            f64::NAN
        } else {
            self.cosine.clamp(-1.0, 1.0)
        }
    }

    /// Adds the metrics of further pairs, such as those of another batch.
    pub fn merge(&mut self, mut other: Self) {
        if self.has_large_unit || other.has_large_unit {
            self.convert_to_large_unit();
            other.convert_to_large_unit();
        }
        let actual_norm = self.actual_norm.hypot(other.actual_norm);
        let expected_norm = self.expected_norm.hypot(other.expected_norm);
        let weigh_cosine = |part: &Self| {
            let actual_share = divide_or_zero(part.actual_norm, actual_norm);
            part.cosine * actual_share * divide_or_zero(part.expected_norm, expected_norm)
        };
        self.cosine = weigh_cosine(self) + weigh_cosine(&other);
        self.actual_norm = actual_norm;
        self.expected_norm = expected_norm;
        self.error_norm = self.error_norm.hypot(other.error_norm);
        self.max_absolute_error = self.max_absolute_error.max(other.max_absolute_error);
        self.max_expected_magnitude = self
            .max_expected_magnitude
            .max(other.max_expected_magnitude);
        self.nan_count += other.nan_count;
        self.infinite_count += other.infinite_count;
        self.non_finite_mismatch_count += other.non_finite_mismatch_count;
    }

    fn convert_to_large_unit(&mut self) {
        if !self.has_large_unit {
            self.has_large_unit = true;
            self.error_norm /= LARGE_UNIT;
            self.actual_norm /= LARGE_UNIT;
            self.expected_norm /= LARGE_UNIT;
        }
    }

    fn from_slices<T: Element>(actual: &[T], expected: &[T]) -> Self {
        let tasks = actual
            .par_chunks(TASK_LENGTH)
            .zip(expected.par_chunks(TASK_LENGTH));
        let parts: Vec<Self> = tasks
            .map(|(actual, expected)| {
                let blocks = actual
                    .chunks(ARRAY_BLOCK_LENGTH)
                    .zip(expected.chunks(ARRAY_BLOCK_LENGTH));
                Self::merge_all(blocks.map(|(actual, expected)| Self::from_block(actual, expected)))
            })
            .collect();
        Self::merge_all(parts)
    }

    fn merge_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.merge(part);
        }
        total
    }

    /// Measures two blocks of the same length.
    pub(super) fn from_block<T: Element>(actual: &[T], expected: &[T]) -> Self {
        let sums = Sums::from_pairs(actual, expected);
        if sums.is_accurate() {
            return sums.to_metrics();
        }
        let mut actual: Vec<f64> = actual.iter().map(|value| value.to_f64()).collect();
        let mut expected: Vec<f64> = expected.iter().map(|value| value.to_f64()).collect();
        let mut metrics = simd!(Self::remove_non_finite_pairs(&mut actual, &mut expected));
        let sums = Sums::from_pairs(&actual, &expected);
        if sums.is_accurate() {
            metrics.merge(sums.to_metrics());
        } else {
            let pairs = actual.into_iter().zip(expected);
            metrics.merge(Self::merge_all(pairs.map(Self::from_finite_pair)));
        }
        metrics
    }

    /// Counts the pairs that have a non-finite value, and sets both of their values to 0.
    #[inline(always)]
    fn remove_non_finite_pairs(actual: &mut [f64], expected: &mut [f64]) -> Self {
        let mut metrics = Self::default();
        let mut max_expected_bits = 0;
        for (actual, expected) in actual.iter_mut().zip(expected) {
            let are_finite = actual.is_finite() & expected.is_finite();
            let are_same = (*actual == *expected) | (actual.is_nan() & expected.is_nan());
            metrics.nan_count += u64::from(actual.is_nan());
            metrics.infinite_count += u64::from(actual.is_infinite());
            metrics.non_finite_mismatch_count += u64::from(!are_finite & !are_same);
            let finite_expected = if expected.is_finite() { *expected } else { 0.0 };
            max_expected_bits = finite_expected.abs().to_bits().max(max_expected_bits);
            *actual = if are_finite { *actual } else { 0.0 };
            *expected = if are_finite { *expected } else { 0.0 };
        }
        metrics.max_expected_magnitude = f64::from_bits(max_expected_bits);
        metrics
    }

    /// Squares nothing, so that it is accurate over the whole range of F64.
    fn from_finite_pair((actual, expected): (f64, f64)) -> Self {
        let has_large_unit = actual.abs().max(expected.abs()) > f64::MAX / LARGE_UNIT;
        let unit = if has_large_unit { LARGE_UNIT } else { 1.0 };
        Self {
            max_absolute_error: (actual - expected).abs(),
            max_expected_magnitude: expected.abs(),
            error_norm: (actual / unit - expected / unit).abs(),
            actual_norm: actual.abs() / unit,
            expected_norm: expected.abs() / unit,
            cosine: divide_or_zero(actual, actual.abs()) * divide_or_zero(expected, expected.abs()),
            has_large_unit,
            ..Self::default()
        }
    }
}

fn divide_or_zero(dividend: f64, divisor: f64) -> f64 {
    if divisor == 0.0 {
        0.0
    } else {
        dividend / divisor
    }
}

/// Sums and maxima over a block, one per SIMD lane.
#[derive(Default)]
struct Sums {
    error_squares: [f64; LANE_COUNT],
    actual_squares: [f64; LANE_COUNT],
    expected_squares: [f64; LANE_COUNT],
    products: [f64; LANE_COUNT],
    max_errors: [f64; LANE_COUNT],
    max_expected: [f64; LANE_COUNT],
}

impl Sums {
    fn from_pairs<T: Element>(actual: &[T], expected: &[T]) -> Self {
        let (actual_chunks, actual_tail) = actual.as_chunks();
        let (expected_chunks, expected_tail) = expected.as_chunks();
        // The compiler splits the vectors of the kernel if it also handles the tail.
        let mut sums = simd!(Self::from_chunks(actual_chunks, expected_chunks));
        for (lane, (actual, expected)) in actual_tail.iter().zip(expected_tail).enumerate() {
            sums.add_pair(lane, actual.to_f64(), expected.to_f64());
        }
        sums
    }

    #[inline(always)]
    fn from_chunks<T: Element>(actual: &[[T; LANE_COUNT]], expected: &[[T; LANE_COUNT]]) -> Self {
        let mut sums = Self::default();
        for (actual, expected) in actual.iter().zip(expected) {
            for lane in 0..LANE_COUNT {
                sums.add_pair(lane, actual[lane].to_f64(), expected[lane].to_f64());
            }
        }
        sums
    }

    #[inline(always)]
    fn add_pair(&mut self, lane: usize, actual: f64, expected: f64) {
        let error = actual - expected;
        self.error_squares[lane] = error.mul_add(error, self.error_squares[lane]);
        self.actual_squares[lane] = actual.mul_add(actual, self.actual_squares[lane]);
        self.expected_squares[lane] = expected.mul_add(expected, self.expected_squares[lane]);
        self.products[lane] = actual.mul_add(expected, self.products[lane]);
        self.max_errors[lane] = select_max(error.abs(), self.max_errors[lane]);
        self.max_expected[lane] = select_max(expected.abs(), self.max_expected[lane]);
    }

    /// Whether every value was finite, and no sum overflowed or lost digits to underflow.
    fn is_accurate(&self) -> bool {
        let is_safe = |magnitude: f64| magnitude == 0.0 || SAFE_MAGNITUDES.contains(&magnitude);
        self.error_squares.iter().all(|sum| sum.is_finite())
            && is_safe(find_max(self.max_errors))
            && is_safe(find_max(self.max_expected))
    }

    fn to_metrics(&self) -> ErrorMetrics {
        let compute_norm = |squares: &[f64]| squares.iter().sum::<f64>().sqrt();
        let actual_norm = compute_norm(&self.actual_squares);
        let expected_norm = compute_norm(&self.expected_squares);
        ErrorMetrics {
            max_absolute_error: find_max(self.max_errors),
            max_expected_magnitude: find_max(self.max_expected),
            error_norm: compute_norm(&self.error_squares),
            actual_norm,
            expected_norm,
            cosine: divide_or_zero(self.products.iter().sum(), actual_norm * expected_norm),
            ..ErrorMetrics::default()
        }
    }
}

/// Unlike `f64::max`, this is one SIMD instruction.
#[inline(always)]
fn select_max(value: f64, maximum: f64) -> f64 {
    if value > maximum { value } else { maximum }
}

fn find_max(magnitudes: [f64; LANE_COUNT]) -> f64 {
    magnitudes.into_iter().fold(0.0, f64::max)
}
