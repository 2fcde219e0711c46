//! The mapping from output indices to input coordinates along one resized axis.

use crate::base::error::Result;
use crate::ops::context::OpContext;

/// How one axis is resized.
pub struct ResizeAxis {
    pub index: usize,
    pub input_length: usize,
    pub output_length: usize,
    pub scale: f64,
    /// The output length before it is rounded to an integer.
    pub exact_output_length: f64,
    /// The start of the region of interest, as a fraction of the input.
    pub region_start: f64,
    /// The end of the region of interest, as a fraction of the input.
    pub region_end: f64,
}

impl ResizeAxis {
    pub fn is_identity(&self) -> bool {
        self.scale == 1.0 && self.region_start == 0.0 && self.region_end == 1.0
    }

    /// Converts a distance in the output to a distance in the input.
    fn divide_by_scale(&self, distance: f64) -> f64 {
        let input_length = self.input_length as f64;
        let output_length = self.exact_output_length;
        let is_integer_ratio = output_length.fract() == 0.0
            && (self.scale * input_length - output_length).abs() < 1e-9;
        // Dividing last keeps integer and half-integer coordinates exact.
        if is_integer_ratio {
            distance * input_length / output_length
        } else {
            distance / self.scale
        }
    }
}

/// The attribute `coordinate_transformation_mode`.
#[derive(Clone, Copy, PartialEq)]
pub enum CoordinateTransform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNn,
    TfCropAndResize,
}

impl CoordinateTransform {
    pub fn from_context(context: &OpContext) -> Result<Self> {
        if has_legacy_semantics(context) {
            return Ok(Self::Asymmetric);
        }
        Ok(
            match context.get_choice("coordinate_transformation_mode")? {
                "half_pixel_symmetric" => Self::HalfPixelSymmetric,
                "pytorch_half_pixel" => Self::PytorchHalfPixel,
                "align_corners" => Self::AlignCorners,
                "asymmetric" => Self::Asymmetric,
                "tf_half_pixel_for_nn" => Self::TfHalfPixelForNn,
                "tf_crop_and_resize" => Self::TfCropAndResize,
                _ => Self::HalfPixel,
            },
        )
    }

    /// Returns the input coordinate of `output_index`, or `None` if a crop maps it out of bounds.
    pub fn find_input_coordinate(self, axis: &ResizeAxis, output_index: usize) -> Option<f64> {
        let index = output_index as f64;
        let last_input = axis.input_length as f64 - 1.0;
        let last_output = axis.output_length as f64 - 1.0;
        let has_one_output = axis.output_length <= 1;
        let start = axis.region_start;
        let end = axis.region_end;
        let coordinate = match self {
            Self::AlignCorners | Self::PytorchHalfPixel if has_one_output => 0.0,
            Self::AlignCorners => index * last_input / last_output,
            Self::Asymmetric => axis.divide_by_scale(index),
            Self::TfHalfPixelForNn => axis.divide_by_scale(index + 0.5),
            Self::HalfPixel | Self::PytorchHalfPixel => axis.divide_by_scale(index + 0.5) - 0.5,
            Self::HalfPixelSymmetric => {
                let distance_from_center = index + 0.5 - axis.output_length as f64 / 2.0;
                last_input / 2.0 + axis.divide_by_scale(distance_from_center)
            }
            Self::TfCropAndResize if has_one_output => (start + end) / 2.0 * last_input,
            Self::TfCropAndResize => {
                start * last_input + index * (end - start) * last_input / last_output
            }
        };
        if self == Self::TfCropAndResize && !(0.0..=last_input).contains(&coordinate) {
            return None;
        }
        Some(coordinate)
    }
}

/// The attribute `nearest_mode`.
#[derive(Clone, Copy)]
pub enum Rounding {
    PreferFloor,
    PreferCeil,
    Floor,
    Ceil,
    /// Rounds up when downsampling, and down otherwise.
    Legacy,
}

impl Rounding {
    pub fn from_context(context: &OpContext) -> Result<Self> {
        if has_legacy_semantics(context) {
            return Ok(Self::Legacy);
        }
        Ok(match context.get_choice("nearest_mode")? {
            "round_prefer_ceil" => Self::PreferCeil,
            "floor" => Self::Floor,
            "ceil" => Self::Ceil,
            _ => Self::PreferFloor,
        })
    }

    pub fn find_nearest_index(self, axis: &ResizeAxis, coordinate: f64) -> usize {
        let rounded = match self {
            Self::PreferFloor => (coordinate - 0.5).ceil(),
            Self::PreferCeil => (coordinate + 0.5).floor(),
            Self::Ceil => coordinate.ceil(),
            Self::Legacy if axis.scale < 1.0 => coordinate.ceil(),
            Self::Floor | Self::Legacy => coordinate.floor(),
        };
        (rounded as usize).min(axis.input_length - 1)
    }
}

/// Upsample, and Resize before opset 11, have no attributes for the transform and the rounding.
fn has_legacy_semantics(context: &OpContext) -> bool {
    context.opset < 11 || context.node.op_type == "Upsample"
}
