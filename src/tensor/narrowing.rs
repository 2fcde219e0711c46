//! Rounds `f32` values in place to those of a narrower float dtype.

use half::bf16;
use rten_simd::ops::{BitOps, Extend, NarrowSaturate};
use rten_simd::{Isa, SimdOp};

use super::dtype::Dtype;
use super::simd_dispatch::simd;

/// Rounds `values` to the float type `dtype`.
pub fn round_floats(values: &mut [f32], dtype: Dtype) {
    match dtype {
        Dtype::F16 => RoundToF16(values).dispatch(),
        Dtype::BF16 => simd!(for value in values {
            *value = bf16::from_f32(*value).to_f32();
        }),
        _ => {
            for value in values {
                *value = dtype.round_value((*value).into()) as f32;
            }
        }
    }
}

struct RoundToF16<'a>(&'a mut [f32]);

impl SimdOp for RoundToF16<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let mut vectors = self.0.chunks_exact_mut(ops.len());
        for lanes in &mut vectors {
            ops.store(round_vector_to_f16(isa, ops.load(lanes)), lanes);
        }
        for value in vectors.into_remainder() {
            *value = half::f16::from_f32(*value).to_f32();
        }
    }
}

/// Overflows to infinity, as `narrow_saturate` does despite its name.
#[inline(always)]
pub fn round_vector_to_f16<I: Isa>(isa: I, vector: I::F32) -> I::F32 {
    let halves = isa.f32().narrow_saturate(vector, vector);
    isa.f16().extend_low(halves)
}
