//! DeformConv, as a GridSample of every tap followed by a matrix product.

use crate::base::error::{Result, ensure};
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernels::window_attributes::{AUTO_PAD, read_window};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::ops::primitives::window::Window;
use crate::tensor::{Dtype, Shape};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::composite("DeformConv", OpCategory::Product, build_deform_conv)
            .with_choices(&[AUTO_PAD]),
    ];

const WEIGHTS: usize = 1;
const OFFSETS: usize = 2;
const BIAS: usize = 3;
const MASK: usize = 4;

struct Geometry {
    window: Window,
    batch_size: usize,
    channel_count: usize,
    filter_count: usize,
    group_count: usize,
    offset_group_count: usize,
}

impl Geometry {
    fn from_context(context: &BodyContext) -> Result<Self> {
        let op = &context.op;
        let input_shape = &op.get_float_type(0)?.shape;
        let weight_shape = &op.get_input_type(WEIGHTS)?.shape;
        op.get_input_type(OFFSETS)?;
        let window = read_window(op, input_shape, weight_shape.get(2..).unwrap_or_default())?;
        let geometry = Self {
            window,
            batch_size: input_shape[0],
            channel_count: input_shape[1],
            filter_count: weight_shape[0],
            group_count: op.get_positive_int("group", Some(1))?,
            offset_group_count: op.get_positive_int("offset_group", Some(1))?,
        };
        ensure!(
            weight_shape[1].checked_mul(geometry.group_count) == Some(geometry.channel_count)
                && geometry.filter_count.is_multiple_of(geometry.group_count),
            "weights of shape {weight_shape} do not fit an input of shape {input_shape} in {} \
             groups",
            geometry.group_count
        );
        ensure!(
            geometry.channel_count > 0
                && input_shape[1].is_multiple_of(geometry.offset_group_count),
            "{} channels do not divide into {} offset groups",
            geometry.channel_count,
            geometry.offset_group_count
        );
        let tap_count = geometry.window.count_taps();
        let mask_count = tap_count.saturating_mul(geometry.offset_group_count);
        let offset_count = mask_count.saturating_mul(geometry.window.axes.len());
        op.check_shape(OFFSETS, &geometry.get_output_dims(offset_count))?;
        op.check_shape(MASK, &geometry.get_output_dims(mask_count))?;
        op.check_shape(BIAS, &[geometry.filter_count])?;
        // This rejects a count of sampled values that overflows.
        let output_count = geometry.window.count_outputs();
        Shape::new(&[input_shape[0], input_shape[1], tap_count, output_count])?;
        Ok(geometry)
    }

    fn get_output_dims(&self, channel_count: usize) -> Vec<usize> {
        let leading_dims = vec![self.batch_size, channel_count];
        [leading_dims, self.window.get_output_dims()].concat()
    }

    /// Each offset group of each image is sampled as an image of its own.
    fn count_grids(&self) -> usize {
        self.batch_size * self.offset_group_count
    }
}

/// Returns a point for each tap and output. F64 keeps the precision of the offsets.
fn build_grid<'a>(context: &BodyContext<'a>, geometry: &Geometry) -> Expr<'a> {
    let window = &geometry.window;
    let rank = window.axes.len();
    let grid_count = geometry.count_grids();
    let tap_count = window.count_taps();
    let output_count = window.count_outputs();
    let offsets = context.get_input(OFFSETS).cast(Dtype::F64);
    let offsets = offsets.reshape(&[grid_count, tap_count, rank, output_count]);
    let kernel_dims = window.map_axes(|axis| axis.tap_count);
    let position_dims = [vec![grid_count], kernel_dims, window.get_output_dims()].concat();
    let point_dims = [vec![grid_count, tap_count * output_count], vec![1; rank]].concat();
    let create_steps = |position_axis: usize, step: usize| {
        let mut dims = vec![1; position_dims.len()];
        dims[position_axis] = position_dims[position_axis];
        let indices = context.arena.add_range(dims[position_axis]);
        (indices.cast(Dtype::F64) * step as f64).reshape(&dims)
    };

    let mut coordinates = Vec::new();
    for (index, axis) in window.axes.iter().enumerate().rev() {
        let tap_positions = create_steps(1 + index, axis.dilation) - axis.padding.before as f64;
        let window_positions = create_steps(1 + rank + index, axis.stride);
        let axis_offsets = offsets.slice_axis(2, index..index + 1);
        let positions = tap_positions + window_positions + axis_offsets.reshape(&position_dims);
        let normalized = (positions * 2.0 + 1.0) / axis.input_length as f64 - 1.0;
        coordinates.push(normalized.reshape(&point_dims));
    }
    let grid = coordinates[0].concatenate(&coordinates[1..], rank + 1);
    grid.with_name("grid")
}

fn build_deform_conv<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_common_dtype(0..=MASK)?;
    let sum_dtype = get_accumulation_dtype(dtype);
    let get_input = |index| context.get_input(index).cast(sum_dtype);
    let geometry = Geometry::from_context(context)?;
    let Geometry {
        batch_size,
        channel_count,
        filter_count,
        group_count,
        ..
    } = geometry;
    let window = &geometry.window;
    let grid_count = geometry.count_grids();
    let tap_count = window.count_taps();
    let output_count = window.count_outputs();

    let grid_channel_count = channel_count / geometry.offset_group_count;
    let image_dims = [
        vec![grid_count, grid_channel_count],
        window.get_input_dims(),
    ]
    .concat();
    let images = get_input(0).reshape(&image_dims);
    let samples = images.apply_binary("GridSample", build_grid(context, &geometry));
    let point_count = tap_count * output_count;
    let mut samples = samples.reshape(&[grid_count, grid_channel_count, point_count]);
    if context.get_optional_input(MASK).is_some() {
        samples = samples * get_input(MASK).reshape(&[grid_count, 1, point_count]);
    }

    let depth = channel_count / group_count * tap_count;
    let filters = get_input(WEIGHTS).reshape(&[group_count, filter_count / group_count, depth]);
    let patches = samples.reshape(&[batch_size, group_count, depth, output_count]);
    let product = filters.apply_binary("MatMul", patches);
    let mut output = product.reshape(&[batch_size, filter_count, output_count]);
    if context.get_optional_input(BIAS).is_some() {
        output = output + get_input(BIAS).reshape(&[filter_count, 1]);
    }
    let output_dims = geometry.get_output_dims(filter_count);
    Ok(vec![output.reshape(&output_dims).cast(dtype)])
}
