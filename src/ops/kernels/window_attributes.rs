//! Reads the attributes that define the window of a convolution or a pooling op.

use crate::base::error::{Result, ensure};
use crate::ops::context::{Choice, OpContext};
use crate::ops::primitives::window::{Padding, Window, WindowAxis};
use crate::tensor::Shape;

/// An exclusive bound on every size, which keeps products of sizes from overflowing.
const SIZE_LIMIT: usize = 1 << 30;

pub const AUTO_PAD: Choice =
    Choice::new("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);

/// The value of the attribute `auto_pad`.
#[derive(Clone, Copy, PartialEq)]
pub enum PaddingMode {
    /// The attribute `pads` gives the padding.
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl PaddingMode {
    pub fn from_context(context: &OpContext) -> Result<Self> {
        Ok(match context.get_choice(AUTO_PAD.attribute)? {
            "VALID" => Self::Valid,
            "SAME_UPPER" => Self::SameUpper,
            "SAME_LOWER" => Self::SameLower,
            _ => Self::Explicit,
        })
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Divides `total` between both ends. Only `SameUpper` puts an odd element at the end.
    pub fn split_padding(self, total: usize) -> Padding {
        let before = if self == Self::SameUpper {
            total / 2
        } else {
            total.div_ceil(2)
        };
        Padding {
            before,
            after: total - before,
        }
    }
}

/// Reads the attribute `name` as `count` sizes. `minimum` is also the default of each.
pub fn read_sizes(
    context: &OpContext,
    name: &str,
    count: usize,
    minimum: usize,
) -> Result<Vec<usize>> {
    let values = context.get_ints(name)?.unwrap_or_default();
    if values.is_empty() {
        return Ok(vec![minimum; count]);
    }
    let sizes: Vec<usize> = values.iter().map(|&value| value as usize).collect();
    let is_in_range = sizes
        .iter()
        .all(|size| (minimum..SIZE_LIMIT).contains(size));
    ensure!(
        sizes.len() == count && is_in_range,
        "{name} must be {count} numbers from {minimum} to {SIZE_LIMIT}"
    );
    Ok(sizes)
}

/// Reads the strides, dilations and explicit padding. The output lengths are 0.
pub fn read_window_axes(
    context: &OpContext,
    input_shape: &Shape,
    kernel_dims: &[usize],
) -> Result<Vec<WindowAxis>> {
    let rank = kernel_dims.len();
    ensure!(
        rank > 0 && input_shape.rank() == rank + 2,
        "a window of shape {kernel_dims:?} does not fit an input of shape {input_shape}"
    );
    let image_dims = &input_shape[2..];
    let is_kernel_in_range = kernel_dims
        .iter()
        .all(|length| (1..SIZE_LIMIT).contains(length));
    let is_image_in_range = image_dims.iter().all(|&length| length < SIZE_LIMIT);
    ensure!(
        is_kernel_in_range && is_image_in_range,
        "the window {kernel_dims:?} or the input {input_shape} has a length out of range"
    );
    // This rejects a tap count that overflows.
    Shape::new(kernel_dims)?;

    let strides = read_sizes(context, "strides", rank, 1)?;
    let dilations = read_sizes(context, "dilations", rank, 1)?;
    let pads = match PaddingMode::from_context(context)? {
        PaddingMode::Explicit => read_sizes(context, "pads", 2 * rank, 0)?,
        _ => vec![0; 2 * rank],
    };
    let axes = (0..rank).map(|axis| WindowAxis {
        input_length: image_dims[axis],
        output_length: 0,
        tap_count: kernel_dims[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        padding: Padding {
            before: pads[axis],
            after: pads[axis + rank],
        },
    });
    Ok(axes.collect())
}

/// Reads the window, and computes its automatic padding and its output lengths.
pub fn read_window(
    context: &OpContext,
    input_shape: &Shape,
    kernel_dims: &[usize],
) -> Result<Window> {
    let mut axes = read_window_axes(context, input_shape, kernel_dims)?;
    let padding_mode = PaddingMode::from_context(context)?;
    let rounds_up =
        context.get_bool_or("ceil_mode", false)? && padding_mode == PaddingMode::Explicit;
    for axis in &mut axes {
        let extent = axis.get_extent();
        if padding_mode.is_same() {
            let output_length = axis.input_length.div_ceil(axis.stride).max(1);
            let required_length = (output_length - 1) * axis.stride + extent;
            axis.padding =
                padding_mode.split_padding(required_length.saturating_sub(axis.input_length));
        }
        let overhang = if rounds_up { axis.stride - 1 } else { 0 };
        let available_length = axis.get_padded_length() + overhang;
        ensure!(
            extent <= available_length && available_length < 4 * SIZE_LIMIT,
            "a window of shape {kernel_dims:?} does not fit an input of shape {input_shape}"
        );
        axis.output_length = (available_length - extent) / axis.stride + 1;

        // A window that would start in the trailing padding is omitted.
        let last_window_start = (axis.output_length - 1) * axis.stride;
        if rounds_up && last_window_start >= axis.padding.before + axis.input_length {
            axis.output_length -= 1;
        }
    }
    Ok(Window { axes })
}
