//! Sums of `f64` values without rounding error, overflow or underflow.

use crate::tensor::dtype::Dtype;
use crate::tensor::scan::BLOCK_LENGTH;

const LIMB_BITS: usize = 32;
const LIMB_MASK: i128 = (1 << LIMB_BITS) - 1;
/// 64 limbs span the exponents of `f64`. The others take carries.
const LIMB_COUNT: usize = 68;
const FRACTION_BITS: u32 = 52;
const FRACTION_MASK: u64 = (1 << FRACTION_BITS) - 1;
/// Each extraction removes this many leading bits: a significand, less the growth of a block's sum.
const EXTRACTED_BITS: u32 = f64::MANTISSA_DIGITS - BLOCK_LENGTH.ilog2();
/// From this magnitude on, the shifter of an extraction could overflow.
const MAX_EXTRACTED_MAGNITUDE: f64 = 1e300;
/// The shifter whose ulp is the smallest subnormal.
const MIN_SHIFTER: f64 = 1.5 * f64::MIN_POSITIVE;

/// A fixed-point number whose unit is the smallest subnormal. Only division propagates carries.
pub struct ExactSum {
    /// Least significant first.
    limbs: [i128; LIMB_COUNT],
}

impl ExactSum {
    pub const ZERO: Self = Self {
        limbs: [0; LIMB_COUNT],
    };

    /// Adds one finite value.
    pub fn add_value(&mut self, value: f64) {
        let bits = value.abs().to_bits();
        let position = (bits >> FRACTION_BITS).saturating_sub(1);
        let significand = bits - (position << FRACTION_BITS);
        let magnitude = i128::from(significand) << (position as usize % LIMB_BITS);
        let addend = if value < 0.0 { -magnitude } else { magnitude };
        self.limbs[position as usize / LIMB_BITS] += addend;
    }

    /// Adds at most one block of finite values of `dtype`, with magnitudes up to `max_magnitude`.
    #[inline(always)]
    pub fn add_block(&mut self, values: &[f64], max_magnitude: f64, dtype: Dtype) {
        if max_magnitude < MAX_EXTRACTED_MAGNITUDE {
            // One part is too short for the significand of an F64.
            if dtype != Dtype::F64 && self.try_add_extracted::<1>(values, max_magnitude) {
                return;
            }
            if self.try_add_extracted::<2>(values, max_magnitude) {
                return;
            }
            if self.try_add_extracted::<4>(values, max_magnitude) {
                return;
            }
        }
        for &value in values {
            self.add_value(value);
        }
    }

    /// Splits each value into `PART_COUNT` parts, which are so short that their sums are exact
    /// (Rump, Ogita and Oishi's ExtractVector). If a residual remains, adds nothing and returns
    /// false.
    #[inline(always)]
    fn try_add_extracted<const PART_COUNT: usize>(
        &mut self,
        values: &[f64],
        max_magnitude: f64,
    ) -> bool {
        let power_of_two = f64::from_bits(max_magnitude.to_bits() & !FRACTION_MASK);
        let bound = 2.0 * power_of_two.max(f64::MIN_POSITIVE);
        // Adding a shifter rounds a value to a multiple of the shifter's ulp.
        let mut shifters = [1.5 * bound * BLOCK_LENGTH as f64; PART_COUNT];
        for part in 1..PART_COUNT {
            shifters[part] =
                (shifters[part - 1] / (1u64 << EXTRACTED_BITS) as f64).max(MIN_SHIFTER);
        }
        // A shifted value stays in the shifter's binade, where bit patterns count ulps. The bit
        // patterns are summed as integers, because integer sums vectorise.
        let mut bit_sums = [0u64; PART_COUNT];
        let mut residual_bits = 0;
        for &value in values {
            let mut residual = value;
            for (bit_sum, shifter) in bit_sums.iter_mut().zip(shifters) {
                let shifted = residual + shifter;
                residual -= shifted - shifter;
                *bit_sum = bit_sum.wrapping_add(shifted.to_bits());
            }
            residual_bits |= residual.to_bits();
        }
        if f64::from_bits(residual_bits) != 0.0 {
            return false;
        }
        for (bit_sum, shifter) in bit_sums.into_iter().zip(shifters) {
            let shifter_bit_sum = shifter.to_bits().wrapping_mul(values.len() as u64);
            let ulp_count = bit_sum.wrapping_sub(shifter_bit_sum).cast_signed();
            let ulp = shifter.next_up() - shifter;
            self.add_value(ulp_count as f64 * ulp);
        }
        true
    }

    pub fn merge(&mut self, other: &Self) {
        for (limb, addend) in self.limbs.iter_mut().zip(other.limbs) {
            *limb += addend;
        }
    }

    /// Returns the `f64` nearest to the sum divided by `count`, which must not be 0.
    pub fn divide_by(&self, count: u64) -> f64 {
        let limbs = propagate_carries(self.limbs);
        if limbs[LIMB_COUNT - 1] < 0 {
            -divide_magnitude(&propagate_carries(limbs.map(|limb| -limb)), count)
        } else {
            divide_magnitude(&limbs, count)
        }
    }
}

/// In the result, only the last limb can be negative.
fn propagate_carries(mut limbs: [i128; LIMB_COUNT]) -> [i128; LIMB_COUNT] {
    for index in 1..LIMB_COUNT {
        limbs[index] += limbs[index - 1] >> LIMB_BITS;
        limbs[index - 1] &= LIMB_MASK;
    }
    limbs
}

/// Divides non-negative, carry-free `limbs` by `count`, rounding to nearest, ties to even.
fn divide_magnitude(limbs: &[i128; LIMB_COUNT], count: u64) -> f64 {
    let divisor = u128::from(count);
    let limb_count = limbs
        .iter()
        .rposition(|&limb| limb != 0)
        .map_or(0, |index| index + 1);
    // One limb below the unit decides the rounding of a subnormal quotient.
    let mut digits = limbs[..limb_count].iter().rev().chain(&[0]);
    let mut exponent = (limb_count * LIMB_BITS) as i64;
    let mut quotient = 0u128;
    let mut remainder = 0u128;
    while quotient >> 64 == 0
        && let Some(&digit) = digits.next()
    {
        let dividend = remainder << LIMB_BITS | digit as u128;
        quotient = quotient << LIMB_BITS | (dividend / divisor);
        remainder = dividend % divisor;
        exponent -= LIMB_BITS as i64;
    }
    let is_inexact = remainder != 0 || digits.any(|&digit| digit != 0);
    quotient |= u128::from(is_inexact);
    round_to_f64(quotient, exponent)
}

/// Returns the `f64` nearest to `quotient * 2^exponent` times the smallest subnormal, ties to even.
fn round_to_f64(quotient: u128, exponent: i64) -> f64 {
    let bit_length = i64::from(u128::BITS - quotient.leading_zeros());
    let shift = (bit_length - i64::from(f64::MANTISSA_DIGITS)).max(-exponent);
    let is_odd = quotient >> shift & 1;
    let significand = (quotient + (1 << (shift - 1)) - 1 + is_odd) >> shift;
    // The leading bit of a normal significand carries into the exponent field.
    let exponent_bits = ((exponent + shift) as u64) << FRACTION_BITS;
    f64::from_bits(exponent_bits + significand as u64)
}
