//! Ops that change a tensor's shape, and share its elements unchanged.

use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::shapes::{create_tensor_type, normalize_axes, normalize_axis};
use crate::tensor::{Shape, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Reshape", OpCategory::Layout, prepare_reshape)
        .with_constant_inputs(&[1])
        .with_gradient(0..1, differentiate_reshape),
    OpDefinition::new("Flatten", OpCategory::Layout, prepare_flatten)
        .with_gradient(0..1, differentiate_reshape),
    OpDefinition::new("Squeeze", OpCategory::Layout, prepare_squeeze)
        .with_constant_inputs(&[1])
        .with_gradient(0..1, differentiate_reshape),
    OpDefinition::new("Unsqueeze", OpCategory::Layout, prepare_unsqueeze)
        .with_constant_inputs(&[1])
        .with_gradient(0..1, differentiate_reshape),
];

fn create_reshape_kernel(input_type: &TensorType, output_dims: &[usize]) -> Result<Kernel> {
    let output_type = create_tensor_type(input_type.dtype, output_dims)?;
    ensure!(
        output_type.shape.len() == input_type.shape.len(),
        "the shape {} cannot be reshaped to {}",
        input_type.shape,
        output_type.shape
    );
    Ok(Kernel::new(output_type, |args| {
        Ok(args[0].with_type(args.get_output_type()))
    }))
}

fn differentiate_reshape<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![
        context
            .get_output_gradient()
            .reshape(context.get_input_shape(0)?),
    ])
}

fn prepare_reshape(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let input_shape = &input_type.shape;
    let requested_dims = context.get_constant_ints(1)?;
    let allows_zero = context.get_bool_or("allowzero", false)?;
    Shape::check_rank(requested_dims.len())?;
    let mut dims = requested_dims.to_vec();
    if !allows_zero {
        // A zero copies the input's dimension on the same axis.
        for (dim, &input_dim) in dims.iter_mut().zip(input_shape.iter()) {
            if *dim == 0 {
                *dim = input_dim as i64;
            }
        }
    }
    let has_unresolved_zero =
        !allows_zero && dims.iter().skip(input_shape.rank()).any(|&dim| dim == 0);
    match infer_dims(dims, input_shape.len()) {
        Some(output_dims) if !has_unresolved_zero => {
            create_reshape_kernel(input_type, &output_dims)
        }
        _ => Err(invalid!(
            "the shape {input_shape} cannot be reshaped to {requested_dims:?}"
        )),
    }
}

/// Infers the first -1 in `dims` from `element_count`. Returns `None` if `dims` is invalid.
fn infer_dims(mut dims: Vec<i64>, element_count: usize) -> Option<Vec<usize>> {
    let Some(inferred_axis) = dims.iter().position(|&dim| dim == -1) else {
        return Some(Shape::new(&dims).ok()?.to_vec());
    };
    dims[inferred_axis] = 1;
    let partial_shape = Shape::new(&dims).ok()?;
    let mut output_dims = partial_shape.to_vec();
    output_dims[inferred_axis] = element_count.checked_div(partial_shape.len())?;
    Some(output_dims)
}

fn prepare_flatten(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let rank = input_type.shape.rank();
    // Unlike in other ops, the axis may equal the rank.
    let requested_axis = context.get_int("axis")?.unwrap_or(1);
    let axis = if requested_axis == rank as i64 {
        rank
    } else {
        normalize_axis(requested_axis, rank)?
    };
    let row_count = input_type.shape[..axis].iter().product();
    let column_count = input_type.shape[axis..].iter().product();
    create_reshape_kernel(input_type, &[row_count, column_count])
}

/// Without `axes`, Squeeze removes every axis of length 1.
fn prepare_squeeze(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let shape = &input_type.shape;
    let requested_axes = context
        .get_ints_or_input("axes", 1)?
        .filter(|axes| !axes.is_empty());
    let axes = normalize_axes(requested_axes, shape.rank())?;
    ensure!(
        requested_axes.is_none() || axes.iter().all(|&axis| shape[axis] == 1),
        "the axes {axes:?} of {shape} do not all have length 1"
    );
    let mut output_dims = Vec::new();
    for (axis, &dim) in shape.iter().enumerate() {
        if dim != 1 || !axes.contains(&axis) {
            output_dims.push(dim);
        }
    }
    create_reshape_kernel(input_type, &output_dims)
}

fn prepare_unsqueeze(context: &OpContext) -> Result<Kernel> {
    let requested_axes = require_attribute(context.get_ints_or_input("axes", 1)?, "axes")?;
    let input_type = context.get_input_type(0)?;
    let output_rank = input_type.shape.rank() + requested_axes.len();
    Shape::check_rank(output_rank)?;
    let mut inserted_axes = normalize_axes(Some(requested_axes), output_rank)?;
    inserted_axes.sort_unstable();
    let mut output_dims = input_type.shape.to_vec();
    for axis in inserted_axes {
        output_dims.insert(axis, 1);
    }
    create_reshape_kernel(input_type, &output_dims)
}
