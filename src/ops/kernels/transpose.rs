//! Ops that permute axes, or blocks of elements between the channel axis and the spatial axes.

use super::constructors::create_strided_kernel;
use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{Choice, OpContext};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::{differentiate_by_tracing, invert_permutation};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::rearrange::create_permuted_view;
use crate::ops::shapes::normalize_axes;
use crate::tensor::Shape;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Transpose", OpCategory::Layout, prepare_transpose)
        .with_gradient(0..1, differentiate_transpose),
    OpDefinition::new("DepthToSpace", OpCategory::Layout, prepare_depth_to_space)
        .with_choices(BLOCK_CHOICES)
        .with_gradient(0..1, differentiate_by_tracing),
    OpDefinition::new("SpaceToDepth", OpCategory::Layout, prepare_space_to_depth)
        .with_choices(BLOCK_CHOICES)
        .with_gradient(0..1, differentiate_by_tracing),
];

const BLOCK_CHOICES: &[Choice] = &[Choice::new("mode", &["DCR", "CRD"])];

/// Returns the input axis for each output axis of a Transpose.
fn get_permutation(context: &OpContext) -> Result<Vec<usize>> {
    let rank = context.get_input_type(0)?.shape.rank();
    let Some(permutation) = context.get_ints("perm")? else {
        return Ok((0..rank).rev().collect());
    };
    ensure!(
        permutation.len() == rank,
        "perm must name each of the {rank} axes"
    );
    normalize_axes(Some(permutation), rank)
}

fn prepare_transpose(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let permutation = get_permutation(context)?;
    let output_dims: Vec<usize> = permutation
        .iter()
        .map(|&axis| input_type.shape[axis])
        .collect();
    let view = create_permuted_view(&input_type.shape, &permutation);
    create_strided_kernel(input_type.dtype, &output_dims, view)
}

fn differentiate_transpose<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let inverse = invert_permutation(&get_permutation(&context.forward)?);
    Ok(vec![context.get_output_gradient().transpose(&inverse)])
}

/// The input dimensions and attributes of DepthToSpace or SpaceToDepth.
struct BlockLayout {
    batch_size: usize,
    channel_count: usize,
    height: usize,
    width: usize,
    block_size: usize,
    block_area: usize,
    /// Whether the offset in a block varies slower than the channel, as in mode DCR.
    is_block_major: bool,
}

impl BlockLayout {
    fn new(context: &OpContext) -> Result<Self> {
        let shape = &context.get_input_type(0)?.shape;
        let [batch_size, channel_count, height, width] = shape[..] else {
            return Err(invalid!(
                "input 0 must have four axes, not the shape {shape}"
            ));
        };
        let block_size = context.get_positive_int("blocksize", None)?;
        let is_block_major = context.get_choice("mode")? == "DCR";
        let block_area = Shape::new(&[block_size, block_size])?.len();
        Ok(Self {
            batch_size,
            channel_count,
            height,
            width,
            block_size,
            block_area,
            is_block_major,
        })
    }
}

fn prepare_depth_to_space(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let layout = BlockLayout::new(context)?;
    let BlockLayout {
        batch_size,
        height,
        width,
        block_size,
        ..
    } = layout;
    ensure!(
        layout.channel_count.is_multiple_of(layout.block_area),
        "the shape {} does not divide into blocks of {block_size}",
        input_type.shape
    );
    let depth = layout.channel_count / layout.block_area;
    let output_height = height.saturating_mul(block_size);
    let output_width = width.saturating_mul(block_size);
    let output_shape = Shape::new(&[batch_size, depth, output_height, output_width])?;
    let view = if layout.is_block_major {
        let split_dims = [batch_size, block_size, block_size, depth, height, width];
        create_permuted_view(&split_dims, &[0, 3, 4, 1, 5, 2])
    } else {
        let split_dims = [batch_size, depth, block_size, block_size, height, width];
        create_permuted_view(&split_dims, &[0, 1, 4, 2, 5, 3])
    };
    create_strided_kernel(input_type.dtype, &output_shape, view)
}

fn prepare_space_to_depth(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let layout = BlockLayout::new(context)?;
    let BlockLayout {
        batch_size,
        channel_count,
        block_size,
        ..
    } = layout;
    ensure!(
        layout.height.is_multiple_of(block_size) && layout.width.is_multiple_of(block_size),
        "the shape {} does not divide into blocks of {block_size}",
        input_type.shape
    );
    let depth = channel_count.saturating_mul(layout.block_area);
    let row_count = layout.height / block_size;
    let column_count = layout.width / block_size;
    let output_shape = Shape::new(&[batch_size, depth, row_count, column_count])?;
    let split_dims = [
        batch_size,
        channel_count,
        row_count,
        block_size,
        column_count,
        block_size,
    ];
    let permutation = if layout.is_block_major {
        [0, 3, 5, 1, 2, 4]
    } else {
        [0, 1, 3, 5, 2, 4]
    };
    let view = create_permuted_view(&split_dims, &permutation);
    create_strided_kernel(input_type.dtype, &output_shape, view)
}
