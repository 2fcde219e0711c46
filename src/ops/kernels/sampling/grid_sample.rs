//! GridSample.

use super::taps::{Tap, move_channels_first, move_channels_last};
use crate::base::error::{Result, ensure, unsupported};
use crate::ops::context::{Choice, OpContext};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::{FlopContext, count_multiply_accumulates};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::{Number, dispatch_float, generate_chunks};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Dtype, TensorType};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("GridSample", OpCategory::Indexing, prepare_grid_sample)
            .with_choices(&[MODE, PADDING_MODE])
            .with_flop_rule(count_flops)
            .with_contributor_rule(trace_sample),
    ];

/// Before opset 20 the names begin with `bi`.
const MODE: Choice = Choice::new(
    "mode",
    &["linear", "nearest", "cubic", "bilinear", "bicubic"],
);
const PADDING_MODE: Choice = Choice::new("padding_mode", &["zeros", "border", "reflection"]);

/// The number of taps is exponential in the number of spatial axes.
const MAX_SPATIAL_RANK: usize = 4;
/// Coordinates are clamped to this magnitude, so that they convert to integers exactly.
const MAX_COORDINATE: f64 = (1_u64 << 52) as f64;
const CUBIC_COEFFICIENT: f64 = -0.75;

#[derive(Clone, Copy)]
enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}

impl Interpolation {
    fn count_axis_taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
        }
    }

    fn find_first_index(self, coordinate: f64) -> i64 {
        match self {
            Self::Nearest => coordinate.round_ties_even() as i64,
            Self::Linear => coordinate.floor() as i64,
            Self::Cubic => coordinate.floor() as i64 - 1,
        }
    }

    fn compute_weight(self, distance: f64) -> f64 {
        let a = CUBIC_COEFFICIENT;
        match self {
            Self::Nearest => 1.0,
            Self::Linear => 1.0 - distance,
            Self::Cubic if distance <= 1.0 => {
                ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
            }
            Self::Cubic => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PaddingMode {
    Zeros,
    Border,
    Reflection,
}

struct GridSampler {
    interpolation: Interpolation,
    padding_mode: PaddingMode,
    aligns_corners: bool,
    image_dims: Vec<usize>,
    /// The number of points in the grid of one image.
    point_count: usize,
    output_type: TensorType,
}

impl GridSampler {
    fn from_context(context: &OpContext) -> Result<Self> {
        let input_type = context.get_input_type(0)?;
        let input_shape = &input_type.shape;
        let grid_shape = &context.get_float_type(1)?.shape;
        let rank = input_shape.rank();
        ensure!(
            rank > 2
                && grid_shape.rank() == rank
                && grid_shape[0] == input_shape[0]
                && grid_shape[rank - 1] == rank - 2,
            "a grid of shape {grid_shape} does not fit an input of shape {input_shape}"
        );
        if rank - 2 > MAX_SPATIAL_RANK {
            return Err(unsupported!(
                "more than {MAX_SPATIAL_RANK} spatial axes are not supported"
            ));
        }
        let image_dims = &input_shape[2..];
        ensure!(
            !image_dims.contains(&0),
            "the input of shape {input_shape} has no pixels"
        );
        let point_dims = &grid_shape[1..rank - 1];
        let output_dims = [&input_shape[..2], point_dims].concat();
        Ok(Self {
            interpolation: match context.get_choice(MODE.attribute)? {
                "nearest" => Interpolation::Nearest,
                "cubic" | "bicubic" => Interpolation::Cubic,
                _ => Interpolation::Linear,
            },
            padding_mode: match context.get_choice(PADDING_MODE.attribute)? {
                "border" => PaddingMode::Border,
                "reflection" => PaddingMode::Reflection,
                _ => PaddingMode::Zeros,
            },
            aligns_corners: context.get_bool_or("align_corners", false)?,
            image_dims: image_dims.to_vec(),
            output_type: create_tensor_type(input_type.dtype, &output_dims)?,
            point_count: point_dims.iter().product(),
        })
    }

    fn count_taps(&self) -> usize {
        let axis_tap_count = self.interpolation.count_axis_taps();
        axis_tap_count.pow(self.image_dims.len() as u32)
    }

    /// Maps `-1..=1` to pixel units, in the grid's precision, which decides the ties of `nearest`.
    fn denormalize<T: Number>(&self, normalized: T, axis_length: usize) -> f64 {
        let shifted = normalized.add(T::ONE);
        let length = T::from_i64(axis_length as i64);
        let doubled = if self.aligns_corners {
            shifted.mul(length.sub(T::ONE))
        } else {
            shifted.mul(length).sub(T::ONE)
        };
        doubled.to_f64() / 2.0
    }

    /// Returns the pixel that `index` reads, or `None` if it reads zero.
    fn apply_padding(&self, index: i64, axis_length: usize) -> Option<usize> {
        let last_index = axis_length as i64 - 1;
        let pixel_index = match self.padding_mode {
            _ if (0..=last_index).contains(&index) => index,
            PaddingMode::Zeros => return None,
            PaddingMode::Border => index.clamp(0, last_index),
            PaddingMode::Reflection => {
                // Without aligned corners, the pixel at each border is repeated.
                let repeat_count = i64::from(!self.aligns_corners);
                let period = (2 * (last_index + repeat_count)).max(1);
                let phase = index.rem_euclid(period);
                phase.min(period - repeat_count - phase)
            }
        };
        Some(pixel_index as usize)
    }

    /// Replaces `taps` with those of the point `point_index` of the whole `grid`.
    fn collect_taps(&self, grid: &Array, point_index: usize, taps: &mut Vec<Tap>) {
        taps.clear();
        taps.push(Tap {
            index: 0,
            weight: 1.0,
        });
        let rank = self.image_dims.len();
        let mut is_undefined = false;
        for (axis, &axis_length) in self.image_dims.iter().enumerate() {
            // A point lists its coordinates from the last axis to the first.
            let grid_index = (point_index + 1) * rank - 1 - axis;
            let coordinate = dispatch_float!(grid.ty.dtype, T => {
                self.denormalize(grid.values::<T>()[grid_index], axis_length)
            });
            is_undefined |= coordinate.is_nan()
                || (coordinate.is_infinite() && self.padding_mode == PaddingMode::Reflection);
            let coordinate = coordinate.clamp(-MAX_COORDINATE, MAX_COORDINATE);
            self.append_axis(coordinate, axis_length, taps);
        }
        if is_undefined {
            *taps = vec![Tap::UNDEFINED];
        }
    }

    /// Replaces each of `taps` with its combinations with the taps of `coordinate`.
    fn append_axis(&self, coordinate: f64, axis_length: usize, taps: &mut Vec<Tap>) {
        let outer_count = taps.len();
        let first_index = self.interpolation.find_first_index(coordinate);
        for padded_index in (first_index..).take(self.interpolation.count_axis_taps()) {
            let Some(index) = self.apply_padding(padded_index, axis_length) else {
                continue;
            };
            let distance = (coordinate - padded_index as f64).abs();
            let weight = self.interpolation.compute_weight(distance);
            for outer_index in 0..outer_count {
                taps.push(taps[outer_index].append_axis(Tap { index, weight }, axis_length));
            }
        }
        taps.drain(..outer_count);
    }

    /// `images` and the result are channels-last.
    fn sample_images<T: Number>(&self, images: &Array, grid: &Array) -> Result<Array> {
        let channel_count = self.output_type.shape[1];
        let image_length = images.ty.shape[1] * channel_count;
        let dims = [images.ty.shape[0], self.point_count, channel_count];
        let element_count = self.output_type.shape.len();
        let fill_points = |start: usize, chunk: &mut [T]| {
            let mut taps = Vec::new();
            chunk.fill(T::ZERO);
            let point_indices = start / channel_count..;
            for (point_index, output) in point_indices.zip(chunk.chunks_mut(channel_count)) {
                let image = &images.values()[point_index / self.point_count * image_length..];
                self.collect_taps(grid, point_index, &mut taps);
                for tap in &taps {
                    tap.fold_into(image, output, T::add);
                }
            }
        };
        let read_count = element_count * self.count_taps();
        let values = generate_chunks(element_count, channel_count, read_count, &fill_points);
        Ok(Array::new(
            create_tensor_type(images.ty.dtype, &dims)?,
            values,
        ))
    }

    fn compute_output(&self, args: &KernelArgs) -> Result<Array> {
        let dtype = self.output_type.dtype;
        let mut images = move_channels_last(&args[0])?;
        if !dtype.is_float() {
            images = convert_dtype(&images, Dtype::F64);
        }
        let pixels =
            dispatch_float!(images.ty.dtype, T => self.sample_images::<T>(&images, &args[1]))?;
        let planes = convert_dtype(&move_channels_first(&pixels), dtype);
        Ok(planes.with_type(args.get_output_type()))
    }
}

fn prepare_grid_sample(context: &OpContext) -> Result<Kernel> {
    let sampler = GridSampler::from_context(context)?;
    Ok(Kernel::new(sampler.output_type.clone(), move |args| {
        sampler.compute_output(args)
    }))
}

fn count_flops(context: &FlopContext) -> Option<u64> {
    let sampler = GridSampler::from_context(&context.op).ok()?;
    let output_count = context.count_output_elements()?;
    Some(match sampler.interpolation {
        Interpolation::Nearest => 0,
        _ => count_multiply_accumulates(output_count, sampler.count_taps()),
    })
}

fn trace_sample(context: &ElementContext) -> Result<Option<Contributor>> {
    let sampler = GridSampler::from_context(&context.op)?;
    let plane_index = context.element_index / sampler.point_count;
    let image_index = plane_index / sampler.output_type.shape[1];
    let point_index =
        image_index * sampler.point_count + context.element_index % sampler.point_count;
    let mut taps = Vec::new();
    sampler.collect_taps(context.get_input(1), point_index, &mut taps);
    if taps.iter().any(|tap| tap.weight.is_nan()) {
        let rank = sampler.image_dims.len();
        let coordinates = (0..rank).map(|axis| context.get_element(1, point_index * rank + axis));
        return Ok(select_dominant(coordinates));
    }
    let terms = taps
        .iter()
        .map(|tap| tap.to_contributor(context, plane_index));
    Ok(select_dominant(terms))
}
