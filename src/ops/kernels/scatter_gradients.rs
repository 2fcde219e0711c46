//! The gradients of the Scatter ops, for each reduction.

use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::Factor;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Dtype, TensorType};

const UPDATES_INPUT: usize = 2;

/// A value for each element of the data, and for each update.
#[derive(Clone, Copy)]
struct Terms<'a> {
    data: Expr<'a>,
    updates: Expr<'a>,
}

/// Scatters and gathers at the indices of a forward op.
struct Addressing<'a> {
    scatter_op_type: &'static str,
    gather_op_type: &'static str,
    attributes: Vec<(&'static str, Attribute)>,
    indices: Expr<'a>,
}

impl<'a> Addressing<'a> {
    fn new(context: &GradientContext<'a>) -> Result<Self> {
        let indices = context.get_input(1);
        if context.op.node.op_type == "ScatterND" {
            return Ok(Self {
                scatter_op_type: "ScatterND",
                gather_op_type: "GatherND",
                attributes: Vec::new(),
                indices,
            });
        }
        let axis = context.forward.get_axis(0)?;
        Ok(Self {
            scatter_op_type: "ScatterElements",
            gather_op_type: "GatherElements",
            attributes: vec![("axis", Attribute::Int(axis as i64))],
            indices,
        })
    }

    fn scatter(&self, data: Expr<'a>, updates: Expr<'a>, reduction: &str) -> Expr<'a> {
        let mut attributes = self.attributes.clone();
        attributes.push(("reduction", Attribute::Text(reduction.into())));
        data.apply(self.scatter_op_type, &[self.indices, updates], &attributes)
    }

    /// Gives each term the element of `output` that it contributes to.
    fn distribute(&self, output: Expr<'a>) -> Terms<'a> {
        Terms {
            data: output,
            updates: output.apply(self.gather_op_type, &[self.indices], &self.attributes),
        }
    }
}

/// The second result stands for the indices, which have no gradient.
pub fn differentiate_scatter<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let addressing = Addressing::new(context)?;
    let gradients = match context.forward.get_choice("reduction")? {
        "add" => addressing.distribute(context.get_output_gradient()),
        "mean" => differentiate_mean(context, &addressing)?,
        "max" | "min" => differentiate_extremum(context, &addressing)?,
        "mul" => differentiate_product(context, &addressing)?,
        _ => differentiate_overwrite(context, &addressing)?,
    };
    Ok(vec![gradients.data, addressing.indices, gradients.updates])
}

/// Returns `value` in the shapes of the data and of the updates.
fn fill_terms<'a>(context: &GradientContext<'a>, dtype: Dtype, value: f64) -> Result<Terms<'a>> {
    let scalar = context.arena.add_scalar(dtype, value);
    let data_type = TensorType::new(dtype, context.get_input_shape(0)?.clone());
    let updates_type = TensorType::new(dtype, context.get_input_shape(UPDATES_INPUT)?.clone());
    Ok(Terms {
        data: scalar.fit_to_type(&data_type),
        updates: scalar.fit_to_type(&updates_type),
    })
}

fn get_wide_dtype(context: &GradientContext) -> Result<Dtype> {
    let dtype = context.forward.get_input_type(0)?.dtype;
    Ok(get_accumulation_dtype(dtype))
}

/// Of several updates of one element, only the last has a gradient.
fn differentiate_overwrite<'a>(
    context: &GradientContext<'a>,
    addressing: &Addressing<'a>,
) -> Result<Terms<'a>> {
    let updates_shape = context.get_input_shape(UPDATES_INPUT)?;
    let update_ids = context.arena.add_range(updates_shape.len());
    let update_ids = update_ids.reshape(updates_shape);
    let absent_ids = fill_terms(context, Dtype::S64, -1.0)?.data;
    let last_ids = addressing.distribute(addressing.scatter(absent_ids, update_ids, "none"));
    let is_unwritten = last_ids.data.apply_binary("Less", 0.0);
    let is_last = last_ids.updates.apply_binary("Equal", update_ids);
    let gradients = addressing.distribute(context.get_output_gradient());
    Ok(Terms {
        data: is_unwritten.select(gradients.data, 0.0),
        updates: is_last.select(gradients.updates, 0.0),
    })
}

fn differentiate_mean<'a>(
    context: &GradientContext<'a>,
    addressing: &Addressing<'a>,
) -> Result<Terms<'a>> {
    let dtype = get_wide_dtype(context)?;
    let ones = fill_terms(context, dtype, 1.0)?;
    let term_counts = addressing.scatter(ones.data, ones.updates, "add");
    Ok(addressing.distribute(context.get_output_gradient().cast(dtype) / term_counts))
}

/// Terms that tie share the gradient equally.
fn differentiate_extremum<'a>(
    context: &GradientContext<'a>,
    addressing: &Addressing<'a>,
) -> Result<Terms<'a>> {
    let dtype = get_wide_dtype(context)?;
    let extrema = addressing.distribute(context.get_output());
    let is_data_selected = extrema.data.apply_binary("Equal", context.get_input(0));
    let updates = context.get_input(UPDATES_INPUT);
    let is_update_selected = extrema.updates.apply_binary("Equal", updates);
    let tie_counts = addressing.scatter(
        is_data_selected.cast(dtype),
        is_update_selected.cast(dtype),
        "add",
    );
    let shares = addressing.distribute(context.get_output_gradient().cast(dtype) / tie_counts);
    Ok(Terms {
        data: is_data_selected.select(shares.data, 0.0),
        updates: is_update_selected.select(shares.updates, 0.0),
    })
}

fn differentiate_product<'a>(
    context: &GradientContext<'a>,
    addressing: &Addressing<'a>,
) -> Result<Terms<'a>> {
    let dtype = get_wide_dtype(context)?;
    let data = Factor::new(context.get_input(0), dtype);
    let updates = Factor::new(context.get_input(UPDATES_INPUT), dtype);
    let nonzero_product = addressing.scatter(data.nonzero_value, updates.nonzero_value, "mul");
    let zero_count = addressing.scatter(data.zero_count, updates.zero_count, "add");
    let gradient = context.get_output_gradient().cast(dtype);
    let products = addressing.distribute(gradient * nonzero_product);
    let zero_counts = addressing.distribute(zero_count);
    Ok(Terms {
        data: data.remove_from(products.data, zero_counts.data),
        updates: updates.remove_from(products.updates, zero_counts.updates),
    })
}
