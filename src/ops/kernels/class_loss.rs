//! NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

use crate::base::error::{Result, invalid};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::Choice;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::Dtype;

const REDUCTION: Choice = Choice::new("reduction", &["mean", "sum", "none"]);
const CLASS_AXIS: (&str, Attribute) = ("axis", Attribute::Int(1));

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::composite("NegativeLogLikelihoodLoss", OpCategory::Loss, build_nll)
        .with_choices(&[REDUCTION]),
    OpDefinition::composite(
        "SoftmaxCrossEntropyLoss",
        OpCategory::Loss,
        build_cross_entropy,
    )
    .with_choices(&[REDUCTION]),
];

fn build_nll<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![build_loss(context, context.get_input(0))?])
}

fn build_cross_entropy<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let scores = context.get_input(0);
    let log_probabilities = scores.apply("LogSoftmax", &[], &[CLASS_AXIS]);
    let loss = build_loss(context, log_probabilities)?;
    Ok(vec![loss, log_probabilities])
}

/// `log_probabilities` are `[N, C, ...]`, the labels `[N, ...]` and the optional weights `[C]`.
fn build_loss<'a>(context: &BodyContext<'a>, log_probabilities: Expr<'a>) -> Result<Expr<'a>> {
    let input_type = context.op.get_float_type(0)?;
    let [batch_size, class_count, ref spatial_dims @ ..] = input_type.shape[..] else {
        return Err(invalid!("input 0 must have a batch axis and a class axis"));
    };
    let label_dims = [&[batch_size], spatial_dims].concat();
    let label_count = context.op.get_integer_type(1)?.shape.len();
    context.op.check_shape(1, &label_dims)?;
    context.op.check_shape(2, &[class_count])?;
    let sum_dtype = get_accumulation_dtype(input_type.dtype);

    let mut labels = context.get_input(1).cast(Dtype::S64);
    let mut is_ignored = None;
    if let Some(ignore_index) = context.op.get_int("ignore_index")? {
        let ignored_label = context.arena.add_int_list([ignore_index]);
        let condition = labels.apply_binary("Equal", ignored_label);
        labels = condition.select(0.0, labels);
        is_ignored = Some(condition.with_name("is_ignored"));
    }
    let zero_ignored = |values: Expr<'a>| match is_ignored {
        Some(condition) => condition.select(0.0, values),
        None => values,
    };

    let indices = labels.reshape(&[&[batch_size, 1], spatial_dims].concat());
    let selected = log_probabilities.apply("GatherElements", &[indices], &[CLASS_AXIS]);
    let mut terms = zero_ignored(-selected.reshape(&label_dims).cast(sum_dtype));
    let mut label_weights = None;
    if let Some(class_weights) = context.get_optional_input(2) {
        let weights = zero_ignored(class_weights.apply_binary("Gather", labels).cast(sum_dtype));
        terms = terms * weights;
        label_weights = Some(weights);
    }

    let all_axes = Vec::from_iter(0..label_dims.len());
    let total_weight = match (label_weights, is_ignored) {
        (Some(weights), _) => weights.sum(&all_axes),
        (None, Some(condition)) => condition.apply_unary("Not").cast(sum_dtype).sum(&all_axes),
        (None, None) => context.arena.add_scalar(sum_dtype, label_count as f64),
    };
    let loss = match context.op.get_choice(REDUCTION.attribute)? {
        "mean" => (terms.sum(&all_axes) / total_weight).reshape(&[]),
        "sum" => terms.sum(&all_axes).reshape(&[]),
        _ => terms,
    };
    Ok(loss.cast(input_type.dtype))
}
