//! The forms of ops that opsets 7 and 9 removed, as graphs of the current ops.

use super::norm::channel::uses_batch_statistics;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::ir::model::{Attribute, Node};
use crate::ops::composite::context::BodyContext;
use crate::ops::context::{Choice, OpContext, require_attribute};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::normalize_axis;
use crate::tensor::{Array, Shape};

const AXIS_BROADCAST_OPS: &[&str] = &[
    "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor",
];

static AXIS_BROADCAST: OpDefinition =
    OpDefinition::composite("Broadcast", OpCategory::Elementwise, build_axis_broadcast);
static PRELU: OpDefinition = OpDefinition::composite("PRelu", OpCategory::Elementwise, build_prelu);
static UPSAMPLE: OpDefinition =
    OpDefinition::composite("Upsample", OpCategory::Indexing, build_upsample)
        .with_choices(&[Choice::new("mode", &["nearest", "linear", "bilinear"])]);
static NON_SPATIAL_BATCH_NORM: OpDefinition = OpDefinition::composite(
    "BatchNormalization",
    OpCategory::Normalization,
    build_non_spatial_batch_norm,
)
.with_validation(reject_training_mode);

/// Returns the definition of `node` if its meaning in `opset` differs from the current one.
pub fn find_legacy_definition(node: &Node, opset: i64) -> Option<&'static OpDefinition> {
    if opset >= 9 || !node.domain.is_empty() {
        return None;
    }
    let is_spatial = !matches!(node.find_attribute("spatial"), Some(Attribute::Int(0)));
    // Without an axis the trailing axes are matched, as in later opsets.
    let has_broadcast_axis = opset < 7 && node.find_attribute("axis").is_some();
    match node.op_type.as_str() {
        "Upsample" => Some(&UPSAMPLE),
        "PRelu" if opset < 7 => Some(&PRELU),
        "BatchNormalization" if !is_spatial => Some(&NON_SPATIAL_BATCH_NORM),
        op_type if has_broadcast_axis && AXIS_BROADCAST_OPS.contains(&op_type) => {
            Some(&AXIS_BROADCAST)
        }
        _ => None,
    }
}

/// Returns input 1, reshaped so that its first axis broadcasts against `axis` of input 0.
fn align_second_input<'a>(context: &BodyContext<'a>, axis: usize) -> Result<Expr<'a>> {
    let target_shape = &context.op.get_input_type(0)?.shape;
    let shape = &context.op.get_input_type(1)?.shape;
    let mismatch =
        || invalid!("input 1 of shape {shape} does not match {target_shape} from axis {axis} on");
    let aligned_rank = target_shape.rank() - axis;
    if shape.rank() > aligned_rank {
        return Err(mismatch());
    }
    let mut dims = shape.to_vec();
    dims.resize(aligned_rank, 1);
    match target_shape.broadcast_with(&Shape::new(&dims)?) {
        Ok(output_shape) if output_shape == *target_shape => {
            Ok(context.get_input(1).reshape(&dims))
        }
        _ => Err(mismatch()),
    }
}

fn build_axis_broadcast<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left_shape = &context.op.get_input_type(0)?.shape;
    let right_shape = &context.op.get_input_type(1)?.shape;
    let right = if right_shape == left_shape {
        context.get_input(1)
    } else if right_shape.len() == 1 {
        context.get_input(1).reshape(&[])
    } else {
        let axis = require_attribute(context.op.get_int("axis")?, "axis")?;
        align_second_input(context, normalize_axis(axis, left_shape.rank())?)?
    };
    let op_type = &context.op.node.op_type;
    Ok(vec![context.get_input(0).apply_binary(op_type, right)])
}

/// A vector of slopes has one per channel, and not one per element of the last axis.
fn build_prelu<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_shape = &context.op.get_input_type(0)?.shape;
    let slope = match context.op.get_input_type(1)?.shape[..] {
        [slope_count] if input_shape.get(1) == Some(&slope_count) => {
            align_second_input(context, 1)?
        }
        _ => context.get_input(1),
    };
    Ok(vec![context.get_input(0).apply_binary("PRelu", slope)])
}

fn build_upsample<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let op = &context.op;
    let scales = if op.opset < 7 {
        let height_scale = require_attribute(op.get_float("height_scale")?, "height_scale")?;
        let width_scale = require_attribute(op.get_float("width_scale")?, "width_scale")?;
        vec![1.0, 1.0, height_scale as f32, width_scale as f32]
    } else {
        require_attribute(op.get_floats("scales")?, "scales")?.to_vec()
    };
    let rank = op.get_input_type(0)?.shape.rank();
    ensure!(
        scales.len() == rank,
        "there are {} scales for an input of rank {rank}",
        scales.len()
    );
    let mode = match op.get_choice("mode")? {
        "nearest" => "nearest",
        _ => "linear",
    };
    let scales = context
        .arena
        .add_constant(Array::from_f32(&[rank], scales)?);
    let attributes = [("mode", Attribute::Text(mode.into()))];
    let input = context.get_input(0);
    Ok(vec![input.apply("Upsample", &[scales], &attributes)])
}

fn reject_training_mode(context: &OpContext) -> Result<()> {
    if uses_batch_statistics(context)? {
        return Err(unsupported!(
            "spatial = 0 is not supported in training mode"
        ));
    }
    Ok(())
}

/// Each activation of an image is normalized as a channel of its own. Some exporters write
/// `spatial = 0` with one parameter per channel, and then the attribute has no effect.
fn build_non_spatial_batch_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_shape = &context.op.get_input_type(0)?.shape;
    let mut input = context.get_input(0);
    let mut parameters = [1, 2, 3, 4].map(|index| context.get_input(index));
    if context.op.get_input_type(1)?.shape.rank() > 1 {
        let image_shape = input_shape.without_first_axis();
        for index in 1..=parameters.len() {
            context.op.get_input_type(index)?;
            context.op.check_shape(index, &image_shape)?;
        }
        input = input.reshape(&[input_shape[0], image_shape.len()]);
        parameters = parameters.map(|parameter| parameter.reshape(&[image_shape.len()]));
    }
    let attributes = context.copy_attributes(&["epsilon"]);
    let output = input.apply("BatchNormalization", &parameters, &attributes);
    Ok(vec![output.reshape(input_shape)])
}
