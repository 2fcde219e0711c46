//! The statistics and the scaling that the normalization kernels share.

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::primitives::broadcast::{map_as_f64, zip_arrays};
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::reduction::{reduce_mean, reduce_mean_square};
use crate::tensor::{Array, Shape};

pub struct Moments {
    pub means: Array,
    pub variances: Array,
    /// The input minus `means`.
    pub centered: Array,
}

/// Computes the moments of `input` over the axes that have length 1 in `reduced_shape`.
pub fn compute_moments(input: &Array, reduced_shape: &Shape) -> Result<Moments> {
    let means = reduce_mean(input, reduced_shape);
    let centered = dispatch_float!(input.ty.dtype, T => zip_arrays(input, &means, T::sub))?;
    let variances = reduce_mean_square(&centered, reduced_shape);
    Ok(Moments {
        means,
        variances,
        centered,
    })
}

pub fn read_epsilon(context: &OpContext) -> Result<f64> {
    context.get_float_or("epsilon", 1e-5)
}

/// Returns `1 / sqrt(variance + epsilon)` for each of `variances`.
pub fn compute_inverse_deviations(variances: &Array, epsilon: f64) -> Array {
    map_as_f64(variances, |variance| (variance + epsilon).sqrt().recip())
}

/// Multiplies `input` by the broadcast `factors`, in the dtype of `input`.
pub fn scale_array(input: &Array, factors: &Array) -> Result<Array> {
    let factors = convert_dtype(factors, input.ty.dtype);
    dispatch_float!(input.ty.dtype, T => zip_arrays(input, &factors, T::mul))
}
