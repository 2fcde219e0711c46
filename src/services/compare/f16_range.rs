//! Counts the values that are outside the range of F16.

use crate::tensor::{Array, Element, dispatch_dtype, simd};

/// The largest finite F16 value.
pub const F16_MAX: f64 = 65504.0;
/// Magnitudes from this on round to infinity.
const OVERFLOW_THRESHOLD: f64 = 65520.0;
/// Magnitudes up to this, which is half the smallest subnormal, round to zero.
const UNDERFLOW_THRESHOLD: f64 = 1.0 / (1 << 25) as f64;

#[derive(Default)]
pub struct RangeViolations {
    /// The number of finite values that round to infinity.
    pub overflow_count: u64,
    /// The number of non-zero values that round to zero.
    pub underflow_count: u64,
}

impl RangeViolations {
    pub fn add_values(&mut self, array: &Array) {
        let counts = dispatch_dtype!(array.ty.dtype, T => {
            let values = array.values::<T>();
            simd!(count_violations(values))
        });
        self.overflow_count += counts.overflow_count;
        self.underflow_count += counts.underflow_count;
    }
}

#[inline(always)]
fn count_violations<T: Element>(values: &[T]) -> RangeViolations {
    let mut counts = RangeViolations::default();
    for value in values {
        let magnitude = value.to_f64().abs();
        let overflows = (magnitude >= OVERFLOW_THRESHOLD) & magnitude.is_finite();
        let underflows = (magnitude > 0.0) & (magnitude <= UNDERFLOW_THRESHOLD);
        counts.overflow_count += u64::from(overflows);
        counts.underflow_count += u64::from(underflows);
    }
    counts
}
