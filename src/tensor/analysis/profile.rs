//! The distribution of a tensor's values: exact quantiles, counts per exponent, and the number of
//! values that narrow float types cannot represent.

use serde::Serialize;

use super::leading_digits::{
    DIGITS_PER_EXPONENT, INFINITY_DIGIT, LeadingDigitCounts, get_leading_digit,
};
use super::quantiles::{Encoding, compute_quantiles};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::tensor::dtype::Dtype;
use crate::tensor::fp8::{Format, Fp8, SCALE_RANGE};
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::Scalar;

/// The largest magnitude that rounds to zero in F16.
const F16_UNDERFLOW_THRESHOLD: f64 = 1.0 / (1 << 25) as f64;
const F64_EXPONENT_BIAS: i32 = 1023;

/// The numbers of finite values that a conversion to `dtype` at `scale` would lose.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ConversionLoss {
    pub dtype: Dtype,
    pub scale: i8,
    /// Values that would become infinity or NaN.
    #[serde(rename = "overflow")]
    pub overflow_count: u64,
    /// Nonzero values that would become zero.
    #[serde(rename = "vanish")]
    pub underflow_count: u64,
}

impl ConversionLoss {
    fn format_counts(&self) -> String {
        let mut phrases = Vec::new();
        if self.overflow_count > 0 {
            phrases.push(format!(
                "{} overflow",
                text::format_si_count(self.overflow_count)
            ));
        }
        if self.underflow_count > 0 {
            phrases.push(format!(
                "{} vanish",
                text::format_si_count(self.underflow_count)
            ));
        }
        if phrases.is_empty() {
            return "fits".into();
        }
        phrases.join(", ")
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ValueProfile {
    /// Pairs of a fraction and its quantile, interpolated as NumPy does.
    pub quantiles: Vec<(f64, Scalar)>,
    /// Pairs of an exponent `e` and the number of magnitudes in `2^e..2^(e+1)`.
    #[serde(rename = "octaves")]
    pub exponent_counts: Vec<(i32, u64)>,
    /// For F16, F143 and F152.
    #[serde(rename = "fits")]
    pub unscaled_losses: Vec<ConversionLoss>,
    /// For F143 and F152.
    #[serde(rename = "best")]
    pub best_scale_losses: Vec<ConversionLoss>,
}

impl ValueProfile {
    /// Formats each quantile and each conversion loss as a label and a value.
    pub fn format_rows(&self) -> Vec<(String, String)> {
        let mut rows = Vec::new();
        for (fraction, value) in &self.quantiles {
            rows.push((
                format!("{:.0}%", fraction * 100.0),
                value.format_significant(4),
            ));
        }
        for loss in &self.unscaled_losses {
            rows.push((loss.dtype.to_string(), loss.format_counts()));
        }
        for loss in &self.best_scale_losses {
            let label = format!("best {}", loss.dtype);
            let value = format!("scale {}: {}", loss.scale, loss.format_counts());
            rows.push((label, value));
        }
        rows
    }
}

impl Tensor {
    pub(crate) fn compute_profile(&self, progress: &Progress) -> Result<ValueProfile> {
        let tensor = self.to_storage_order();
        let counts = LeadingDigitCounts::from_tensor(&tensor, progress)?;
        let quantiles = if self.dtype.is_wide_integer() && counts.has_inexact_integers() {
            compute_wide_integer_quantiles(&tensor, progress)?
        } else {
            compute_quantiles(
                &tensor,
                self.dtype,
                Encoding::Float,
                &counts.by_digit,
                progress,
            )?
        };
        let distribution = MagnitudeDistribution::new(&counts);
        Ok(ValueProfile {
            quantiles,
            exponent_counts: distribution.list_exponent_counts(),
            unscaled_losses: vec![
                distribution.compute_f16_loss(),
                distribution.compute_fp8_loss(Format::F143, 0),
                distribution.compute_fp8_loss(Format::F152, 0),
            ],
            best_scale_losses: vec![
                distribution.find_best_scale(Format::F143),
                distribution.find_best_scale(Format::F152),
            ],
        })
    }
}

fn compute_wide_integer_quantiles(
    tensor: &Tensor,
    progress: &Progress,
) -> Result<Vec<(f64, Scalar)>> {
    let encoding = if tensor.dtype == Dtype::U64 {
        Encoding::Unsigned
    } else {
        Encoding::Signed
    };
    // Read as F64, the integers keep their bits.
    let keys = tensor.reinterpret_as(Dtype::F64);
    let counts = LeadingDigitCounts::from_tensor(&keys, progress)?;
    compute_quantiles(&keys, tensor.dtype, encoding, &counts.by_digit, progress)
}

/// The cumulative distribution of the finite magnitudes.
struct MagnitudeDistribution<'a> {
    counts: &'a LeadingDigitCounts,
    /// By leading digit, the number of nonzero magnitudes with a smaller leading digit.
    cumulative_counts: Vec<u64>,
    /// The number of finite, nonzero magnitudes.
    total_count: u64,
}

impl<'a> MagnitudeDistribution<'a> {
    fn new(counts: &'a LeadingDigitCounts) -> Self {
        let zero_count = counts.powers_by_exponent[0];
        let mut cumulative_counts = vec![0; INFINITY_DIGIT + 1];
        let mut running_count = 0;
        for digit in 0..INFINITY_DIGIT {
            running_count += counts.count_magnitudes(digit);
            cumulative_counts[digit + 1] = running_count - zero_count;
        }
        Self {
            counts,
            cumulative_counts,
            total_count: running_count - zero_count,
        }
    }

    /// Counts the nonzero magnitudes up to and including `threshold`, which is a power of two.
    fn count_underflows(&self, threshold: f64) -> u64 {
        let digit = get_leading_digit(threshold);
        self.cumulative_counts[digit] + self.counts.powers_by_exponent[digit / DIGITS_PER_EXPONENT]
    }

    fn compute_f16_loss(&self) -> ConversionLoss {
        ConversionLoss {
            dtype: Dtype::F16,
            scale: 0,
            overflow_count: self.counts.f16_overflow_count,
            underflow_count: self.count_underflows(F16_UNDERFLOW_THRESHOLD),
        }
    }

    fn compute_fp8_loss(&self, format: Format, scale: i8) -> ConversionLoss {
        let fp8 = Fp8 { format, scale };
        let overflow_digit = get_leading_digit(fp8.get_overflow_threshold());
        ConversionLoss {
            dtype: Dtype::from_fp8_format(format),
            scale,
            overflow_count: self.total_count - self.cumulative_counts[overflow_digit],
            underflow_count: self.count_underflows(fp8.get_underflow_threshold()),
        }
    }

    /// Of the scales with the fewest overflows, selects the lowest, which underflows least.
    fn find_best_scale(&self, format: Format) -> ConversionLoss {
        if self.total_count == 0 {
            return self.compute_fp8_loss(format, 0);
        }
        SCALE_RANGE
            .map(|scale| self.compute_fp8_loss(format, scale))
            .min_by_key(|loss| loss.overflow_count)
            .expect("the range of scales is not empty")
    }

    /// Omits the exponents that no value has.
    fn list_exponent_counts(&self) -> Vec<(i32, u64)> {
        let mut exponent_counts = Vec::new();
        for biased_exponent in 0..INFINITY_DIGIT / DIGITS_PER_EXPONENT {
            let first_digit = biased_exponent * DIGITS_PER_EXPONENT;
            let end_digit = first_digit + DIGITS_PER_EXPONENT;
            let count = self.cumulative_counts[end_digit] - self.cumulative_counts[first_digit];
            if count > 0 {
                exponent_counts.push((biased_exponent as i32 - F64_EXPONENT_BIAS, count));
            }
        }
        exponent_counts
    }
}
