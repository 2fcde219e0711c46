//! Rounds an `f64` to the precision of a narrower float format.

/// Rounds to the nearest float, ties to even, in a format that has `mantissa_bits`, subnormals
/// below `2^min_exponent`, and no maximum exponent.
///
/// The `half` crate is not sufficient here: it rounds an `f64` twice.
pub fn round_to_precision(value: f64, mantissa_bits: i32, min_exponent: i32) -> f64 {
    let exponent = ((value.to_bits() >> 52) & 0x7ff) as i32 - 1023;
    let ulp = 2f64.powi(exponent.max(min_exponent) - mantissa_bits);
    (value / ulp).round_ties_even() * ulp
}
