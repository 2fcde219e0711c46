//! Conversion of an array to another dtype.

use super::broadcast::map_values;
use super::number::{Number, dispatch_float};
use crate::tensor::{Array, Dtype, Element, TensorType, dispatch_dtype};

/// Converts `input` to the storage type of `target`. The caller rounds the result to `target`.
pub fn convert_dtype(input: &Array, target: Dtype) -> Array {
    let source = input.ty.dtype;
    let output_type = TensorType::new(target, input.ty.shape.clone());
    if target == Dtype::Bool {
        let flags = dispatch_dtype!(source, T => convert_to_bool(input.values::<T>()));
        Array::new(output_type, flags)
    } else if has_same_storage_type(source, target) {
        input.with_type(output_type)
    } else if target.is_float() && target.size() < 4 {
        let values = map_values(&input.to_f64(), |value| {
            round_to_narrow_float(value, target)
        });
        Array::new(output_type, values)
    } else if source.is_float() && target.get_bit_count() < 8 {
        let values = map_values(&input.to_f64(), |value| {
            truncate_to_narrow_integer(value, target)
        });
        Array::new(output_type, values)
    } else if source.is_float() {
        dispatch_float!(source, T => convert_floats(input.values::<T>(), output_type))
    } else {
        let integers = input.values::<i64>();
        dispatch_float!(target, T => Array::new(output_type, map_values(integers, T::from_i64)))
    }
}

/// As [`convert_dtype`], with the result rounded to `dtype`.
pub fn cast_array(array: &Array, dtype: Dtype) -> Array {
    if array.ty.dtype == dtype {
        return array.clone();
    }
    convert_dtype(array, dtype).round_to_dtype()
}

fn has_same_storage_type(source: Dtype, target: Dtype) -> bool {
    source.is_float() == target.is_float() && (source == Dtype::F64) == (target == Dtype::F64)
}

fn convert_to_bool<T: Number>(values: &[T]) -> Vec<i64> {
    map_values(values, |value| i64::from(value != T::ZERO))
}

/// Rounds directly to `target`, since going through `f32` would round twice. A value that overflows
/// `target` stays unrounded, so that the caller can detect the overflow.
#[inline]
pub fn round_to_narrow_float(value: f64, target: Dtype) -> f32 {
    let rounded = target.round_value(value);
    if rounded.is_finite() {
        rounded as f32
    } else {
        value as f32
    }
}

/// ONNX leaves the result undefined if `value` is out of range, and its reference gives 0.
fn truncate_to_narrow_integer(value: f64, target: Dtype) -> i64 {
    let (min, max) = target.get_integer_bounds().unwrap_or_default();
    let integer = value as i64;
    if (min..=max).contains(&integer.into()) {
        integer
    } else {
        0
    }
}

fn convert_floats<Source: Element>(values: &[Source], output_type: TensorType) -> Array {
    dispatch_dtype!(output_type.dtype, T => {
        Array::new(output_type, cast_floats::<Source, T>(values))
    })
}

fn cast_floats<Source: Element, Target: Element>(values: &[Source]) -> Vec<Target> {
    map_values(values, |value| Target::from_f64(value.to_f64()))
}
