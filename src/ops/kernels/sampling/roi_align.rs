//! RoiAlign.

use super::taps::{Tap, move_channels_first, move_channels_last};
use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{Choice, OpContext};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant, select_maximum};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::{FlopContext, count_multiply_accumulates};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, TensorType};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("RoiAlign", OpCategory::Pooling, prepare_roi_align)
            .with_choices(&[MODE, TRANSFORMATION])
            .with_flop_rule(count_flops)
            .with_contributor_rule(trace_bin),
    ];

const MODE: Choice = Choice::new("mode", &["avg", "max"]);
const TRANSFORMATION: Choice = Choice::new(
    "coordinate_transformation_mode",
    &["half_pixel", "output_half_pixel"],
);
/// Earlier opsets have only `output_half_pixel`.
const HALF_PIXEL_OPSET: i64 = 16;
const MAX_SAMPLING_RATIO: i64 = 64;
/// The limit on the samples along one axis of a bin, if the size of a region sets their number.
const MAX_SAMPLE_COUNT: f64 = 65536.0;

/// One axis of a region of interest, in pixels of the input.
struct RegionAxis {
    start: f64,
    bin_length: f64,
    /// The number of samples in each bin.
    sample_count: usize,
    image_length: usize,
}

impl RegionAxis {
    /// Returns two taps for each sample of the bin that lies within one pixel of the image.
    fn list_taps(&self, bin_index: usize) -> Vec<Tap> {
        let last_index = self.image_length - 1;
        let mut taps = Vec::new();
        for sample_index in 0..self.sample_count {
            let bin_fraction = (sample_index as f64 + 0.5) / self.sample_count as f64;
            let coordinate = self.start + (bin_index as f64 + bin_fraction) * self.bin_length;
            if coordinate < -1.0 || coordinate > self.image_length as f64 {
                continue;
            }
            let coordinate = coordinate.clamp(0.0, last_index as f64);
            let index = coordinate as usize;
            taps.push(Tap {
                index,
                weight: 1.0 - coordinate.fract(),
            });
            taps.push(Tap {
                index: last_index.min(index + 1),
                weight: coordinate.fract(),
            });
        }
        taps
    }
}

struct Region {
    image_index: usize,
    rows: RegionAxis,
    columns: RegionAxis,
}

impl Region {
    fn count_samples(&self) -> usize {
        self.rows.sample_count * self.columns.sample_count
    }

    fn iter_taps(&self, row_index: usize, column_index: usize) -> impl Iterator<Item = Tap> {
        let row_taps = self.rows.list_taps(row_index);
        let column_taps = self.columns.list_taps(column_index);
        let column_tap_count = column_taps.len();
        (0..row_taps.len() * column_tap_count).map(move |index| {
            let column_tap = column_taps[index % column_tap_count];
            row_taps[index / column_tap_count].append_axis(column_tap, self.columns.image_length)
        })
    }
}

struct RoiAlign {
    takes_maximum: bool,
    is_half_pixel: bool,
    spatial_scale: f64,
    /// `None` takes about one sample per pixel.
    sampling_ratio: Option<usize>,
    input_dims: Vec<usize>,
    output_type: TensorType,
}

impl RoiAlign {
    fn from_context(context: &OpContext) -> Result<Self> {
        let input_shape = &context.get_float_type(0)?.shape;
        let [_, channel_count, 1..=usize::MAX, 1..=usize::MAX] = input_shape[..] else {
            return Err(invalid!(
                "input 0 must be images of shape [N, C, H, W], not {input_shape}"
            ));
        };
        context.get_input_type(1)?;
        let region_count = context.get_integer_type(2)?.shape.len();
        context.check_shape(1, &[region_count, 4])?;
        let output_dims = [
            region_count,
            channel_count,
            context.get_positive_int("output_height", Some(1))?,
            context.get_positive_int("output_width", Some(1))?,
        ];
        let sampling_ratio = context.get_int("sampling_ratio")?.unwrap_or(0);
        ensure!(
            sampling_ratio <= MAX_SAMPLING_RATIO,
            "sampling_ratio is {sampling_ratio}, over the limit of {MAX_SAMPLING_RATIO}"
        );
        Ok(Self {
            takes_maximum: context.get_choice(MODE.attribute)? == "max",
            is_half_pixel: context.opset >= HALF_PIXEL_OPSET
                && context.get_choice(TRANSFORMATION.attribute)? == "half_pixel",
            spatial_scale: context.get_float_or("spatial_scale", 1.0)?,
            sampling_ratio: (sampling_ratio > 0).then_some(sampling_ratio as usize),
            input_dims: input_shape.to_vec(),
            output_type: create_tensor_type(context.get_common_dtype(0..2)?, &output_dims)?,
        })
    }

    /// Computes in the precision of the `bounds`, which decides the number of samples.
    fn create_axis<T: Number>(&self, bounds: [T; 2], axis: usize) -> Result<RegionAxis> {
        let shift = T::from_f64(if self.is_half_pixel { 0.5 } else { 0.0 });
        let scale = T::from_f64(self.spatial_scale);
        let [start, end] = bounds.map(|bound| bound.mul(scale).sub(shift));
        let mut length = end.sub(start);
        if !self.is_half_pixel {
            length = length.max_or_nan(T::ONE);
        }
        let bin_count = T::from_i64(self.output_type.shape[axis] as i64);
        let bin_length = length.div(bin_count).to_f64();
        let sample_count = match self.sampling_ratio {
            Some(sampling_ratio) => sampling_ratio,
            // One undefined sample makes the bin NaN.
            None if !bin_length.is_finite() => 1,
            None => {
                ensure!(
                    bin_length <= MAX_SAMPLE_COUNT,
                    "a bin is {bin_length} pixels long, over the limit of {MAX_SAMPLE_COUNT}"
                );
                bin_length.ceil() as usize
            }
        };
        Ok(RegionAxis {
            start: start.to_f64(),
            bin_length: if bin_length.is_finite() {
                bin_length
            } else {
                f64::NAN
            },
            sample_count,
            image_length: self.input_dims[axis],
        })
    }

    fn read_region(&self, boxes: &Array, image_indices: &Array, index: usize) -> Result<Region> {
        let image_index = image_indices.values::<i64>()[index];
        let image_count = self.input_dims[0];
        ensure!(
            (0..image_count as i64).contains(&image_index),
            "the batch index {image_index} is outside a batch of {image_count} images"
        );
        dispatch_float!(boxes.ty.dtype, T => {
            let [left, top, right, bottom] = boxes.values::<T>().as_chunks::<4>().0[index];
            Ok(Region {
                image_index: image_index as usize,
                rows: self.create_axis([top, bottom], 2)?,
                columns: self.create_axis([left, right], 3)?,
            })
        })
    }

    /// Writes every channel of one bin. `image` is channels-last.
    fn pool_bin<T: Number>(
        &self,
        image: &[T],
        region: &Region,
        bin_index: usize,
        output: &mut [T],
    ) {
        let column_count = self.output_type.shape[3];
        let taps = region.iter_taps(bin_index / column_count, bin_index % column_count);
        if self.takes_maximum {
            // As in ONNX's reference, the maximum is over the weighted taps and not their sums.
            output.fill(T::LOWEST);
            let mut tap_count = 0;
            for tap in taps {
                tap.fold_into(image, output, T::max_or_nan);
                tap_count += 1;
            }
            // A sample outside the image is 0, and so is a bin without samples.
            if tap_count < 4 * region.count_samples().max(1) {
                for maximum in output {
                    *maximum = maximum.max_or_nan(T::ZERO);
                }
            }
        } else {
            output.fill(T::ZERO);
            for tap in taps {
                tap.fold_into(image, output, T::add);
            }
            let sample_count = T::from_i64(region.count_samples().max(1) as i64);
            for sum in output {
                *sum = sum.div(sample_count);
            }
        }
    }

    fn compute_output<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let output_shape = &self.output_type.shape;
        let mut regions = Vec::new();
        for index in 0..output_shape[0] {
            regions.push(self.read_region(&args[1], &args[2], index)?);
        }
        let images = move_channels_last(&args[0])?;
        let image_length: usize = self.input_dims[1..].iter().product();
        let channel_count = output_shape[1];
        let bin_count = output_shape[2] * output_shape[3];
        let fill_bin = |index: usize, output: &mut [T]| {
            let region = &regions[index / bin_count];
            let image = &images.values()[region.image_index * image_length..];
            self.pool_bin(image, region, index % bin_count, output);
        };
        let element_count = output_shape.len();
        let values = generate_rows(element_count, channel_count, 16 * element_count, &fill_bin);
        let dims = [regions.len(), bin_count, channel_count];
        let bins = Array::new(create_tensor_type(images.ty.dtype, &dims)?, values);
        Ok(move_channels_first(&bins).with_type(args.get_output_type()))
    }
}

fn prepare_roi_align(context: &OpContext) -> Result<Kernel> {
    let op = RoiAlign::from_context(context)?;
    let dtype = op.output_type.dtype;
    Ok(Kernel::new(
        op.output_type.clone(),
        move |args| dispatch_float!(dtype, T => op.compute_output::<T>(args)),
    ))
}

/// Without a `sampling_ratio`, the count depends on the data.
fn count_flops(context: &FlopContext) -> Option<u64> {
    let sampling_ratio = RoiAlign::from_context(&context.op).ok()?.sampling_ratio?;
    let tap_count = 4 * sampling_ratio * sampling_ratio;
    let output_count = context.count_output_elements()?;
    Some(count_multiply_accumulates(output_count, tap_count))
}

fn trace_bin(context: &ElementContext) -> Result<Option<Contributor>> {
    let op = RoiAlign::from_context(&context.op)?;
    let coordinates = context.get_output_coordinates();
    let region_index = coordinates[0];
    let region = op.read_region(context.get_input(1), context.get_input(2), region_index)?;
    if region.rows.bin_length.is_nan() || region.columns.bin_length.is_nan() {
        let bounds = (0..4).map(|index| context.get_element(1, 4 * region_index + index));
        return Ok(select_dominant(bounds));
    }
    let plane_index = region.image_index * op.input_dims[1] + coordinates[1];
    let terms = region
        .iter_taps(coordinates[2], coordinates[3])
        .map(|tap| tap.to_contributor(context, plane_index));
    Ok(if op.takes_maximum {
        select_maximum(terms)
    } else {
        select_dominant(terms)
    })
}
