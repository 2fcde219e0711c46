//! ReverseSequence.

use crate::base::error::{Result, ensure};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::normalize_axis;
use crate::tensor::{Dtype, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[OpDefinition::composite(
    "ReverseSequence",
    OpCategory::Indexing,
    build_reverse_sequence,
)];

fn build_reverse_sequence<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let op = &context.op;
    let shape = &op.get_input_type(0)?.shape;
    let batch_axis = normalize_axis(op.get_int("batch_axis")?.unwrap_or(1), shape.rank())?;
    let time_axis = normalize_axis(op.get_int("time_axis")?.unwrap_or(0), shape.rank())?;
    ensure!(
        batch_axis != time_axis,
        "batch_axis and time_axis are both {time_axis}"
    );
    op.get_integer_type(1)?;
    op.check_shape(1, &[shape[batch_axis]])?;

    let align_to_axis = |vector: Expr<'a>, axis: usize| {
        let mut dims = vec![1; shape.rank()];
        dims[axis] = shape[axis];
        vector.reshape(&dims)
    };
    let lengths = align_to_axis(context.get_input(1).cast(Dtype::S64), batch_axis);
    let steps = align_to_axis(context.arena.add_range(shape[time_axis]), time_axis);
    let is_reversed = steps.apply_binary("Less", lengths);
    let indices = is_reversed.select(lengths - 1.0 - steps, steps);
    let indices = indices.fit_to_type(&TensorType::new(Dtype::S64, shape.clone()));
    let attributes = [("axis", Attribute::Int(time_axis as i64))];
    let input = context.get_input(0);
    Ok(vec![input.apply("GatherElements", &[indices], &attributes)])
}
