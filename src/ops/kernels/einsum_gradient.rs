//! The gradient of an Einsum: for each input, another Einsum.

use crate::base::error::{Result, unsupported};
use crate::base::text;
use crate::ir::model::Attribute;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;

const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// A tensor, and the label of each of its axes. Labels are numbered from 0, without a gap.
#[derive(Clone)]
pub struct Term<'a> {
    pub value: Expr<'a>,
    pub labels: Vec<usize>,
    pub dims: &'a [usize],
}

impl Term<'_> {
    /// Returns the length of the axes of `label`, which is 1 if they are all broadcast.
    fn find_length(&self, label: usize) -> Option<usize> {
        Some(self.dims[self.find_axis(label)?])
    }

    /// Returns the first axis of `label` that is not broadcast, or else its first axis.
    fn find_axis(&self, label: usize) -> Option<usize> {
        let axes = (0..self.labels.len()).filter(|&axis| self.labels[axis] == label);
        axes.min_by_key(|&axis| self.dims[axis] == 1)
    }
}

/// Returns the gradient of each of `inputs`, from `output_gradient`.
pub fn differentiate_terms<'a>(
    context: &GradientContext<'a>,
    inputs: &[Term<'a>],
    output_gradient: &Term<'a>,
) -> Result<Vec<Expr<'a>>> {
    let mut labels = inputs.iter().flat_map(|input| &input.labels);
    if labels.any(|&label| label >= LETTERS.len()) {
        return Err(unsupported!(
            "the op has no gradient with more than {} distinct axes",
            LETTERS.len()
        ));
    }
    let mut gradients = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let mut factors = inputs.to_vec();
        factors.remove(index);
        factors.insert(0, output_gradient.clone());
        let gradient = contract_factors(context, &factors, input);
        gradients.push(select_diagonals(context, gradient, input));
    }
    Ok(gradients)
}

fn format_labels(labels: &[usize]) -> String {
    let letters = labels.iter().map(|&label| char::from(LETTERS[label]));
    letters.collect()
}

/// Returns the product of `factors`, in a shape that broadcasts with that of `input`. An axis has
/// length 1 if its label is in no factor, or repeats that of another axis.
fn contract_factors<'a>(
    context: &GradientContext<'a>,
    factors: &[Term<'a>],
    input: &Term,
) -> Expr<'a> {
    let mut result_labels = Vec::new();
    let mut dims = vec![1; input.labels.len()];
    for (axis, &label) in input.labels.iter().enumerate() {
        let lengths = factors.iter().flat_map(|factor| factor.find_length(label));
        if let Some(length) = lengths.min_by_key(|&length| length == 1)
            && input.find_axis(label) == Some(axis)
        {
            result_labels.push(label);
            dims[axis] = length;
        }
    }
    let terms = factors.iter().map(|factor| format_labels(&factor.labels));
    let result_term = format_labels(&result_labels);
    let equation = format!("{}->{result_term}", text::join(terms, ","));
    let values: Vec<Expr> = factors.iter().map(|factor| factor.value).collect();
    let attributes = [("equation", Attribute::Text(equation))];
    let product = context.arena.add_op("Einsum", &values, &attributes);
    product.reshape(&dims)
}

/// Where `input` repeats a label, only the diagonal was read, and has a gradient.
fn select_diagonals<'a>(
    context: &GradientContext<'a>,
    mut gradient: Expr<'a>,
    input: &Term,
) -> Expr<'a> {
    let build_coordinates = |axis: usize| {
        let mut dims = vec![1; input.dims.len()];
        dims[axis] = input.dims[axis];
        context.arena.add_range(input.dims[axis]).reshape(&dims)
    };
    for (axis, &label) in input.labels.iter().enumerate() {
        if let Some(first_axis) = input.find_axis(label)
            && first_axis != axis
            && input.dims[axis] != 1
        {
            let coordinates = build_coordinates(axis);
            let is_diagonal = coordinates.apply_binary("Equal", build_coordinates(first_axis));
            gradient = is_diagonal.select(gradient, 0.0);
        }
    }
    gradient
}
