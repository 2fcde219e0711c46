//! PopART's loss ops: IdentityLoss, L1 and Nll (negative log-likelihood).

use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{Choice, OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant, select_minimum};
use crate::ops::contribution::rules::trace_first_input;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::map_as_f64;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Dtype, Element, Shape, TensorType};

const REDUCTION: Choice = Choice::new("reduction", &["Mean", "Sum", "None"]);

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("IdentityLoss", OpCategory::Loss, prepare_identity_loss)
        .with_contributor_rule(trace_elementwise_loss)
        .in_domain(Domain::Graphcore)
        .with_choices(&[REDUCTION])
        .with_gradient(0..1, differentiate_identity_loss),
    OpDefinition::new("L1", OpCategory::Loss, prepare_l1)
        .with_contributor_rule(trace_elementwise_loss)
        .in_domain(Domain::Graphcore)
        .with_choices(&[REDUCTION])
        .with_gradient(0..1, differentiate_l1),
    OpDefinition::new("Nll", OpCategory::Loss, prepare_nll)
        .with_contributor_rule(trace_nll)
        .in_domain(Domain::Graphcore)
        .with_choices(&[REDUCTION])
        .with_gradient(0..1, differentiate_nll),
    OpDefinition::new("NllGrad", OpCategory::Gradient, prepare_nll_grad)
        .with_contributor_rule(trace_nll_grad)
        .in_domain(Domain::Internal)
        .with_choices(&[REDUCTION]),
];

/// Nll clamps a probability to at least this value before it takes the logarithm.
const MIN_LOSS_PROBABILITY: f64 = 1e-7;
/// NllGrad clamps a probability to at least this value before it divides by it.
const MIN_GRADIENT_PROBABILITY: f64 = 1e-10;
/// In F16 both use this value instead, which is about the least normal number.
const MIN_F16_PROBABILITY: f64 = 6.104e-5;

/// The value of the attribute `reduction`: how the terms of a loss are combined.
#[derive(Clone, Copy, PartialEq)]
enum LossReduction {
    Mean,
    Sum,
    None,
}

impl LossReduction {
    fn from_context(context: &OpContext) -> Result<Self> {
        Ok(match context.get_choice(REDUCTION.attribute)? {
            "Mean" => Self::Mean,
            "Sum" => Self::Sum,
            _ => Self::None,
        })
    }

    fn get_divisor(self, term_count: usize) -> f64 {
        if self == Self::Mean {
            term_count.max(1) as f64
        } else {
            1.0
        }
    }

    /// Returns the index of the output to which a term contributes.
    fn get_output_index(self, term_index: usize) -> usize {
        if self == Self::None { term_index } else { 0 }
    }

    fn infer_loss_type(self, context: &OpContext, term_shape: &Shape) -> Result<TensorType> {
        let dtype = context.get_float_type(0)?.dtype;
        create_tensor_type(dtype, if self == Self::None { term_shape } else { &[] })
    }
}

fn prepare_identity_loss(context: &OpContext) -> Result<Kernel> {
    prepare_elementwise_loss(context, |x| x)
}

fn differentiate_identity_loss<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![build_term_gradient(context, 1.0)?])
}

fn prepare_l1(context: &OpContext) -> Result<Kernel> {
    let lambda = read_lambda(context)?;
    ensure!(
        context.get_input_type(0)?.shape.rank() > 0,
        "the input must have at least one axis"
    );
    prepare_elementwise_loss(context, move |x| lambda * x.abs())
}

fn differentiate_l1<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = get_accumulation_dtype(context.forward.get_input_type(0)?.dtype);
    let signs = context.get_input(0).apply_unary("Sign").cast(dtype);
    Ok(vec![
        signs * build_term_gradient(context, read_lambda(&context.forward)?)?,
    ])
}

fn read_lambda(context: &OpContext) -> Result<f64> {
    require_attribute(context.get_float("lambda")?, "lambda")
}

/// Prepares a loss that has one term per input element.
fn prepare_elementwise_loss(
    context: &OpContext,
    compute_term: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Kernel> {
    let reduction = LossReduction::from_context(context)?;
    let loss_type = reduction.infer_loss_type(context, &context.get_input_type(0)?.shape)?;
    Ok(Kernel::new(loss_type, move |args| {
        let input = &args[0];
        if reduction == LossReduction::None {
            return Ok(map_as_f64(input, &compute_term));
        }
        let sum: f64 = input.to_f64().into_iter().map(&compute_term).sum();
        let loss = sum / reduction.get_divisor(input.ty.shape.len());
        dispatch_float!(input.ty.dtype, T => args.create_output(vec![T::from_f64(loss)]))
    }))
}

/// Returns `factor` times the gradient of each term of an elementwise loss.
fn build_term_gradient<'a>(context: &GradientContext<'a>, factor: f64) -> Result<Expr<'a>> {
    let input_type = context.forward.get_input_type(0)?;
    let divisor =
        LossReduction::from_context(&context.forward)?.get_divisor(input_type.shape.len());
    let dtype = get_accumulation_dtype(input_type.dtype);
    Ok(context.get_output_gradient().cast(dtype) * (factor / divisor))
}

/// The inputs are probabilities of shape `[..., class_count]`, and labels of shape `[...]`.
struct NllLoss {
    class_count: usize,
    ignored_label: Option<i64>,
    has_log_probabilities: bool,
    reduction: LossReduction,
    loss_type: TensorType,
}

impl NllLoss {
    fn from_context(context: &OpContext) -> Result<Self> {
        let Some((&class_count, label_dims)) = context.get_float_type(0)?.shape.split_last() else {
            return Err(invalid!("the input must have a class axis"));
        };
        let label_type = context.get_integer_type(1)?;
        context.check_shape(1, label_dims)?;
        let reduction = LossReduction::from_context(context)?;
        Ok(Self {
            class_count,
            ignored_label: context.get_int("ignoreIndex")?,
            has_log_probabilities: context.get_bool_or("inputIsLogProbability", false)?,
            reduction,
            loss_type: reduction.infer_loss_type(context, &label_type.shape)?,
        })
    }

    /// Returns the index in the probabilities of each label that is not ignored.
    fn find_target_indices(&self, labels: &Array) -> Result<Vec<usize>> {
        let class_count = self.class_count;
        let mut indices = Vec::new();
        for (row, &label) in labels.values::<i64>().iter().enumerate() {
            if Some(label) == self.ignored_label {
                continue;
            }
            ensure!(
                (0..class_count as i64).contains(&label),
                "the label {label} is not one of {class_count} classes"
            );
            indices.push(row * class_count + label as usize);
        }
        Ok(indices)
    }

    fn clamp_probability(&self, probability: f64, min_probability: f64) -> f64 {
        match self.loss_type.dtype {
            Dtype::F16 => probability.max_or_nan(MIN_F16_PROBABILITY),
            _ => probability.max_or_nan(min_probability),
        }
    }

    fn compute_loss<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let inputs = args[0].values::<T>();
        let target_indices = self.find_target_indices(&args[1])?;
        let mut sums = vec![0.0; self.loss_type.shape.len()];
        for &index in &target_indices {
            let value = inputs[index].to_f64();
            let log_probability = if self.has_log_probabilities {
                value
            } else {
                self.clamp_probability(value, MIN_LOSS_PROBABILITY).ln()
            };
            sums[self.reduction.get_output_index(index / self.class_count)] -= log_probability;
        }
        let divisor = self.reduction.get_divisor(target_indices.len());
        args.create_output(sums.iter().map(|sum| T::from_f64(sum / divisor)).collect())
    }

    fn compute_input_gradient<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let inputs = args[0].values::<T>();
        let target_indices = self.find_target_indices(&args[1])?;
        let loss_gradients = args[2].to_f64();
        let divisor = self.reduction.get_divisor(target_indices.len());
        let mut input_gradient = vec![T::ZERO; inputs.len()];
        for index in target_indices {
            let loss_index = self.reduction.get_output_index(index / self.class_count);
            let mut gradient = -(loss_gradients[loss_index] / divisor);
            if !self.has_log_probabilities {
                let probability = inputs[index].to_f64();
                gradient /= self.clamp_probability(probability, MIN_GRADIENT_PROBABILITY);
            }
            input_gradient[index] = T::from_f64(gradient);
        }
        args.create_output(input_gradient)
    }
}

fn prepare_nll(context: &OpContext) -> Result<Kernel> {
    let nll = NllLoss::from_context(context)?;
    let dtype = nll.loss_type.dtype;
    Ok(Kernel::new(
        nll.loss_type.clone(),
        move |args| dispatch_float!(dtype, T => nll.compute_loss::<T>(args)),
    ))
}

fn differentiate_nll<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let inputs = [
        context.get_input(0),
        context.get_input(1),
        context.get_output_gradient(),
    ];
    Ok(vec![
        context
            .arena
            .add_internal_op_like(context.op, "NllGrad", &inputs),
    ])
}

/// The inputs are those of an Nll, followed by the gradient of its output.
fn prepare_nll_grad(context: &OpContext) -> Result<Kernel> {
    let nll = NllLoss::from_context(context)?;
    let dtype = nll.loss_type.dtype;
    context.get_input_type(2)?;
    context.check_shape(2, &nll.loss_type.shape)?;
    Ok(Kernel::new(
        context.get_input_type(0)?.clone(),
        move |args| dispatch_float!(dtype, T => nll.compute_input_gradient::<T>(args)),
    ))
}

fn trace_elementwise_loss(context: &ElementContext) -> Result<Option<Contributor>> {
    if LossReduction::from_context(&context.op)? == LossReduction::None {
        return trace_first_input(context);
    }
    let indices = 0..context.get_input_shape(0).len();
    Ok(select_dominant(
        indices.map(|index| context.get_element(0, index)),
    ))
}

/// The largest term belongs to the least probable label.
fn trace_nll(context: &ElementContext) -> Result<Option<Contributor>> {
    let nll = NllLoss::from_context(&context.op)?;
    let mut targets = Vec::new();
    for index in nll.find_target_indices(context.get_input(1))? {
        if nll.reduction.get_output_index(index / nll.class_count) == context.element_index {
            targets.push(context.get_element(0, index));
        }
    }
    let non_finite = targets.iter().find(|target| !target.value.is_finite());
    Ok(non_finite.copied().or(select_minimum(targets)))
}

/// An element that is not its row's target is 0 because of the label.
fn trace_nll_grad(context: &ElementContext) -> Result<Option<Contributor>> {
    let nll = NllLoss::from_context(&context.op)?;
    let row = context.element_index / nll.class_count;
    let target_indices = nll.find_target_indices(context.get_input(1))?;
    if !target_indices.contains(&context.element_index) {
        return Ok(Some(context.get_element(1, row)));
    }
    let loss_gradient = context.get_element(2, nll.reduction.get_output_index(row));
    if nll.has_log_probabilities {
        return Ok(Some(loss_gradient));
    }
    let probability = context.get_element(0, context.element_index);
    let reciprocal = probability.with_term(probability.value.recip());
    Ok(Some(reciprocal.multiply_by(loss_gradient)))
}
