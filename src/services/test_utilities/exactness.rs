//! The length up to which a sum of products of ±1 is exact.

use crate::tensor::Dtype;

/// The factor of the bound beyond which PopLibs' tests no longer compare exactly.
const LIKELY_ERROR_FACTOR: u64 = 10;

/// Tells whether an op's results for inputs of ±1 can be compared without a tolerance.
///
/// ```
/// use ipuscope::{Dtype, ExactnessBound};
///
/// let bound = ExactnessBound::new(Dtype::F16, Dtype::F32);
/// assert_eq!(bound.max_integer, 2048);
/// assert!(bound.guarantees_exactness(2048));
/// assert!(!bound.are_errors_likely(20_480));
/// assert!(bound.are_errors_likely(20_481));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExactnessBound {
    /// Both dtypes represent every integer from 0 to this one.
    pub max_integer: u64,
}

impl ExactnessBound {
    /// Takes the smaller of the bounds of the op's input dtype and its output dtype.
    pub fn new(input_dtype: Dtype, output_dtype: Dtype) -> Self {
        let input_bound = input_dtype.get_max_contiguous_integer();
        Self {
            max_integer: input_bound.min(output_dtype.get_max_contiguous_integer()),
        }
    }

    /// Whether every sum of `product_count` products of ±1 is exact.
    pub fn guarantees_exactness(self, product_count: u64) -> bool {
        product_count <= self.max_integer
    }

    /// Whether `product_count`, the multiply-accumulates per output, exceeds ten times the bound.
    /// A result of 8 bits is often inexact below that too.
    pub fn are_errors_likely(self, product_count: u64) -> bool {
        product_count > self.max_integer.saturating_mul(LIKELY_ERROR_FACTOR)
    }
}
