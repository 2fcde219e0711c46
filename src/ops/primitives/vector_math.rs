//! Sigmoid, Gelu and Softmax in fewer instructions than `rten_vecmath` needs. They take a large
//! share of the time of small networks.

use std::f32::consts::LOG2_E;

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp, SimdUnaryOp};

/// Adding this rounds to an integer, whose biased exponent is then in the lowest bits.
const ROUNDING_OFFSET: f32 = (3 << 22) as f32 + 127.0;
const MANTISSA_BIT_COUNT: i32 = 23;
/// The minimax polynomial for `2^x` on `[-0.5, 0.5]`, with a relative error below 1e-7.
#[expect(clippy::approx_constant, reason = "the fitted linear term is not ln 2")]
const EXP2_COEFFICIENTS: [f32; 6] = [
    1.0,
    0.693_147,
    0.240_222_42,
    0.055_507_336,
    0.009_671_518,
    0.001_326_474_2,
];
/// The polynomial for `log2(Φ(-x))` on `[0, GELU_LIMIT]`, where `Φ` is the normal distribution
/// function. It minimizes the absolute error of Gelu, to below 1e-7.
const LOG_TAIL_COEFFICIENTS: [f32; 10] = [
    -1.0,
    -1.151_108_6,
    -0.459_170_64,
    -0.052_629_33,
    0.007_274_775_8,
    -3.065_242_2e-4,
    -1.160_654_65e-4,
    2.583_978_5e-5,
    -2.134_921_3e-6,
    6.323_435e-8,
];
/// From here on, `Φ(-x)` underflows to zero.
const GELU_LIMIT: f32 = 13.25;

/// Propagates NaN, which `NumOps::max` does not do on a CPU without AVX2 or Neon.
#[inline(always)]
fn apply_lower_bound<I: Isa>(isa: I, x: I::F32, bound: f32) -> I::F32 {
    let ops = isa.f32();
    let bounds = ops.splat(bound);
    ops.select(bounds, x, ops.gt(bounds, x))
}

/// Propagates NaN, as [`apply_lower_bound`] does.
#[inline(always)]
fn apply_upper_bound<I: Isa>(isa: I, x: I::F32, bound: f32) -> I::F32 {
    let ops = isa.f32();
    let bounds = ops.splat(bound);
    ops.select(bounds, x, ops.lt(bounds, x))
}

/// `coefficients` start with the constant term, and `N` is even. Summing the even and the odd
/// terms separately halves the latency.
#[inline(always)]
fn evaluate_polynomial<I: Isa, const N: usize>(
    isa: I,
    x: I::F32,
    coefficients: [f32; N],
) -> I::F32 {
    let ops = isa.f32();
    let square = ops.mul(x, x);
    let mut even_sum = ops.splat(coefficients[N - 2]);
    let mut odd_sum = ops.splat(coefficients[N - 1]);
    for index in (0..N / 2 - 1).rev() {
        even_sum = ops.mul_add(even_sum, square, ops.splat(coefficients[2 * index]));
        odd_sum = ops.mul_add(odd_sum, square, ops.splat(coefficients[2 * index + 1]));
    }
    ops.mul_add(odd_sum, x, even_sum)
}

/// Returns `2^(x * factor)`. The exponent must round to an integer from -127, which gives zero, to
/// 128, which gives infinity.
#[inline(always)]
fn compute_exp2<I: Isa>(isa: I, x: I::F32, factor: f32) -> I::F32 {
    let ops = isa.f32();
    let offset = ops.splat(ROUNDING_OFFSET);
    let shifted = ops.mul_add(x, ops.splat(factor), offset);
    let fraction = ops.mul_add(x, ops.splat(factor), ops.sub(offset, shifted));
    let exponent_bits = isa
        .i32()
        .shift_left::<MANTISSA_BIT_COUNT>(shifted.reinterpret_cast());
    let mantissa = evaluate_polynomial(isa, fraction, EXP2_COEFFICIENTS);
    ops.mul(mantissa, exponent_bits.reinterpret_cast())
}

pub struct Sigmoid;

impl SimdUnaryOp<f32> for Sigmoid {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let clamped = apply_upper_bound(isa, apply_lower_bound(isa, x, -88.7), 87.0);
        let one = ops.splat(1.0);
        ops.div(one, ops.add(one, compute_exp2(isa, clamped, -LOG2_E)))
    }
}

pub struct Gelu;

impl SimdUnaryOp<f32> for Gelu {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        // These clamps may drop a NaN, because the final product propagates it.
        let magnitude = ops.min(ops.splat(GELU_LIMIT), ops.abs(x));
        let log_tail = evaluate_polynomial(isa, magnitude, LOG_TAIL_COEFFICIENTS);
        let tail = compute_exp2(isa, ops.max(ops.splat(-127.0), log_tail), 1.0);
        let is_negative = ops.lt(x, ops.splat(0.0));
        let probability = ops.select(tail, ops.sub(ops.splat(1.0), tail), is_negative);
        ops.mul(x, probability)
    }
}

/// Both slices have the same length, which is at least that of a vector.
pub struct Softmax<'a> {
    pub line: &'a [f32],
    pub output: &'a mut [f32],
}

impl SimdOp for Softmax<'_> {
    type Output = ();

    /// The last vector overlaps the one before it, and stays in a register until the end.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let lane_count = ops.len();
        let last_start = self.line.len() - lane_count;
        let body_length = last_start.next_multiple_of(lane_count);
        let body = &self.line[..body_length];
        let last_inputs = ops.load(&self.line[last_start..]);

        // The maximum may ignore a NaN, because the NaN propagates through the sum anyway.
        let mut maxima = last_inputs;
        for lanes in body.chunks_exact(lane_count) {
            maxima = ops.max(maxima, ops.load(lanes));
        }
        let mut maximum = f32::NEG_INFINITY;
        for value in maxima.to_array() {
            maximum = if value > maximum { value } else { maximum };
        }

        let last_powers = compute_shifted_exp(isa, last_inputs, maximum);
        let is_overlapping = ops.first_n_mask(body_length - last_start);
        let mut sums = ops.select(ops.splat(0.0), last_powers, is_overlapping);
        let body_output = &mut self.output[..body_length];
        for (lanes, target) in body
            .chunks_exact(lane_count)
            .zip(body_output.chunks_exact_mut(lane_count))
        {
            let powers = compute_shifted_exp(isa, ops.load(lanes), maximum);
            sums = ops.add(sums, powers);
            ops.store(powers, target);
        }

        let factor = ops.splat(ops.sum(sums).recip());
        for target in body_output.chunks_exact_mut(lane_count) {
            ops.store(ops.mul(ops.load(target), factor), target);
        }
        ops.store(ops.mul(last_powers, factor), &mut self.output[last_start..]);
    }
}

/// Returns `exp(x - maximum)`, which is exactly zero for a masked `x`.
#[inline(always)]
fn compute_shifted_exp<I: Isa>(isa: I, x: I::F32, maximum: f32) -> I::F32 {
    let ops = isa.f32();
    let difference = ops.sub(x, ops.splat(maximum));
    compute_exp2(isa, apply_lower_bound(isa, difference, -88.0), LOG2_E)
}

#[cfg(test)]
mod tests {
    use rten_simd::isa::GenericIsa;

    use super::*;

    /// Compares on a dense grid and on extreme values.
    fn assert_matches(
        op: impl SimdUnaryOp<f32>,
        reference: fn(f64) -> f64,
        absolute_tolerance: f64,
    ) {
        let mut inputs: Vec<f32> = (-10_000..=10_000).map(|step| step as f32 * 0.01).collect();
        for extreme in [1e-30, 1e4, f32::MAX, f32::INFINITY, f32::NAN] {
            inputs.extend([extreme, -extreme]);
        }
        let mut outputs = inputs.clone();
        op.map_mut(&mut outputs);
        for (input, output) in inputs.into_iter().zip(outputs) {
            let actual = f64::from(output);
            let expected = reference(input.into());
            let is_equal = actual == expected || (actual.is_nan() && expected.is_nan());
            let relative_tolerance = 3e-7 + 2e-8 * f64::from(input.abs().min(100.0));
            let tolerance = absolute_tolerance + relative_tolerance * expected.abs();
            let is_close = expected.is_finite() && (actual - expected).abs() <= tolerance;
            assert!(
                is_equal || is_close,
                "{input} gives {actual}, not {expected}"
            );
        }
    }

    #[test]
    fn sigmoid_has_a_small_relative_error() {
        assert_matches(Sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 1e-38);
    }

    #[test]
    fn softmax_matches_its_definition_at_every_length() {
        for length in 16..50 {
            for special in [0.5, f32::NEG_INFINITY, f32::MIN, f32::INFINITY, f32::NAN] {
                let mut line: Vec<f32> = (0..length).map(|index| (index as f32).sin()).collect();
                line[length * 7 % 16] = special;
                let mut output = vec![0.0; length];
                Softmax {
                    line: &line,
                    output: &mut output,
                }
                .dispatch();
                let sum: f64 = line.iter().map(|&x| f64::from(x).exp()).sum();
                for (x, actual) in line.into_iter().zip(output) {
                    let expected = f64::from(x).exp() / sum;
                    let is_close = (f64::from(actual) - expected).abs() <= 1e-6 * expected;
                    assert!(if sum.is_finite() {
                        is_close
                    } else {
                        actual.is_nan()
                    });
                }
            }
        }
    }

    #[test]
    fn nan_propagates_with_the_fallback_instruction_set() {
        let isa = GenericIsa::new();
        let inputs = isa.f32().splat(f32::NAN);
        assert!(Sigmoid.eval(isa, inputs).to_array()[0].is_nan());
        assert!(Gelu.eval(isa, inputs).to_array()[0].is_nan());

        let mut line = [0.5; 17];
        line[3] = f32::NAN;
        let mut output = [0.0; 17];
        let softmax = Softmax {
            line: &line,
            output: &mut output,
        };
        softmax.eval(isa);
        assert!(output.iter().all(|value| value.is_nan()), "{output:?}");
    }

    #[test]
    fn gelu_has_a_small_absolute_error() {
        assert_matches(Gelu, |x| 0.5 * x * libm::erfc(-x / 2f64.sqrt()), 1e-7);
    }
}
