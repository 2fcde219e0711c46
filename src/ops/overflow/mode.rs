//! The choice of the value that replaces an F16 result which overflows.

use std::fmt;
use std::str::FromStr;

use half::f16;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result, invalid};
use crate::base::text::quote;

/// What a finite F16 result becomes if its magnitude rounds to more than 65504.
///
/// ```
/// use ipuscope::F16Overflow;
///
/// assert_eq!("saturate".parse::<F16Overflow>()?, F16Overflow::Saturate);
/// # Ok::<(), ipuscope::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum F16Overflow {
    /// An infinity of its sign, as in ONNX.
    #[default]
    Infinity,
    /// ±65504, as on an IPU.
    Saturate,
    /// NaN, as on an IPU with `debug.nanOverflowMode`.
    Nan,
}

impl F16Overflow {
    fn get_name(self) -> &'static str {
        match self {
            Self::Infinity => "infinity",
            Self::Saturate => "saturate",
            Self::Nan => "nan",
        }
    }

    /// Returns the result for a `value` that overflows.
    pub(super) fn replace_value(self, value: f32) -> f32 {
        match self {
            Self::Infinity => f32::INFINITY.copysign(value),
            Self::Saturate => f16::MAX.to_f32().copysign(value),
            Self::Nan => f32::NAN,
        }
    }
}

impl fmt::Display for F16Overflow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.get_name())
    }
}

impl FromStr for F16Overflow {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        for mode in [Self::Infinity, Self::Saturate, Self::Nan] {
            if mode.get_name().eq_ignore_ascii_case(text.trim()) {
                return Ok(mode);
            }
        }
        Err(invalid!(
            "{} is not an F16 overflow mode. The modes are infinity, saturate and nan",
            quote(text)
        ))
    }
}

impl TryFrom<String> for F16Overflow {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
