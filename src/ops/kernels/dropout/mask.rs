//! The random mask of a dropout op. It is a pure function of a seed, so a gradient op computes it
//! again instead of storing it.

use crate::base::error::{Result, ensure};
use crate::ops::primitives::broadcast::zip_arrays;
use crate::ops::primitives::number::{Number, dispatch_float, generate_chunks};
use crate::tensor::{Array, Shape, TensorType, simd};

/// Decides for each flat index whether its element is kept.
#[derive(Clone, Copy)]
pub struct DropoutMask {
    keys: [u32; 2],
    /// An element is dropped if its hash is below this.
    threshold: u32,
    /// The factor of a kept element.
    scale: f64,
}

/// One step of SplitMix64.
fn mix_u64(state: u64) -> u64 {
    let mut bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The finalizer of MurmurHash3, whose 32-bit products vectorise.
#[inline(always)]
fn mix_u32(mut bits: u32) -> u32 {
    bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

pub fn check_ratio(ratio: f64) -> Result<()> {
    ensure!(
        (0.0..1.0).contains(&ratio),
        "the ratio must be at least 0 and less than 1, not {ratio}"
    );
    Ok(())
}

impl DropoutMask {
    /// Masks are independent unless all their `seeds` are equal. `ratio` is the probability that
    /// an element is dropped.
    pub fn new(seeds: &[i64], ratio: f64) -> Result<Self> {
        check_ratio(ratio)?;
        let mut state = 0;
        for seed in seeds {
            state = mix_u64(state ^ seed.cast_unsigned());
        }
        Ok(Self {
            keys: [state as u32, (state >> 32) as u32],
            threshold: (ratio * 2f64.powi(32)) as u32,
            scale: (1.0 - ratio).recip(),
        })
    }

    #[inline(always)]
    fn is_kept(self, index: u32) -> bool {
        mix_u32(mix_u32(index ^ self.keys[0]).wrapping_add(self.keys[1])) >= self.threshold
    }

    /// Returns an array of `ty`, which is 1 where an element is kept and 0 elsewhere.
    pub fn to_array(self, ty: TensorType) -> Array {
        if !ty.dtype.is_float() {
            let flags = generate_chunks(ty.shape.len(), 1, 0, &|start, chunk: &mut [i64]| {
                simd!(for (offset, flag) in chunk.iter_mut().enumerate() {
                    *flag = self.is_kept((start + offset) as u32).into();
                })
            });
            return Array::new(ty, flags);
        }
        let unscaled = Self { scale: 1.0, ..self };
        let ones = Array::from_constant(ty, 1.0);
        dispatch_float!(ones.ty.dtype, T => unscaled.multiply_elements::<T>(&ones))
    }

    /// Multiplies the float array `input` by a mask of `mask_shape`, which must broadcast to it.
    pub fn apply_to(self, input: &Array, mask_shape: &Shape) -> Result<Array> {
        let dtype = input.ty.dtype;
        if *mask_shape == input.ty.shape {
            return Ok(dispatch_float!(dtype, T => self.multiply_elements::<T>(input)));
        }
        let ones = Array::from_constant(TensorType::new(dtype, mask_shape.clone()), 1.0);
        dispatch_float!(dtype, T => {
            zip_arrays::<T>(input, &self.multiply_elements::<T>(&ones), T::mul)
        })
    }

    fn multiply_elements<T: Number>(self, input: &Array) -> Array {
        let scale = T::from_f64(self.scale);
        let inputs = input.values::<T>();
        let outputs = generate_chunks(inputs.len(), 1, 0, &|start, chunk: &mut [T]| {
            let elements = chunk.iter_mut().zip(&inputs[start..]).enumerate();
            simd!(for (offset, (output, &value)) in elements {
                let is_kept = self.is_kept((start + offset) as u32);
                *output = value.mul(if is_kept { scale } else { T::ZERO });
            })
        });
        Array::new(input.ty.clone(), outputs)
    }
}
