//! Derives each axis's scale and output length from the inputs `roi`, `scales` and `sizes`.

use super::coordinates::{CoordinateTransform, ResizeAxis};
use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::OpContext;
use crate::ops::shapes::normalize_axes;

const REGION_INPUT: usize = 1;
const SIZES_INPUT: usize = 3;

/// How the output lengths are requested: by `scales`, or by `sizes` and an aspect ratio policy.
#[derive(Clone, Copy, PartialEq)]
enum SizePolicy {
    Scales,
    Stretch,
    NotLarger,
    NotSmaller,
}

/// The requested scale of each resized axis.
struct ScaleRequest {
    scales: Vec<f64>,
    policy: SizePolicy,
}

impl ScaleRequest {
    fn new(context: &OpContext, input_lengths: &[usize]) -> Result<Self> {
        // Upsample, and Resize before opset 11, have no input `roi`.
        let scales_input = if context.operands.len() == 2 { 1 } else { 2 };
        let scales = read_optional_input(context, scales_input, input_lengths.len())?;
        let Some(sizes) = read_optional_input(context, SIZES_INPUT, input_lengths.len())? else {
            let scales =
                scales.ok_or_else(|| invalid!("missing required input scales or sizes"))?;
            return Ok(Self {
                scales,
                policy: SizePolicy::Scales,
            });
        };
        ensure!(
            scales.is_none(),
            "the inputs scales and sizes are mutually exclusive"
        );
        let policy = match context.get_choice("keep_aspect_ratio_policy")? {
            "not_larger" => SizePolicy::NotLarger,
            "not_smaller" => SizePolicy::NotSmaller,
            _ => SizePolicy::Stretch,
        };
        let mut scales = Vec::new();
        for (size, &input_length) in sizes.into_iter().zip(input_lengths) {
            // An empty axis that stays empty has the scale 1.
            let input_length = input_length as f64;
            scales.push(if size == input_length {
                1.0
            } else {
                size / input_length
            });
        }
        Ok(Self { scales, policy })
    }

    fn get_scale(&self, index: usize) -> f64 {
        match self.policy {
            SizePolicy::Scales | SizePolicy::Stretch => self.scales[index],
            SizePolicy::NotLarger => self.scales.iter().copied().fold(f64::INFINITY, f64::min),
            SizePolicy::NotSmaller => self.scales.iter().copied().fold(0.0, f64::max),
        }
    }

    /// Returns `scale * input_length`, without the error that representing `scale` introduced.
    fn compute_exact_length(&self, scale: f64, input_length: usize) -> f64 {
        let length = scale * input_length as f64;
        match self.policy {
            // A scale such as 0.7 is slightly less as an `f32`, and must still map 10 to 7.
            SizePolicy::Scales if f64::from(length as f32) == length.round() => length.round(),
            SizePolicy::Stretch => length.round(),
            SizePolicy::Scales | SizePolicy::NotLarger | SizePolicy::NotSmaller => length,
        }
    }
}

pub fn read_resize_axes(
    context: &OpContext,
    transform: CoordinateTransform,
) -> Result<Vec<ResizeAxis>> {
    let input_shape = &context.get_input_type(0)?.shape;
    let axes = normalize_axes(context.get_ints("axes")?, input_shape.rank())?;
    let input_lengths: Vec<usize> = axes.iter().map(|&axis| input_shape[axis]).collect();
    let regions = if transform == CoordinateTransform::TfCropAndResize {
        read_optional_input(context, REGION_INPUT, 2 * axes.len())?
    } else {
        None
    };
    let request = ScaleRequest::new(context, &input_lengths)?;
    let has_sizes = request.policy != SizePolicy::Scales;

    let mut resize_axes = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let scale = request.get_scale(index);
        let is_in_range = scale > 0.0 || (scale == 0.0 && has_sizes);
        ensure!(
            scale.is_finite() && is_in_range,
            "axis {axis} cannot be scaled by {scale}"
        );
        let exact_length = request.compute_exact_length(scale, input_lengths[index]);
        // Coordinates must use the corrected scale too, or a tie selects the wrong neighbor.
        let scale = if !has_sizes && exact_length > 0.0 {
            exact_length / input_lengths[index] as f64
        } else {
            scale
        };
        let output_length = if has_sizes {
            exact_length.round()
        } else {
            exact_length.floor()
        };
        resize_axes.push(ResizeAxis {
            index: axis,
            input_length: input_lengths[index],
            output_length: output_length as usize,
            scale,
            exact_output_length: exact_length,
            region_start: regions.as_ref().map_or(0.0, |regions| regions[index]),
            region_end: regions
                .as_ref()
                .map_or(1.0, |regions| regions[index + axes.len()]),
        });
    }
    Ok(resize_axes)
}

/// Returns the values of the constant input `index`. An empty tensor counts as omitted.
fn read_optional_input(
    context: &OpContext,
    index: usize,
    expected_count: usize,
) -> Result<Option<Vec<f64>>> {
    let count = context
        .get_optional_type(index)
        .map_or(0, |ty| ty.shape.len());
    if count == 0 {
        return Ok(None);
    }
    ensure!(
        count == expected_count,
        "input {index} must have {expected_count} values, not {count}"
    );
    Ok(Some(context.get_constant(index)?.to_f64()))
}
