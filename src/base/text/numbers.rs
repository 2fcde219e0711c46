//! Formats numbers and sizes compactly.

use std::ops::Range;

const BYTE_UNITS: [&str; 7] = [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"];
const SI_PREFIXES: [&str; 7] = ["", " k", " M", " G", " T", " P", " E"];
const TIME_UNITS: [&str; 4] = [" ns", " µs", " ms", " s"];
/// Numbers with any other decimal exponent use scientific notation.
const FIXED_POINT_EXPONENTS: Range<i32> = -3..8;
const DEFAULT_DIGIT_COUNT: usize = 4;

/// Formats a size such as `318 KiB`.
pub fn format_bytes(byte_count: u64) -> String {
    format_with_unit(byte_count as f64, 1024.0, &BYTE_UNITS)
}

/// Formats a count such as `69.2 k`.
pub fn format_si_count(count: u64) -> String {
    format_with_unit(count as f64, 1000.0, &SI_PREFIXES)
}

/// Formats a time such as `1.2 ms`.
pub fn format_duration(seconds: f64) -> String {
    format_with_unit(seconds * 1e9, 1000.0, &TIME_UNITS)
}

/// Uses the smallest unit that needs at most three digits. Each unit is `ratio` times the last.
fn format_with_unit(mut value: f64, ratio: f64, units: &[&str]) -> String {
    let mut unit_index = 0;
    while value >= 999.5 && unit_index + 1 < units.len() {
        value /= ratio;
        unit_index += 1;
    }
    let decimal_count = usize::from(unit_index > 0 && value < 99.95);
    format!("{value:.decimal_count$}{}", units[unit_index])
}

/// Formats `value` with four significant digits.
pub fn format_number(value: f64) -> String {
    format_significant(value, DEFAULT_DIGIT_COUNT)
}

/// Formats `value` with `digit_count` significant digits. An integer part of up to eight digits is
/// shown in full.
pub fn format_significant(value: f64, digit_count: usize) -> String {
    if !value.is_finite() || (value.fract() == 0.0 && value.abs() < 1e8) {
        return value.to_string();
    }
    let exponent = value.abs().log10().floor() as i32;
    if FIXED_POINT_EXPONENTS.contains(&exponent) {
        let decimal_count = (digit_count as i32 - 1 - exponent).max(0) as usize;
        return trim_trailing_zeros(&format!("{value:.decimal_count$}")).to_owned();
    }
    let decimal_count = digit_count.saturating_sub(1);
    let scientific = format!("{value:.decimal_count$e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    format!("{}e{exponent}", trim_trailing_zeros(mantissa))
}

fn trim_trailing_zeros(number: &str) -> &str {
    if number.contains('.') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_four_significant_digits() {
        let cases = [
            (0.41234, "0.4123"),
            (-1.5, "-1.5"),
            (1e7, "10000000"),
            (1.25e-9, "1.25e-9"),
            (3.4e38, "3.4e38"),
            (f64::NAN, "NaN"),
            (1234.56, "1235"),
        ];
        for (value, expected) in cases {
            assert_eq!(format_number(value), expected);
        }
    }

    #[test]
    fn sizes_and_counts_are_scaled_to_a_unit() {
        assert_eq!(format_bytes(272), "272 B");
        assert_eq!(format_bytes(325_632), "318 KiB");
        assert_eq!(format_si_count(69_240), "69.2 k");
    }
}
