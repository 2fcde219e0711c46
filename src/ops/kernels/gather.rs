//! Ops that read the elements which an index tensor selects.

use super::selection::Selection;
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::{differentiate_by_tracing, invert_permutation, scatter_add_rows};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::rearrange::take_slices;
use crate::ops::shapes::{create_tensor_type, normalize_index};
use crate::tensor::{Array, Element, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Gather", OpCategory::Indexing, prepare_gather)
        .with_gradient(0..1, differentiate_gather),
    OpDefinition::new(
        "GatherElements",
        OpCategory::Indexing,
        prepare_gather_elements,
    )
    .with_gradient(0..1, differentiate_by_tracing),
    OpDefinition::new("GatherND", OpCategory::Indexing, prepare_gather_nd)
        .with_gradient(0..1, differentiate_by_tracing),
];

fn prepare_gather(context: &OpContext) -> Result<Kernel> {
    let data_type = context.get_input_type(0)?;
    let axis = context.get_axis(0)?;
    let indices_shape = &context.get_integer_type(1)?.shape;
    let output_dims = [
        &data_type.shape[..axis],
        indices_shape,
        &data_type.shape[axis + 1..],
    ]
    .concat();
    let output_type = create_tensor_type(data_type.dtype, &output_dims)?;
    let axis_length = data_type.shape[axis];
    Ok(Kernel::new(output_type, move |args| {
        let mut indices = Vec::new();
        for &index in args[1].values() {
            indices.push(normalize_index(index, axis_length)?);
        }
        let slices = take_slices(&args[0], axis, &indices, None)?;
        Ok(slices.with_type(args.get_output_type()))
    }))
}

/// Moves the gathered axis to the front, where ScatterND can add the gradient's slices as rows.
fn differentiate_gather<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let data_type = context.forward.get_input_type(0)?;
    let axis = context.forward.get_axis(0)?;
    let index_count = context.get_input_shape(1)?.len();
    let mut permutation: Vec<usize> = (0..data_type.shape.rank()).collect();
    permutation[..=axis].rotate_right(1);
    let transposed_dims: Vec<usize> = permutation
        .iter()
        .map(|&axis| data_type.shape[axis])
        .collect();
    let transposed_type = create_tensor_type(data_type.dtype, &transposed_dims)?;

    let mut gradient_dims = data_type.shape.to_vec();
    gradient_dims[axis] = index_count;
    let rows = context
        .get_output_gradient()
        .reshape(&gradient_dims)
        .transpose(&permutation);
    let sums = scatter_add_rows(&transposed_type, context.get_input(1), rows, index_count);
    Ok(vec![sums.transpose(&invert_permutation(&permutation))])
}

fn prepare_gather_elements(context: &OpContext) -> Result<Kernel> {
    Ok(create_gather_kernel(Selection::from_element_indices(
        context,
    )?))
}

fn prepare_gather_nd(context: &OpContext) -> Result<Kernel> {
    Ok(create_gather_kernel(Selection::from_index_tuples(context)?))
}

fn create_gather_kernel(selection: Selection) -> Kernel {
    Kernel::new(
        selection.ty.clone(),
        move |args| dispatch_dtype!(selection.ty.dtype, T => gather_blocks::<T>(args, &selection)),
    )
}

fn gather_blocks<T: Element>(args: &KernelArgs, selection: &Selection) -> Result<Array> {
    let data = args[0].values::<T>();
    let offsets = selection.compute_offsets(args[1].values())?;
    let blocks = offsets
        .iter()
        .flat_map(|&offset| &data[offset..offset + selection.block_size]);
    args.create_output(blocks.copied().collect())
}
