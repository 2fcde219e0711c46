//! Col2Im and MaxUnpool, which write the elements of windows back into an image.

use super::window_attributes::{AUTO_PAD, read_sizes, read_window, read_window_axes};
use crate::base::error::{Result, ensure, invalid};
use crate::ops::composite::context::BodyContext;
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, generate_rows};
use crate::ops::primitives::window::Window;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Shape, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Col2Im", OpCategory::Reduction, prepare_fold)
        .with_constant_inputs(&[1, 2])
        .with_choices(&[AUTO_PAD])
        .with_contributor_rule(trace_fold),
    OpDefinition::composite("MaxUnpool", OpCategory::Indexing, build_max_unpool)
        .with_constant_inputs(&[2])
        .with_choices(&[AUTO_PAD]),
];

/// The window slides over the output. The input has a row per tap, and a column per position.
struct Fold {
    window: Window,
    output_type: TensorType,
}

impl Fold {
    fn from_context(context: &OpContext) -> Result<Self> {
        let TensorType { dtype, shape } = context.get_input_type(0)?;
        let [batch_size, row_count, column_count] = shape[..] else {
            return Err(invalid!("input 0 must have 3 axes, not the shape {shape}"));
        };
        let image_shape = Shape::new(context.get_constant_ints(1)?)?;
        let block_shape = Shape::new(context.get_constant_ints(2)?)?;
        let channel_count = row_count / block_shape.len().max(1);
        let output_dims = [&[batch_size, channel_count], &image_shape[..]].concat();
        let output_type = create_tensor_type(*dtype, &output_dims)?;
        let window = read_window(context, &output_type.shape, &block_shape)?;
        let position_count = Shape::new(&window.get_output_dims())?.len();
        ensure!(
            channel_count * block_shape.len() == row_count && position_count == column_count,
            "an input of shape {shape} does not hold {position_count} blocks of shape \
             {block_shape}"
        );
        Ok(Self {
            window,
            output_type,
        })
    }

    /// Returns the flat input index of the row of one tap of one plane.
    fn find_row_start(&self, plane_index: usize, tap_index: usize) -> usize {
        (plane_index * self.window.count_taps() + tap_index) * self.window.count_outputs()
    }

    fn compute_output<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let runs = self.window.list_runs()?;
        let stride = self.window.get_inner_stride();
        let input = args[0].values::<T>();
        let fill_plane = |plane_index: usize, plane: &mut [T]| {
            plane.fill(T::ZERO);
            for run in &runs {
                let row = &input[self.find_row_start(plane_index, run.tap_index)..];
                run.update_inputs(stride, plane, row, |sum, term| *sum = sum.add(term));
            }
        };
        let element_count = self.output_type.shape.len();
        let plane_length = self.window.count_inputs();
        let values = generate_rows(element_count, plane_length, input.len(), &fill_plane);
        args.create_output(values)
    }
}

fn prepare_fold(context: &OpContext) -> Result<Kernel> {
    let fold = Fold::from_context(context)?;
    let dtype = fold.output_type.dtype;
    Ok(Kernel::new(
        fold.output_type.clone(),
        move |args| dispatch_dtype!(dtype, T => fold.compute_output::<T>(args)),
    ))
}

fn trace_fold(context: &ElementContext) -> Result<Option<Contributor>> {
    let fold = Fold::from_context(&context.op)?;
    let plane_length = fold.window.count_inputs();
    let plane_index = context.element_index / plane_length;
    let mut terms = Vec::new();
    for read in fold.window.iter_reads()? {
        if read.input_offset == context.element_index % plane_length {
            let row_start = fold.find_row_start(plane_index, read.tap_index);
            terms.push(context.get_element(0, row_start + read.output_offset));
        }
    }
    Ok(select_dominant(terms))
}

fn infer_unpooled_shape(context: &OpContext) -> Result<Shape> {
    if context.get_optional_type(2).is_some() {
        return Shape::new(context.get_constant_ints(2)?);
    }
    let input_shape = &context.get_input_type(0)?.shape;
    let kernel_shape = require_attribute(context.get_ints("kernel_shape")?, "kernel_shape")?;
    let kernel_dims = read_sizes(context, "kernel_shape", kernel_shape.len(), 1)?;
    let axes = read_window_axes(context, input_shape, &kernel_dims)?;
    let mut dims = vec![input_shape[0] as i64, input_shape[1] as i64];
    for axis in axes {
        let last_window_start = (axis.input_length as i64 - 1) * axis.stride as i64;
        let padding = axis.padding.before + axis.padding.after;
        dims.push(last_window_start + axis.tap_count as i64 - padding as i64);
    }
    Shape::new(&dims)
}

/// The indices refer to the whole flattened output.
fn build_max_unpool<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let TensorType { dtype, shape } = context.op.get_input_type(0)?;
    context.op.get_integer_type(1)?;
    context.op.check_shape(1, shape)?;
    let output_shape = infer_unpooled_shape(&context.op)?;
    let flat_type = create_tensor_type(*dtype, &[output_shape.len()])?;
    let zeros = context.arena.add_zeros(&flat_type);
    let [values, indices] = [0, 1].map(|index| context.get_input(index).reshape(&[shape.len()]));
    let output = zeros.apply("ScatterElements", &[indices, values], &[]);
    Ok(vec![output.reshape(&output_shape)])
}
