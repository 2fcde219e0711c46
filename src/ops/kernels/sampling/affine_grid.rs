//! AffineGrid.

use crate::base::error::{Result, ensure};
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::tensor::{Dtype, Shape};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::composite("AffineGrid", OpCategory::Generator, build_affine_grid)
            .with_constant_inputs(&[1]),
    ];

/// Computes in F64, since the terms of a coordinate near 0 cancel.
fn build_affine_grid<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_float_type(0)?.dtype;
    let image_shape = Shape::new(context.op.get_constant_ints(1)?)?;
    ensure!(
        matches!(image_shape.rank(), 4 | 5),
        "size must be [N, C, H, W] or [N, C, D, H, W], not {image_shape}"
    );
    let rank = image_shape.rank() - 2;
    context
        .op
        .check_shape(0, &[image_shape[0], rank, rank + 1])?;
    let aligns_corners = context.op.get_bool_or("align_corners", false)?;

    let theta = context.get_input(0).cast(Dtype::F64);
    let column_dims = [&image_shape[..1], &vec![1; rank][..], &[rank]].concat();
    let get_column = |index: usize| theta.slice_axis(2, index..index + 1).reshape(&column_dims);
    let mut grid = get_column(rank);
    for (axis, &length) in image_shape[2..].iter().enumerate() {
        let last_index = length as f64 - 1.0;
        let extent = if aligns_corners {
            last_index.max(1.0)
        } else {
            length as f64
        };
        let indices = context.arena.add_range(length).cast(Dtype::F64);
        let mut dims = vec![1; rank + 1];
        dims[axis] = length;
        let coordinates = ((indices * 2.0 - last_index) / extent).reshape(&dims);
        // The first column of `theta` multiplies the last axis.
        grid = grid + get_column(rank - 1 - axis) * coordinates;
    }
    Ok(vec![grid.cast(dtype)])
}
