//! Activation functions that elementwise, normalization and recurrent ops share.

use rten_simd::SimdUnaryOp;

use super::number::Number;
use super::vector_math::Sigmoid;

pub fn compute_logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn compute_softplus(x: f64) -> f64 {
    x.max_or_nan(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn compute_softsign(x: f64) -> f64 {
    x / (1.0 + x.abs())
}

#[inline(always)]
pub fn compute_hard_sigmoid<T: Number>(x: T, alpha: f64, beta: f64) -> T {
    let line = x.mul(T::from_f64(alpha)).add(T::from_f64(beta));
    line.max_or_nan(T::ZERO).min_or_nan(T::ONE)
}

#[inline(always)]
pub fn compute_leaky_relu<T: Number>(x: T, alpha: f64) -> T {
    if x < T::ZERO {
        x.mul(T::from_f64(alpha))
    } else {
        x
    }
}

pub fn compute_thresholded_relu(x: f64, alpha: f64) -> f64 {
    if x <= alpha { 0.0 } else { x }
}

pub fn compute_elu(x: f64, alpha: f64) -> f64 {
    if x < 0.0 { alpha * x.exp_m1() } else { x }
}

/// Overwrites `values`, using `simd_op` for `f32` and the scalar `function` for `f64`.
pub fn apply_in_place<T: Number>(
    values: &mut [T],
    simd_op: impl SimdUnaryOp<f32>,
    function: fn(f64) -> f64,
) {
    if let Some(values) = T::as_f32_mut(values) {
        simd_op.map_mut(values);
        return;
    }
    for value in values {
        *value = T::from_f64(function(value.to_f64()));
    }
}

pub fn apply_exp<T: Number>(values: &mut [T]) {
    apply_in_place(values, rten_vecmath::Exp {}, f64::exp);
}

pub fn apply_sigmoid<T: Number>(values: &mut [T]) {
    apply_in_place(values, Sigmoid, compute_logistic);
}

pub fn apply_tanh<T: Number>(values: &mut [T]) {
    apply_in_place(values, rten_vecmath::Tanh {}, f64::tanh);
}
