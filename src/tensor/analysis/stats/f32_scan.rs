//! An integer pass over F32 bit patterns, which usually proves that a block's plain sum is exact.
//!
//! It has twice the SIMD width of the two `f64` passes that it replaces: counting the zeros, and
//! summing without rounding.

use crate::tensor::scan::BLOCK_LENGTH;

/// The bits of an `f64` significand that remain after an F32 significand and a block's carries.
const SPARE_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS - BLOCK_LENGTH.ilog2();

/// The zero count and the smallest nonzero magnitude of one block of F32 values.
#[derive(Clone, Copy)]
pub struct F32Scan {
    pub zero_count: u32,
    /// 0 if all values are zero.
    min_nonzero_magnitude: f32,
}

impl F32Scan {
    #[inline(always)]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut zero_count = 0;
        let mut min_key = u32::MAX;
        for &word in bytes.as_chunks().0 {
            let magnitude_bits = u32::from_le_bytes(word) & (u32::MAX >> 1);
            zero_count += u32::from(magnitude_bits == 0);
            // Magnitudes order as their bits do. The decrement makes zero the largest key.
            min_key = min_key.min(magnitude_bits.wrapping_sub(1));
        }
        Self {
            zero_count,
            min_nonzero_magnitude: f32::from_bits(min_key.wrapping_add(1)),
        }
    }

    /// Whether no `f64` sum of the block's finite values rounds, in any order. Every partial sum
    /// is then fewer than 2^53 ulps of the smallest value.
    pub fn has_exact_sum(self, max_magnitude: f64) -> bool {
        max_magnitude <= f64::from(self.min_nonzero_magnitude) * f64::from(1 << SPARE_BITS)
    }
}
