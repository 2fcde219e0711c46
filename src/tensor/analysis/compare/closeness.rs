//! The fast path of a comparison: a test, without a division, that a block has only small errors.

use std::ops::{AddAssign, Mul, Sub};

use crate::tensor::element::Element;

/// A bound that is finite in every [`Float`].
const MAX_RELATIVE_BOUND: f64 = 1e30;

/// A type in whose own precision the test is computed.
pub trait Float: Element + Sub<Output = Self> + Mul<Output = Self> {
    /// An integer that is as wide as the values vectorises best.
    type Count: Default + From<bool> + AddAssign + Into<u64>;
    /// A product that is closer to the subnormals may have lost precision.
    const MIN_ABSOLUTE_BOUND: Self;
    /// Exceeds the relative error of the test's roundings.
    const ROUNDING_MARGIN: f64;

    fn get_magnitude(self) -> Self;
}

impl Float for f32 {
    type Count = u32;
    const MIN_ABSOLUTE_BOUND: Self = 1e-35;
    const ROUNDING_MARGIN: f64 = 1e-6;

    #[inline(always)]
    fn get_magnitude(self) -> Self {
        self.abs()
    }
}

impl Float for f64 {
    type Count = u64;
    const MIN_ABSOLUTE_BOUND: Self = 1e-290;
    const ROUNDING_MARGIN: f64 = 1e-9;

    #[inline(always)]
    fn get_magnitude(self) -> Self {
        self.abs()
    }
}

/// Counts the pairs that are not equal. Returns `None` unless all values are finite and every
/// relative error is clearly below `relative_bound`, as is usual.
#[inline(always)]
pub fn count_close_unequal_pairs<T: Float>(
    actual: &[T],
    expected: &[T],
    relative_bound: f64,
) -> Option<u64> {
    let relative_bound = relative_bound.min(MAX_RELATIVE_BOUND) * (1.0 - T::ROUNDING_MARGIN);
    let relative_bound = T::from_f64(relative_bound);
    let mut failure_count = T::Count::default();
    let mut unequal_count = T::Count::default();
    for (&actual, &expected) in actual.iter().zip(expected) {
        let absolute = (actual - expected).get_magnitude();
        let absolute_bound = relative_bound * get_min_magnitude(actual, expected);
        // The comparison is strict, so that an infinite bound rejects an infinite error.
        let is_within_bound =
            (absolute < absolute_bound) & (absolute_bound > T::MIN_ABSOLUTE_BOUND);
        let is_unequal = absolute != T::default();
        failure_count += T::Count::from(is_unequal & !is_within_bound);
        unequal_count += T::Count::from(is_unequal);
    }
    (failure_count.into() == 0).then_some(unequal_count.into())
}

#[inline(always)]
pub fn get_min_magnitude<T: Float>(actual: T, expected: T) -> T {
    if actual.get_magnitude() < expected.get_magnitude() {
        actual.get_magnitude()
    } else {
        expected.get_magnitude()
    }
}
