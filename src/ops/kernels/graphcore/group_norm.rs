//! PopART's GroupNormalization, which also returns the statistics of each group.

use crate::base::error::{Result, ensure, invalid};
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::Shape;

pub const DEFINITIONS: &[OpDefinition] = &[OpDefinition::composite(
    "GroupNormalization",
    OpCategory::Normalization,
    build_group_norm,
)
.in_domain(Domain::Graphcore)];

/// The outputs are the result, and the mean and the inverse standard deviation of each group.
fn build_group_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_type = context.op.get_float_type(0)?;
    let [batch_size, channel_count, ref spatial_dims @ ..] = input_type.shape[..] else {
        return Err(invalid!("input 0 must have a batch and a channel axis"));
    };
    let group_count = context.op.get_positive_int("num_groups", None)?;
    ensure!(
        channel_count > 0 && channel_count.is_multiple_of(group_count),
        "{channel_count} channels do not divide into {group_count} groups"
    );
    for index in [1, 2] {
        context.op.get_float_type(index)?;
        context.op.check_shape(index, &[channel_count])?;
    }
    let epsilon = context.op.get_float_or("epsilon", 1e-5)?;
    let dtype = get_accumulation_dtype(input_type.dtype);
    let spatial_size = Shape::new(spatial_dims)?.len();
    let row_count = batch_size.saturating_mul(group_count);
    let row_length = (channel_count / group_count).saturating_mul(spatial_size);

    let input = context.get_input(0).cast(dtype);
    let rows = input.reshape(&[row_count, row_length]);
    let mean = rows.reduce("ReduceMean", &[1]).with_name("mean");
    let centered = (rows - mean).with_name("centered");
    let variance = (centered * centered).reduce("ReduceMean", &[1]);
    let deviation = (variance.with_name("variance") + epsilon).apply_unary("Sqrt");
    let inverse_deviation = deviation.apply_unary("Reciprocal");
    let normalized = (centered * inverse_deviation).with_name("normalized");

    let get_parameter = |index| {
        let parameter = context.get_input(index).cast(dtype);
        parameter.reshape(&[channel_count, 1])
    };
    let channels = normalized.reshape(&[batch_size, channel_count, spatial_size]);
    let result = channels * get_parameter(1) + get_parameter(2);
    let outputs = [
        result.reshape(&input_type.shape),
        mean.reshape(&[row_count]),
        inverse_deviation.reshape(&[row_count]),
    ];
    Ok(outputs.map(|output| output.cast(input_type.dtype)).into())
}
