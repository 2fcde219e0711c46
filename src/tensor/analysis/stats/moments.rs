//! The single pass that computes the range, the exact sum and the variance of a tensor.

use std::ops::Range;

use super::exact_sum::ExactSum;
use super::f32_scan::F32Scan;
use super::range::RangeStats;
use super::variance::Variance;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{Summary, TensorReader, map_partitions};
use crate::tensor::simd_dispatch::simd;

/// The statistics of a tensor's values after conversion to `f64`.
pub struct Moments {
    pub range: RangeStats,
    pub zero_count: u64,
    pub sum: ExactSum,
    pub variance: Variance,
    dtype: Dtype,
    /// Scratch space for a block that has non-finite values.
    finite_values: Vec<f64>,
}

impl Moments {
    pub fn from_tensor(tensor: &Tensor, progress: &Progress) -> Result<Self> {
        let partitions = map_partitions(tensor.len(), progress, |blocks| {
            let mut moments = Self::new(tensor.dtype);
            let mut reader = TensorReader::new(tensor);
            for block in blocks {
                moments.read_block(&mut reader, block)?;
            }
            Ok(moments)
        })?;
        let mut total = Self::new(tensor.dtype);
        for partition in &partitions {
            total.merge(partition);
        }
        Ok(total)
    }

    fn new(dtype: Dtype) -> Self {
        Self {
            range: RangeStats::EMPTY,
            zero_count: 0,
            sum: ExactSum::ZERO,
            variance: Variance::default(),
            dtype,
            finite_values: Vec::new(),
        }
    }

    fn read_block(&mut self, reader: &mut TensorReader, block: Range<usize>) -> Result<()> {
        let f32_scan = if self.dtype == Dtype::F32 {
            let bytes = reader.read_bytes(block.start, block.len())?;
            Some(simd!(F32Scan::from_bytes(bytes)))
        } else {
            None
        };
        let values = reader.read_values(block)?;
        simd!(self.add_block(values, f32_scan));
        Ok(())
    }

    #[inline(always)]
    fn add_block(&mut self, values: &[f64], f32_scan: Option<F32Scan>) {
        let range = RangeStats::from_values(values);
        self.range.merge(range);
        if range.finite_count == 0 {
            return;
        }
        if let Some(scan) = f32_scan {
            self.zero_count += u64::from(scan.zero_count);
        } else if (range.min..=range.max).contains(&0.0) {
            self.zero_count += values.iter().filter(|&&value| value == 0.0).count() as u64;
        }
        let finite_values = if range.finite_count == values.len() as u64 {
            values
        } else {
            copy_finite_values(values, &mut self.finite_values);
            &self.finite_values
        };
        self.variance
            .merge(Variance::from_block(finite_values, &range));

        let max_magnitude = range.get_max_magnitude();
        let is_sum_exact = match f32_scan {
            Some(scan) => scan.has_exact_sum(max_magnitude),
            None => has_exact_block_sums(self.dtype),
        };
        if is_sum_exact {
            self.sum.add_value(range.sum);
        } else {
            self.sum.add_block(finite_values, max_magnitude, self.dtype);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.range.merge(other.range);
        self.zero_count += other.zero_count;
        self.sum.merge(&other.sum);
        self.variance.merge(other.variance);
    }
}

/// Whether the values of `dtype` span so few bits that the `f64` sum of any block is exact.
fn has_exact_block_sums(dtype: Dtype) -> bool {
    !matches!(
        dtype,
        Dtype::F64 | Dtype::F32 | Dtype::BF16 | Dtype::S64 | Dtype::U64
    )
}

/// Replaces the contents of `output`. Has no branches, since non-finite values may be scattered.
pub fn copy_finite_values(values: &[f64], output: &mut Vec<f64>) {
    output.resize(values.len(), 0.0);
    let mut finite_count = 0;
    for &value in values {
        output[finite_count] = value;
        finite_count += usize::from(value.is_finite());
    }
    output.truncate(finite_count);
}
