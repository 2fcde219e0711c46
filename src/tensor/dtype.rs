//! The types of tensor values, their names, and the decoding of their bytes.

use std::fmt;
use std::str::FromStr;

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::element::Element;
use super::fp8::{Format, Fp8};
use super::rounding::round_to_precision;
use super::simd_dispatch::simd;
use crate::base::error::{Error, Result, invalid};
use crate::base::text;

/// The number of F16 values that are converted at a time, through a buffer on the stack.
pub const F16_BATCH_LENGTH: usize = 256;

/// The type of a tensor's values, named as the SDK names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Dtype {
    F64,
    F32,
    F16,
    BF16,
    S64,
    S32,
    S16,
    S8,
    S4,
    S2,
    U64,
    U32,
    U16,
    U8,
    U4,
    U2,
    Bool,
    /// A float of 8 bits or fewer.
    Fp8(Fp8),
    /// One byte of a type that the file does not name. Its values cannot be read.
    V1,
}

/// Evaluates `$body` with `$element` as an alias of the [`Element`] type of `$dtype`.
macro_rules! dispatch_dtype {
    ($dtype:expr, $element:ident => $body:expr) => {
        match $dtype {
            $crate::tensor::dtype::Dtype::F64 => {
                type $element = f64;
                $body
            }
            dtype if dtype.is_float() => {
                type $element = f32;
                $body
            }
            _ => {
                type $element = i64;
                $body
            }
        }
    };
}
pub(crate) use dispatch_dtype;

/// The SDK's name of each dtype, followed by other names for it.
const DTYPE_NAMES: &[(Dtype, &[&str])] = &[
    (Dtype::F64, &["F64"]),
    (Dtype::F32, &["F32", "float", "float32"]),
    (Dtype::F16, &["F16", "half", "float16"]),
    (Dtype::BF16, &["BF16"]),
    (Dtype::S64, &["S64", "longlong"]),
    (Dtype::S32, &["S32", "int"]),
    (Dtype::S16, &["S16", "short"]),
    (Dtype::S8, &["S8", "char", "schar"]),
    (Dtype::S4, &["S4", "int4"]),
    (Dtype::S2, &["S2", "int2"]),
    (Dtype::U64, &["U64", "ulonglong"]),
    (Dtype::U32, &["U32", "uint", "unsigned"]),
    (Dtype::U16, &["U16", "ushort"]),
    (Dtype::U8, &["U8", "uchar"]),
    (Dtype::U4, &["U4", "uint4"]),
    (Dtype::U2, &["U2", "uint2"]),
    (Dtype::Bool, &["BOOL", "bool"]),
    (
        Dtype::from_fp8_format(Format::F143),
        &["F143", "quarter", "E4M3FNUZ"],
    ),
    (Dtype::from_fp8_format(Format::F152), &["F152", "E5M2FNUZ"]),
    (Dtype::from_fp8_format(Format::E4M3), &["E4M3", "E4M3FN"]),
    (Dtype::from_fp8_format(Format::E5M2), &["E5M2"]),
    (Dtype::from_fp8_format(Format::E8M0), &["E8M0"]),
    (Dtype::from_fp8_format(Format::E3M2), &["E3M2"]),
    (Dtype::from_fp8_format(Format::E2M3), &["E2M3"]),
    (Dtype::from_fp8_format(Format::E2M1), &["E2M1"]),
];

impl Dtype {
    /// Returns the FP8 dtype with `format` and the scale 0.
    pub(crate) const fn from_fp8_format(format: Format) -> Self {
        Self::Fp8(Fp8 { format, scale: 0 })
    }

    fn from_name(name: &str) -> Result<Self> {
        for &(dtype, names) in DTYPE_NAMES {
            if names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                return Ok(dtype);
            }
        }
        let valid_names = text::join(DTYPE_NAMES.iter().flat_map(|(_, names)| *names), ", ");
        Err(invalid!(
            "{} is not a type. The types are {valid_names}",
            text::quote(name)
        ))
    }

    /// Returns the number of bytes per value.
    pub(crate) fn size(self) -> usize {
        self.get_bit_count().div_ceil(8)
    }

    /// Returns the number of bits per value. A value of fewer than 8 is in the low bits of a byte.
    pub(crate) fn get_bit_count(self) -> usize {
        match self {
            Self::F64 | Self::S64 | Self::U64 => 64,
            Self::F32 | Self::S32 | Self::U32 => 32,
            Self::F16 | Self::BF16 | Self::S16 | Self::U16 => 16,
            Self::S8 | Self::U8 | Self::Bool | Self::V1 => 8,
            Self::S4 | Self::U4 => 4,
            Self::S2 | Self::U2 => 2,
            Self::Fp8(fp8) => fp8.format.get_bit_count(),
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self.get_integer_bounds().is_none()
    }

    /// Returns the minimum and the maximum value, or `None` for a float type.
    pub(crate) fn get_integer_bounds(self) -> Option<(i128, i128)> {
        let bit_count = self.get_bit_count();
        match self {
            Self::S64 | Self::S32 | Self::S16 | Self::S8 | Self::S4 | Self::S2 => {
                Some((-1 << (bit_count - 1), (1 << (bit_count - 1)) - 1))
            }
            Self::U64 | Self::U32 | Self::U16 | Self::U8 | Self::U4 | Self::U2 | Self::V1 => {
                Some((0, (1 << bit_count) - 1))
            }
            Self::Bool => Some((0, 1)),
            _ => None,
        }
    }

    /// Whether this is an integer type with values that an `f64` cannot represent.
    pub(crate) fn is_wide_integer(self) -> bool {
        matches!(self, Self::S64 | Self::U64)
    }

    /// Returns the SDK's name, without an FP8 scale.
    pub(crate) fn name(self) -> &'static str {
        let unscaled = match self {
            Self::Fp8(fp8) => Self::from_fp8_format(fp8.format),
            Self::V1 => return "V1",
            _ => self,
        };
        let entry = DTYPE_NAMES.iter().find(|(dtype, _)| *dtype == unscaled);
        entry.map_or("", |(_, names)| names[0])
    }

    /// Returns the largest `n` such that every integer from 0 to `n` is representable.
    ///
    /// ```
    /// assert_eq!(ipuscope::Dtype::F16.get_max_contiguous_integer(), 2048);
    /// ```
    pub fn get_max_contiguous_integer(self) -> u64 {
        match self {
            Self::F64 => 1 << 53,
            Self::F32 => 1 << 24,
            Self::F16 => 1 << 11,
            Self::BF16 => 1 << 8,
            Self::Fp8(_) => {
                let mut next_integer = 1.0;
                while self.round_value(next_integer) == next_integer {
                    next_integer += 1.0;
                }
                next_integer as u64 - 1
            }
            _ => self.get_integer_bounds().map_or(0, |(_, max)| max as u64),
        }
    }

    /// Returns the nearest value of this float type, rounding once, ties to even.
    pub(crate) fn round_value(self, value: f64) -> f64 {
        match self {
            Self::F32 => f64::from(value as f32),
            Self::F16 => f16::from_f64(round_to_precision(value, 10, -14)).to_f64(),
            Self::BF16 => f64::from(round_to_precision(value, 7, -126) as f32),
            Self::Fp8(fp8) => fp8.round_value(value),
            _ => value,
        }
    }

    /// Decodes the little-endian `bytes` of one value.
    pub(super) fn decode_value<T: Element>(self, bytes: &[u8]) -> T {
        let mut output = [T::default()];
        self.decode_values(bytes, &mut output);
        output[0]
    }

    /// Decodes little-endian `bytes`, which need not be aligned, into `output`.
    pub(crate) fn decode_values<T: Element>(self, bytes: &[u8], output: &mut [T]) {
        match self {
            Self::F64 => decode_floats(bytes, output, f64::from_le_bytes),
            Self::F32 => decode_floats(bytes, output, f32::from_le_bytes),
            Self::F16 => decode_f16_values(bytes, output),
            Self::BF16 => decode_floats(bytes, output, decode_bf16),
            Self::S64 => decode_integers(bytes, output, i64::from_le_bytes),
            Self::S32 => decode_integers(bytes, output, i32::from_le_bytes),
            Self::S16 => decode_integers(bytes, output, i16::from_le_bytes),
            Self::S8 => decode_integers(bytes, output, i8::from_le_bytes),
            Self::U64 => decode_words(bytes, output, |word| T::from_u64(u64::from_le_bytes(word))),
            Self::U32 => decode_integers(bytes, output, u32::from_le_bytes),
            Self::U16 => decode_integers(bytes, output, u16::from_le_bytes),
            Self::U8 | Self::V1 => decode_integers(bytes, output, u8::from_le_bytes),
            Self::S4 | Self::S2 => {
                let shift = 8 - self.get_bit_count();
                decode_integers(bytes, output, |[byte]| {
                    (byte << shift).cast_signed() >> shift
                });
            }
            Self::U4 | Self::U2 => {
                let shift = 8 - self.get_bit_count();
                decode_integers(bytes, output, |[byte]| byte << shift >> shift);
            }
            Self::Bool => decode_integers(bytes, output, |[byte]| byte != 0),
            Self::Fp8(fp8) => {
                let table = fp8.format.get_value_table();
                let factor = fp8.get_scale_factor();
                decode_floats(bytes, output, |[code]| table[usize::from(code)] * factor);
            }
        }
    }
}

/// Applies `decode` to each word of `SIZE` bytes.
fn decode_words<const SIZE: usize, T>(
    bytes: &[u8],
    output: &mut [T],
    decode: impl Fn([u8; SIZE]) -> T,
) {
    simd!(
        for (value, word) in output.iter_mut().zip(bytes.as_chunks().0) {
            *value = decode(*word);
        }
    );
}

fn decode_floats<const SIZE: usize, Source: Into<f64>, T: Element>(
    bytes: &[u8],
    output: &mut [T],
    decode: impl Fn([u8; SIZE]) -> Source,
) {
    decode_words(bytes, output, |word| T::from_f64(decode(word).into()));
}

fn decode_integers<const SIZE: usize, Source: Into<i64>, T: Element>(
    bytes: &[u8],
    output: &mut [T],
    decode: impl Fn([u8; SIZE]) -> Source,
) {
    decode_words(bytes, output, |word| T::from_i64(decode(word).into()));
}

#[inline(always)]
fn decode_bf16(word: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_le_bytes(word)) << 16)
}

/// Converts aligned batches, for which `half` uses the CPU's conversion instructions.
fn decode_f16_values<T: Element>(bytes: &[u8], output: &mut [T]) {
    let mut bit_buffer = [0u16; F16_BATCH_LENGTH];
    let mut float_buffer = [0f32; F16_BATCH_LENGTH];
    let input_batches = bytes.chunks(2 * F16_BATCH_LENGTH);
    for (input, output) in input_batches.zip(output.chunks_mut(F16_BATCH_LENGTH)) {
        let bits = &mut bit_buffer[..output.len()];
        let floats = &mut float_buffer[..output.len()];
        decode_words(input, bits, u16::from_le_bytes);
        bits.reinterpret_cast::<f16>().convert_to_f32_slice(floats);
        simd!(for (value, &float) in output.iter_mut().zip(&*floats) {
            *value = T::from_f64(float.into());
        });
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fp8(fp8) if fp8.scale != 0 => write!(formatter, "{}:{}", self.name(), fp8.scale),
            _ => formatter.write_str(self.name()),
        }
    }
}

impl FromStr for Dtype {
    type Err = Error;

    /// Parses a name, which an FP8 scale may follow, as in `F143:-2`.
    fn from_str(text: &str) -> Result<Self> {
        let Some((name, scale)) = text.split_once(':') else {
            return Self::from_name(text);
        };
        match Self::from_name(name)? {
            Self::Fp8(fp8) => fp8.with_scale(scale).map(Self::Fp8),
            dtype => Err(invalid!("only F143 and F152 take a scale, not {dtype}")),
        }
    }
}

impl serde::Serialize for Dtype {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
