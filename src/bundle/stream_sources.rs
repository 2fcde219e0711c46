//! The data source of each stream, and the type rules by which data fits a stream.

use super::streams::{Stream, StreamKind};
use crate::base::ids::{EntryId, IdVec, StreamId};
use crate::base::text;
use crate::formats::{FormatDefinition, NamedTensor};
use crate::tensor::{Dtype, Tensor};

/// The properties in which data differs from its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SourceMismatch {
    pub role: bool,
    pub dtype: bool,
    pub shape: bool,
}

impl SourceMismatch {
    /// Lists the properties that differ, such as "shape, dtype".
    pub(super) fn format_properties(self) -> String {
        let mut properties = Vec::new();
        for (differs, name) in [
            (self.shape, "shape"),
            (self.dtype, "dtype"),
            (self.role, "role"),
        ] {
            if differs {
                properties.push(name);
            }
        }
        text::join(properties, ", ")
    }
}

#[derive(Clone)]
pub enum StreamSource {
    /// The device or the runner supplies the values.
    Unneeded,
    Missing,
    /// `tensor` has the stream's dtype and, for a feed, a leading axis of elements.
    Found {
        entry: EntryId,
        tensor: Tensor,
    },
    Mismatched {
        entry: EntryId,
        mismatch: SourceMismatch,
    },
}

impl StreamSource {
    pub fn entry(&self) -> Option<EntryId> {
        match self {
            Self::Found { entry, .. } | Self::Mismatched { entry, .. } => Some(*entry),
            Self::Unneeded | Self::Missing => None,
        }
    }

    /// Whether the stream needs data, and has none that it can read.
    pub fn is_faulty(&self) -> bool {
        matches!(self, Self::Missing | Self::Mismatched { .. })
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Found { tensor, .. } => Some(tensor),
            Self::Unneeded | Self::Missing | Self::Mismatched { .. } => None,
        }
    }
}

/// An entry that has a stream's name, but was not selected as its source.
#[derive(Clone, Copy)]
pub struct UnselectedEntry {
    pub stream: StreamId,
    pub entry: EntryId,
}

#[derive(Default)]
pub struct StreamSources {
    pub sources: IdVec<StreamId, StreamSource>,
    /// The entries that no rule ranks below the selected one.
    pub duplicates: Vec<UnselectedEntry>,
    /// The entries that a later path overrides.
    pub overridden: Vec<UnselectedEntry>,
    /// The entries that no stream reads, in ascending order.
    pub unused: Vec<EntryId>,
}

/// Returns `data`, from a file of this `format`, with the dtype and shape that `stream` reads.
pub fn adapt_to_stream(
    data: &NamedTensor,
    format: Option<FormatDefinition>,
    stream: &Stream,
) -> Result<Tensor, SourceMismatch> {
    let ty = data.get_element_type();
    let is_container = format.is_some_and(|format| format.has_roles);
    let is_infeed = stream.kind == StreamKind::Infeed;
    let is_tensor_for_infeed = is_infeed && !data.is_feed;
    let has_element_axis =
        is_tensor_for_infeed && ty.shape.rank() > 0 && ty.shape[1..] == stream.ty.shape[..];
    let are_both_integers = !ty.dtype.is_float() && !stream.ty.dtype.is_float();
    // JSON has no dtypes: its numbers are read as the stream's dtype.
    let is_untyped = format.is_some_and(|format| format.has_untyped_numbers)
        && (stream.ty.dtype.is_float() || data.tensor.len() == 0);
    let is_convertible = is_untyped || (!is_container && are_both_integers);
    let mismatch = SourceMismatch {
        role: is_container && (!data.role.can_supply(stream.role) || data.is_feed != is_infeed),
        dtype: ty.dtype != stream.ty.dtype && !is_convertible,
        shape: ty.shape != stream.ty.shape && !has_element_axis,
    };
    if mismatch != SourceMismatch::default() {
        return Err(mismatch);
    }
    let tensor = data.tensor.convert_to(stream.ty.dtype, !is_untyped);
    if !is_tensor_for_infeed || has_element_axis {
        return Ok(tensor);
    }
    match ty.shape.prepend_axis(1) {
        Ok(feed_shape) => Ok(tensor.view_range(0, feed_shape)),
        Err(_) => Err(SourceMismatch {
            shape: true,
            ..mismatch
        }),
    }
}

/// Whether converting `data` to the dtype of `stream` can fail on a value that is out of range.
pub fn can_conversion_fail(data: &NamedTensor, stream: &Stream) -> bool {
    let get_range = |dtype: Dtype| dtype.get_integer_bounds().unwrap_or((i128::MIN, i128::MAX));
    let (data_min, data_max) = get_range(data.tensor.dtype);
    let (stream_min, stream_max) = get_range(stream.ty.dtype);
    data.tensor.dtype != stream.ty.dtype
        && (stream.ty.dtype.is_float() || data_min < stream_min || data_max > stream_max)
}
