//! Ops that find the largest or smallest values along an axis: ArgMax, ArgMin and TopK.

use std::cmp::Ordering;

use super::axes::infer_reduced_type;
use crate::base::error::{Result, ensure};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::contribution::rules::{list_inputs, run_kernel};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::lines::{
    Extremum, LineLayout, TieBreak, find_extremum_index, map_lines,
};
use crate::ops::primitives::number::Number;
use crate::ops::primitives::reduction::collapse_axes;
use crate::ops::shapes::{create_tensor_type, resize_axis};
use crate::tensor::{Array, Dtype, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("ArgMax", OpCategory::Reduction, prepare_arg_max)
        .with_contributor_rule(trace_arg_extremum),
    OpDefinition::new("ArgMin", OpCategory::Reduction, prepare_arg_min)
        .with_contributor_rule(trace_arg_extremum),
    OpDefinition::new("TopK", OpCategory::Reduction, prepare_top_k)
        .with_contributor_rule(trace_top_k)
        .with_constant_inputs(&[1]),
];

fn prepare_arg_max(context: &OpContext) -> Result<Kernel> {
    prepare_arg_extremum(context, Extremum::Maximum)
}

fn prepare_arg_min(context: &OpContext) -> Result<Kernel> {
    prepare_arg_extremum(context, Extremum::Minimum)
}

fn prepare_arg_extremum(context: &OpContext, extremum: Extremum) -> Result<Kernel> {
    let axis = context.get_axis(0)?;
    let tie_break = if context.get_bool_or("select_last_index", false)? {
        TieBreak::Last
    } else {
        TieBreak::First
    };
    let layout = LineLayout::from_axis(&context.get_input_type(0)?.shape, axis);
    ensure!(layout.line_length > 0, "axis {axis} is empty");
    let output_type = infer_reduced_type(context, &[axis], Dtype::S64)?;
    Ok(Kernel::new(output_type, move |args| {
        let indices = dispatch_dtype!(args[0].ty.dtype, T => {
            find_extremum_indices::<T>(&args[0], layout, extremum, tie_break)
        });
        args.create_output(indices)
    }))
}

fn find_extremum_indices<T: Number>(
    input: &Array,
    layout: LineLayout,
    extremum: Extremum,
    tie_break: TieBreak,
) -> Vec<i64> {
    map_lines(input.values::<T>(), layout, 1, &|line, output| {
        output[0] = find_extremum_index(line, extremum, tie_break) as i64;
    })
}

struct TopK {
    layout: LineLayout,
    selected_count: usize,
    extremum: Extremum,
}

fn prepare_top_k(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let axis = context.get_axis(-1)?;
    let extremum = if context.get_bool_or("largest", true)? {
        Extremum::Maximum
    } else {
        Extremum::Minimum
    };
    let requested_count = if context.opset < 10 {
        require_attribute(context.get_int("k")?, "k")?
    } else {
        context.get_constant_scalar(1)? as i64
    };
    let axis_length = input_type.shape[axis];
    ensure!(
        (0..=axis_length as i64).contains(&requested_count),
        "k must be from 0 to the axis length {axis_length}, not {requested_count}"
    );
    let top_k = TopK {
        layout: LineLayout::from_axis(&input_type.shape, axis),
        selected_count: requested_count as usize,
        extremum,
    };
    let value_type = resize_axis(input_type, axis, top_k.selected_count)?;
    let index_type = create_tensor_type(Dtype::S64, &value_type.shape)?;
    Ok(Kernel::with_outputs(
        vec![value_type, index_type],
        move |args| dispatch_dtype!(args[0].ty.dtype, T => top_k.compute_outputs::<T>(args)),
    ))
}

impl TopK {
    fn compute_outputs<T: Number>(&self, args: &KernelArgs) -> Result<Vec<Array>> {
        let values = args[0].values::<T>();
        let indices = map_lines(values, self.layout, self.selected_count, &|line, output| {
            self.select_indices(line, output);
        });
        let LineLayout {
            line_length,
            inner_count,
            ..
        } = self.layout;
        let mut selected_values = Vec::with_capacity(indices.len());
        for (output_index, &axis_index) in indices.iter().enumerate() {
            let outer_index = output_index / (self.selected_count * inner_count);
            let inner_index = output_index % inner_count;
            let row_index = outer_index * line_length + axis_index as usize;
            selected_values.push(values[row_index * inner_count + inner_index]);
        }
        Ok(vec![
            args.create_output(selected_values)?,
            Array::new(args.output_types[1].clone(), indices),
        ])
    }

    /// Writes the indices of the most extreme values of `line`. Equal values keep their order.
    fn select_indices<T: Number>(&self, line: &[T], output: &mut [i64]) {
        let compare_indices = |&left: &usize, &right: &usize| {
            let value_order = match self.extremum {
                Extremum::Maximum => compare_values(line[right], line[left]),
                Extremum::Minimum => compare_values(line[left], line[right]),
            };
            value_order.then(left.cmp(&right))
        };
        let mut indices: Vec<usize> = (0..line.len()).collect();
        let (preceding, _, _) =
            indices.select_nth_unstable_by(self.selected_count - 1, compare_indices);
        preceding.sort_unstable_by(compare_indices);
        for (element, index) in output.iter_mut().zip(indices) {
            *element = index as i64;
        }
    }
}

/// A total order in which NaN is the largest value.
fn compare_values<T: Number>(left: T, right: T) -> Ordering {
    left.partial_cmp(&right)
        .unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

fn trace_arg_extremum(context: &ElementContext) -> Result<Option<Contributor>> {
    let reduced_shape = collapse_axes(context.get_input_shape(0), [context.op.get_axis(0)?]);
    let mut line = context.iter_group(&reduced_shape, context.element_index);
    Ok(line.nth(context.get_output_value() as usize))
}

fn trace_top_k(context: &ElementContext) -> Result<Option<Contributor>> {
    let outputs = run_kernel(context, &list_inputs(context))?;
    let position = outputs[1].values::<i64>()[context.element_index];
    let reduced_shape = collapse_axes(context.get_input_shape(0), [context.op.get_axis(-1)?]);
    let mut line = context.iter_enclosing_group(&reduced_shape);
    Ok(line.nth(position as usize))
}
