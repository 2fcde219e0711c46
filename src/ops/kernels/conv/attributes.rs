//! Reads and checks the groups of a convolution, and the window of a transposed convolution.

use crate::base::error::{Result, ensure, unsupported};
use crate::ops::context::OpContext;
use crate::ops::kernels::window_attributes::{PaddingMode, read_sizes, read_window_axes};
use crate::ops::primitives::window::{Padding, Window, WindowAxis};
use crate::tensor::{Dtype, Shape};

/// An exclusive bound on the length of an output axis of ConvTranspose.
const OUTPUT_LENGTH_LIMIT: i64 = 1 << 52;

pub enum ConvKind {
    Forward,
    Transposed,
}

/// Checks that the channels of the weights, in `group_count` groups, are those of the input.
pub fn check_weight_shape(
    input_shape: &Shape,
    weight_shape: &Shape,
    group_count: usize,
    kind: ConvKind,
) -> Result<()> {
    let has_valid_ranks = input_shape.rank() > 2 && weight_shape.rank() == input_shape.rank();
    let is_compatible = has_valid_ranks && {
        let channel_count = match kind {
            ConvKind::Forward => weight_shape[1].saturating_mul(group_count),
            ConvKind::Transposed => weight_shape[0],
        };
        weight_shape[0].is_multiple_of(group_count) && input_shape[1] == channel_count
    };
    ensure!(
        is_compatible,
        "weights of shape {weight_shape} in {group_count} groups \
         do not fit an input of shape {input_shape}"
    );
    Ok(())
}

/// Checks that the weights match the input, and returns the number of groups.
pub fn read_group_count(context: &OpContext, kind: ConvKind) -> Result<usize> {
    let input_shape = &context.get_float_type(0)?.shape;
    let weight_shape = &context.get_input_type(1)?.shape;
    let group_count = context.get_positive_int("group", Some(1))?;
    if context.get_common_dtype(0..3)? == Dtype::F64 {
        return Err(unsupported!("convolutions of F64 are not supported"));
    }
    check_weight_shape(input_shape, weight_shape, group_count, kind)?;
    let kernel_shape = context.get_ints("kernel_shape")?.unwrap_or_default();
    let declared_dims: Vec<usize> = kernel_shape.iter().map(|&length| length as usize).collect();
    ensure!(
        declared_dims.is_empty() || declared_dims == weight_shape[2..],
        "kernel_shape does not match weights of shape {weight_shape}"
    );
    Ok(group_count)
}

/// The number of elements that are added to each end of an axis. A negative number crops.
pub struct Margin {
    pub before: i64,
    pub after: i64,
}

/// The geometry of a ConvTranspose, which reads the outputs of a window and writes its inputs.
pub struct TransposedWindow {
    /// The window over the full result, before `margins` apply.
    pub unpadded: Window,
    /// One per spatial axis.
    pub margins: Vec<Margin>,
}

impl TransposedWindow {
    pub fn from_context(context: &OpContext) -> Result<Self> {
        let input_shape = &context.get_input_type(0)?.shape;
        let kernel_dims = &context.get_input_type(1)?.shape[2..];
        let mut axes = read_window_axes(context, input_shape, kernel_dims)?;
        let padding_mode = PaddingMode::from_context(context)?;
        let output_padding = read_sizes(context, "output_padding", axes.len(), 0)?;
        let requested_dims = read_output_dims(context, axes.len())?;

        let mut margins = Vec::new();
        for (axis_index, axis) in axes.iter_mut().enumerate() {
            ensure!(
                axis.input_length > 0,
                "spatial axis {axis_index} of the input is empty"
            );
            let full_length = (axis.input_length - 1) * axis.stride + axis.get_extent();
            let extended_length = full_length + output_padding[axis_index];
            let requested_length = match requested_dims {
                Some(dims) => Some(dims[axis_index]),
                None if padding_mode.is_same() => Some((axis.input_length * axis.stride) as i64),
                None => None,
            };
            let padding = match requested_length {
                Some(length) => {
                    padding_mode.split_padding(extended_length.saturating_sub(length as usize))
                }
                None => axis.padding,
            };
            let cropped_length = extended_length as i64 - (padding.before + padding.after) as i64;
            let output_length = requested_length.unwrap_or(cropped_length);
            ensure!(
                (0..OUTPUT_LENGTH_LIMIT).contains(&output_length),
                "the output would have an axis of length {output_length}"
            );
            let before = -(padding.before as i64);
            margins.push(Margin {
                before,
                after: output_length - before - full_length as i64,
            });
            *axis = WindowAxis {
                input_length: full_length,
                output_length: axis.input_length,
                padding: Padding::default(),
                ..*axis
            };
        }
        Ok(Self {
            unpadded: Window { axes },
            margins,
        })
    }

    /// Returns the window whose input planes are the output planes of the ConvTranspose.
    pub fn apply_margins(self) -> Window {
        let mut window = self.unpadded;
        for (axis, Margin { before, after }) in window.axes.iter_mut().zip(self.margins) {
            axis.input_length = (axis.input_length as i64 + before + after) as usize;
            axis.padding = Padding {
                before: (-before).max(0) as usize,
                after: (-after).max(0) as usize,
            };
        }
        window
    }
}

/// Returns the spatial dimensions of the attribute `output_shape`, if it is present.
fn read_output_dims<'a>(context: &OpContext<'a>, spatial_rank: usize) -> Result<Option<&'a [i64]>> {
    let dims = context.get_ints("output_shape")?.unwrap_or_default();
    if dims.is_empty() {
        return Ok(None);
    }
    ensure!(
        dims.len() == spatial_rank || dims.len() == spatial_rank + 2,
        "output_shape must have {spatial_rank} dimensions"
    );
    Ok(Some(&dims[dims.len() - spatial_rank..]))
}
