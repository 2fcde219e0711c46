//! CenterCropPad.

use crate::base::error::{Result, ensure};
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::normalize_axes;
use crate::tensor::Shape;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::composite("CenterCropPad", OpCategory::Layout, build_center_crop_pad)
            .with_constant_inputs(&[1]),
    ];

/// Of an odd difference in length, the larger part is at the end of the axis.
fn build_center_crop_pad<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_shape = &context.op.get_input_type(0)?.shape;
    let rank = input_shape.rank();
    let axes = normalize_axes(context.op.get_ints("axes")?, rank)?;
    let lengths = Shape::new(context.op.get_constant_ints(1)?)?;
    ensure!(
        lengths.rank() == axes.len(),
        "the shape {lengths} must have a length for each of {} axes",
        axes.len()
    );
    let mut output = context.get_input(0);
    let mut pads = vec![0; 2 * rank];
    for (axis, &length) in axes.into_iter().zip(lengths.iter()) {
        let difference = length.abs_diff(input_shape[axis]);
        let margin = difference / 2;
        if length < input_shape[axis] {
            output = output.slice_axis(axis, margin..margin + length);
        } else {
            pads[axis] = margin as i64;
            pads[rank + axis] = (difference - margin) as i64;
        }
    }
    if pads.iter().any(|&pad| pad != 0) {
        output = output.apply_binary("Pad", context.arena.add_int_list(pads));
    }
    Ok(vec![output])
}
