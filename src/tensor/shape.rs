//! Shapes, whose element and byte counts are known not to overflow.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use rpds::VectorSync;

use super::dtype::Dtype;
use crate::base::error::{Error, Result, ensure, invalid};
use crate::base::text;

pub const MAX_RANK: usize = 32;
const MAX_ELEMENT_COUNT: usize = usize::MAX >> 12;

/// The length of each axis of a tensor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    dims: Arc<[usize]>,
    /// Set for a value inside a model that is no tensor. `dims` is then its number of values.
    container: Option<Arc<Container>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Container {
    /// Tensors of these shapes.
    Sequence(VectorSync<Shape>),
    EmptyOptional,
}

/// Sequences and optionals.
impl Shape {
    /// Returns the shape of a sequence of tensors, which have `value_count` values in total.
    pub(crate) fn from_elements(shapes: VectorSync<Self>, value_count: usize) -> Result<Self> {
        Ok(Self {
            container: Some(Arc::new(Container::Sequence(shapes))),
            ..Self::new(&[value_count])?
        })
    }

    pub(crate) fn new_empty_optional() -> Self {
        Self {
            container: Some(Arc::new(Container::EmptyOptional)),
            ..Self::new_unchecked(&[0])
        }
    }

    /// Whether this is the shape of a sequence or of an empty optional.
    pub(crate) fn is_container(&self) -> bool {
        self.container.is_some()
    }

    pub(crate) fn is_empty_optional(&self) -> bool {
        self.container.as_deref() == Some(&Container::EmptyOptional)
    }

    /// Returns `None` unless this is the shape of a sequence.
    pub(crate) fn get_element_shapes(&self) -> Option<&VectorSync<Self>> {
        match self.container.as_deref()? {
            Container::Sequence(element_shapes) => Some(element_shapes),
            Container::EmptyOptional => None,
        }
    }

    /// Returns the shape of the tensor that has the same values.
    pub(crate) fn without_container(&self) -> Self {
        Self {
            dims: self.dims.clone(),
            container: None,
        }
    }
}

impl Shape {
    /// Fails if a dimension is negative, or if the rank or the element count is too large.
    pub fn new<D: TryInto<usize> + fmt::Display + Copy>(dims: &[D]) -> Result<Self> {
        Self::check_rank(dims.len())?;
        let mut lengths = [0; MAX_RANK];
        for (length, &dim) in lengths.iter_mut().zip(dims) {
            *length = dim
                .try_into()
                .map_err(|_| invalid!("{dim} is not a valid dimension"))?;
        }
        let shape = Self {
            dims: lengths[..dims.len()].into(),
            container: None,
        };
        // An empty axis counts as 1, so that the strides of an empty tensor cannot overflow.
        let mut element_count = 1usize;
        for &dim in shape.iter() {
            element_count = element_count.saturating_mul(dim.max(1));
        }
        ensure!(
            element_count <= MAX_ELEMENT_COUNT,
            "the shape {shape} is too large"
        );
        Ok(shape)
    }

    pub(crate) fn check_rank(rank: usize) -> Result<()> {
        ensure!(
            rank <= MAX_RANK,
            "rank {rank} is over the limit of {MAX_RANK}"
        );
        Ok(())
    }

    /// Skips validation, for `dims` that derive from a valid shape.
    pub(crate) fn new_unchecked(dims: &[usize]) -> Self {
        Self {
            dims: dims.into(),
            container: None,
        }
    }

    /// Returns the number of axes.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Returns the number of values, unlike the `len` of the slice that a shape dereferences to.
    pub(crate) fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub(crate) fn without_first_axis(&self) -> Self {
        Self::new_unchecked(self.get(1..).unwrap_or_default())
    }

    pub(crate) fn prepend_axis(&self, length: usize) -> Result<Self> {
        Self::new(&[&[length], &self[..]].concat())
    }

    /// Converts a flat, row-major index to coordinates.
    pub(crate) fn compute_coordinates(&self, index: usize) -> Vec<usize> {
        let mut coordinates = vec![0; self.rank()];
        unravel_index(self, index, &mut coordinates);
        coordinates
    }

    pub(crate) fn compute_flat_index(&self, coordinates: &[usize]) -> usize {
        let mut index = 0;
        for (dim, coordinate) in self.iter().zip(coordinates) {
            index = index * dim + coordinate;
        }
        index
    }

    /// Formats `name` with the coordinates of the flat `index`, as in `out[1,0,2]`.
    pub(crate) fn format_element(&self, name: &str, index: usize) -> String {
        let coordinates = text::join(self.compute_coordinates(index), ",");
        format!("{}[{coordinates}]", text::escape(name))
    }

    /// Returns the result of broadcasting both shapes, as in NumPy.
    pub(crate) fn broadcast_with(&self, other: &[usize]) -> Result<Self> {
        let mut dims = vec![1; self.rank().max(other.len())];
        for operand in [&self[..], other] {
            for (result_dim, &dim) in dims.iter_mut().rev().zip(operand.iter().rev()) {
                if *result_dim == 1 {
                    *result_dim = dim;
                }
                ensure!(
                    dim == 1 || dim == *result_dim,
                    "the shapes {self} and {other:?} do not broadcast"
                );
            }
        }
        Self::new(&dims)
    }

    /// Returns the flat index of the value that is broadcast to `output_index` of `output_shape`.
    pub(crate) fn find_broadcast_source(&self, output_shape: &Self, output_index: usize) -> usize {
        let strides = self.compute_broadcast_strides(output_shape.rank());
        let coordinates = output_shape.compute_coordinates(output_index);
        let mut index = 0;
        for (coordinate, stride) in coordinates.into_iter().zip(strides) {
            index += coordinate * stride as usize;
        }
        index
    }

    /// Returns the stride in this shape of each axis of a broadcast result of rank `rank`.
    pub(crate) fn compute_broadcast_strides(&self, rank: usize) -> Vec<isize> {
        let mut strides = Vec::with_capacity(rank);
        strides.resize(rank.saturating_sub(self.rank()), 0);
        for (&dim, stride) in self.iter().zip(compute_row_major_strides(self)) {
            strides.push(if dim == 1 { 0 } else { stride });
        }
        strides
    }
}

pub fn compute_row_major_strides(dims: &[usize]) -> Vec<isize> {
    let mut strides = vec![1; dims.len()];
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis] * dims[axis] as isize;
    }
    strides
}

/// Writes the coordinates of the flat, row-major `index` to the start of `coordinates`.
#[inline]
pub fn unravel_index(dims: &[usize], mut index: usize, coordinates: &mut [usize]) {
    for (coordinate, &dim) in coordinates.iter_mut().zip(dims).rev() {
        *coordinate = index % dim.max(1);
        index /= dim.max(1);
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.dims
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.container.as_deref() {
            None => write!(formatter, "{:?}", &self[..]),
            Some(Container::EmptyOptional) => formatter.write_str("empty optional"),
            Some(Container::Sequence(shapes)) => {
                let shapes = text::join_abbreviated(shapes, 3);
                write!(formatter, "sequence({shapes})")
            }
        }
    }
}

impl serde::Serialize for Shape {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.dims.serialize(serializer)
    }
}

impl FromStr for Shape {
    type Err = Error;

    /// Parses Poplar's option syntax: `{2,3}`, `{}` or one bare number.
    fn from_str(text: &str) -> Result<Self> {
        let Some(dims) = parse_dims(text) else {
            return Err(invalid!(
                "{} is not a shape. Write it as '{{2,3}}', '{{}}' or one number",
                text::quote(text)
            ));
        };
        Self::new(&dims)
    }
}

fn parse_dims(text: &str) -> Option<Vec<u64>> {
    let Some(after_brace) = text.strip_prefix('{') else {
        return Some(vec![parse_dim(text)?]);
    };
    let list = after_brace.strip_suffix('}')?;
    if list.trim().is_empty() {
        return Some(Vec::new());
    }
    list.split(',').map(str::trim).map(parse_dim).collect()
}

fn parse_dim(text: &str) -> Option<u64> {
    if text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}

/// A dtype with a shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct TensorType {
    /// The type of each value.
    pub dtype: Dtype,
    /// The length of each axis.
    pub shape: Shape,
}

impl TensorType {
    pub(crate) fn new(dtype: Dtype, shape: Shape) -> Self {
        Self { dtype, shape }
    }

    pub(crate) fn count_bytes(&self) -> u64 {
        (self.shape.len() * self.dtype.size()) as u64
    }

    /// Returns the size in a format that packs values of fewer than 8 bits.
    pub(crate) fn count_packed_bytes(&self) -> u64 {
        (self.shape.len() as u128 * self.dtype.get_bit_count() as u128).div_ceil(8) as u64
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shape.is_empty_optional() {
            return self.shape.fmt(formatter);
        }
        write!(formatter, "{} {}", self.dtype, self.shape)
    }
}
