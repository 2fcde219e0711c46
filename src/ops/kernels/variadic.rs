//! Elementwise ops on any number of inputs, which broadcast.

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_maximum, select_minimum};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::{ALL_INPUTS, GradientContext};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::{map_array, zip_arrays};
use crate::ops::primitives::number::Number;
use crate::tensor::{Array, Element, Shape, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Max", OpCategory::Elementwise, prepare_max)
        .with_contributor_rule(trace_max)
        .with_gradient(ALL_INPUTS, differentiate_extremum),
    OpDefinition::new("Min", OpCategory::Elementwise, prepare_min)
        .with_contributor_rule(trace_min)
        .with_gradient(ALL_INPUTS, differentiate_extremum),
    OpDefinition::new("Sum", OpCategory::Elementwise, prepare_sum)
        .with_gradient(ALL_INPUTS, differentiate_sum),
    OpDefinition::new("Mean", OpCategory::Elementwise, prepare_mean)
        .with_gradient(ALL_INPUTS, differentiate_mean),
];

fn infer_output_type(context: &OpContext) -> Result<TensorType> {
    let input_count = context.operands.len();
    let mut shape = Shape::default();
    for index in 0..input_count {
        shape = shape.broadcast_with(&context.get_input_type(index)?.shape)?;
    }
    Ok(TensorType::new(
        context.get_common_dtype(0..input_count)?,
        shape,
    ))
}

/// Combines the inputs from left to right.
fn fold_inputs<T: Element>(
    args: &KernelArgs,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> Result<Array> {
    let mut result = args[0].clone();
    for input in args.inputs.iter().flatten().skip(1) {
        result = zip_arrays(&result, input, combine)?;
    }
    Ok(result)
}

fn prepare_max(context: &OpContext) -> Result<Kernel> {
    Ok(Kernel::new(
        infer_output_type(context)?,
        |args| dispatch_dtype!(args[0].ty.dtype, T => fold_inputs(args, T::max_or_nan)),
    ))
}

fn prepare_min(context: &OpContext) -> Result<Kernel> {
    Ok(Kernel::new(
        infer_output_type(context)?,
        |args| dispatch_dtype!(args[0].ty.dtype, T => fold_inputs(args, T::min_or_nan)),
    ))
}

/// Inputs that tie for the extremum share the gradient equally.
fn differentiate_extremum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.forward.get_input_type(0)?.dtype;
    let extremum = context.get_output();
    let mut masks = Vec::new();
    for input in context.iter_inputs() {
        masks.push(input.apply_binary("Equal", extremum).cast(dtype));
    }
    let tie_count = context.arena.add_op("Sum", &masks, &[]);
    let gradient_per_tie = context.get_output_gradient() / tie_count;
    Ok(masks
        .into_iter()
        .map(|mask| mask * gradient_per_tie)
        .collect())
}

fn prepare_sum(context: &OpContext) -> Result<Kernel> {
    Ok(Kernel::new(
        infer_output_type(context)?,
        |args| dispatch_dtype!(args[0].ty.dtype, T => fold_inputs(args, T::add)),
    ))
}

pub fn differentiate_sum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![context.get_output_gradient(); context.op.inputs.len()])
}

fn prepare_mean(context: &OpContext) -> Result<Kernel> {
    Ok(Kernel::new(
        infer_output_type(context)?,
        |args| dispatch_dtype!(args[0].ty.dtype, T => compute_mean::<T>(args)),
    ))
}

fn compute_mean<T: Number>(args: &KernelArgs) -> Result<Array> {
    let input_count = T::from_i64(args.inputs.len() as i64);
    let sums = fold_inputs(args, T::add)?;
    Ok(map_array(&sums, |sum: T| sum.div(input_count)))
}

fn differentiate_mean<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_count = context.op.inputs.len();
    let gradient = context.get_output_gradient() / input_count as f64;
    Ok(vec![gradient; input_count])
}

fn trace_max(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_maximum(context.iter_broadcast_elements()))
}

fn trace_min(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_minimum(context.iter_broadcast_elements()))
}
