//! Ops that update the elements which an index tensor selects.

use super::scatter_gradients::differentiate_scatter;
use super::selection::Selection;
use crate::base::error::{Result, ensure};
use crate::ops::context::{Choice, OpContext};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{
    Contributor, select_dominant, select_maximum, select_minimum,
};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::Number;
use crate::tensor::{Array, Dtype, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Scatter", OpCategory::Indexing, prepare_scatter_elements)
        .with_contributor_rule(trace_scatter_elements)
        .with_gradient(0..3, differentiate_scatter)
        .with_choices(CHOICES),
    OpDefinition::new(
        "ScatterElements",
        OpCategory::Indexing,
        prepare_scatter_elements,
    )
    .with_contributor_rule(trace_scatter_elements)
    .with_gradient(0..3, differentiate_scatter)
    .with_choices(CHOICES),
    OpDefinition::new("ScatterND", OpCategory::Indexing, prepare_scatter_nd)
        .with_contributor_rule(trace_scatter_nd)
        .with_gradient(0..3, differentiate_scatter)
        .with_choices(CHOICES),
];

const CHOICES: &[Choice] = &[Choice::new(
    "reduction",
    &["none", "add", "mul", "max", "min", "mean"],
)];

fn prepare_scatter_elements(context: &OpContext) -> Result<Kernel> {
    prepare_scatter(context, Selection::from_element_indices(context)?)
}

fn prepare_scatter_nd(context: &OpContext) -> Result<Kernel> {
    prepare_scatter(context, Selection::from_index_tuples(context)?)
}

fn prepare_scatter(context: &OpContext, selection: Selection) -> Result<Kernel> {
    context.get_input_type(2)?;
    context.check_shape(2, &selection.ty.shape)?;
    let dtype = context.get_common_dtype([0, 2])?;
    let reduction = context.get_choice("reduction")?;
    ensure!(
        reduction != "mean" || dtype != Dtype::Bool,
        "the reduction mean requires a numeric dtype, not {dtype}"
    );
    Ok(Kernel::new(
        context.get_input_type(0)?.clone(),
        move |args| dispatch_dtype!(dtype, T => scatter_blocks::<T>(args, &selection, reduction)),
    ))
}

fn scatter_blocks<T: Number>(
    args: &KernelArgs,
    selection: &Selection,
    reduction: &str,
) -> Result<Array> {
    let offsets = selection.compute_offsets(args[1].values())?;
    let block_size = selection.block_size;
    if reduction == "mean" && !args[0].ty.dtype.is_float() {
        return args.create_output(compute_integer_means(args, &offsets, block_size));
    }
    let mut output = match reduction {
        "add" | "mean" => apply_updates(args, &offsets, block_size, T::add),
        "mul" => apply_updates(args, &offsets, block_size, T::mul),
        "max" => apply_updates(args, &offsets, block_size, T::max_or_nan),
        "min" => apply_updates(args, &offsets, block_size, T::min_or_nan),
        _ => apply_updates(args, &offsets, block_size, |_, update: T| update),
    };
    if reduction == "mean" {
        divide_by_term_counts(&mut output, &offsets, block_size);
    }
    args.create_output(output)
}

/// Returns a copy of the data, with each block of updates combined into it at its offset.
fn apply_updates<T: Number>(
    args: &KernelArgs,
    offsets: &[usize],
    block_size: usize,
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    let mut output = args[0].values::<T>().to_vec();
    let update_blocks = args[2].values::<T>().chunks(block_size);
    for (&offset, updates) in offsets.iter().zip(update_blocks) {
        for (value, &update) in output[offset..].iter_mut().zip(updates) {
            *value = combine(*value, update);
        }
    }
    output
}

/// Counts the terms of each block's mean. The original value of a block is one term.
fn count_terms(element_count: usize, offsets: &[usize], block_size: usize) -> Vec<i64> {
    let mut term_counts = vec![1; element_count / block_size];
    for offset in offsets {
        term_counts[offset / block_size] += 1;
    }
    term_counts
}

/// The sums cannot overflow, and the means are rounded toward negative infinity.
fn compute_integer_means(args: &KernelArgs, offsets: &[usize], block_size: usize) -> Vec<i64> {
    let data = args[0].values::<i64>();
    let mut sums: Vec<i128> = data.iter().map(|&value| value.into()).collect();
    let update_blocks = args[2].values::<i64>().chunks(block_size);
    for (&offset, updates) in offsets.iter().zip(update_blocks) {
        for (sum, &update) in sums[offset..].iter_mut().zip(updates) {
            *sum += i128::from(update);
        }
    }
    let term_counts = count_terms(data.len(), offsets, block_size);
    let mut means = Vec::with_capacity(data.len());
    for (index, sum) in sums.into_iter().enumerate() {
        means.push(sum.div_euclid(term_counts[index / block_size].into()) as i64);
    }
    means
}

/// Turns `sums` into means.
fn divide_by_term_counts<T: Number>(sums: &mut [T], offsets: &[usize], block_size: usize) {
    let term_counts = count_terms(sums.len(), offsets, block_size);
    for (block, term_count) in sums.chunks_mut(block_size).zip(term_counts) {
        for sum in block {
            *sum = sum.div(T::from_i64(term_count));
        }
    }
}

fn trace_scatter_elements(context: &ElementContext) -> Result<Option<Contributor>> {
    trace_scatter(context, &Selection::from_element_indices(&context.op)?)
}

fn trace_scatter_nd(context: &ElementContext) -> Result<Option<Contributor>> {
    trace_scatter(context, &Selection::from_index_tuples(&context.op)?)
}

fn trace_scatter(context: &ElementContext, selection: &Selection) -> Result<Option<Contributor>> {
    let index = context.element_index;
    let block_size = selection.block_size;
    let offsets = selection.compute_offsets(context.get_input(1).values())?;
    let mut terms = vec![context.get_element(0, index)];
    for (block_index, offset) in offsets.into_iter().enumerate() {
        if (offset..offset + block_size).contains(&index) {
            terms.push(context.get_element(2, block_index * block_size + index - offset));
        }
    }
    Ok(match context.op.get_choice("reduction")? {
        "none" => terms.pop(),
        "max" => select_maximum(terms),
        "min" => select_minimum(terms),
        _ => select_dominant(terms),
    })
}
