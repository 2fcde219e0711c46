//! Seeded random tensors, bit-identical to those of PopLibs' test utilities.

use rand_mt::Mt;

use super::dtype::Dtype;
use super::lazy_tensor::Tensor;
use super::scalar::{Precision, Scalar};
use super::shape::TensorType;
use super::storage::Spool;
use crate::base::error::{Result, ensure};
use crate::base::text;

pub const DEFAULT_SEED: u32 = 5489;
const MAX_TENSOR_BYTES: u64 = 64 << 30;
/// The number of distinct outputs of the generator.
const U32_VALUE_COUNT: f64 = (1u64 << 32) as f64;

/// The distribution of random values between two bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FillPattern {
    /// Any value between the bounds. Integers include both, and FP8 values are integers.
    Uniform,
    /// Only the two bounds.
    Binary,
    /// One repeated value with this probability, and otherwise uniform.
    Repeats(f64),
}

/// A uniform distribution over the reals in `min..max`, or the integers in `min..=max`.
#[derive(Clone, Copy)]
struct Distribution {
    min: f64,
    max: f64,
    is_continuous: bool,
}

impl Distribution {
    /// Fails if the bounds are not in order, or if `dtype` cannot represent them.
    fn new(dtype: Dtype, pattern: FillPattern, mut min: f64, mut max: f64) -> Result<Self> {
        let is_continuous = dtype.is_float() && !matches!(dtype, Dtype::Fp8(_));
        if dtype == Dtype::Bool {
            min = 0.0;
            max = 1.0;
        } else if !is_continuous && pattern != FillPattern::Binary {
            min = min.trunc();
            max = max.trunc();
        }
        let is_ordered = min < max || (min == max && !is_continuous);
        ensure!(
            (max - min).is_finite() && is_ordered,
            "the minimum must be below the maximum"
        );
        ensure!(
            is_continuous || max - min < U32_VALUE_COUNT,
            "an integer range holds at most 2^32 values"
        );
        let scratch = &mut [0; 8][..dtype.size()];
        for bound in [min, max] {
            Scalar::Float(bound).encode_checked(dtype, Precision::Rounded, scratch)?;
        }
        if pattern == FillPattern::Binary {
            for bound in [min, max] {
                ensure!(
                    bound == 0.0 || dtype.round_value(bound) != 0.0,
                    "the bound {bound} underflows to zero in {dtype}"
                );
            }
        }
        Ok(Self {
            min,
            max,
            is_continuous,
        })
    }
}

/// A sequence of random numbers, which successive fills share. It is that of MT19937, and the
/// default seed is 5489. See [`Self::generate_array`] for an example.
pub struct RandomSource(Mt);

impl Default for RandomSource {
    fn default() -> Self {
        Self::new(DEFAULT_SEED)
    }
}

impl RandomSource {
    /// Starts the sequence of `seed`.
    pub fn new(seed: u32) -> Self {
        Self(Mt::new(seed))
    }

    /// Returns a real number in `min..max`.
    pub(crate) fn sample_real(&mut self, min: f64, max: f64) -> f64 {
        loop {
            let value = f64::from(self.0.next_u32()) / U32_VALUE_COUNT * (max - min) + min;
            if value < max {
                return value;
            }
        }
    }

    /// Returns an integer in `min..=max`.
    fn sample_integer(&mut self, min: f64, max: f64) -> f64 {
        let value_count = (max - min) as u64 + 1;
        if value_count == 1 {
            return min;
        }
        let bucket_size = (1 << 32) / value_count;
        loop {
            let offset = u64::from(self.0.next_u32()) / bucket_size;
            if offset < value_count {
                return min + offset as f64;
            }
        }
    }

    fn sample_uniform(&mut self, distribution: Distribution) -> f64 {
        if distribution.is_continuous {
            self.sample_real(distribution.min, distribution.max)
        } else {
            self.sample_integer(distribution.min, distribution.max)
        }
    }

    fn sample_bound(&mut self, distribution: Distribution) -> f64 {
        if self.0.next_u32() < 1 << 31 {
            distribution.min
        } else {
            distribution.max
        }
    }

    fn sample_bernoulli(&mut self, probability: f64) -> bool {
        let low_word = f64::from(self.0.next_u32());
        let high_word = f64::from(self.0.next_u32());
        (low_word + high_word * U32_VALUE_COUNT) / (U32_VALUE_COUNT * U32_VALUE_COUNT) < probability
    }

    /// Returns a tensor of random values between `min` and `max`.
    pub(crate) fn generate_tensor(
        &mut self,
        ty: &TensorType,
        pattern: FillPattern,
        (min, max): (f64, f64),
    ) -> Result<Tensor> {
        ensure!(
            ty.count_bytes() <= MAX_TENSOR_BYTES,
            "{ty} takes {}, over the limit of {}",
            text::format_bytes(ty.count_bytes()),
            text::format_bytes(MAX_TENSOR_BYTES)
        );
        let dtype = ty.dtype;
        let distribution = Distribution::new(dtype, pattern, min, max)?;
        let repeated_value = match pattern {
            FillPattern::Repeats(_) => self.sample_uniform(distribution),
            FillPattern::Uniform | FillPattern::Binary => 0.0,
        };
        let spool = Spool::from_chunks(ty.count_bytes(), |buffer| {
            for output in buffer.chunks_mut(dtype.size()) {
                let value = match pattern {
                    FillPattern::Binary => self.sample_bound(distribution),
                    FillPattern::Repeats(probability) if self.sample_bernoulli(probability) => {
                        repeated_value
                    }
                    FillPattern::Uniform | FillPattern::Repeats(_) => {
                        self.sample_uniform(distribution)
                    }
                };
                Scalar::Float(value).encode(dtype, output)?;
            }
            Ok(())
        })?;
        Ok(Tensor::from_storage(dtype, ty.shape.clone(), spool))
    }
}
