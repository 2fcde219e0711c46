//! Cumulative sums, products and log-sum-exps along an axis.

use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant, select_maximum};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::lines::{LineLayout, map_lines};
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::reduction::collapse_axes;
use crate::ops::shapes::normalize_axis;
use crate::tensor::dispatch_dtype;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("CumSum", OpCategory::Reduction, prepare_cumulative_sum)
        .with_contributor_rule(trace_scan)
        .with_gradient(0..1, differentiate_cumulative_sum),
    OpDefinition::new("CumProd", OpCategory::Reduction, prepare_cumulative_product)
        .with_contributor_rule(trace_scan),
    OpDefinition::new("LogCumSumExp", OpCategory::Reduction, prepare_log_sum_exp)
        .with_contributor_rule(trace_log_sum_exp),
];

fn prepare_cumulative_sum(context: &OpContext) -> Result<Kernel> {
    dispatch_dtype!(context.get_input_type(0)?.dtype, T => prepare_scan(context, T::ZERO, T::add))
}

/// The gradient is the cumulative sum of the output gradient in the opposite direction.
fn differentiate_cumulative_sum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let is_exclusive = context.forward.get_bool_or("exclusive", false)?;
    let is_reversed = context.forward.get_bool_or("reverse", false)?;
    let attributes = [
        ("exclusive", Attribute::Int(i64::from(is_exclusive))),
        ("reverse", Attribute::Int(i64::from(!is_reversed))),
    ];
    let inputs = [context.get_output_gradient(), context.get_input(1)];
    Ok(vec![context.arena.add_op("CumSum", &inputs, &attributes)])
}

fn prepare_cumulative_product(context: &OpContext) -> Result<Kernel> {
    dispatch_dtype!(context.get_input_type(0)?.dtype, T => prepare_scan(context, T::ONE, T::mul))
}

fn prepare_scan<T: Number>(
    context: &OpContext,
    initial: T,
    combine: fn(T, T) -> T,
) -> Result<Kernel> {
    let is_exclusive = context.get_bool_or("exclusive", false)?;
    let is_reversed = context.get_bool_or("reverse", false)?;
    context.get_integer_type(1)?;
    context.check_scalar(1)?;
    Ok(Kernel::new(
        context.get_input_type(0)?.clone(),
        move |args| {
            let shape = &args[0].ty.shape;
            let axis = normalize_axis(args[1].values()[0], shape.rank())?;
            let layout = LineLayout::from_axis(shape, axis);
            let totals = map_lines(
                args[0].values(),
                layout,
                layout.line_length,
                &|line, output| {
                    let mut total = initial;
                    for iteration in 0..line.len() {
                        let index = if is_reversed {
                            line.len() - 1 - iteration
                        } else {
                            iteration
                        };
                        let previous_total = total;
                        total = combine(total, line[index]);
                        output[index] = if is_exclusive { previous_total } else { total };
                    }
                },
            );
            args.create_output(totals)
        },
    ))
}

fn trace_scan(context: &ElementContext) -> Result<Option<Contributor>> {
    let shape = context.get_input_shape(0);
    let axis = normalize_axis(context.get_input(1).values()[0], shape.rank())?;
    let is_exclusive = context.op.get_bool_or("exclusive", false)?;
    let is_reversed = context.op.get_bool_or("reverse", false)?;
    let line = context.iter_enclosing_group(&collapse_axes(shape, [axis]));
    Ok(select_dominant(line.filter(|term| {
        if term.element_index == context.element_index {
            !is_exclusive
        } else {
            (term.element_index > context.element_index) == is_reversed
        }
    })))
}

fn prepare_log_sum_exp(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let dtype = input_type.dtype;
    let layout = LineLayout::from_axis(&input_type.shape, context.get_axis(0)?);
    Ok(Kernel::new(input_type.clone(), move |args| {
        dispatch_float!(dtype, T => {
            let values = args[0].values::<T>();
            args.create_output(map_lines(values, layout, layout.line_length, &scan_log_sum_exp))
        })
    }))
}

fn scan_log_sum_exp<T: Number>(line: &[T], output: &mut [T]) {
    let mut total = f64::NEG_INFINITY;
    for (result, value) in output.iter_mut().zip(line) {
        let value = value.to_f64();
        let maximum = total.max_or_nan(value);
        total = if maximum.is_finite() {
            maximum + (total.min(value) - maximum).exp().ln_1p()
        } else {
            maximum
        };
        *result = T::from_f64(total);
    }
}

fn trace_log_sum_exp(context: &ElementContext) -> Result<Option<Contributor>> {
    let reduced_shape = collapse_axes(context.get_input_shape(0), [context.op.get_axis(0)?]);
    let line = context.iter_enclosing_group(&reduced_shape);
    let prefix = line.filter(|term| term.element_index <= context.element_index);
    Ok(select_maximum(prefix))
}
