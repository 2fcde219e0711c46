//! Ops that repeat a tensor along its axes.

use super::constructors::create_strided_kernel;
use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::rules::{differentiate_by_tracing, differentiate_identity};
use crate::ops::kernel::Kernel;
use crate::tensor::{Shape, StridedLayout, compute_row_major_strides};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Expand", OpCategory::Layout, prepare_expand)
        .with_constant_inputs(&[1])
        .with_gradient(0..1, differentiate_identity),
    OpDefinition::new("Tile", OpCategory::Layout, prepare_tile)
        .with_constant_inputs(&[1])
        .with_gradient(0..1, differentiate_by_tracing),
];

fn prepare_expand(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let requested_shape = Shape::new(context.get_constant_ints(1)?)?;
    let output_shape = requested_shape.broadcast_with(&input_type.shape)?;
    let strides = input_type
        .shape
        .compute_broadcast_strides(output_shape.rank());
    let view = StridedLayout::new(0, output_shape.iter().copied().zip(strides));
    create_strided_kernel(input_type.dtype, &output_shape, view)
}

fn prepare_tile(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let rank = input_type.shape.rank();
    let repeat_counts = Shape::new(context.get_constant_ints(1)?)?;
    ensure!(
        repeat_counts.rank() == rank,
        "repeats must have a value for each of the {rank} axes"
    );
    let strides = compute_row_major_strides(&input_type.shape);
    let mut output_dims = Vec::new();
    let mut view_axes = Vec::new();
    for (axis, &dim) in input_type.shape.iter().enumerate() {
        output_dims.push(dim.saturating_mul(repeat_counts[axis]));
        view_axes.push((repeat_counts[axis], 0));
        view_axes.push((dim, strides[axis]));
    }
    let output_shape = Shape::new(&output_dims)?;
    // An empty output may have more axes longer than 1 than a view can store.
    if output_shape.contains(&0) {
        view_axes.clear();
    }
    create_strided_kernel(
        input_type.dtype,
        &output_shape,
        StridedLayout::new(0, view_axes),
    )
}
