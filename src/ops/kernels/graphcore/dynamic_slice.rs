//! Ops that read or write a window whose start is an input. A window out of bounds is an error.

use crate::base::error::{Result, ensure};
use crate::ir::model::Attribute;
use crate::ops::composite::context::{BodyContext, BuildBody};
use crate::ops::context::require_attribute;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::normalize_axes;
use crate::tensor::{Dtype, Shape, TensorType, compute_row_major_strides};

pub const DEFINITIONS: &[OpDefinition] = &[
    define_composite("DynamicSlice", build_slice),
    define_composite("DynamicUpdate", build_update),
    define_composite("DynamicAdd", build_add),
    define_composite("DynamicZero", build_zero),
];

const START_INPUT: usize = 1;
const SLICE_INPUT: usize = 2;

const fn define_composite(op_type: &'static str, build: BuildBody) -> OpDefinition {
    OpDefinition::composite(op_type, OpCategory::Indexing, build).in_domain(Domain::Graphcore)
}

/// The part of input 0 that the attributes `axes` and `sizes` and the start indices select.
struct Window<'a> {
    axes: Vec<usize>,
    ty: TensorType,
    /// One index for each of `axes`.
    starts: Expr<'a>,
}

impl<'a> Window<'a> {
    fn new(context: &BodyContext<'a>) -> Result<Self> {
        let data_type = context.op.get_input_type(0)?;
        let axes = require_attribute(context.op.get_ints("axes")?, "axes")?;
        let axes = normalize_axes(Some(axes), data_type.shape.rank())?;
        let sizes = require_attribute(context.op.get_ints("sizes")?, "sizes")?;
        let start_count = context.op.get_input_type(START_INPUT)?.shape.len();
        ensure!(
            sizes.len() == axes.len() && start_count == axes.len(),
            "axes has {} values, so sizes and input {START_INPUT} must too, not {} and \
             {start_count}",
            axes.len(),
            sizes.len()
        );
        let mut dims = data_type.shape.to_vec();
        for (&axis, &size) in axes.iter().zip(sizes) {
            ensure!(
                (0..=dims[axis] as i64).contains(&size),
                "a window of size {size} does not fit axis {axis}, of length {}",
                dims[axis]
            );
            dims[axis] = size as usize;
        }
        let starts = context.get_input(START_INPUT).reshape(&[start_count]);
        Ok(Self {
            axes,
            ty: TensorType::new(data_type.dtype, Shape::new(&dims)?),
            starts: starts.cast(Dtype::U32).cast(Dtype::S64),
        })
    }

    /// Returns the window's indices along `axis`, or `None` if it covers the whole axis.
    fn build_indices(&self, context: &BodyContext<'a>, axis: usize) -> Option<Expr<'a>> {
        let index = self.axes.iter().position(|&other| other == axis)?;
        let start = self.starts.slice_axis(0, index..index + 1);
        Some(context.arena.add_range(self.ty.shape[axis]) + start)
    }

    /// Returns the flat index in input 0 of each element of the window, as a vector.
    fn build_offsets(&self, context: &BodyContext<'a>, data_shape: &Shape) -> Expr<'a> {
        let mut offsets = context.arena.add_scalar(Dtype::S64, 0.0);
        for (axis, stride) in (0..).zip(compute_row_major_strides(data_shape)) {
            let stride = context.arena.add_int_list([stride as i64]);
            let mut axis_offsets = context.arena.add_range(data_shape[axis]) * stride;
            if let Some(indices) = self.build_indices(context, axis) {
                // Unlike a product with the stride, Gather checks the bounds.
                axis_offsets = axis_offsets.apply_binary("Gather", indices);
            }
            let mut dims = vec![1; data_shape.rank() - axis];
            dims[0] = self.ty.shape[axis];
            offsets = offsets + axis_offsets.reshape(&dims);
        }
        offsets.reshape(&[self.ty.shape.len()])
    }

    /// The slice has the shape of the window, optionally without a leading 1.
    fn check_slice_shape(&self, context: &BodyContext) -> Result<()> {
        let slice_shape = &context.op.get_input_type(SLICE_INPUT)?.shape;
        if self.ty.shape.strip_prefix(&[1]) == Some(&slice_shape[..]) {
            return Ok(());
        }
        context.op.check_shape(SLICE_INPUT, &self.ty.shape)
    }

    /// Returns input 0, with `slice` combined into the window by a `reduction` of ScatterElements.
    fn scatter_slice(
        &self,
        context: &BodyContext<'a>,
        slice: Expr<'a>,
        reduction: &str,
    ) -> Result<Expr<'a>> {
        let data_shape = &context.op.get_input_type(0)?.shape;
        let data = context.get_input(0).reshape(&[data_shape.len()]);
        let offsets = self.build_offsets(context, data_shape);
        let updates = slice.reshape(&[self.ty.shape.len()]);
        let attributes = [("reduction", Attribute::Text(reduction.into()))];
        let result = data.apply("ScatterElements", &[offsets, updates], &attributes);
        Ok(result.reshape(data_shape))
    }
}

fn build_slice<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let window = Window::new(context)?;
    let mut slice = context.get_input(0);
    for axis in 0..window.ty.shape.rank() {
        if let Some(indices) = window.build_indices(context, axis) {
            let attributes = [("axis", Attribute::Int(axis as i64))];
            slice = slice.apply("Gather", &[indices], &attributes);
        }
    }
    if let Some(like_type) = context.op.get_optional_type(SLICE_INPUT) {
        window.check_slice_shape(context)?;
        slice = slice.reshape(&like_type.shape);
    }
    Ok(vec![slice])
}

fn build_update<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    build_write(context, "none")
}

fn build_add<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    build_write(context, "add")
}

fn build_write<'a>(context: &BodyContext<'a>, reduction: &str) -> Result<Vec<Expr<'a>>> {
    let window = Window::new(context)?;
    window.check_slice_shape(context)?;
    let slice = context.get_input(SLICE_INPUT);
    Ok(vec![window.scatter_slice(context, slice, reduction)?])
}

fn build_zero<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let window = Window::new(context)?;
    let zeros = context.arena.add_zeros(&window.ty);
    Ok(vec![window.scatter_slice(context, zeros, "none")?])
}
