//! Floats of 8 bits or fewer: the IPU's scaled F143 and F152, which at the scale 0 are ONNX's FNUZ
//! types, and the formats of the Open Compute Project.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::rounding::round_to_precision;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text;

pub const SCALE_RANGE: RangeInclusive<i8> = -32..=31;

/// The IPU's formats have no -0: its code is their only NaN.
const IPU_NAN_CODE: u8 = 0x80;
const NAN_CODE: u8 = 0x7f;
const E5M2_INFINITY_CODE: u8 = 0x7c;
const E8M0_NAN_CODE: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F143,
    F152,
    E4M3,
    E5M2,
    /// A power of two, without a sign or a zero.
    E8M0,
    E3M2,
    E2M3,
    E2M1,
}

/// In the order of the variants.
const FORMATS: [Format; 8] = [
    Format::F143,
    Format::F152,
    Format::E4M3,
    Format::E5M2,
    Format::E8M0,
    Format::E3M2,
    Format::E2M3,
    Format::E2M1,
];

impl Format {
    pub fn is_ipu(self) -> bool {
        matches!(self, Self::F143 | Self::F152)
    }

    pub fn get_bit_count(self) -> usize {
        match self {
            Self::F143 | Self::F152 | Self::E4M3 | Self::E5M2 | Self::E8M0 => 8,
            Self::E3M2 | Self::E2M3 => 6,
            Self::E2M1 => 4,
        }
    }

    /// Whether there is no code for NaN or infinity.
    pub fn is_finite_only(self) -> bool {
        self.get_bit_count() < 8
    }

    fn get_sign_bit(self) -> u8 {
        1 << (self.get_bit_count() - 1)
    }

    /// Returns the value of every code at the scale 0.
    pub fn get_value_table(self) -> &'static [f64; 256] {
        static TABLES: LazyLock<[[f64; 256]; FORMATS.len()]> = LazyLock::new(|| {
            FORMATS.map(|format| std::array::from_fn(|code| format.compute_value(code as u8)))
        });
        &TABLES[self as usize]
    }

    fn get_mantissa_bits(self) -> i32 {
        match self {
            Self::F143 | Self::E4M3 | Self::E2M3 => 3,
            Self::F152 | Self::E5M2 | Self::E3M2 => 2,
            Self::E2M1 => 1,
            Self::E8M0 => 0,
        }
    }

    fn get_exponent_bias(self) -> i32 {
        match self {
            Self::F143 => 8,
            Self::F152 => 16,
            Self::E4M3 => 7,
            Self::E5M2 => 15,
            Self::E8M0 => 127,
            Self::E3M2 => 3,
            Self::E2M3 | Self::E2M1 => 1,
        }
    }

    fn get_max_finite_code(self) -> u8 {
        match self {
            Self::F143 | Self::F152 | Self::E3M2 | Self::E2M3 | Self::E2M1 => {
                self.get_sign_bit() - 1
            }
            Self::E8M0 => 0xfe,
            Self::E4M3 => 0x7e,
            Self::E5M2 => 0x7b,
        }
    }

    fn compute_value(self, code: u8) -> f64 {
        if self == Self::E8M0 {
            return match code {
                E8M0_NAN_CODE => f64::NAN,
                _ => 2f64.powi(i32::from(code) - self.get_exponent_bias()),
            };
        }
        let sign_bit = self.get_sign_bit();
        let sign = if code & sign_bit == 0 { 1.0 } else { -1.0 };
        let magnitude_code = code & (sign_bit - 1);
        if self == Self::E5M2 && magnitude_code == E5M2_INFINITY_CODE {
            return sign * f64::INFINITY;
        }
        if (self.is_ipu() && code == IPU_NAN_CODE) || magnitude_code > self.get_max_finite_code() {
            return f64::NAN;
        }
        let mantissa_bits = self.get_mantissa_bits();
        let biased_exponent = i32::from(magnitude_code) >> mantissa_bits;
        let mut significand = i32::from(code) & ((1 << mantissa_bits) - 1);
        if biased_exponent > 0 {
            significand += 1 << mantissa_bits;
        }
        let exponent = biased_exponent.max(1) - self.get_exponent_bias();
        sign * f64::from(significand) * 2f64.powi(exponent - mantissa_bits)
    }
}

/// A format, and the exponent of the power of two by which all its values are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fp8 {
    pub format: Format,
    pub scale: i8,
}

impl Fp8 {
    /// Replaces the scale with the integer in `text`.
    pub fn with_scale(self, text: &str) -> Result<Self> {
        ensure!(self.format.is_ipu(), "only F143 and F152 take a scale");
        match text.trim().parse() {
            Ok(scale) if SCALE_RANGE.contains(&scale) => Ok(Self { scale, ..self }),
            _ => Err(invalid!(
                "an FP8 scale is from -32 to 31, not {}",
                text::quote(text)
            )),
        }
    }

    pub fn get_scale_factor(self) -> f64 {
        2f64.powi(self.scale.into())
    }

    /// Returns the byte in which Poplar stores the format and the scale.
    pub fn to_metadata_byte(self) -> u8 {
        u8::from(self.format == Format::F143) << 7 | (self.scale as u8 & 0x3f)
    }

    /// Returns the largest magnitude that rounds to zero.
    pub fn get_underflow_threshold(self) -> f64 {
        self.decode(1) / 2.0
    }

    /// Returns the smallest magnitude that overflows.
    pub fn get_overflow_threshold(self) -> f64 {
        let max_code = self.format.get_max_finite_code();
        let max_value = self.decode(max_code);
        let ulp = max_value - self.decode(max_code - 1);
        max_value + ulp / 2.0
    }

    pub fn decode(self, code: u8) -> f64 {
        self.format.get_value_table()[usize::from(code)] * self.get_scale_factor()
    }

    /// Returns the nearest value. One that overflows becomes NaN, or infinity in E5M2, also in a
    /// format without a code for that.
    pub fn round_value(self, value: f64) -> f64 {
        let is_in_range = value.abs() < self.get_overflow_threshold();
        if self.format.is_finite_only() && !is_in_range {
            return f64::NAN;
        }
        self.decode(self.encode(value, false))
    }

    /// Returns the code nearest to `value`. A finite value that overflows becomes the largest
    /// finite value if `saturate` is set, and otherwise NaN, or infinity in E5M2. A finite-only
    /// format always saturates, and turns NaN into -0, as `ml_dtypes` does.
    pub fn encode(self, value: f64, saturate: bool) -> u8 {
        let format = self.format;
        if format == Format::E8M0 && value.is_sign_negative() {
            return E8M0_NAN_CODE;
        }
        let sign = if value.is_sign_negative() {
            format.get_sign_bit()
        } else {
            0
        };
        let has_subnormals = format != Format::E8M0;
        let min_exponent = i32::from(has_subnormals) - format.get_exponent_bias();
        let magnitude = round_to_precision(
            value.abs() / self.get_scale_factor(),
            format.get_mantissa_bits(),
            min_exponent,
        );
        let max_code = format.get_max_finite_code();
        let finite_magnitudes = &format.get_value_table()[..=usize::from(max_code)];
        match finite_magnitudes.binary_search_by(|entry| entry.total_cmp(&magnitude)) {
            Ok(0) if format.is_ipu() => 0,
            Ok(code) => sign | code as u8,
            // Only E8M0 has no zero.
            Err(0) if saturate => 0,
            Err(_) if format.is_finite_only() && value.is_nan() => format.get_sign_bit(),
            Err(_) if format.is_finite_only() => sign | max_code,
            Err(_) if saturate && value.is_finite() => sign | max_code,
            Err(_) if format == Format::E8M0 => E8M0_NAN_CODE,
            Err(_) if format.is_ipu() => IPU_NAN_CODE,
            Err(_) if format == Format::E5M2 && !value.is_nan() => sign | E5M2_INFINITY_CODE,
            Err(_) => sign | NAN_CODE,
        }
    }
}
