//! One pair of values that is outside the tolerance, and its description.

use serde::Serialize;

use crate::base::text;
use crate::tensor::scalar::{MAX_F64_DIGITS, Scalar};

const MIN_SIGNIFICANT_DIGITS: usize = 7;
const MAX_U64_DIGITS: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Mismatch {
    pub coordinates: Vec<usize>,
    pub actual: Scalar,
    pub expected: Scalar,
}

impl Mismatch {
    /// Returns text such as `y[0,2]: expected 1, actual 1.5, off by +0.5 (+50%)`.
    pub fn format_line(&self, tensor_name: &str) -> String {
        let digit_count = self.count_distinguishing_digits();
        let mut line = format!(
            "{}[{}]: expected {}, actual {}",
            text::escape(tensor_name),
            text::join(&self.coordinates, ","),
            self.expected.format_significant(digit_count),
            self.actual.format_significant(digit_count)
        );
        if let Scalar::Float(difference) = self.actual.subtract(self.expected)
            && difference.is_finite()
        {
            line += &format!(", off by {}", format_signed(difference));
            let percentage = difference / self.expected.to_f64() * 100.0;
            if percentage.is_finite() {
                line += &format!(" ({}%)", format_signed(percentage));
            }
        }
        line
    }

    /// Returns a number of significant digits at which the two values print differently.
    fn count_distinguishing_digits(&self) -> usize {
        for digit_count in MIN_SIGNIFICANT_DIGITS..MAX_F64_DIGITS {
            let actual = text::format_significant(self.actual.to_f64(), digit_count);
            let expected = text::format_significant(self.expected.to_f64(), digit_count);
            if actual != expected {
                return digit_count;
            }
        }
        if self.actual.is_float() && self.expected.is_float() {
            MAX_F64_DIGITS
        } else {
            MAX_U64_DIGITS
        }
    }
}

fn format_signed(value: f64) -> String {
    let sign = if value > 0.0 { "+" } else { "" };
    format!("{sign}{}", text::format_number(value))
}
