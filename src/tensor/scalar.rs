//! One value of any dtype, represented exactly.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use serde::Serialize;
use serde_json::value::RawValue;

use super::dtype::Dtype;
use crate::base::error::{Error, ErrorKind, Result, ensure, invalid};
use crate::base::text;

/// An `f64` represents every integer up to this magnitude.
pub const MAX_EXACT_INTEGER: i128 = 1 << f64::MANTISSA_DIGITS;
/// This many significant digits distinguish any two `f64` values.
pub const MAX_F64_DIGITS: usize = 17;
const MAX_QUOTED_CHARACTERS: usize = 40;

/// Whether a conversion to a float type may round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Exact,
    Rounded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Float(f64),
    Int(i128),
    Bool(bool),
}

impl Default for Scalar {
    fn default() -> Self {
        Self::Float(0.0)
    }
}

/// Formats `value` as the SDK does in JSON.
#[inline]
pub fn format_json_float(value: f64, buffer: &mut zmij::Buffer) -> &str {
    match value {
        _ if value.is_finite() => buffer.format_finite(value),
        f64::INFINITY => "1e+9999",
        f64::NEG_INFINITY => "-1e+9999",
        _ => "null",
    }
}

impl Scalar {
    /// Decodes the little-endian `bytes` of one value of `dtype`.
    pub fn decode(dtype: Dtype, bytes: &[u8]) -> Self {
        if dtype.is_float() {
            return Self::Float(dtype.decode_value(bytes));
        }
        let integer: i64 = dtype.decode_value(bytes);
        match dtype {
            Dtype::Bool => Self::Bool(integer != 0),
            Dtype::U64 => Self::Int(integer.cast_unsigned().into()),
            _ => Self::Int(integer.into()),
        }
    }

    /// Returns `numerator / denominator` as a float or, beyond 2^53, as the nearest integer.
    pub fn from_ratio(numerator: i128, denominator: u64) -> Self {
        let denominator = i128::from(denominator);
        let quotient = numerator / denominator;
        let remainder = numerator % denominator;
        if numerator.abs() <= MAX_EXACT_INTEGER {
            Self::Float(numerator as f64 / denominator as f64)
        } else if quotient.abs() < MAX_EXACT_INTEGER {
            Self::Float(quotient as f64 + remainder as f64 / denominator as f64)
        } else {
            Self::Int(quotient + 2 * remainder / denominator)
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
            Self::Bool(value) => u8::from(value).into(),
        }
    }

    /// Returns the value as an integer, if it is one.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Float(value) if value.fract() == 0.0 && value.abs() < 1e30 => Some(value as i128),
            Self::Float(_) => None,
            Self::Int(value) => Some(value),
            Self::Bool(value) => Some(value.into()),
        }
    }

    /// Orders by exact value, regardless of the variants.
    pub fn total_cmp(&self, other: &Self) -> Ordering {
        self.to_f64()
            .total_cmp(&other.to_f64())
            .then_with(|| self.to_integer().cmp(&other.to_integer()))
    }

    /// Returns `self - other`. The result is exact for two integers, and otherwise a float that is
    /// 0 only if the operands are equal.
    pub fn subtract(self, other: Self) -> Self {
        if let (Self::Float(minuend), Self::Float(subtrahend)) = (self, other) {
            return Self::Float(minuend - subtrahend);
        }
        let has_float = self.is_float() || other.is_float();
        match self.to_integer().zip(other.to_integer()) {
            Some((minuend, subtrahend)) if has_float => Self::Float((minuend - subtrahend) as f64),
            Some((minuend, subtrahend)) => Self::Int(minuend - subtrahend),
            None => Self::Float(self.to_f64() - other.to_f64()),
        }
    }

    /// Returns an `f64` that rounds to the same value of `dtype` as this value does.
    fn to_intermediate_f64(self, dtype: Dtype) -> f64 {
        if let Self::Int(value) = self
            && dtype != Dtype::F64
            && value.unsigned_abs() > MAX_EXACT_INTEGER as u128
        {
            // Rounding to odd first keeps the second rounding from seeing a false tie.
            let dropped_bits = value.unsigned_abs().ilog2() + 1 - f64::MANTISSA_DIGITS;
            let sticky_bit = i128::from(value.trailing_zeros() < dropped_bits);
            return ((value >> dropped_bits | sticky_bit) << dropped_bits) as f64;
        }
        self.to_f64()
    }

    /// Writes the nearest value of a float `dtype`, or the exact value of an integer `dtype`.
    /// Fails if an integer `dtype` cannot represent the value.
    pub fn encode(self, dtype: Dtype, output: &mut [u8]) -> Result<()> {
        let float = self.to_intermediate_f64(dtype);
        match dtype {
            Dtype::F64 => output.copy_from_slice(&float.to_le_bytes()),
            Dtype::F32 => output.copy_from_slice(&(float as f32).to_le_bytes()),
            Dtype::F16 => {
                output.copy_from_slice(&f16::from_f64(dtype.round_value(float)).to_le_bytes())
            }
            Dtype::BF16 => {
                output.copy_from_slice(
                    &bf16::from_f32(dtype.round_value(float) as f32).to_le_bytes(),
                );
            }
            Dtype::Fp8(fp8) => output.fill(fp8.encode(float, false)),
            _ => return self.encode_integer(dtype, output),
        }
        Ok(())
    }

    fn encode_integer(self, dtype: Dtype, output: &mut [u8]) -> Result<()> {
        let (min, max) = dtype.get_integer_bounds().unwrap_or_default();
        match self.to_integer() {
            Some(integer) if (min..=max).contains(&integer) => {
                let bits = integer & (max - min);
                output.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
                Ok(())
            }
            _ => Err(invalid!("{self} does not fit in {dtype}")),
        }
    }

    /// Like [`Self::encode`], but also fails on overflow, and on rounding that `precision` forbids.
    pub fn encode_checked(
        self,
        dtype: Dtype,
        precision: Precision,
        output: &mut [u8],
    ) -> Result<()> {
        self.encode(dtype, output)?;
        if !dtype.is_float() {
            return Ok(());
        }
        let original = self.to_f64();
        let rounded = dtype.round_value(self.to_intermediate_f64(dtype));
        ensure!(
            rounded.is_finite() == original.is_finite() && rounded.is_nan() == original.is_nan(),
            "{self} does not fit in {dtype}"
        );
        let is_unchanged = original.is_nan()
            || (rounded == original && Self::Float(rounded).to_integer() == self.to_integer());
        if precision == Precision::Exact && !is_unchanged {
            let message = format!("{self} is not exact in {dtype}");
            return Err(Error::new(ErrorKind::LossyConversion, message));
        }
        Ok(())
    }

    /// Formats a float with `digit_count` significant digits, and an integer in full.
    pub fn format_significant(self, digit_count: usize) -> String {
        match self {
            Self::Float(value) => text::format_significant(value, digit_count),
            _ => self.to_string(),
        }
    }

    /// Formats the value with the fewest digits that parse back to it in `dtype`.
    pub fn format_shortest(self, dtype: Dtype) -> String {
        for digit_count in 1..=MAX_F64_DIGITS {
            let text = self.format_significant(digit_count);
            if let Ok(parsed) = text.parse()
                && dtype.round_value(parsed) == self.to_f64()
            {
                return text;
            }
        }
        self.to_string()
    }

    /// Appends the value to `output`, formatted as the SDK does in JSON.
    #[inline]
    pub fn write_json(self, output: &mut Vec<u8>) {
        let mut append_text = |text: &str| output.extend_from_slice(text.as_bytes());
        match self {
            Self::Float(value) => append_text(format_json_float(value, &mut zmij::Buffer::new())),
            // Formatting an `i64` is faster than formatting an `i128`.
            Self::Int(value) => match i64::try_from(value) {
                Ok(narrow_value) => append_text(itoa::Buffer::new().format(narrow_value)),
                Err(_) => append_text(itoa::Buffer::new().format(value)),
            },
            Self::Bool(true) => append_text("true"),
            Self::Bool(false) => append_text("false"),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => write!(formatter, "{value:?}"),
            Self::Int(value) => value.fmt(formatter),
            Self::Bool(value) => value.fmt(formatter),
        }
    }
}

impl FromStr for Scalar {
    type Err = Error;

    /// Parses values as JSON, Python and the SDK write them.
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "true" | "True" => Ok(Self::Bool(true)),
            "false" | "False" => Ok(Self::Bool(false)),
            "null" => Ok(Self::Float(f64::NAN)),
            _ => parse_number(text),
        }
    }
}

fn parse_number(text: &str) -> Result<Scalar> {
    if let Ok(integer) = text.parse() {
        return Ok(Scalar::Int(integer));
    }
    if let Ok(float) = text.parse() {
        return Ok(Scalar::Float(float));
    }
    let prefix: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
    Err(invalid!("{} is not a number", text::quote(&prefix)))
}

impl Serialize for Scalar {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = Vec::new();
        self.write_json(&mut json);
        let raw: &RawValue = serde_json::from_slice(&json).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}
