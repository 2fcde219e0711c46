//! A convolution as a gather of patches and a matrix product in F64. The Conv kernels compute in
//! F32, in which sums of integers are not exact.

use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernels::conv::{ConvKind, check_weight_shape};
use crate::ops::kernels::window_attributes::read_window;
use crate::ops::primitives::number::check_table_allocation;
use crate::ops::primitives::window::Window;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Dtype, Shape};

/// Returns the index in a plane that each tap reads for each output. Padding reads the index that
/// follows the plane.
fn list_patch_indices(window: &Window, output_count: usize) -> Result<Vec<i64>> {
    check_table_allocation::<i64>(window.count_taps(), output_count)?;
    let mut indices = vec![window.count_inputs() as i64; window.count_taps() * output_count];
    for read in window.iter_reads()? {
        indices[read.tap_index * output_count + read.output_offset] = read.input_offset as i64;
    }
    Ok(indices)
}

/// Convolves with the node's window attributes. `input` has the shape of input 0.
pub fn convolve_exactly<'a>(
    context: &BodyContext<'a>,
    input: Expr<'a>,
    weights: Expr<'a>,
    weight_shape: &Shape,
) -> Result<Expr<'a>> {
    let input_shape = &context.op.get_input_type(0)?.shape;
    let group_count = context.op.get_positive_int("group", Some(1))?;
    check_weight_shape(input_shape, weight_shape, group_count, ConvKind::Forward)?;
    let window = read_window(&context.op, input_shape, &weight_shape[2..])?;
    let batch_size = input_shape[0];
    let filter_count = weight_shape[0];
    let output_dims = [&[batch_size, filter_count], &window.get_output_dims()[..]].concat();
    let output_type = create_tensor_type(Dtype::F64, &output_dims)?;
    if output_type.shape.contains(&0) {
        return Ok(context.arena.add_zeros(&output_type));
    }
    let output_count = window.count_outputs();
    let depth = weight_shape[1] * window.count_taps();

    let planes = input.reshape(&[batch_size, input_shape[1], window.count_inputs()]);
    let padded = planes.apply_binary("Pad", context.arena.add_int_list([0, 0, 0, 0, 0, 1]));
    let indices = context
        .arena
        .add_int_list(list_patch_indices(&window, output_count)?);
    let patches = padded.apply("Gather", &[indices], &[("axis", Attribute::Int(2))]);
    let patches =
        patches
            .with_name("patches")
            .reshape(&[batch_size, group_count, depth, output_count]);
    let filters = weights.reshape(&[group_count, filter_count / group_count, depth]);
    Ok(filters
        .apply_binary("MatMul", patches)
        .reshape(&output_dims))
}
