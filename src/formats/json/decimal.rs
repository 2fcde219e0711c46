//! Formats floats with the text that `zmij` gives them, and faster for moderate magnitudes.
//!
//! The shortest digits of such a value come from one exact multiplication, and its text has no
//! exponent. Each step runs over a whole batch and has no branch, so that the values overlap in the
//! CPU's pipeline.

use std::hint::select_unpredictable;

use crate::tensor::format_json_float;

pub const BATCH_LENGTH: usize = 64;
/// At least the number of bytes that writing one value overwrites.
const WINDOW_LENGTH: usize = 32;

const MANTISSA_BITS: u32 = 52;
const EXPONENT_BIAS: usize = 1023;
/// The supported magnitudes are from 2⁻¹⁶ to below 2²³, whose integer part has at most 7 digits.
const MIN_EXPONENT: usize = EXPONENT_BIAS - 16;
const EXPONENT_COUNT: usize = 39;
/// The precision of the fixed-point numbers below, all of which are less than 10.
const FRACTION_BITS: u32 = 60;
const DIGIT_COUNT: usize = 17;
const ASCII_ZEROS: u64 = u64::from_le_bytes(*b"00000000");

/// The decimal unit in which the floats of one binary exponent are less than 10 apart.
#[derive(Clone, Copy)]
struct Scale {
    /// The unit is 10 to the minus this.
    decimal_count: i32,
    /// The distance between adjacent floats in that unit, in fixed point. At least 1.
    spacing: u64,
}

static SCALES: [Scale; EXPONENT_COUNT] = {
    let mut scales = [Scale {
        decimal_count: 0,
        spacing: 0,
    }; EXPONENT_COUNT];
    let mut index = 0;
    while index < EXPONENT_COUNT {
        let shift = (EXPONENT_BIAS + MANTISSA_BITS as usize - MIN_EXPONENT - index) as u32;
        let decimal_count = (1u128 << shift).ilog10() + 1;
        let spacing = 5u64.pow(decimal_count) << (FRACTION_BITS + decimal_count - shift);
        scales[index] = Scale {
            decimal_count: decimal_count as i32,
            spacing,
        };
        index += 1;
    }
    scales
};

/// The leading digits of up to [`BATCH_LENGTH`] values. Unsupported values have arbitrary ones.
pub struct DecimalBatch<'a> {
    values: &'a [f64],
    first_digits: [u8; BATCH_LENGTH],
    /// The other 16 digits of each value, as [`split_digits`] returns them.
    digit_groups: [[u64; 2]; BATCH_LENGTH],
    /// The number of digits before the point, or the negated number of zeros that follow it.
    integer_digit_counts: [i32; BATCH_LENGTH],
}

impl<'a> DecimalBatch<'a> {
    #[inline(always)]
    pub fn new(values: &'a [f64]) -> Self {
        const GROUP_BASE: u64 = 10u64.pow(8);

        let mut first_digits = [0; BATCH_LENGTH];
        let mut integer_digit_counts = [0; BATCH_LENGTH];
        let mut groups = [[0; 2]; BATCH_LENGTH];
        for (index, &value) in (0..BATCH_LENGTH).zip(values) {
            let Some(scale) = find_scale(value) else {
                continue;
            };
            let mantissa = value.to_bits() & ((1 << MANTISSA_BITS) - 1) | 1 << MANTISSA_BITS;
            let digits = find_shortest_digits(mantissa, scale.spacing);
            let is_short = digits < GROUP_BASE * GROUP_BASE;
            let digits = select_unpredictable(is_short, digits * 10, digits);
            let leading_digits = (digits / GROUP_BASE) as u32;
            first_digits[index] = (leading_digits / GROUP_BASE as u32) as u8;
            groups[index] = [
                leading_digits % GROUP_BASE as u32,
                (digits % GROUP_BASE) as u32,
            ];
            integer_digit_counts[index] =
                DIGIT_COUNT as i32 - scale.decimal_count - i32::from(is_short);
        }
        let mut digit_groups = [[0; 2]; BATCH_LENGTH];
        let outputs = digit_groups.as_flattened_mut().iter_mut();
        for (output, &group) in outputs.zip(groups[..values.len()].as_flattened()) {
            *output = split_digits(group);
        }
        Self {
            values,
            first_digits,
            digit_groups,
            integer_digit_counts,
        }
    }

    /// Appends the JSON text of the value at `index` to `output`.
    #[inline(always)]
    pub fn append_value(&self, index: usize, output: &mut Vec<u8>) {
        let value = self.values[index];
        if find_scale(value).is_none() {
            output.extend(format_json_float(value, &mut zmij::Buffer::new()).as_bytes());
            return;
        }
        let start = output.len();
        output.extend_from_slice(&[b'-'; WINDOW_LENGTH]);
        let digits_start = start + usize::from(value.is_sign_negative());
        let length = self.write_digits(index, &mut output[digits_start..]);
        output.truncate(digits_start + length);
    }

    /// Writes the digits and the point, and returns their length without trailing zeros.
    #[inline(always)]
    fn write_digits(&self, index: usize, output: &mut [u8]) -> usize {
        let [middle, last] = self.digit_groups[index];
        let integer_digit_count = self.integer_digit_counts[index];
        // Without LZCNT, counting trailing zeros is much faster than counting leading ones.
        let tail = u128::from(middle) | u128::from(last) << 64;
        let significant_count = DIGIT_COUNT - tail.swap_bytes().trailing_zeros() as usize / 8;

        // The digits after the point move right, past it and any zeros before the first digit.
        let point_index = integer_digit_count.max(1) as usize;
        let shift = (2 - integer_digit_count).clamp(1, 7) as usize;
        let head = u64::from(self.first_digits[index]) | middle << 8;
        let integer_part = head & ((1 << (8 * integer_digit_count.max(0))) - 1);
        let spaced_head = integer_part | (head ^ integer_part) << (8 * shift);
        let point = u64::from(b'0' ^ b'.') << (8 * point_index);
        let output = &mut output[..WINDOW_LENGTH - 1];
        output[shift + 1..][..8].copy_from_slice(&(middle | ASCII_ZEROS).to_le_bytes());
        output[shift + 9..][..8].copy_from_slice(&(last | ASCII_ZEROS).to_le_bytes());
        output[..8].copy_from_slice(&((spaced_head | ASCII_ZEROS) ^ point).to_le_bytes());
        (shift + significant_count).max(point_index + 2)
    }
}

/// Returns `None` if the magnitude of `value` is unsupported.
#[inline(always)]
fn find_scale(value: f64) -> Option<&'static Scale> {
    let exponent = (value.abs().to_bits() >> MANTISSA_BITS) as usize;
    SCALES.get(exponent.wrapping_sub(MIN_EXPONENT))
}

/// Rounds `mantissa × spacing` to a multiple of 10 if that denotes the same float, and otherwise to
/// the nearest integer. No tie is possible at the distance of half a spacing.
#[inline(always)]
fn find_shortest_digits(mantissa: u64, spacing: u64) -> u64 {
    const ONE: u64 = 1 << FRACTION_BITS;

    let product = u128::from(mantissa) * u128::from(spacing);
    let integer = (product >> FRACTION_BITS) as u64;
    let fraction = product as u64 % ONE;
    let nearest = integer + u64::from(fraction + integer % 2 > ONE / 2);

    let upper_fraction = fraction + spacing / 2;
    let multiple = (integer + upper_fraction / ONE) / 10 * 10;
    // The distance of `multiple` below the upper end of the float's rounding interval.
    let distance = (integer.wrapping_sub(multiple) << FRACTION_BITS).wrapping_add(upper_fraction);
    select_unpredictable(distance < spacing, multiple, nearest)
}

/// Returns the 8 decimal digits of `number`, one per byte, with the first in the lowest byte.
#[inline(always)]
fn split_digits(number: u32) -> u64 {
    u64::from(split_four_digits(number / 10_000))
        | u64::from(split_four_digits(number % 10_000)) << 32
}

/// Divides by 100, and then both halves by 10 at once, each time by a product and a shift.
#[inline(always)]
fn split_four_digits(number: u32) -> u32 {
    let hundreds = (number * 10_486) >> 20;
    let pairs = hundreds | (number - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f;
    tens | (pairs - tens * 10) << 8
}

#[cfg(test)]
mod tests {
    use rand_mt::Mt64;

    use super::*;

    #[track_caller]
    fn assert_matches_zmij(value: f64) {
        let values = [1.5, value];
        let mut output = Vec::new();
        DecimalBatch::new(&values).append_value(1, &mut output);
        let actual = str::from_utf8(&output).unwrap();
        assert_eq!(actual, format_json_float(value, &mut zmij::Buffer::new()));
    }

    #[test]
    fn values_of_every_precision_match_zmij() {
        let mut random = Mt64::new(1);
        for exponent in -18..26 {
            for zero_bit_count in 0..=MANTISSA_BITS {
                for _ in 0..40 {
                    let mantissa = random.next_u64() >> 12 >> zero_bit_count << zero_bit_count;
                    let value = f64::from_bits(1f64.to_bits() | mantissa) * 2f64.powi(exponent);
                    assert_matches_zmij(value);
                    assert_matches_zmij(-value);
                }
            }
        }
    }

    #[test]
    fn short_decimals_and_their_neighbours_match_zmij() {
        for exponent in -8..8 {
            for digits in 1..1000 {
                let value: f64 = format!("{digits}e{exponent}").parse().unwrap();
                for neighbour in [value.next_down(), value, value.next_up()] {
                    assert_matches_zmij(neighbour);
                }
            }
        }
        for value in [0.0, -0.0, f64::NAN, f64::INFINITY, f64::MIN_POSITIVE] {
            assert_matches_zmij(value);
        }
    }
}
