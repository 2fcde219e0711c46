//! Softmax, LogSoftmax and Hardmax.

use std::convert::identity;
use std::ops::Range;

use rten_simd::SimdOp;

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant, select_maximum};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::activation::apply_exp;
use crate::ops::primitives::lines::{
    Extremum, LineLayout, TieBreak, find_extremum_index, map_lines,
};
use crate::ops::primitives::number::{Number, dispatch_float, fold_lanes};
use crate::ops::primitives::reduction::collapse_axes;
use crate::ops::primitives::scratch::CACHE_LINE_LENGTH;
use crate::ops::primitives::vector_math::Softmax;
use crate::tensor::simd;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Softmax", OpCategory::Normalization, prepare_softmax)
        .with_contributor_rule(trace_softmax)
        .with_gradient(0..1, differentiate_softmax),
    OpDefinition::new("LogSoftmax", OpCategory::Normalization, prepare_log_softmax)
        .with_contributor_rule(trace_softmax)
        .with_gradient(0..1, differentiate_log_softmax),
    OpDefinition::new("Hardmax", OpCategory::Normalization, prepare_hardmax)
        .with_contributor_rule(trace_softmax),
];

/// Returns the axes over which a softmax sums to 1. Before opset 13, all axes from `axis` on.
fn read_class_axes(context: &OpContext) -> Result<Range<usize>> {
    if context.opset < 13 {
        return Ok(context.get_axis(1)?..context.get_input_type(0)?.shape.rank());
    }
    let axis = context.get_axis(-1)?;
    Ok(axis..axis + 1)
}

/// Prepares a kernel that applies `compute_line` to each line along the class axes.
fn prepare_over_classes<T: Number>(
    context: &OpContext,
    compute_line: fn(&[T], &mut [T]),
) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let layout = LineLayout::from_axes(&input_type.shape, read_class_axes(context)?);
    Ok(Kernel::new(input_type.clone(), move |args| {
        args.create_output(map_lines(
            args[0].values(),
            layout,
            layout.line_length,
            &compute_line,
        ))
    }))
}

/// Writes `exp(x - maximum)` for each `x` in `line`, and returns the maximum.
fn write_shifted_exponentials<T: Number>(line: &[T], output: &mut [T]) -> T {
    let maximum = simd!({
        // The maximum may ignore a NaN, because the NaN propagates through the sum anyway.
        let maximum = fold_lanes(line, T::LOWEST, identity, |a, b| if a > b { a } else { b });
        for (element, value) in output.iter_mut().zip(line) {
            *element = value.sub(maximum);
        }
        maximum
    });
    apply_exp(output);
    maximum
}

fn prepare_softmax(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_input_type(0)?.dtype;
    dispatch_float!(dtype, T => prepare_over_classes(context, compute_softmax::<T>))
}

fn compute_softmax<T: Number>(line: &[T], output: &mut [T]) {
    if let Some(line) = T::as_f32(line)
        && let Some(output) = T::as_f32_mut(output)
        && line.len() >= CACHE_LINE_LENGTH
    {
        Softmax { line, output }.dispatch();
        return;
    }
    write_shifted_exponentials(line, output);
    simd!({
        let factor = T::ONE.div(fold_lanes(output, T::ZERO, identity, T::add));
        for element in output.iter_mut() {
            *element = element.mul(factor);
        }
    });
}

fn differentiate_softmax<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let axes: Vec<usize> = read_class_axes(&context.forward)?.collect();
    let probabilities = context.get_output();
    let output_gradient = context.get_output_gradient();
    let weighted_mean = (output_gradient * probabilities).sum(&axes);
    Ok(vec![probabilities * (output_gradient - weighted_mean)])
}

fn prepare_log_softmax(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_input_type(0)?.dtype;
    dispatch_float!(dtype, T => prepare_over_classes(context, compute_log_softmax::<T>))
}

fn compute_log_softmax<T: Number>(line: &[T], output: &mut [T]) {
    let maximum = write_shifted_exponentials(line, output);
    simd!({
        let sum = fold_lanes(output, T::ZERO, identity, T::add);
        let mut log_sum = sum.to_f64().ln();
        // The maximum's term of 1 absorbs small terms, so those are summed without it.
        if sum.to_f64() < 2.0
            && let Some(index) = line.iter().position(|&value| value == maximum)
        {
            output[index] = T::ZERO;
            log_sum = fold_lanes(output, T::ZERO, identity, T::add)
                .to_f64()
                .ln_1p();
        }
        let log_sum = T::from_f64(log_sum);
        for (element, value) in output.iter_mut().zip(line) {
            *element = value.sub(maximum).sub(log_sum);
        }
    });
}

fn differentiate_log_softmax<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let axes: Vec<usize> = read_class_axes(&context.forward)?.collect();
    let probabilities = context.get_output().apply_unary("Exp");
    let output_gradient = context.get_output_gradient();
    Ok(vec![
        output_gradient - probabilities * output_gradient.sum(&axes),
    ])
}

fn prepare_hardmax(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_input_type(0)?.dtype;
    dispatch_float!(dtype, T => prepare_over_classes(context, compute_hardmax::<T>))
}

fn compute_hardmax<T: Number>(line: &[T], output: &mut [T]) {
    output.fill(T::ZERO);
    output[find_extremum_index(line, Extremum::Maximum, TieBreak::First)] = T::ONE;
}

/// An element is determined by its own logit and the largest one. A masked logit elsewhere in the
/// line contributes nothing, although it is infinite.
fn trace_softmax(context: &ElementContext) -> Result<Option<Contributor>> {
    let reduced_shape = collapse_axes(context.get_input_shape(0), read_class_axes(&context.op)?);
    let own_logit = context.get_element(0, context.element_index);
    let maximum = select_maximum(context.iter_enclosing_group(&reduced_shape));
    let is_masked = own_logit.value == f64::NEG_INFINITY;
    if is_masked && context.get_output_value().is_nan() {
        return Ok(maximum);
    }
    Ok(select_dominant([own_logit].into_iter().chain(maximum)))
}
