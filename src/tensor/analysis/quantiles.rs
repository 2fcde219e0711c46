//! Exact quantiles, by radix selection on the bits of the values.

use super::leading_digits::{INFINITY_DIGIT, LEADING_DIGIT_BITS, SIGN_DIGIT, add_counts};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::Scalar;
use crate::tensor::scan::{BLOCK_LENGTH, Summary};
use crate::tensor::simd_dispatch::simd;

const PERCENTILES: [u64; 5] = [1, 25, 50, 75, 99];
/// The width of each digit after the leading one.
const DIGIT_BITS: u32 = 12;
const RADIX: usize = 1 << DIGIT_BITS;

/// How 64 bits represent a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Float,
    Signed,
    Unsigned,
}

impl Encoding {
    /// Returns the leading digits of the finite values, in ascending order of value.
    fn list_leading_digits(self) -> Vec<usize> {
        match self {
            Self::Float => {
                let negative_digits = SIGN_DIGIT..SIGN_DIGIT + INFINITY_DIGIT;
                negative_digits.rev().chain(0..INFINITY_DIGIT).collect()
            }
            Self::Signed => (SIGN_DIGIT..2 * SIGN_DIGIT).chain(0..SIGN_DIGIT).collect(),
            Self::Unsigned => (0..2 * SIGN_DIGIT).collect(),
        }
    }

    fn decode_bits(self, bits: u64) -> Scalar {
        match self {
            Self::Float => Scalar::Float(f64::from_bits(bits)),
            Self::Signed => Scalar::Int(bits.cast_signed().into()),
            Self::Unsigned => Scalar::Int(bits.into()),
        }
    }
}

/// The search for one order statistic.
struct RankSearch {
    /// The leading bits of the value that are known so far.
    prefix: u64,
    /// The rank of the value among those that start with `prefix`.
    rank: u64,
}

impl RankSearch {
    /// Extends the prefix. `counts` yields each digit and its count, in ascending order of value.
    fn append_digit(&mut self, digit_bits: u32, counts: impl Iterator<Item = (usize, u64)>) {
        for (digit, count) in counts {
            if self.rank < count {
                self.prefix = self.prefix << digit_bits | digit as u64;
                return;
            }
            self.rank -= count;
        }
    }
}

/// For each prefix, counts the next digit of the values that start with it.
struct DigitCounter<'a> {
    /// In ascending order, without duplicates.
    prefixes: &'a [u64],
    prefix_bits: u32,
    /// [`RADIX`] counts per prefix.
    counts: Vec<u64>,
    /// The bitwise OR of the bits after the counted digits. If it is 0, the searches are complete.
    trailing_bits: u64,
}

impl DigitCounter<'_> {
    /// Returns the index in `counts` of the digit 0 after `prefix`.
    #[inline]
    fn find_table_start(&self, prefix: u64) -> usize {
        self.prefixes.partition_point(|&other| other < prefix) * RADIX
    }
}

impl Summary for DigitCounter<'_> {
    fn add_block(&mut self, _start_index: usize, values: &[f64]) {
        let suffix_bits = u64::BITS - self.prefix_bits;
        let mut match_flags = [false; BLOCK_LENGTH];
        for &prefix in self.prefixes {
            simd!(
                for (is_match, value) in match_flags.iter_mut().zip(values) {
                    *is_match |= value.to_bits() >> suffix_bits == prefix;
                }
            );
        }
        for (value, is_match) in values.iter().zip(match_flags) {
            if is_match {
                let table_start = self.find_table_start(value.to_bits() >> suffix_bits);
                let suffix = value.to_bits() << self.prefix_bits;
                let digit = (suffix >> (u64::BITS - DIGIT_BITS)) as usize;
                self.counts[table_start + digit] += 1;
                self.trailing_bits |= suffix << DIGIT_BITS;
            }
        }
    }

    fn merge(&mut self, other: Self) {
        add_counts(&mut self.counts, &other.counts);
        self.trailing_bits |= other.trailing_bits;
    }
}

/// Returns pairs of a fraction and its quantile. Each `f64` that is read from `keys` has the bits
/// of one value of `dtype` in `encoding`, and `leading_counts` counts their leading digits.
pub fn compute_quantiles(
    keys: &Tensor,
    dtype: Dtype,
    encoding: Encoding,
    leading_counts: &[u64],
    progress: &Progress,
) -> Result<Vec<(f64, Scalar)>> {
    let leading_digits = encoding.list_leading_digits();
    let ascending_counts = leading_digits
        .iter()
        .map(|&digit| (digit, leading_counts[digit]));
    let finite_count: u64 = ascending_counts.clone().map(|(_, count)| count).sum();
    let Some(last_rank) = finite_count.checked_sub(1) else {
        return Ok(Vec::new());
    };
    let mut searches = Vec::new();
    for percent in PERCENTILES {
        let low_rank = percent * last_rank / 100;
        let high_rank = (percent * last_rank).div_ceil(100);
        for rank in [low_rank, high_rank] {
            let mut search = RankSearch { prefix: 0, rank };
            search.append_digit(LEADING_DIGIT_BITS, ascending_counts.clone());
            searches.push(search);
        }
    }
    let values = complete_searches(keys, encoding, searches, progress)?;
    let mut quantiles = Vec::new();
    for (percent, &[low, high]) in PERCENTILES.into_iter().zip(values.as_chunks().0) {
        let value = interpolate_quantile(dtype, low, high, percent * last_rank % 100);
        quantiles.push((percent as f64 / 100.0, value));
    }
    Ok(quantiles)
}

/// Finds the remaining digits of each search, with one pass over `keys` per digit.
fn complete_searches(
    keys: &Tensor,
    encoding: Encoding,
    mut searches: Vec<RankSearch>,
    progress: &Progress,
) -> Result<Vec<Scalar>> {
    let mut prefix_bits = LEADING_DIGIT_BITS;
    while prefix_bits < u64::BITS {
        let mut prefixes: Vec<u64> = searches.iter().map(|search| search.prefix).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        let counter = keys.compute_summary(progress, || DigitCounter {
            prefixes: &prefixes,
            prefix_bits,
            counts: vec![0; prefixes.len() * RADIX],
            trailing_bits: 0,
        })?;
        for search in &mut searches {
            let table_start = counter.find_table_start(search.prefix);
            let counts = counter.counts[table_start..][..RADIX]
                .iter()
                .copied()
                .enumerate();
            // Negative floats descend as their bits ascend.
            let is_descending =
                encoding == Encoding::Float && search.prefix >> (prefix_bits - 1) == 1;
            if is_descending {
                search.append_digit(DIGIT_BITS, counts.rev());
            } else {
                search.append_digit(DIGIT_BITS, counts);
            }
        }
        prefix_bits += DIGIT_BITS;
        if counter.trailing_bits == 0 {
            break;
        }
    }
    let suffix_bits = u64::BITS - prefix_bits;
    let values = searches
        .iter()
        .map(|search| encoding.decode_bits(search.prefix << suffix_bits));
    Ok(values.collect())
}

/// Returns the value `percent` hundredths of the way from `low` to `high`.
fn interpolate_quantile(dtype: Dtype, low: Scalar, high: Scalar, percent: u64) -> Scalar {
    if !dtype.is_float()
        && let Some(low) = low.to_integer()
        && let Some(high) = high.to_integer()
    {
        let hundredths = 100 * low + (high - low) * i128::from(percent);
        return match hundredths % 100 {
            0 => Scalar::Int(hundredths / 100),
            _ => Scalar::from_ratio(hundredths, 100),
        };
    }
    let fraction = percent as f64 / 100.0;
    let low = low.to_f64();
    let high = high.to_f64();
    let distance = high - low;
    let value = if distance.is_finite() {
        low + distance * fraction
    } else {
        low * (1.0 - fraction) + high * fraction
    };
    // Adding zero turns -0.0 into 0.0.
    Scalar::Float(value + 0.0)
}
