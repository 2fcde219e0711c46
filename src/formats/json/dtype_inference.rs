//! Infers a dtype from the numbers of a JSON array.

use crate::base::error::{Result, invalid};
use crate::tensor::{Dtype, Scalar};

/// The constraints that the numbers of one array put on its dtype.
#[derive(Default)]
pub struct DtypeRequirements {
    has_float: bool,
    has_integer: bool,
    needs_double_precision: bool,
    min_integer: i128,
    max_integer: i128,
    /// The first integer that F64 would round.
    inexact_integer: Option<i128>,
}

impl DtypeRequirements {
    pub fn add_value(&mut self, value: Scalar) {
        let float = value.to_f64();
        self.needs_double_precision |= !float.is_nan() && f64::from(float as f32) != float;
        match value {
            Scalar::Float(_) => self.has_float = true,
            Scalar::Int(integer) => {
                self.has_integer = true;
                self.min_integer = self.min_integer.min(integer);
                self.max_integer = self.max_integer.max(integer);
                let magnitude = integer.unsigned_abs();
                let significand = magnitude.unbounded_shr(magnitude.trailing_zeros());
                if significand >> f64::MANTISSA_DIGITS != 0 {
                    self.inexact_integer.get_or_insert(integer);
                }
            }
            Scalar::Bool(_) => {}
        }
    }

    /// Selects the narrowest common dtype that represents every value exactly.
    pub fn select_dtype(&self) -> Result<Dtype> {
        if !self.has_float && !self.has_integer {
            return Ok(Dtype::Bool);
        }
        if !self.has_float {
            for dtype in [Dtype::S32, Dtype::S64, Dtype::U64] {
                if self.has_integers_in_range(dtype) {
                    return Ok(dtype);
                }
            }
        }
        if let Some(integer) = self.inexact_integer {
            let reason = if self.has_float {
                "has a float or null"
            } else {
                "fits neither S64 nor U64"
            };
            return Err(invalid!(
                "the integer {integer} would be rounded: its array {reason}, so it is read as F64. \
                 Write {integer}.0 to accept the rounding"
            ));
        }
        if self.has_float && !self.needs_double_precision {
            return Ok(Dtype::F32);
        }
        Ok(Dtype::F64)
    }

    fn has_integers_in_range(&self, dtype: Dtype) -> bool {
        dtype
            .get_integer_bounds()
            .is_some_and(|(min, max)| min <= self.min_integer && self.max_integer <= max)
    }
}
