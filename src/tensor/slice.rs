//! NumPy's slice syntax, resolved against a shape.

use super::shape::{Shape, compute_row_major_strides};
use super::strided::StridedLayout;
use crate::base::error::{Error, Result, ensure, invalid};
use crate::base::text;

/// The indices that are selected along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AxisSlice {
    pub start: usize,
    pub len: usize,
    pub step: isize,
}

impl AxisSlice {
    pub fn new_contiguous(start: usize, len: usize) -> Self {
        Self {
            start,
            len,
            step: 1,
        }
    }

    /// Resolves `start:stop:step` by Python's rules: negative bounds count from the end, and
    /// bounds are clamped to the axis. `step` must not be 0.
    pub fn from_python_slice(
        axis_length: usize,
        start: Option<i64>,
        stop: Option<i64>,
        step: i64,
    ) -> Self {
        let axis_length = axis_length as i128;
        let step = i128::from(step);
        let min_bound = if step > 0 { 0 } else { -1 };
        let max_bound = min_bound + axis_length;
        let default_start = if step > 0 { min_bound } else { max_bound };
        let default_stop = if step > 0 { max_bound } else { min_bound };
        let resolve_bound = |bound: i64| {
            let origin = if bound < 0 { axis_length } else { 0 };
            (origin + i128::from(bound)).clamp(min_bound, max_bound)
        };
        let start = start.map_or(default_start, resolve_bound);
        let stop = stop.map_or(default_stop, resolve_bound);
        let index_count = (stop - start + step - step.signum()) / step;
        match index_count {
            ..=0 => Self::new_contiguous(0, 0),
            1 => Self::new_contiguous(start as usize, 1),
            _ => Self {
                start: start as usize,
                len: index_count as usize,
                step: step as isize,
            },
        }
    }
}

/// The selected indices of every axis of a tensor, and the shape of the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub axis_slices: Vec<AxisSlice>,
    /// Omits the axes that an integer index selects from.
    pub shape: Shape,
}

impl Selection {
    pub fn from_axis_slices(slices: Vec<AxisSlice>) -> Self {
        let dims: Vec<usize> = slices.iter().map(|slice| slice.len).collect();
        Self {
            axis_slices: slices,
            shape: Shape::new_unchecked(&dims),
        }
    }

    /// Parses text such as `0,:,2:8` or `[..., -1]`.
    pub fn parse(text: &str, shape: &Shape) -> Result<Self> {
        let mut slices = Vec::new();
        let mut dims = Vec::new();
        for (axis, subscript) in split_subscripts(text, shape)?.into_iter().enumerate() {
            let axis_length = shape[axis];
            let slice = match parse_subscript_fields(subscript)?[..] {
                [Some(index)] => {
                    slices.push(resolve_index(index, axis, axis_length)?);
                    continue;
                }
                [_, _, Some(0)] => return Err(invalid!("a slice's step cannot be 0")),
                [start, stop] => AxisSlice::from_python_slice(axis_length, start, stop, 1),
                [start, stop, step] => {
                    AxisSlice::from_python_slice(axis_length, start, stop, step.unwrap_or(1))
                }
                _ => return Err(create_syntax_error(subscript)),
            };
            slices.push(slice);
            dims.push(slice.len);
        }
        Ok(Self {
            axis_slices: slices,
            shape: Shape::new_unchecked(&dims),
        })
    }

    /// Returns the layout of the selected values in a row-major tensor with `source_dims`.
    pub fn compute_layout(&self, source_dims: &[usize]) -> StridedLayout {
        let strides = compute_row_major_strides(source_dims);
        let mut start_index = 0;
        for (slice, stride) in self.axis_slices.iter().zip(&strides) {
            start_index += slice.start as isize * stride;
        }
        let axes = self.axis_slices.iter().zip(strides);
        StridedLayout::new(
            start_index,
            axes.map(|(slice, stride)| (slice.len, slice.step * stride)),
        )
    }
}

/// Returns one subscript per axis of `shape`, with `:` for each axis that `text` omits.
fn split_subscripts<'a>(text: &'a str, shape: &Shape) -> Result<Vec<&'a str>> {
    let text = text.trim();
    let list = text.strip_circumfix('[', ']').unwrap_or(text).trim();
    let mut subscripts: Vec<&str> = list.split_terminator(',').map(str::trim).collect();
    let mut padding_index = subscripts.len();
    if let Some(ellipsis_index) = subscripts.iter().position(|&subscript| subscript == "...") {
        subscripts.remove(ellipsis_index);
        padding_index = ellipsis_index;
    }
    ensure!(
        subscripts.len() <= shape.rank(),
        "the slice has {} indices, but the shape is {shape}",
        subscripts.len()
    );
    let padding = std::iter::repeat_n(":", shape.rank() - subscripts.len());
    subscripts.splice(padding_index..padding_index, padding);
    Ok(subscripts)
}

/// Parses the integers between the colons of `subscript`. An empty field is `None`.
fn parse_subscript_fields(subscript: &str) -> Result<Vec<Option<i64>>> {
    let mut fields = Vec::new();
    for field in subscript.split(':').map(str::trim) {
        match field.parse() {
            Ok(integer) => fields.push(Some(integer)),
            Err(_) if field.is_empty() => fields.push(None),
            Err(_) => return Err(create_syntax_error(subscript)),
        }
    }
    Ok(fields)
}

fn resolve_index(index: i64, axis: usize, axis_length: usize) -> Result<AxisSlice> {
    let length = axis_length as i64;
    ensure!(
        (-length..length).contains(&index),
        "index {index} is outside axis {axis}, which has size {axis_length}"
    );
    Ok(AxisSlice::new_contiguous(
        index.rem_euclid(length) as usize,
        1,
    ))
}

fn create_syntax_error(subscript: &str) -> Error {
    invalid!(
        "{} is not an index or a range. A slice looks like 0,:,2:8",
        text::quote(subscript)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_selection(text: &str, expected_dims: &[usize], expected_indices: &[usize]) {
        let shape = Shape::new_unchecked(&[2, 3, 4]);
        let selection = Selection::parse(text, &shape).unwrap();
        let indices: Vec<usize> = selection.compute_layout(&shape).iter_indices().collect();
        assert_eq!(&selection.shape[..], expected_dims);
        assert_eq!(indices, expected_indices);
    }

    #[test]
    fn slices_match_numpy() {
        assert_selection("1, -1", &[4], &[20, 21, 22, 23]);
        assert_selection("[..., 0]", &[2, 3], &[0, 4, 8, 12, 16, 20]);
        assert_selection("0,::-2,1:99:2", &[2, 2], &[9, 11, 1, 3]);
        assert_selection("0,0,-99::-1", &[0], &[]);
        assert_selection("1,2,3", &[], &[23]);
    }

    #[test]
    fn invalid_slices_are_rejected() {
        let shape = Shape::new_unchecked(&[2, 3, 4]);
        for text in ["2", "0,0,0,0", "::0", "a", "1:2:3:4", ",", "...,..."] {
            assert!(Selection::parse(text, &shape).is_err(), "{text}");
        }
    }
}
