//! Pad, which adds or removes elements at both ends of axes.

use crate::base::error::{Result, ensure};
use crate::ops::context::{Choice, OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::contribution::rules::trace_indices;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::trace_gradient;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::check_table_allocation;
use crate::ops::primitives::rearrange::{FILL_INDEX, take_slices};
use crate::ops::shapes::{normalize_axes, resize_axis};
use crate::tensor::Array;

pub const DEFINITIONS: &[OpDefinition] =
    &[OpDefinition::new("Pad", OpCategory::Layout, prepare_pad)
        .with_contributor_rule(trace_pad)
        .with_constant_inputs(&[1, 3])
        .with_choices(&[Choice::new(
            "mode",
            &["constant", "reflect", "edge", "wrap"],
        )])
        .with_gradient(0..1, differentiate_pad)];

const FILL_VALUE_INPUT: usize = 2;
/// The exclusive bound on a pad's magnitude, which keeps index arithmetic from overflowing.
const PAD_LIMIT: u64 = 1 << 52;

#[derive(Clone, Copy, PartialEq)]
enum PadMode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

impl PadMode {
    fn from_context(context: &OpContext) -> Result<Self> {
        Ok(match context.get_choice("mode")? {
            "reflect" => Self::Reflect,
            "edge" => Self::Edge,
            "wrap" => Self::Wrap,
            _ => Self::Constant,
        })
    }

    /// Maps `index`, which may be outside `0..length`, into that range. `None` is the fill value.
    fn find_source_index(self, index: i64, length: i64) -> Option<i64> {
        if (0..length).contains(&index) {
            return Some(index);
        }
        let last_index = length - 1;
        match self {
            Self::Constant => None,
            Self::Edge => Some(index.clamp(0, last_index)),
            Self::Wrap => Some(index.rem_euclid(length)),
            Self::Reflect => {
                let period = (2 * last_index).max(1);
                Some(last_index - (index.rem_euclid(period) - last_index).abs())
            }
        }
    }
}

/// The element counts to add at both ends of one axis. A negative count removes elements.
struct AxisPadding {
    axis: usize,
    before: i64,
    after: i64,
}

fn prepare_pad(context: &OpContext) -> Result<Kernel> {
    let mut output_type = context.get_input_type(0)?.clone();
    let mode = PadMode::from_context(context)?;
    let default_fill = Array::from_f32(&[], vec![context.get_float_or("value", 0.0)? as f32])?;
    let pads = require_attribute(context.get_ints_or_input("pads", 1)?, "pads")?;
    let axes = normalize_axes(
        context.get_ints_or_input("axes", 3)?,
        output_type.shape.rank(),
    )?;
    let axis_count = axes.len();
    ensure!(
        pads.len() == 2 * axis_count,
        "pads must have two values for each of {axis_count} axes"
    );
    let fill_type = context.get_optional_type(FILL_VALUE_INPUT);
    ensure!(
        fill_type.is_none_or(|ty| ty.shape.len() <= 1),
        "constant_value must have at most one element"
    );

    let mut paddings = Vec::new();
    for (index, axis) in axes.into_iter().enumerate() {
        let before = pads[index];
        let after = pads[index + axis_count];
        let length = output_type.shape[axis] as i128 + i128::from(before) + i128::from(after);
        ensure!(
            length >= 0 && before.unsigned_abs().max(after.unsigned_abs()) < PAD_LIMIT,
            "the pads {before} and {after} are out of range for axis {axis}"
        );
        output_type = resize_axis(&output_type, axis, length as usize)?;
        if before != 0 || after != 0 {
            paddings.push(AxisPadding {
                axis,
                before,
                after,
            });
        }
    }
    Ok(Kernel::new(output_type, move |args| {
        let fill_input = args
            .get(FILL_VALUE_INPUT)
            .filter(|fill| fill.ty.shape.len() == 1);
        let fill = convert_dtype(fill_input.unwrap_or(&default_fill), args[0].ty.dtype);
        let mut output = args[0].clone();
        for padding in &paddings {
            output = pad_axis(&output, padding, mode, &fill)?;
        }
        Ok(output)
    }))
}

/// Crops the axis where a pad is negative, and then pads what remains.
fn pad_axis(input: &Array, padding: &AxisPadding, mode: PadMode, fill: &Array) -> Result<Array> {
    let &AxisPadding {
        axis,
        before,
        after,
    } = padding;
    let input_length = input.ty.shape[axis] as i64;
    let crop_start = (-before).max(0);
    let cropped_length = input_length + before.min(0) + after.min(0);
    ensure!(
        mode == PadMode::Constant || cropped_length > 0,
        "axis {axis} is empty, and can be padded only in constant mode"
    );
    let output_length = (input_length + before + after) as usize;
    check_table_allocation::<usize>(output_length, 1)?;
    let mut source_indices = Vec::with_capacity(output_length);
    for index in -before..input_length + after {
        source_indices.push(
            match mode.find_source_index(index - crop_start, cropped_length) {
                Some(source_index) => (source_index + crop_start) as usize,
                None => FILL_INDEX,
            },
        );
    }
    take_slices(input, axis, &source_indices, Some(fill))
}

fn differentiate_pad<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let mut inputs: Vec<Expr> = context.iter_inputs().collect();
    // Tracing requires the default fill value, zero.
    if let Some(fill) = inputs.get_mut(FILL_VALUE_INPUT) {
        *fill = context.arena.add_tensor(None);
    }
    trace_gradient(context, inputs)
}

fn trace_pad(context: &ElementContext) -> Result<Option<Contributor>> {
    trace_indices(context, &[0, FILL_VALUE_INPUT])
}
