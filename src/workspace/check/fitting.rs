//! Converts a tensor to the name, role, dtype and shape of a stream, where only one result is
//! possible.

use crate::base::text::{self, quote};
use crate::bundle::{Stream, StreamKind, stream_sources};
use crate::formats::NamedTensor;
use crate::tensor::{Shape, Tensor};

pub struct FittedTensor {
    /// The conversion is lazy: reading a value fails if the stream's dtype cannot represent it.
    pub data: NamedTensor,
    is_transposed: bool,
}

fn list_non_unit_dims(dims: &[usize]) -> Vec<usize> {
    dims.iter().copied().filter(|&dim| dim != 1).collect()
}

/// With two equal dims, several permutations give `expected`, as from HWIO to OIHW.
fn is_unambiguous_reversal(actual: &[usize], expected: &[usize]) -> bool {
    let mut dims = list_non_unit_dims(actual);
    dims.sort_unstable();
    let are_distinct = dims.windows(2).all(|pair| pair[0] != pair[1]);
    are_distinct && actual.iter().rev().eq(expected)
}

/// Reverses the axes of each element. The result has two axes, of which the first is the element.
fn transpose_elements(feed: &Tensor, element_length: usize) -> Tensor {
    let flat_shape = Shape::new_unchecked(&[element_length, feed.shape[0]]);
    feed.reverse_axes().view_range(0, flat_shape).reverse_axes()
}

struct ReshapedValues {
    tensor: Tensor,
    is_transposed: bool,
}

/// If `has_element_axis` is set, the first axis of `tensor` indexes elements and is retained.
fn reshape_values(
    tensor: &Tensor,
    has_element_axis: bool,
    expected: &Shape,
) -> Option<ReshapedValues> {
    let actual = tensor.shape.get(usize::from(has_element_axis)..)?;
    let is_transposed = list_non_unit_dims(actual) != list_non_unit_dims(expected);
    if is_transposed && !is_unambiguous_reversal(actual, expected) {
        return None;
    }
    let values = match (is_transposed, has_element_axis) {
        (false, _) => tensor.clone(),
        (true, false) => tensor.reverse_axes(),
        (true, true) => transpose_elements(tensor, expected.len()),
    };
    let shape = if has_element_axis {
        expected.prepend_axis(tensor.shape[0]).ok()?
    } else {
        expected.clone()
    };
    Some(ReshapedValues {
        tensor: values.view_range(0, shape),
        is_transposed,
    })
}

/// Returns `None` if `source` is encrypted, or if its shape leaves a choice.
pub fn fit_to_stream(source: &NamedTensor, stream: &Stream) -> Option<FittedTensor> {
    if source.encrypted.is_some() {
        return None;
    }
    let is_infeed = stream.kind == StreamKind::Infeed;
    let expected = &stream.ty;
    let has_element_axis =
        is_infeed && (source.is_feed || source.tensor.shape.rank() > expected.shape.rank());
    let reshaped = reshape_values(&source.tensor, has_element_axis, &expected.shape)?;
    let allows_rounding = source.tensor.dtype.is_float() && expected.dtype.is_float();
    let values = reshaped.tensor.convert_to(expected.dtype, !allows_rounding);
    let converted = NamedTensor::new(&stream.name, values);
    let mut data = NamedTensor {
        name: stream.name.clone(),
        tensor: stream_sources::adapt_to_stream(&converted, None, stream).ok()?,
        is_feed: is_infeed,
        ..source.clone()
    };
    if !source.role.can_supply(stream.role) {
        data.role = stream.role;
    }
    if source.name != stream.name {
        data.header_name = None;
    }
    Some(FittedTensor {
        data,
        is_transposed: reshaped.is_transposed,
    })
}

impl FittedTensor {
    /// Lists the differences from `source`, as predicates of a sentence.
    pub(super) fn describe_changes(&self, source: &NamedTensor, has_roles: bool) -> String {
        let mut changes = Vec::new();
        if self.data.name != source.name {
            changes.push(format!("renames it to {}", quote(&self.data.name)));
        }
        if self.is_transposed {
            changes.push("transposes it".into());
        } else if self.data.tensor.shape != source.tensor.shape {
            changes.push(format!("reshapes it to {}", self.data.tensor.shape));
        }
        let old_dtype = source.tensor.dtype;
        let new_dtype = self.data.tensor.dtype;
        if old_dtype != new_dtype {
            let are_floats = old_dtype.is_float() && new_dtype.is_float();
            if are_floats && new_dtype.size() <= old_dtype.size() {
                changes.push(format!("rounds it to {new_dtype}"));
            } else {
                changes.push(format!("converts it to {new_dtype}"));
            }
        }
        if has_roles && (self.data.role != source.role || self.data.is_feed != source.is_feed) {
            changes.push(format!("stores it as {}", self.data.role));
        }
        text::join(changes, ", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Dtype;

    #[test]
    fn each_element_of_a_feed_is_transposed() {
        let shape = Shape::new_unchecked(&[2, 2, 3]);
        let feed = Tensor::from_bytes(Dtype::U8, shape, (0..12).collect());
        let reshaped = reshape_values(&feed, true, &Shape::new_unchecked(&[3, 2])).unwrap();
        let mut bytes = [0; 12];
        reshaped.tensor.read_bytes(0, &mut bytes).unwrap();
        assert_eq!(bytes, [0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]);
    }

    #[test]
    fn a_reversal_with_equal_dims_is_ambiguous() {
        assert!(is_unambiguous_reversal(&[3, 4], &[4, 3]));
        assert!(!is_unambiguous_reversal(&[8, 2, 3, 3], &[3, 3, 2, 8]));
    }
}
