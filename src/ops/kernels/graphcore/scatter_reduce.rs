//! ScatterReduce, which reduces the elements of its source by an index along one axis.

use crate::base::error::{Result, ensure, unsupported};
use crate::base::text::quote;
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::resize_axis;
use crate::tensor::TensorType;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::composite("ScatterReduce", OpCategory::Indexing, build_scatter_reduce)
            .in_domain(Domain::Graphcore)
            .with_validation(|context| read_reduction(context).map(drop)),
    ];

/// Returns the equivalent `reduction` of ScatterElements.
fn read_reduction(context: &OpContext) -> Result<&'static str> {
    let name = context.get_string("reduction")?.unwrap_or("sum");
    Ok(match name.to_ascii_lowercase().as_str() {
        "sum" => "add",
        "max" => "max",
        "min" => "min",
        "mul" => "mul",
        "none" => "none",
        _ => return Err(unsupported!("reduction {} is not supported", quote(name))),
    })
}

fn build_scatter_reduce<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let reduction = read_reduction(&context.op)?;
    let axis = context.op.get_axis(-1)?;
    let indices = build_indices(context, axis)?;
    let scatter_into = |data: Expr<'a>, reduction: &str| {
        let attributes = [
            ("axis", Attribute::Int(axis as i64)),
            ("reduction", Attribute::Text(reduction.into())),
        ];
        let inputs = [indices, context.get_input(0)];
        data.apply("ScatterElements", &inputs, &attributes)
    };
    if let Some(initial_values) = context.get_optional_input(2) {
        return Ok(vec![scatter_into(initial_values, reduction)]);
    }

    let axis_size = context.op.get_positive_int("axis_size", None)?;
    let output_type = resize_axis(context.op.get_input_type(0)?, axis, axis_size)?;
    let fill_value = if reduction == "mul" { 1.0 } else { 0.0 };
    let fill = context.arena.add_scalar(output_type.dtype, fill_value);
    let mut initial_values = fill.fit_to_type(&output_type);
    if matches!(reduction, "max" | "min") {
        // A written element starts as one of its terms, so that the fill value takes no part.
        initial_values = scatter_into(initial_values, "none");
    }
    Ok(vec![scatter_into(initial_values, reduction)])
}

/// Returns input 1, broadcast to the shape of the source.
fn build_indices<'a>(context: &BodyContext<'a>, axis: usize) -> Result<Expr<'a>> {
    let source_shape = &context.op.get_input_type(0)?.shape;
    let index_type = context.op.get_integer_type(1)?;
    let index_shape = &index_type.shape;
    if !context.op.get_bool_or("enable_index_broadcast", true)? {
        context.op.check_shape(1, source_shape)?;
    }
    let is_grouped = context.op.get_positive_int("group_size", Some(1))? > 1;
    let mut dims = vec![1; source_shape.rank()];
    match index_shape[..] {
        [length] => dims[axis] = length,
        [group_count, length] if is_grouped && axis > 0 => {
            dims[0] = group_count;
            dims[axis] = length;
        }
        _ => dims = index_shape.to_vec(),
    }
    let mut dim_pairs = dims.iter().zip(source_shape.iter());
    ensure!(
        dims.len() == source_shape.rank()
            && dim_pairs.all(|(&dim, &source_dim)| dim == 1 || dim == source_dim),
        "indices of shape {index_shape} do not broadcast to the source's shape {source_shape}"
    );
    let broadcast_type = TensorType::new(index_type.dtype, source_shape.clone());
    let indices = context.get_input(1).reshape(&dims);
    Ok(indices.fit_to_type(&broadcast_type))
}
