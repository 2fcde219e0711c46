//! The type promotion rules of NumPy 2.

use crate::tensor::{Array, Dtype, Scalar, Shape, TensorType};

const SIGNED_DTYPES: [Dtype; 4] = [Dtype::S8, Dtype::S16, Dtype::S32, Dtype::S64];

/// An operand or a result.
#[derive(Clone)]
pub struct Value {
    pub array: Array,
    /// Whether it is a plain number. Like a Python number, it adopts the other operand's dtype.
    pub is_weak: bool,
}

impl Value {
    pub fn from_array(array: Array) -> Self {
        Self {
            array,
            is_weak: false,
        }
    }

    /// An integer outside the range of S64 becomes a float.
    pub fn from_number(number: Scalar) -> Self {
        let create_type = |dtype| TensorType::new(dtype, Shape::default());
        let array = match number {
            Scalar::Bool(flag) => Array::new(create_type(Dtype::Bool), vec![i64::from(flag)]),
            Scalar::Int(integer) if let Ok(integer) = i64::try_from(integer) => {
                Array::new(create_type(Dtype::S64), vec![integer])
            }
            _ => Array::new(create_type(Dtype::F64), vec![number.to_f64()]),
        };
        Self {
            array,
            is_weak: true,
        }
    }

    pub fn get_dtype(&self) -> Dtype {
        self.array.ty.dtype
    }
}

/// Orders booleans before integers, and integers before floats.
fn get_kind_rank(dtype: Dtype) -> u8 {
    match dtype {
        Dtype::Bool => 0,
        _ if dtype.is_float() => 2,
        _ => 1,
    }
}

/// Returns the dtype in which a float function of `dtype` is computed. NumPy has no FP8, whose
/// range is too small for arithmetic.
pub fn get_float_dtype(dtype: Dtype) -> Dtype {
    match dtype {
        Dtype::Bool | Dtype::S8 | Dtype::U8 | Dtype::V1 => Dtype::F16,
        Dtype::S4 | Dtype::U4 | Dtype::S2 | Dtype::U2 => Dtype::F16,
        Dtype::S16 | Dtype::U16 | Dtype::Fp8(_) => Dtype::F32,
        Dtype::S32 | Dtype::U32 | Dtype::S64 | Dtype::U64 => Dtype::F64,
        Dtype::BF16 | Dtype::F16 | Dtype::F32 | Dtype::F64 => dtype,
    }
}

/// Returns the dtype to which both operands of a binary operator are converted.
pub fn promote_operands(left: &Value, right: &Value) -> Dtype {
    for [number, tensor] in [[left, right], [right, left]] {
        let dtype = tensor.get_dtype();
        if number.is_weak
            && !tensor.is_weak
            && get_kind_rank(number.get_dtype()) <= get_kind_rank(dtype)
        {
            return promote_dtypes(dtype, dtype);
        }
    }
    promote_dtypes(left.get_dtype(), right.get_dtype())
}

fn promote_dtypes(left: Dtype, right: Dtype) -> Dtype {
    if left.is_float() || right.is_float() {
        return match [get_float_dtype(left), get_float_dtype(right)] {
            [left, right] if left == right => left,
            [Dtype::F64, _] | [_, Dtype::F64] => Dtype::F64,
            _ => Dtype::F32,
        };
    }
    let (left_min, left_max) = left.get_integer_bounds().unwrap_or_default();
    let (right_min, right_max) = right.get_integer_bounds().unwrap_or_default();
    for dtype in [left, right].into_iter().chain(SIGNED_DTYPES) {
        let (min, max) = dtype.get_integer_bounds().unwrap_or_default();
        if min <= left_min.min(right_min) && max >= left_max.max(right_max) {
            return dtype;
        }
    }
    Dtype::F64
}
