//! Slice, which selects a strided range along each of several axes.

use super::constructors::create_strided_kernel;
use crate::base::error::{Result, ensure};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::rules::differentiate_by_tracing;
use crate::ops::kernel::Kernel;
use crate::ops::shapes::normalize_axes;
use crate::tensor::{StridedLayout, compute_row_major_strides};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Slice", OpCategory::Layout, prepare_slice)
            .with_constant_inputs(&[1, 2, 3, 4])
            .with_gradient(0..1, differentiate_by_tracing),
    ];

/// The elements that a slice selects along one axis.
struct AxisRange {
    first_index: i64,
    length: usize,
}

impl AxisRange {
    /// `start` and `end` count from the end if they are negative, and are clamped to the axis.
    fn new(start: i64, end: i64, step: i64, axis_length: i64) -> Self {
        let max_index = if step > 0 {
            axis_length
        } else {
            axis_length - 1
        };
        let first_index = clamp_index(start, axis_length, 0, max_index);
        let end_index = if step > 0 {
            clamp_index(end, axis_length, 0, max_index)
        } else if end == i64::MAX || end == i64::from(i32::MAX) {
            // Exporters write the largest integer for "to the end" in either direction.
            -1
        } else {
            clamp_index(end, axis_length, -1, max_index)
        };
        let distance = (end_index - first_index) * step.signum();
        let length = (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        Self {
            first_index,
            length,
        }
    }
}

/// On an empty axis `max` may be less than `min`, and then takes precedence.
fn clamp_index(index: i64, axis_length: i64, min: i64, max: i64) -> i64 {
    let normalized = if index < 0 {
        index + axis_length
    } else {
        index
    };
    normalized.max(min).min(max)
}

fn prepare_slice(context: &OpContext) -> Result<Kernel> {
    let starts = require_attribute(context.get_ints_or_input("starts", 1)?, "starts")?;
    let ends = require_attribute(context.get_ints_or_input("ends", 2)?, "ends")?;
    let input_type = context.get_input_type(0)?;
    let requested_axes = context.get_ints_or_input("axes", 3)?;
    let steps = context.get_ints_or_input("steps", 4)?;
    let rank = input_type.shape.rank();
    let other_lists = [Some(ends), requested_axes, steps];
    let has_equal_lengths = other_lists
        .iter()
        .flatten()
        .all(|list| list.len() == starts.len());
    ensure!(
        has_equal_lengths && starts.len() <= rank,
        "starts, ends, axes and steps must have one length, of at most the rank {rank}"
    );
    let mut axes = normalize_axes(requested_axes, rank)?;
    axes.truncate(starts.len());

    let mut dims = input_type.shape.to_vec();
    let mut strides = compute_row_major_strides(&dims);
    let mut offset = 0;
    for (index, axis) in axes.into_iter().enumerate() {
        let step = steps.map_or(1, |steps| steps[index]);
        ensure!(step != 0, "the step along axis {axis} must not be 0");
        let range = AxisRange::new(starts[index], ends[index], step, dims[axis] as i64);
        dims[axis] = range.length;
        offset += range.first_index as isize * strides[axis];
        // A step that is never taken may be large enough to overflow the stride.
        if range.length > 1 {
            strides[axis] *= step as isize;
        }
    }
    let view = StridedLayout::new(offset, dims.iter().copied().zip(strides));
    create_strided_kernel(input_type.dtype, &dims, view)
}
