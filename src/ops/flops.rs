//! The rules that count an op's floating-point operations from its shapes.

use super::context::OpContext;
use crate::tensor::{Shape, TensorType};

/// Returns the FLOPs of an op, or `None` if they depend on a shape or a value that is not known.
pub type FlopRule = fn(&FlopContext) -> Option<u64>;

/// An op, with the types that inference found.
pub struct FlopContext<'a> {
    /// It has no operands unless the type of every input is known.
    pub op: OpContext<'a>,
    /// `None` for an output that is omitted, or whose type is not known.
    pub output_types: Vec<Option<&'a TensorType>>,
}

impl FlopContext<'_> {
    pub fn get_input_shape(&self, index: usize) -> Option<&Shape> {
        Some(&self.op.get_optional_type(index)?.shape)
    }

    /// Returns the element count of the first output.
    pub fn count_output_elements(&self) -> Option<u64> {
        Some((*self.output_types.first()?)?.shape.len() as u64)
    }

    pub fn count_input_elements(&self, index: usize) -> Option<u64> {
        Some(self.get_input_shape(index)?.len() as u64)
    }
}

/// Returns the FLOPs of `sum_count` sums of `term_count` products each.
pub fn count_multiply_accumulates(sum_count: u64, term_count: usize) -> u64 {
    sum_count
        .saturating_mul(term_count as u64)
        .saturating_mul(2)
}

/// The rule of an op that only moves or creates elements.
pub fn count_no_flops(_: &FlopContext) -> Option<u64> {
    Some(0)
}

pub fn count_one_per_output(context: &FlopContext) -> Option<u64> {
    context.count_output_elements()
}

/// Counts the elements of the first input.
pub fn count_one_per_input(context: &FlopContext) -> Option<u64> {
    context.count_input_elements(0)
}

/// The rule of a product whose first input ends in the summed axis.
pub fn count_matmul_flops(context: &FlopContext) -> Option<u64> {
    let depth = *context.get_input_shape(0)?.last()?;
    let output_count = context.count_output_elements()?;
    Some(count_multiply_accumulates(output_count, depth))
}

pub fn count_gemm_flops(context: &FlopContext) -> Option<u64> {
    let depth_axis = usize::from(context.op.get_bool_or("transB", false).ok()?);
    let depth = *context.get_input_shape(1)?.get(depth_axis)?;
    let output_count = context.count_output_elements()?;
    Some(count_multiply_accumulates(output_count, depth))
}

/// Counts one filter of the weights in input `weight_index` for each of `element_count` elements.
pub fn count_filter_flops(
    context: &FlopContext,
    weight_index: usize,
    element_count: u64,
) -> Option<u64> {
    let filter_shape = context.get_input_shape(weight_index)?.without_first_axis();
    Some(count_multiply_accumulates(
        element_count,
        filter_shape.len(),
    ))
}

pub fn count_conv_flops(context: &FlopContext) -> Option<u64> {
    count_filter_flops(context, 1, context.count_output_elements()?)
}

pub fn count_conv_transpose_flops(context: &FlopContext) -> Option<u64> {
    count_filter_flops(context, 1, context.count_input_elements(0)?)
}

/// Input 2 is the gradient of the convolution's output.
pub fn count_conv_weight_grad_flops(context: &FlopContext) -> Option<u64> {
    count_filter_flops(context, 1, context.count_input_elements(2)?)
}

/// Counts one per element of each of `window_count` pooling windows.
fn count_window_elements(context: &FlopContext, window_count: u64) -> Option<u64> {
    let mut element_count = window_count;
    for &length in context.op.get_ints("kernel_shape").ok()?? {
        element_count = element_count.saturating_mul(length.try_into().ok()?);
    }
    Some(element_count)
}

pub fn count_pooling_flops(context: &FlopContext) -> Option<u64> {
    count_window_elements(context, context.count_output_elements()?)
}

/// Input 1 is the gradient of the pooling's output.
pub fn count_pooling_grad_flops(context: &FlopContext) -> Option<u64> {
    count_window_elements(context, context.count_input_elements(1)?)
}

/// Each step of each sequence is multiplied by the input weights and the recurrent weights.
pub fn count_recurrent_flops(context: &FlopContext) -> Option<u64> {
    let leading_dims = context.get_input_shape(0)?.get(..2)?;
    let step_count: usize = leading_dims.iter().product();
    let weight_count = context.get_input_shape(1)?.len() + context.get_input_shape(2)?.len();
    Some(count_multiply_accumulates(step_count as u64, weight_count))
}

/// Returns the sum of `counts`, or `None` if one of them is unknown.
pub fn sum_counts(counts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    let mut total: u64 = 0;
    for count in counts {
        total = total.saturating_add(count?);
    }
    Some(total)
}
