//! Operations on the lines of an array: its one-dimensional slices along an axis.

use std::ops::Range;

use super::number::{Number, generate_rows};
use super::rearrange::{create_permuted_view, gather_strided};
use crate::tensor::Element;

/// A row-major array, viewed with the shape `[outer_count, line_length, inner_count]`.
#[derive(Clone, Copy)]
pub struct LineLayout {
    pub outer_count: usize,
    pub line_length: usize,
    pub inner_count: usize,
}

impl LineLayout {
    pub fn from_axis(dims: &[usize], axis: usize) -> Self {
        Self::from_axes(dims, axis..axis + 1)
    }

    /// Each line covers all of `axes`.
    pub fn from_axes(dims: &[usize], axes: Range<usize>) -> Self {
        Self {
            outer_count: dims[..axes.start].iter().product(),
            inner_count: dims[axes.end..].iter().product(),
            line_length: dims[axes].iter().product(),
        }
    }
}

/// Maps each line of `values` to a line of `output_line_length` elements along the same axis.
pub fn map_lines<Input: Element, Output: Element>(
    values: &[Input],
    layout: LineLayout,
    output_line_length: usize,
    map_line: &(dyn Fn(&[Input], &mut [Output]) + Sync),
) -> Vec<Output> {
    let LineLayout {
        outer_count,
        line_length,
        inner_count,
    } = layout;
    if inner_count == 1 {
        let output_length = outer_count * output_line_length;
        return generate_rows(
            output_length,
            output_line_length,
            2 * values.len(),
            &|line_index, output| {
                map_line(&values[line_index * line_length..][..line_length], output);
            },
        );
    }
    let contiguous_layout = LineLayout {
        outer_count: outer_count * inner_count,
        line_length,
        inner_count: 1,
    };
    let input_lines = swap_last_axes(values, [outer_count, line_length, inner_count]);
    let output_lines = map_lines(
        &input_lines,
        contiguous_layout,
        output_line_length,
        map_line,
    );
    drop(input_lines);
    swap_last_axes(
        &output_lines,
        [outer_count, inner_count, output_line_length],
    )
}

fn swap_last_axes<T: Element>(values: &[T], dims: [usize; 3]) -> Vec<T> {
    gather_strided(values, &create_permuted_view(&dims, &[0, 2, 1]))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extremum {
    Maximum,
    Minimum,
}

impl Extremum {
    /// Whether `value` is strictly more extreme than `other`. NaN is the most extreme value.
    fn is_more_extreme<T: Number>(self, value: T, other: T) -> bool {
        if self == Self::Maximum || value.is_nan() {
            value.is_new_maximum(other)
        } else {
            value < other
        }
    }
}

/// Which of several equal values is selected.
#[derive(Clone, Copy, PartialEq)]
pub enum TieBreak {
    First,
    Last,
}

/// Returns the index of the maximum or minimum of `line`, or of a NaN if there is one.
pub fn find_extremum_index<T: Number>(
    line: &[T],
    extremum: Extremum,
    tie_break: TieBreak,
) -> usize {
    let mut best_index = 0;
    for (index, &value) in line.iter().enumerate().skip(1) {
        let best = line[best_index];
        let replaces_best = match tie_break {
            TieBreak::First => extremum.is_more_extreme(value, best),
            TieBreak::Last => !extremum.is_more_extreme(best, value),
        };
        if replaces_best {
            best_index = index;
        }
    }
    best_index
}
