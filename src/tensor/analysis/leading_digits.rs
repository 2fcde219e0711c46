//! Counts values by their *leading digit*: the first 16 bits of the `f64`, which are the sign, the
//! exponent and four mantissa bits.
//!
//! The counts resolve every FP8 threshold, and start the radix selection of the quantiles.

use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::MAX_EXACT_INTEGER;
use crate::tensor::scan::Summary;
use crate::tensor::simd_dispatch::simd;

pub const LEADING_DIGIT_BITS: u32 = 16;
/// The leading digit of -0.0, and of the lowest S64.
pub const SIGN_DIGIT: usize = 1 << 15;
pub const INFINITY_DIGIT: usize = 0x7ff0;
pub const DIGITS_PER_EXPONENT: usize = 16;

const EXPONENT_BITS: u32 = 11;
/// The smallest magnitude that overflows F16. It has too many mantissa bits for a leading digit.
pub const F16_OVERFLOW_THRESHOLD: f64 = 65520.0;

#[inline]
pub fn get_leading_digit(value: f64) -> usize {
    (value.to_bits() >> (u64::BITS - LEADING_DIGIT_BITS)) as usize
}

pub struct LeadingDigitCounts {
    pub by_digit: Vec<u64>,
    /// By biased exponent, the number of values whose mantissa is 0: zeros and powers of two.
    pub powers_by_exponent: Vec<u64>,
    pub f16_overflow_count: u64,
}

impl LeadingDigitCounts {
    pub fn from_tensor(tensor: &Tensor, progress: &Progress) -> Result<Self> {
        tensor.compute_summary(progress, || Self {
            by_digit: vec![0; 1 << LEADING_DIGIT_BITS],
            powers_by_exponent: vec![0; 1 << EXPONENT_BITS],
            f16_overflow_count: 0,
        })
    }

    /// Returns the number of values of either sign whose magnitude has the leading digit `digit`.
    pub fn count_magnitudes(&self, digit: usize) -> u64 {
        self.by_digit[digit] + self.by_digit[digit + SIGN_DIGIT]
    }

    /// Whether some magnitude is so large that an integer may have been rounded to it.
    pub fn has_inexact_integers(&self) -> bool {
        let first_digit = get_leading_digit(MAX_EXACT_INTEGER as f64);
        (first_digit..INFINITY_DIGIT).any(|digit| self.count_magnitudes(digit) > 0)
    }
}

impl Summary for LeadingDigitCounts {
    fn add_block(&mut self, _start_index: usize, values: &[f64]) {
        self.f16_overflow_count += simd!(count_f16_overflows(values));
        for &value in values {
            self.by_digit[get_leading_digit(value)] += 1;
            let unsigned_bits = value.to_bits() << 1;
            if unsigned_bits << EXPONENT_BITS == 0 {
                let exponent = unsigned_bits >> (u64::BITS - EXPONENT_BITS);
                self.powers_by_exponent[exponent as usize] += 1;
            }
        }
    }

    fn merge(&mut self, other: Self) {
        add_counts(&mut self.by_digit, &other.by_digit);
        add_counts(&mut self.powers_by_exponent, &other.powers_by_exponent);
        self.f16_overflow_count += other.f16_overflow_count;
    }
}

#[inline(always)]
fn count_f16_overflows(values: &[f64]) -> u64 {
    let overflows = values
        .iter()
        .filter(|value| value.is_finite() && value.abs() >= F16_OVERFLOW_THRESHOLD);
    overflows.count() as u64
}

pub fn add_counts(totals: &mut [u64], counts: &[u64]) {
    for (total, count) in totals.iter_mut().zip(counts) {
        *total += count;
    }
}
