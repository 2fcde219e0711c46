//! Einsum, lowered to permutations, sums and matrix products, one input at a time.

use std::collections::BTreeMap;

use super::einsum_gradient::{Term, differentiate_terms};
use crate::base::error::{Result, ensure, invalid};
use crate::base::text::quote;
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::{FlopContext, count_multiply_accumulates};
use crate::ops::gradient::context::{ALL_INPUTS, GradientContext};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::matrix::{MatrixBatch, ProductSize, multiply_batches};
use crate::ops::primitives::rearrange::rearrange_array;
use crate::ops::primitives::reduction::{collapse_axes, reduce_sum};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Shape, StridedLayout, check_allocation, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Einsum", OpCategory::Product, prepare_einsum)
            .with_gradient(ALL_INPUTS, differentiate_einsum)
            .with_contributor_rule(trace_einsum)
            .with_flop_rule(count_einsum_flops),
    ];

const MAX_INPUT_COUNT: usize = 64;
/// Tracing visits each term of an element, which the kernel avoids by contracting pairs.
const MAX_TRACED_TERM_COUNT: usize = 1 << 26;

/// The name of an axis: an ASCII letter, or a number below [`FIRST_LETTER`] for an ellipsis axis.
/// Ellipsis axes are numbered so that the last axes of all inputs align.
type Label = u8;

const FIRST_LETTER: Label = b'A';

fn read_equation(context: &OpContext) -> Result<Equation> {
    let text = require_attribute(context.get_string("equation")?, "equation")?;
    let input_count = context.operands.len();
    ensure!(
        input_count <= MAX_INPUT_COUNT,
        "the node has {input_count} inputs, more than {MAX_INPUT_COUNT}"
    );
    let mut input_shapes = Vec::new();
    for input_index in 0..input_count {
        input_shapes.push(&context.get_input_type(input_index)?.shape);
    }
    Equation::parse(&text.replace(' ', ""), &input_shapes)
        .ok_or_else(|| invalid!("the equation {} does not fit the inputs", quote(text)))
}

fn prepare_einsum(context: &OpContext) -> Result<Kernel> {
    let equation = read_equation(context)?;
    let dtype = context.get_common_dtype(0..context.operands.len())?;
    let output_type = create_tensor_type(dtype, &equation.get_shape(&equation.output_labels)?)?;
    Ok(Kernel::new(output_type, move |args| {
        equation.evaluate(args)
    }))
}

fn differentiate_einsum<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let equation = read_equation(&context.forward)?;
    let number_labels = |labels: &[Label]| {
        let count_smaller = |&label: &Label| equation.axis_lengths.range(..label).count();
        labels.iter().map(count_smaller).collect()
    };
    let mut inputs = Vec::new();
    for (index, labels) in equation.input_labels.iter().enumerate() {
        inputs.push(Term {
            value: context.get_input(index),
            labels: number_labels(labels),
            dims: context.get_input_shape(index)?,
        });
    }
    let output_gradient = Term {
        value: context.get_output_gradient(),
        labels: number_labels(&equation.output_labels),
        dims: &context.output_types[0].shape,
    };
    differentiate_terms(context, &inputs, &output_gradient)
}

/// Counts the products that the kernel forms, from left to right.
fn count_einsum_flops(context: &FlopContext) -> Option<u64> {
    let equation = read_equation(&context.op).ok()?;
    let (first_labels, other_inputs) = equation.input_labels.split_first()?;
    if other_inputs.is_empty() {
        let is_sum = first_labels
            .iter()
            .any(|label| !equation.output_labels.contains(label));
        let distinct_labels: Vec<Label> = equation.axis_lengths.keys().copied().collect();
        let term_count = equation.get_shape(&distinct_labels).ok()?.len();
        return Some(if is_sum { term_count as u64 } else { 0 });
    }
    let mut flops: u64 = 0;
    let mut product_labels = first_labels.clone();
    for (index, input_labels) in other_inputs.iter().enumerate() {
        let mut required_labels = other_inputs[index + 1..].concat();
        required_labels.extend(&equation.output_labels);
        let labels = equation.classify_labels(&product_labels, input_labels, &required_labels);
        product_labels = [labels.batch, labels.rows, labels.columns].concat();
        let sum_count = equation.get_shape(&product_labels).ok()?.len();
        let depth = equation.get_shape(&labels.contracted).ok()?.len();
        flops = flops.saturating_add(count_multiply_accumulates(sum_count as u64, depth));
    }
    Some(flops)
}

/// Parses one term, such as `b...ij`, whose ellipsis covers `ellipsis_rank` axes.
fn parse_labels(term: &str, ellipsis_rank: usize) -> Option<Vec<Label>> {
    let (prefix, suffix) = term.split_once("...").unwrap_or((term, ""));
    if !prefix
        .bytes()
        .chain(suffix.bytes())
        .all(|byte| byte.is_ascii_alphabetic())
    {
        return None;
    }
    let mut labels = prefix.as_bytes().to_vec();
    if term.contains("...") {
        labels.extend(FIRST_LETTER - ellipsis_rank as u8..FIRST_LETTER);
    }
    labels.extend(suffix.bytes());
    Some(labels)
}

fn count_occurrences(labels: &[Label], label: Label) -> usize {
    labels.iter().filter(|&&other| other == label).count()
}

/// An array with one label per axis.
struct LabeledArray {
    array: Array,
    labels: Vec<Label>,
}

/// The labels of a product of two arrays, by their role in the matrix multiplication.
#[derive(Default)]
struct ProductLabels {
    batch: Vec<Label>,
    rows: Vec<Label>,
    contracted: Vec<Label>,
    columns: Vec<Label>,
}

struct Equation {
    input_labels: Vec<Vec<Label>>,
    output_labels: Vec<Label>,
    axis_lengths: BTreeMap<Label, usize>,
}

impl Equation {
    /// Returns `None` if `text` is malformed or does not match `input_shapes`.
    fn parse(text: &str, input_shapes: &[&Shape]) -> Option<Self> {
        let (input_terms, output_term) = match text.split_once("->") {
            Some((input_terms, output_term)) => (input_terms, Some(output_term)),
            None => (text, None),
        };
        if input_terms.split(',').count() != input_shapes.len() {
            return None;
        }
        let mut equation = Self {
            input_labels: Vec::new(),
            output_labels: Vec::new(),
            axis_lengths: BTreeMap::new(),
        };
        for (term, shape) in input_terms.split(',').zip(input_shapes) {
            equation.add_input(term, shape)?;
        }
        equation.output_labels = match output_term {
            Some(term) => equation.parse_output(term)?,
            None => equation.infer_output(),
        };
        Some(equation)
    }

    fn add_input(&mut self, term: &str, shape: &Shape) -> Option<()> {
        let letter_count = parse_labels(term, 0)?.len();
        let labels = parse_labels(term, shape.rank().checked_sub(letter_count)?)?;
        if labels.len() != shape.rank() {
            return None;
        }
        for (&label, &length) in labels.iter().zip(shape.iter()) {
            let common_length = self.axis_lengths.entry(label).or_insert(length);
            *common_length = Shape::new_unchecked(&[*common_length])
                .broadcast_with(&[length])
                .ok()?[0];
        }
        self.input_labels.push(labels);
        Some(())
    }

    fn parse_output(&self, term: &str) -> Option<Vec<Label>> {
        let ellipsis_rank = self.axis_lengths.range(..FIRST_LETTER).count();
        let labels = parse_labels(term, ellipsis_rank)?;
        for &label in &labels {
            if !self.axis_lengths.contains_key(&label) || count_occurrences(&labels, label) > 1 {
                return None;
            }
        }
        Some(labels)
    }

    /// Returns the implicit output: the ellipsis axes, then the letters that occur once, sorted.
    fn infer_output(&self) -> Vec<Label> {
        let all_labels = self.input_labels.concat();
        let distinct_labels = self.axis_lengths.keys().copied();
        distinct_labels
            .filter(|&label| label < FIRST_LETTER || count_occurrences(&all_labels, label) == 1)
            .collect()
    }

    fn get_shape(&self, labels: &[Label]) -> Result<Shape> {
        let dims: Vec<usize> = labels
            .iter()
            .map(|label| self.axis_lengths[label])
            .collect();
        Shape::new(&dims)
    }

    fn evaluate(&self, args: &KernelArgs) -> Result<Array> {
        let mut product = self.label_input(args, 0);
        for input_index in 1..self.input_labels.len() {
            let mut required_labels = self.input_labels[input_index + 1..].concat();
            required_labels.extend(&self.output_labels);
            let input = self.label_input(args, input_index);
            product = self.contract_pair(&product, &input, &required_labels)?;
        }
        self.project_axes(&product, &self.output_labels)
    }

    fn label_input(&self, args: &KernelArgs, input_index: usize) -> LabeledArray {
        LabeledArray {
            array: args[input_index].clone(),
            labels: self.input_labels[input_index].clone(),
        }
    }

    /// Returns `source` with the axes `target_labels`, summed over its other axes.
    /// A label that `source` repeats selects the diagonal.
    fn project_axes(&self, source: &LabeledArray, target_labels: &[Label]) -> Result<Array> {
        let mut ordered_labels = target_labels.to_vec();
        for label in self.axis_lengths.keys() {
            if source.labels.contains(label) && !target_labels.contains(label) {
                ordered_labels.push(*label);
            }
        }
        let source_type = &source.array.ty;
        let permuted_type =
            create_tensor_type(source_type.dtype, &self.get_shape(&ordered_labels)?)?;
        let target_type = create_tensor_type(source_type.dtype, &self.get_shape(target_labels)?)?;
        check_allocation(
            Array::count_memory_bytes(&permuted_type).max(Array::count_memory_bytes(&target_type)),
        )?;

        let source_strides = source_type
            .shape
            .compute_broadcast_strides(source.labels.len());
        let mut label_strides = BTreeMap::new();
        for (label, stride) in source.labels.iter().zip(source_strides) {
            *label_strides.entry(label).or_insert(0) += stride;
        }
        let axes = ordered_labels
            .iter()
            .map(|label| (self.axis_lengths[label], label_strides[label]));
        let mut result =
            rearrange_array(&source.array, &StridedLayout::new(0, axes), permuted_type);
        let summed_axes = target_labels.len()..ordered_labels.len();
        if !summed_axes.is_empty() {
            result = reduce_sum(&result, &collapse_axes(&result.ty.shape, summed_axes));
        }
        Ok(result.with_type(target_type))
    }

    /// Multiplies two arrays, and sums over the axes that are not in `required_labels`.
    fn contract_pair(
        &self,
        left: &LabeledArray,
        right: &LabeledArray,
        required_labels: &[Label],
    ) -> Result<LabeledArray> {
        let ProductLabels {
            batch,
            rows,
            contracted,
            columns,
        } = self.classify_labels(&left.labels, &right.labels, required_labels);
        let left = self.project_axes(left, &[&batch[..], &rows, &contracted].concat())?;
        let right = self.project_axes(right, &[&batch[..], &contracted, &columns].concat())?;
        let labels = [&batch[..], &rows, &columns].concat();
        let product_type = create_tensor_type(left.ty.dtype, &self.get_shape(&labels)?)?;
        check_allocation(Array::count_memory_bytes(&product_type))?;

        let batch_shape = &self.get_shape(&batch)?;
        let size = ProductSize {
            row_count: self.get_shape(&rows)?.len(),
            depth: self.get_shape(&contracted)?.len(),
            column_count: self.get_shape(&columns)?.len(),
        };
        let array = dispatch_dtype!(product_type.dtype, T => {
            let left = MatrixBatch { values: left.values::<T>(), batch_shape };
            let right = MatrixBatch { values: right.values::<T>(), batch_shape };
            Array::new(product_type, multiply_batches(left, right, size, None)?)
        });
        Ok(LabeledArray { array, labels })
    }

    fn classify_labels(
        &self,
        left: &[Label],
        right: &[Label],
        required: &[Label],
    ) -> ProductLabels {
        let mut labels = ProductLabels::default();
        for &label in self.axis_lengths.keys() {
            let is_required = required.contains(&label);
            match (left.contains(&label), right.contains(&label)) {
                (true, true) if is_required => labels.batch.push(label),
                (true, true) => labels.contracted.push(label),
                (true, false) if is_required => labels.rows.push(label),
                (false, true) if is_required => labels.columns.push(label),
                _ => {}
            }
        }
        labels
    }
}

fn trace_einsum(context: &ElementContext) -> Result<Option<Contributor>> {
    let equation = read_equation(&context.op)?;
    let mut summed_labels: Vec<Label> = equation.axis_lengths.keys().copied().collect();
    summed_labels.retain(|label| !equation.output_labels.contains(label));
    let summed_shape = equation.get_shape(&summed_labels)?;
    ensure!(
        summed_shape.len() <= MAX_TRACED_TERM_COUNT,
        "the element has more than {MAX_TRACED_TERM_COUNT} terms"
    );
    let mut label_coordinates = [0; Label::MAX as usize];
    for (&label, coordinate) in equation
        .output_labels
        .iter()
        .zip(context.get_output_coordinates())
    {
        label_coordinates[usize::from(label)] = coordinate;
    }
    let terms = (0..summed_shape.len()).filter_map(|term_index| {
        let summed_coordinates = summed_shape.compute_coordinates(term_index);
        for (&label, coordinate) in summed_labels.iter().zip(summed_coordinates) {
            label_coordinates[usize::from(label)] = coordinate;
        }
        let inputs = equation.input_labels.iter().enumerate();
        let factors = inputs.map(|(input_index, labels)| {
            let mut index = 0;
            for (&label, &length) in labels
                .iter()
                .zip(context.get_input_shape(input_index).iter())
            {
                // An axis of length 1 is broadcast.
                index = index * length + label_coordinates[usize::from(label)] % length;
            }
            context.get_element(input_index, index)
        });
        let product: f64 = factors.clone().map(|factor| factor.magnitude).product();
        Some(select_dominant(factors)?.with_term(product))
    });
    Ok(select_dominant(terms))
}
