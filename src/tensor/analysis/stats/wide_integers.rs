//! Statistics of non-empty S64 and U64 tensors, whose values an `f64` would round.

use super::variance::compute_variance;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{TensorReader, map_partitions};

/// The exact minimum, maximum and sum of some integers.
#[derive(Clone, Copy)]
pub struct IntegerRange {
    pub min: i128,
    pub max: i128,
    pub sum: i128,
}

impl IntegerRange {
    const EMPTY: Self = Self {
        min: i128::MAX,
        max: i128::MIN,
        sum: 0,
    };

    pub fn from_tensor(tensor: &Tensor, progress: &Progress) -> Result<Self> {
        let partitions = map_partitions(tensor.len(), progress, |blocks| {
            let mut range = Self::EMPTY;
            let mut reader = TensorReader::new(tensor);
            for block in blocks {
                for value in reader.read_wide_integers(block)? {
                    range = range.merge(Self::from_value(value));
                }
            }
            Ok(range)
        })?;
        Ok(partitions.into_iter().fold(Self::EMPTY, Self::merge))
    }

    fn from_value(value: i128) -> Self {
        Self {
            min: value,
            max: value,
            sum: value,
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            sum: self.sum + other.sum,
        }
    }
}

/// Computes the standard deviation of the distances from `min`, the minimum of `tensor`. They have
/// the same variance as the values, and round only relative to the range.
pub fn compute_integer_std(tensor: &Tensor, min: i128, progress: &Progress) -> Result<f64> {
    let variance = compute_variance(tensor, progress, |reader, block, distances| {
        let values = reader.read_wide_integers(block)?;
        distances.extend(values.map(|value| (value - min) as u64 as f64));
        Ok(())
    })?;
    Ok(variance.compute_std())
}
