//! The dropout ops, their gradient, and the op that provides their seed.

use super::mask::{DropoutMask, check_ratio};
use crate::base::error::{Result, invalid, unsupported};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::contribution::rules::trace_first_input;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::tensor::{Array, Dtype, Shape, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Dropout", OpCategory::Generator, prepare_dropout)
        .with_contributor_rule(trace_dropout)
        .with_gradient(0..1, differentiate_dropout),
    OpDefinition::new("ShapedDropout", OpCategory::Generator, prepare_shaped)
        .with_contributor_rule(trace_dropout)
        .with_gradient(0..1, differentiate_dropout)
        .in_domain(Domain::Graphcore),
    OpDefinition::new("DropoutGrad", OpCategory::Gradient, prepare_dropout)
        .with_contributor_rule(trace_dropout)
        .in_domain(Domain::Internal),
    // The engine adds the value of each replica's seed stream to the kernel's output.
    OpDefinition::new("RandomSeed", OpCategory::Generator, prepare_seed)
        .in_domain(Domain::Internal),
];

const RATIO_INPUT: usize = 1;
const TRAINING_MODE_INPUT: usize = 2;
/// The input that the compiler adds for training: an integer that differs per batch and replica.
pub const SEED_INPUT: usize = 3;
/// The attribute that the compiler adds for training: an integer that differs per op.
pub const SEED_KEY_ATTRIBUTE: &str = "seed_key";
/// From this opset on, Dropout has the inputs `ratio` and `training_mode`.
const MODE_INPUT_OPSET: i64 = 12;
const DEFAULT_RATIO: f32 = 0.5;

fn has_mode_inputs(context: &OpContext) -> bool {
    context.node.domain != Domain::Graphcore.name() && context.opset >= MODE_INPUT_OPSET
}

fn is_zero(array: &Array) -> bool {
    array.to_f64() == [0.0]
}

/// Whether the node is a dropout op that may drop elements if its model is trained.
/// `get_constant` returns the value of an input, if it is known.
pub fn is_random_in_training<'a>(
    context: &OpContext,
    get_constant: impl Fn(usize) -> Option<&'a Array>,
) -> Result<bool> {
    if !matches!(context.node.op_type.as_str(), "Dropout" | "ShapedDropout") {
        return Ok(false);
    }
    if !has_mode_inputs(context) {
        // Only opset 6 has the attribute `is_test`.
        let is_test = context.get_bool_or("is_test", false)?;
        return Ok(!is_test && context.get_float_or("ratio", DEFAULT_RATIO)? != 0.0);
    }
    let is_known_zero = |index| get_constant(index).is_some_and(is_zero);
    let mode_name = context.node.inputs.get(TRAINING_MODE_INPUT);
    Ok(mode_name.is_some_and(|name| !name.is_empty())
        && !is_known_zero(TRAINING_MODE_INPUT)
        && !is_known_zero(RATIO_INPUT))
}

struct Dropout {
    /// Applies unless the op has a `ratio` input.
    ratio: f64,
    /// Applies unless the op has a `training_mode` input.
    is_training: bool,
    /// The attributes that select the mask, together with the seed.
    keys: [i64; 2],
    mask_shape: Shape,
}

impl Dropout {
    fn from_context(context: &OpContext) -> Result<Self> {
        for index in [RATIO_INPUT, TRAINING_MODE_INPUT, SEED_INPUT] {
            context.check_scalar(index)?;
        }
        let has_seed = context.get_optional_type(SEED_INPUT).is_some();
        if has_seed {
            context.get_float_type(0)?;
            context.get_integer_type(SEED_INPUT)?;
        }
        Ok(Self {
            ratio: context.get_float_or("ratio", DEFAULT_RATIO)?,
            is_training: has_seed || context.get_int("is_test")? == Some(0),
            keys: [
                context.get_int(SEED_KEY_ATTRIBUTE)?.unwrap_or(0),
                context.get_int("seed")?.unwrap_or(0),
            ],
            mask_shape: read_mask_shape(context)?,
        })
    }

    /// Returns `None` if nothing is dropped. `get_input` returns the value of an optional input.
    fn create_mask<'a>(
        &self,
        get_input: impl Fn(usize) -> Option<&'a Array>,
    ) -> Result<Option<DropoutMask>> {
        let ratio = get_input(RATIO_INPUT).map_or(self.ratio, |ratio| ratio.to_f64()[0]);
        let mode = get_input(TRAINING_MODE_INPUT);
        if ratio == 0.0 || !mode.map_or(self.is_training, |mode| !is_zero(mode)) {
            return Ok(None);
        }
        let Some(seed) = get_input(SEED_INPUT) else {
            return Err(unsupported!(
                "Dropout in training mode is random, and is computed only with --train, outside \
                 subgraphs"
            ));
        };
        let seeds = [seed.values::<i64>()[0], self.keys[0], self.keys[1]];
        DropoutMask::new(&seeds, ratio).map(Some)
    }

    fn compute_outputs(&self, args: &KernelArgs) -> Result<Vec<Array>> {
        let mask_type = args.output_types.get(1).cloned();
        let mut outputs = Vec::new();
        if let Some(mask) = self.create_mask(|index| args.get(index))? {
            outputs.push(mask.apply_to(&args[0], &self.mask_shape)?);
            outputs.extend(mask_type.map(|ty| mask.to_array(ty)));
        } else {
            outputs.push(args[0].clone());
            outputs.extend(mask_type.map(|ty| Array::from_constant(ty, 1.0)));
        }
        Ok(outputs)
    }
}

/// Returns the attribute `shape`, or else the shape of the input.
fn read_mask_shape(context: &OpContext) -> Result<Shape> {
    let input_shape = &context.get_input_type(0)?.shape;
    let Some(dims) = context.get_ints("shape")? else {
        return Ok(input_shape.clone());
    };
    let create_error = || invalid!("the shape {dims:?} does not broadcast to {input_shape}");
    let mut lengths = Vec::new();
    for &dim in dims {
        lengths.push(usize::try_from(dim).map_err(|_| create_error())?);
    }
    let mask_shape = Shape::new(&lengths)?;
    match input_shape.broadcast_with(&mask_shape) {
        Ok(shape) if shape == *input_shape => Ok(mask_shape),
        _ => Err(create_error()),
    }
}

fn prepare_dropout(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let dropout = Dropout::from_context(context)?;
    // The checks run now if the ratio is known or omitted, and again in each run.
    let ratio = context.get_known_value(RATIO_INPUT);
    if ratio.is_some() || context.get_optional_type(RATIO_INPUT).is_none() {
        if dropout.is_training {
            check_ratio(ratio.map_or(dropout.ratio, |ratio| ratio.to_f64()[0]))?;
        } else {
            dropout.create_mask(|index| context.get_known_value(index))?;
        }
    }
    let mut output_types = vec![input_type.clone()];
    if context.node.outputs.len() > 1 {
        let mask_dtype = if context.opset < 10 {
            input_type.dtype
        } else {
            Dtype::Bool
        };
        output_types.push(TensorType::new(mask_dtype, dropout.mask_shape.clone()));
    }
    Ok(Kernel::with_outputs(output_types, move |args| {
        dropout.compute_outputs(args)
    }))
}

fn prepare_shaped(context: &OpContext) -> Result<Kernel> {
    require_attribute(context.get_ints("shape")?, "shape")?;
    check_ratio(context.get_float_or("ratio", DEFAULT_RATIO)?)?;
    prepare_dropout(context)
}

/// The gradient is masked and scaled as the input was.
fn differentiate_dropout<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let output_gradient = context.get_output_gradient();
    if context.forward.get_optional_type(SEED_INPUT).is_none() {
        return Ok(vec![output_gradient]);
    }
    let mut inputs: Vec<Expr> = context.iter_inputs().collect();
    inputs[0] = output_gradient;
    let gradient = context
        .arena
        .add_internal_op_like(context.op, "DropoutGrad", &inputs);
    Ok(vec![gradient])
}

/// A dropped element is 0, whatever its finite input was.
fn trace_dropout(context: &ElementContext) -> Result<Option<Contributor>> {
    let input = trace_first_input(context)?;
    Ok(input.filter(|input| input.value == 0.0 || context.get_output_value() != 0.0))
}

/// Converts a batch count to S64.
fn prepare_seed(context: &OpContext) -> Result<Kernel> {
    context.get_integer_type(0)?;
    context.check_scalar(0)?;
    Ok(Kernel::new(
        TensorType::new(Dtype::S64, Shape::default()),
        |args| Ok(args[0].with_type(args.get_output_type())),
    ))
}
