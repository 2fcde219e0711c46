//! The Reduce ops and their gradient rules.

use super::axes::{infer_reduced_type, read_reduced_axes};
use super::gradients::ReductionTerms;
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{
    Contributor, select_dominant, select_maximum, select_minimum,
};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::{BuildGradients, GradientContext};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::reduction::{
    collapse_axes, reduce_l1, reduce_l2, reduce_log_sum, reduce_log_sum_exp, reduce_max,
    reduce_mean, reduce_min, reduce_product, reduce_sum, reduce_sum_square,
};
use crate::tensor::{Array, Shape};

pub const DEFINITIONS: &[OpDefinition] = &[
    define_reduction("ReduceSum", prepare_sum, differentiate_sum),
    define_reduction("ReduceMean", prepare_mean, differentiate_mean),
    define_reduction("ReduceMax", prepare_max, differentiate_extremum)
        .with_contributor_rule(trace_maximum),
    define_reduction("ReduceMin", prepare_min, differentiate_extremum)
        .with_contributor_rule(trace_minimum),
    define_reduction("ReduceProd", prepare_product, differentiate_product),
    define_reduction("ReduceL1", prepare_l1, differentiate_l1),
    define_reduction("ReduceL2", prepare_l2, differentiate_l2),
    define_reduction(
        "ReduceSumSquare",
        prepare_sum_square,
        differentiate_sum_square,
    ),
    define_reduction("ReduceLogSum", prepare_log_sum, differentiate_log_sum),
    define_reduction(
        "ReduceLogSumExp",
        prepare_log_sum_exp,
        differentiate_log_sum_exp,
    )
    .with_contributor_rule(trace_maximum),
];

const fn define_reduction(
    op_type: &'static str,
    prepare: fn(&OpContext) -> Result<Kernel>,
    differentiate: BuildGradients,
) -> OpDefinition {
    OpDefinition::new(op_type, OpCategory::Reduction, prepare)
        .with_constant_inputs(&[1])
        .with_contributor_rule(trace_dominant_term)
        .with_gradient(0..1, differentiate)
}

/// `reduce` receives the input, and its shape with length 1 on the reduced axes.
fn prepare_reduction(
    context: &OpContext,
    reduce: fn(&Array, &Shape) -> Result<Array>,
) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let axes = read_reduced_axes(context)?;
    let output_type = infer_reduced_type(context, &axes, input_type.dtype)?;
    let reduced_shape = collapse_axes(&input_type.shape, axes);
    Ok(Kernel::new(output_type, move |args| {
        let output = reduce(&args[0], &reduced_shape)?;
        Ok(output.with_type(args.get_output_type()))
    }))
}

fn prepare_sum(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_sum(input, shape)))
}

fn differentiate_sum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    Ok(vec![terms.output_gradient])
}

fn prepare_mean(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_mean(input, shape)))
}

fn differentiate_mean<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    Ok(vec![terms.build_mean_gradient()])
}

fn prepare_max(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_max(input, shape)))
}

fn prepare_min(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_min(input, shape)))
}

fn differentiate_extremum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    Ok(vec![terms.build_extremum_gradient()])
}

fn prepare_product(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_product(input, shape)))
}

/// Each input's gradient is the product of the others. Zeros are counted, and never divided by.
fn differentiate_product<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    let is_zero = terms.input.apply_binary("Equal", 0.0);
    let zero_mask = is_zero.cast(terms.accumulation_dtype);
    let are_others_nonzero = zero_mask.sum(&terms.axes).apply_binary("Equal", zero_mask);
    let factors = is_zero.select(1.0, terms.input);
    let nonzero_product = factors.reduce("ReduceProd", &terms.axes);
    let gradient = terms.output_gradient * nonzero_product / factors;
    Ok(vec![are_others_nonzero.select(gradient, 0.0)])
}

fn prepare_l1(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_l1(input, shape)))
}

fn differentiate_l1<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    Ok(vec![
        terms.output_gradient * terms.input.apply_unary("Sign"),
    ])
}

fn prepare_l2(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_l2(input, shape)))
}

fn differentiate_l2<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    let is_zero = terms.output.apply_binary("Equal", 0.0);
    let factor = is_zero.select(0.0, terms.output_gradient / terms.output);
    Ok(vec![terms.input * factor])
}

fn prepare_sum_square(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_sum_square(input, shape)))
}

fn differentiate_sum_square<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    let doubled_gradient = terms.output_gradient + terms.output_gradient;
    Ok(vec![terms.input * doubled_gradient])
}

fn prepare_log_sum(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, |input, shape| Ok(reduce_log_sum(input, shape)))
}

fn differentiate_log_sum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    Ok(vec![terms.output_gradient / terms.input.sum(&terms.axes)])
}

fn prepare_log_sum_exp(context: &OpContext) -> Result<Kernel> {
    prepare_reduction(context, reduce_log_sum_exp)
}

fn differentiate_log_sum_exp<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_reduce_op(context)?;
    let softmax = (terms.input - terms.output).apply_unary("Exp");
    Ok(vec![terms.output_gradient * softmax])
}

fn iter_terms(context: &ElementContext) -> Result<impl Iterator<Item = Contributor>> {
    let reduced_shape = collapse_axes(context.get_input_shape(0), read_reduced_axes(&context.op)?);
    Ok(context.iter_group(&reduced_shape, context.element_index))
}

fn trace_dominant_term(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_dominant(iter_terms(context)?))
}

fn trace_maximum(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_maximum(iter_terms(context)?))
}

fn trace_minimum(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_minimum(iter_terms(context)?))
}
