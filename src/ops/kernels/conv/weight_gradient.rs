//! The ConvWeightGrad kernel: the output gradient times the transposed patch matrix.
//!
//! Small weights would give too few parallel tasks, so the columns of the patch matrix are then
//! split into partitions, each with its own partial sums.

use super::convolution::{Convolution, MIN_TASK_COUNT};
use crate::base::error::Result;
use crate::ops::primitives::matrix::{Accumulator, Product, RightOperand, compute_products};
use crate::ops::primitives::reduction::reduce_sum;
use crate::tensor::scan::split_range;
use crate::tensor::{Array, Shape, allocate_buffer};

/// The maximum number of partial sums in all partitions, if there are several.
const MAX_PARTIAL_SUM_COUNT: usize = 1 << 19;
const MIN_PARTITION_LENGTH: usize = 256;

/// Returns the gradient with its elements in the order of the weights. The caller sets its shape.
pub fn compute_weight_gradient(
    convolution: &Convolution,
    input: &Array,
    output_gradient: &Array,
) -> Result<Array> {
    let group_count = convolution.group_count;
    let weight_count = convolution.count_filters() * convolution.count_weights_per_filter();
    let column_count = convolution.count_patch_columns();
    if column_count == 0 {
        return Array::from_f32(&[weight_count], vec![0.0; weight_count]);
    }
    let patches = convolution.get_patches()?;
    let phased_input = patches.split_phases(input)?;
    let gradient_by_filter = convolution.order_by_filter(output_gradient)?;

    let is_small = MIN_TASK_COUNT * weight_count <= MAX_PARTIAL_SUM_COUNT;
    let max_partition_count = if is_small { MIN_TASK_COUNT } else { 1 };
    let partition_length = column_count
        .div_ceil(max_partition_count)
        .max(MIN_PARTITION_LENGTH);
    let partitions: Vec<_> = split_range(0..column_count, partition_length).collect();
    let mut sums = allocate_buffer(partitions.len() * weight_count);
    compute_products(&mut sums, partitions.len() * group_count, None, &|index| {
        let group_index = index % group_count;
        let columns = &partitions[index / group_count];
        let group_patches = patches.view_group(&phased_input, group_index, columns.clone());
        Product {
            accumulator: Accumulator::Zero,
            left: convolution.slice_outputs(&gradient_by_filter, group_index, columns.clone()),
            right: RightOperand::Gathered(group_patches.transpose()),
        }
    });
    let partial_sums = Array::from_f32(&[partitions.len(), weight_count], sums)?;
    if partitions.len() == 1 {
        return Ok(partial_sums);
    }
    Ok(reduce_sum(
        &partial_sums,
        &Shape::new_unchecked(&[1, weight_count]),
    ))
}
