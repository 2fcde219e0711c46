//! The geometry of a pooling op, and the reduction over its windows.

use crate::base::error::Result;
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernels::window_attributes::{read_sizes, read_window};
use crate::ops::primitives::number::{Number, check_table_allocation, generate_chunks};
use crate::ops::primitives::window::Window;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Element, TensorType, simd};

pub struct Pooling {
    pub window: Window,
    pub output_type: TensorType,
    pub input_plane_length: usize,
    pub output_plane_length: usize,
}

impl Pooling {
    pub fn from_context(context: &OpContext) -> Result<Self> {
        let input_type = context.get_input_type(0)?;
        let kernel_shape = require_attribute(context.get_ints("kernel_shape")?, "kernel_shape")?;
        let kernel_dims = read_sizes(context, "kernel_shape", kernel_shape.len(), 1)?;
        let window = read_window(context, &input_type.shape, &kernel_dims)?;
        let output_dims = [&input_type.shape[..2], &window.get_output_dims()].concat();
        Ok(Self {
            output_type: create_tensor_type(input_type.dtype, &output_dims)?,
            input_plane_length: window.count_inputs(),
            output_plane_length: window.count_outputs(),
            window,
        })
    }

    /// Reads a backward op, whose inputs are those that [`add_backward_op`] lists.
    pub fn from_backward_context(context: &OpContext) -> Result<Self> {
        let pooling = Self::from_context(context)?;
        context.get_float_type(1)?;
        for input_index in 1..3 {
            context.get_input_type(input_index)?;
            context.check_shape(input_index, &pooling.output_type.shape)?;
        }
        context.get_common_dtype(0..3)?;
        Ok(pooling)
    }

    pub fn get_input_plane<'a, T: Element>(&self, input: &'a Array, plane_index: usize) -> &'a [T] {
        &input.values()[plane_index * self.input_plane_length..][..self.input_plane_length]
    }

    pub fn get_output_plane<'a, T: Element>(
        &self,
        output: &'a Array,
        plane_index: usize,
    ) -> &'a [T] {
        &output.values()[plane_index * self.output_plane_length..][..self.output_plane_length]
    }

    /// Folds the inputs of each window with `combine`. Padding is skipped.
    ///
    /// The last axis is folded after the others, so that few reads have a stride.
    pub fn reduce_windows<T: Number>(
        &self,
        input: &Array,
        initial: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<Vec<T>> {
        let [outer_window, inner_window] = self.window.separate_last_axis();
        let outer_runs = outer_window.list_runs()?;
        let inner_runs = inner_window.list_runs()?;
        let stride = inner_window.get_inner_stride();
        check_table_allocation::<T>(1, outer_window.count_outputs())?;
        let reduce_planes = |start: usize, chunk: &mut [T]| {
            let mut lines = vec![initial; outer_window.count_outputs()];
            let planes = chunk.chunks_mut(self.output_plane_length);
            for (plane_index, output) in (start / self.output_plane_length..).zip(planes) {
                let plane = self.get_input_plane(input, plane_index);
                let update = |result: &mut T, value: T| *result = combine(*result, value);
                simd!({
                    lines.fill(initial);
                    for run in &outer_runs {
                        run.update_outputs(1, plane, &mut lines, update);
                    }
                    output.fill(initial);
                    for run in &inner_runs {
                        run.update_outputs(stride, &lines, output, update);
                    }
                });
            }
        };
        Ok(generate_chunks(
            self.output_type.shape.len(),
            self.output_plane_length,
            4 * input.ty.shape.len(),
            &reduce_planes,
        ))
    }
}

/// Adds the internal op `op_type`, on the forward input, the output gradient and the output.
pub fn add_backward_op<'a>(context: &GradientContext<'a>, op_type: &str) -> Expr<'a> {
    let inputs = [
        context.get_input(0),
        context.get_output_gradient(),
        context.get_output(),
    ];
    context
        .arena
        .add_internal_op_like(context.op, op_type, &inputs)
}

/// Lists the input elements in the window of the output element.
pub fn list_window_elements(context: &ElementContext) -> Result<Vec<Contributor>> {
    let pooling = Pooling::from_context(&context.op)?;
    let plane_index = context.element_index / pooling.output_plane_length;
    let output_offset = context.element_index % pooling.output_plane_length;
    let plane_start = plane_index * pooling.input_plane_length;
    let mut elements = Vec::new();
    for read in pooling.window.iter_reads()? {
        if read.output_offset == output_offset {
            elements.push(context.get_element(0, plane_start + read.input_offset));
        }
    }
    Ok(elements)
}
