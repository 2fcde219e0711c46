//! Unique.

use std::cmp::Ordering;

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::number::{Number, check_table_allocation};
use crate::ops::primitives::rearrange::{permute_axes, take_slices};
use crate::ops::shapes::{create_tensor_type, split_at_axis};
use crate::tensor::{Array, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Unique", OpCategory::Indexing, prepare_unique)
            .with_contributor_rule(trace_unique),
    ];

const VALUES_OUTPUT: usize = 0;
const INVERSE_OUTPUT: usize = 2;

struct Unique {
    /// The type of the input, flattened if the op has no attribute `axis`.
    data_type: TensorType,
    axis: usize,
    is_sorted: bool,
}

impl Unique {
    fn from_context(context: &OpContext) -> Result<Self> {
        let mut data_type = context.get_input_type(0)?.clone();
        if context.get_int("axis")?.is_none() {
            data_type = create_tensor_type(data_type.dtype, &[data_type.shape.len()])?;
        }
        Ok(Self {
            axis: match context.get_int("axis")? {
                Some(axis) => context.get_axis(axis)?,
                None => 0,
            },
            is_sorted: context.get_bool_or("sorted", true)?,
            data_type,
        })
    }

    /// Returns the ascending indices of each set of equal slices, in the order of the output.
    fn group_slices(&self, input: &Array) -> Result<Vec<Vec<usize>>> {
        let dims = split_at_axis(&self.data_type.shape, self.axis);
        let [outer_count, slice_count, inner_count] = dims;
        check_table_allocation::<usize>(slice_count, 8)?;
        let blocks = input.with_type(create_tensor_type(input.ty.dtype, &dims)?);
        let slices = permute_axes(&blocks, &[1, 0, 2]);
        let slice_length = outer_count * inner_count;
        let mut groups = dispatch_dtype!(input.ty.dtype, T => {
            group_equal_rows(slices.values::<T>(), slice_count, slice_length)
        });
        if !self.is_sorted {
            groups.sort_by_key(|group| group[0]);
        }
        Ok(groups)
    }

    fn compute_outputs(&self, input: &Array) -> Result<Vec<Array>> {
        let groups = self.group_slices(input)?;
        let first_indices: Vec<usize> = groups.iter().map(|group| group[0]).collect();
        let counts: Vec<usize> = groups.iter().map(Vec::len).collect();
        let mut inverse_indices = vec![0; self.data_type.shape[self.axis]];
        for (group_index, group) in groups.iter().enumerate() {
            for &slice_index in group {
                inverse_indices[slice_index] = group_index;
            }
        }
        let data = input.with_type(self.data_type.clone());
        let mut outputs = vec![take_slices(&data, self.axis, &first_indices, None)?];
        for indices in [first_indices, inverse_indices, counts] {
            let values = indices.iter().map(|&index| index as i64).collect();
            outputs.push(Array::from_i64(&[indices.len()], values)?);
        }
        Ok(outputs)
    }
}

/// The order is lexicographic. NaN equals NaN, and follows every number.
fn compare_rows<T: Number>(left: &[T], right: &[T]) -> Ordering {
    for (left, right) in left.iter().zip(right) {
        let ordering = left
            .partial_cmp(right)
            .unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()));
        if ordering.is_ne() {
            return ordering;
        }
    }
    Ordering::Equal
}

fn group_equal_rows<T: Number>(
    values: &[T],
    row_count: usize,
    row_length: usize,
) -> Vec<Vec<usize>> {
    let get_row = |index: usize| &values[index * row_length..][..row_length];
    let compare = |left: &usize, right: &usize| compare_rows(get_row(*left), get_row(*right));
    let mut row_indices = Vec::from_iter(0..row_count);
    row_indices.sort_by(compare);
    let groups = row_indices.chunk_by(|left, right| compare(left, right).is_eq());
    groups.map(<[usize]>::to_vec).collect()
}

fn prepare_unique(context: &OpContext) -> Result<Kernel> {
    let unique = Unique::from_context(context)?;
    Ok(Kernel::dynamic(move |args| {
        unique.compute_outputs(&args[0])
    }))
}

/// An index or a count leads to the first element of its slice.
fn trace_unique(context: &ElementContext) -> Result<Option<Contributor>> {
    let unique = Unique::from_context(&context.op)?;
    let shape = &unique.data_type.shape;
    if shape.contains(&0) {
        return Ok(None);
    }
    let groups = unique.group_slices(context.get_input(0))?;
    let [_, slice_count, inner_count] = split_at_axis(shape, unique.axis);
    let index = context.element_index;
    let input_index = match context.output_index {
        VALUES_OUTPUT => {
            let outer_index = index / inner_count / groups.len();
            let slice_index = groups[index / inner_count % groups.len()][0];
            (outer_index * slice_count + slice_index) * inner_count + index % inner_count
        }
        INVERSE_OUTPUT => index * inner_count,
        _ => groups[index][0] * inner_count,
    };
    Ok(Some(context.get_element(0, input_index)))
}
