//! Rounds a result to its dtype, and counts the F16 overflows in the same pass.

use std::sync::{Arc, Mutex, PoisonError};

use half::f16;
use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::mode::F16Overflow;
use super::record::{Overflow, OverflowLog};
use crate::base::parallel::for_each_chunk;
use crate::ir::model::Node;
use crate::tensor::{Array, Dtype, round_vector_to_f16};

/// The least magnitude that rounds to more than 65504.
const OVERFLOW_THRESHOLD: f32 = 65520.0;
/// The number of values that one parallel task rounds.
const CHUNK_LENGTH: usize = 1 << 13;

#[derive(Clone, Copy)]
struct OverflowedElement {
    index: usize,
    unrounded: Option<f32>,
}

/// What the rounding of some values found.
#[derive(Default)]
struct Tally {
    overflow_count: u64,
    /// The overflow with the lowest index.
    first: Option<OverflowedElement>,
    /// Whether a value was infinite before rounding.
    has_infinity: bool,
}

impl Tally {
    fn add_overflow(&mut self, element: OverflowedElement) {
        self.merge(Self {
            overflow_count: 1,
            first: Some(element),
            has_infinity: false,
        });
    }

    fn merge(&mut self, other: Self) {
        self.overflow_count += other.overflow_count;
        self.has_infinity |= other.has_infinity;
        let elements = self.first.into_iter().chain(other.first);
        self.first = elements.min_by_key(|element| element.index);
    }
}

/// A result that is rounded to its dtype.
pub struct RoundedArray {
    pub array: Array,
    mode: F16Overflow,
    tally: Tally,
}

impl RoundedArray {
    pub fn new(mut array: Array, mode: F16Overflow) -> Self {
        let mut tally = Tally::default();
        if array.ty.dtype == Dtype::F16 {
            tally = round_in_parallel(array.get_f32_values_mut(), mode);
        } else {
            array = array.round_to_dtype();
        }
        Self { array, mode, tally }
    }

    /// Whether the array is F16, and had an infinity before it was rounded.
    pub fn had_infinity(&self) -> bool {
        self.tally.has_infinity
    }

    /// Treats each element as an overflow that is infinite both here and in the unrounded `probe`.
    pub fn apply_internal_overflows(&mut self, probe: &Array) {
        let values = self.array.get_f32_values_mut();
        for (index, (value, probed)) in values.iter_mut().zip(probe.values::<f32>()).enumerate() {
            if value.is_infinite() && probed.is_infinite() {
                *value = self.mode.replace_value(*value);
                self.tally.add_overflow(OverflowedElement {
                    index,
                    unrounded: None,
                });
            }
        }
    }

    /// Returns the overflows, if there are any, as those of the output `tensor_name` of `node`.
    pub fn create_log(&self, node: &Node, tensor_name: &str) -> Option<OverflowLog> {
        let element = self.tally.first?;
        let overflow = Overflow {
            op_name: node.name.clone(),
            op_type: node.op_type.clone(),
            tensor_name: tensor_name.into(),
            values: self.array.clone(),
            index: element.index,
            unrounded: element.unrounded,
        };
        Some(OverflowLog {
            count: self.tally.overflow_count,
            first: Some(Arc::new(overflow)),
        })
    }
}

/// Rounds `values` to F16. Returns whether one overflowed, or was infinite if `checks_infinity`.
pub fn round_chunk(values: &mut [f32], checks_infinity: bool) -> bool {
    let rounding = Rounding {
        values,
        start: 0,
        mode: F16Overflow::Infinity,
    };
    let tally = rounding.dispatch();
    tally.overflow_count > 0 || checks_infinity && tally.has_infinity
}

fn round_in_parallel(values: &mut [f32], mode: F16Overflow) -> Tally {
    let total = Mutex::new(Tally::default());
    for_each_chunk(values, CHUNK_LENGTH, &|start, values| {
        let rounding = Rounding {
            values,
            start,
            mode,
        };
        let tally = rounding.dispatch();
        if tally.has_infinity || tally.overflow_count > 0 {
            let mut total = total.lock().unwrap_or_else(PoisonError::into_inner);
            total.merge(tally);
        }
    });
    total.into_inner().unwrap_or_else(PoisonError::into_inner)
}

struct Rounding<'a> {
    values: &'a mut [f32],
    /// The flat index of the first of `values`.
    start: usize,
    mode: F16Overflow,
}

impl SimdOp for Rounding<'_> {
    type Output = Tally;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Tally {
        let ops = isa.f32();
        let mask_ops = isa.m32();
        let mut tally = Tally::default();
        let mut index = self.start;
        let mut vectors = self.values.chunks_exact_mut(ops.len());
        for lanes in &mut vectors {
            let vector = ops.load(lanes);
            let magnitudes = ops.abs(vector);
            let is_large = ops.ge(magnitudes, ops.splat(OVERFLOW_THRESHOLD));
            let is_finite = ops.lt(magnitudes, ops.splat(f32::INFINITY));
            if mask_ops.any(mask_ops.and(is_large, is_finite)) {
                round_serially(lanes, index, self.mode, &mut tally);
            } else {
                tally.has_infinity |= mask_ops.any(is_large);
                ops.store(round_vector_to_f16(isa, vector), lanes);
            }
            index += ops.len();
        }
        round_serially(vectors.into_remainder(), index, self.mode, &mut tally);
        tally
    }
}

fn round_serially(values: &mut [f32], start: usize, mode: F16Overflow, tally: &mut Tally) {
    for (index, value) in (start..).zip(values) {
        if value.is_infinite() {
            tally.has_infinity = true;
        } else if value.abs() >= OVERFLOW_THRESHOLD {
            tally.add_overflow(OverflowedElement {
                index,
                unrounded: Some(*value),
            });
            *value = mode.replace_value(*value);
        } else {
            *value = f16::from_f32(*value).to_f32();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{Shape, TensorType};

    /// The pattern's odd length puts each value in every lane, and in the remainder.
    #[test]
    fn only_finite_values_from_the_threshold_on_overflow() {
        let infinity = f32::INFINITY;
        let pattern = [0.1, 65519.996, 65520.0, -1e30, -infinity, f32::NAN, -0.0];
        let repeat_count = 3 * CHUNK_LENGTH / pattern.len();
        let values = pattern.repeat(repeat_count);
        let ty = TensorType::new(Dtype::F16, Shape::new(&[values.len()]).unwrap());
        let array = Array::new(ty, values);
        for (mode, positive, negative) in [
            (F16Overflow::Infinity, infinity, -infinity),
            (F16Overflow::Saturate, 65504.0, -65504.0),
            (F16Overflow::Nan, f32::NAN, f32::NAN),
        ] {
            let rounded = RoundedArray::new(array.clone(), mode);
            let tenth = f16::from_f32(0.1).to_f32();
            let expected = [
                tenth,
                65504.0,
                positive,
                negative,
                -infinity,
                f32::NAN,
                -0.0,
            ];
            for actual in rounded.array.values::<f32>().chunks(pattern.len()) {
                assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{mode}");
            }
            assert!(rounded.had_infinity());
            assert_eq!(rounded.tally.overflow_count, 2 * repeat_count as u64);
            assert_eq!(rounded.tally.first.unwrap().index, 2);
        }
    }
}
