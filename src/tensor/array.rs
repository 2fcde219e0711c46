//! Tensors in memory, as the engine computes with them.
//!
//! The element type of an array is `f32`, `f64` or `i64`. Results are rounded back to the values
//! that its dtype can represent.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use rpds::VectorSync;

use super::dtype::{Dtype, dispatch_dtype};
use super::element::{ArrayData, Element};
use super::narrowing::round_floats;
use super::scalar::{Precision, Scalar};
use super::shape::{Shape, TensorType};
use super::simd_dispatch::simd;
use crate::base::error::{Result, ensure, rejected};
use crate::base::parallel::for_each_chunk;

/// The number of values that one parallel task rounds.
const ROUNDING_CHUNK_LENGTH: usize = 1 << 13;

/// A tensor's values in memory. Clones share them.
#[derive(Clone, Debug)]
pub struct Array {
    pub(crate) ty: TensorType,
    data: Arc<Contents>,
}

#[derive(Clone, Debug)]
enum Contents {
    Tensor(ArrayData),
    /// The values of a sequence are those of its elements, which the first read concatenates.
    Sequence {
        elements: VectorSync<Array>,
        values: OnceLock<ArrayData>,
    },
}

impl Array {
    /// Creates an F32 array. Fails unless the number of `values` is the product of `dims`.
    pub fn from_f32(dims: &[usize], values: Vec<f32>) -> Result<Self> {
        Self::try_new(Dtype::F32, dims, values)
    }

    /// Creates an S64 array. Fails unless the number of `values` is the product of `dims`.
    pub fn from_i64(dims: &[usize], values: Vec<i64>) -> Result<Self> {
        Self::try_new(Dtype::S64, dims, values)
    }

    /// Creates a BOOL array. Fails unless the number of `values` is the product of `dims`.
    pub fn from_bool(dims: &[usize], values: &[bool]) -> Result<Self> {
        let integers = values.iter().map(|&value| i64::from(value)).collect();
        Self::try_new(Dtype::Bool, dims, integers)
    }

    fn try_new<T: Element>(dtype: Dtype, dims: &[usize], values: Vec<T>) -> Result<Self> {
        let shape = Shape::new(dims)?;
        ensure!(
            shape.len() == values.len(),
            "{} values do not fill the shape {shape}",
            values.len()
        );
        Ok(Self::new(TensorType::new(dtype, shape), values))
    }

    /// `T` must be the element type of `ty.dtype`.
    pub(crate) fn new<T: Element>(ty: TensorType, values: Vec<T>) -> Self {
        debug_assert_eq!(ty.shape.len(), values.len());
        Self {
            ty,
            data: Arc::new(Contents::Tensor(T::wrap_values(values))),
        }
    }

    /// Creates an array in which every element is `value`, like `numpy.full`.
    pub(crate) fn from_constant(ty: TensorType, value: f64) -> Self {
        let length = ty.shape.len();
        dispatch_dtype!(ty.dtype, T => Self::new(ty, vec![T::from_f64(value); length]))
            .round_to_dtype()
    }

    /// Concatenates `arrays`, whose dtype and total element count must be those of `ty`.
    pub(crate) fn from_concatenation(arrays: &[Self], ty: TensorType) -> Self {
        dispatch_dtype!(ty.dtype, T => Self::new(ty, concatenate_values::<T>(arrays)))
    }

    /// Creates a sequence that shares its `elements`, which must be rounded and match `ty`.
    pub(crate) fn from_elements(ty: TensorType, elements: VectorSync<Self>) -> Self {
        let values = OnceLock::new();
        let data = Arc::new(Contents::Sequence { elements, values });
        Self { ty, data }
    }

    /// Returns `None` unless this array is from [`Self::from_elements`].
    pub(crate) fn get_elements(&self) -> Option<&VectorSync<Self>> {
        match &*self.data {
            Contents::Tensor(_) => None,
            Contents::Sequence { elements, .. } => Some(elements),
        }
    }

    #[inline]
    fn get_data(&self) -> &ArrayData {
        match &*self.data {
            Contents::Tensor(values) => values,
            Contents::Sequence { elements, values } => values.get_or_init(|| {
                dispatch_dtype!(self.ty.dtype, T => T::wrap_values(concatenate_values(elements)))
            }),
        }
    }

    /// Copies the values first if they are shared, as those of a sequence's elements are.
    fn get_data_mut(&mut self) -> &mut ArrayData {
        if self.get_elements().is_some() {
            self.data = Arc::new(Contents::Tensor(self.get_data().clone()));
        }
        match Arc::make_mut(&mut self.data) {
            Contents::Tensor(values) => values,
            Contents::Sequence { .. } => unreachable!("the elements were concatenated"),
        }
    }

    /// Returns the dtype and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Returns the values in row-major order.
    pub fn to_f64(&self) -> Vec<f64> {
        dispatch_dtype!(self.ty.dtype, T => widen_values(self.values::<T>()))
    }

    /// Returns the values. Panics unless `T` is the element type of the dtype.
    #[track_caller]
    pub(crate) fn values<T: Element>(&self) -> &[T] {
        let Some(values) = self.try_values() else {
            panic!(
                "{} values are not stored as {}",
                self.ty.dtype,
                std::any::type_name::<T>()
            );
        };
        values
    }

    /// Returns the values, if `T` is the element type of the dtype.
    pub(crate) fn try_values<T: Element>(&self) -> Option<&[T]> {
        T::downcast_values(self.get_data())
    }

    /// Returns the values for writing, after copying them if they are shared. Panics unless `f32`
    /// is the element type of the dtype.
    pub(crate) fn get_f32_values_mut(&mut self) -> &mut [f32] {
        let dtype = self.ty.dtype;
        let ArrayData::F32(values) = self.get_data_mut() else {
            panic!("{dtype} values are not stored as f32");
        };
        values
    }

    pub(crate) fn get_scalar(&self, index: usize) -> Scalar {
        match self.get_data() {
            ArrayData::F32(values) => Scalar::Float(values[index].into()),
            ArrayData::F64(values) => Scalar::Float(values[index]),
            ArrayData::I64(values) if self.ty.dtype == Dtype::Bool => {
                Scalar::Bool(values[index] != 0)
            }
            ArrayData::I64(values) => Scalar::Int(values[index].into()),
        }
    }

    /// Shares the values under `ty`, which must have the same element type and element count.
    pub(crate) fn with_type(&self, ty: TensorType) -> Self {
        Self {
            ty,
            data: self.data.clone(),
        }
    }

    /// Returns a number that is equal for exactly those live arrays that share their values.
    pub(crate) fn get_data_address(&self) -> usize {
        Arc::as_ptr(&self.data).addr()
    }

    /// Returns a reference that reserves [`Self::get_data_address`], but lets the values be freed.
    pub(crate) fn reserve_data_address(&self) -> Weak<dyn Any + Send + Sync> {
        let reference: Weak<_> = Arc::downgrade(&self.data);
        reference
    }

    pub(crate) fn count_memory_bytes(ty: &TensorType) -> u64 {
        let element_size = dispatch_dtype!(ty.dtype, T => size_of::<T>());
        (ty.shape.len() * element_size) as u64
    }

    /// Whether both arrays have the same type and the same bits.
    pub(crate) fn is_identical(&self, other: &Self) -> bool {
        self.ty == other.ty
            && (self.get_data_address() == other.get_data_address()
                || self.as_bytes() == other.as_bytes())
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self.get_data() {
            ArrayData::F32(values) => bytemuck::cast_slice(values),
            ArrayData::F64(values) => bytemuck::cast_slice(values),
            ArrayData::I64(values) => bytemuck::cast_slice(values),
        }
    }

    pub(crate) fn is_finite(&self) -> bool {
        match self.get_data() {
            ArrayData::F32(values) => simd!(are_all_finite(values)),
            ArrayData::F64(values) => values.iter().all(|value| value.is_finite()),
            ArrayData::I64(_) => true,
        }
    }

    /// Rounds floats and wraps integers to the values that the dtype can represent.
    pub(crate) fn round_to_dtype(mut self) -> Self {
        let dtype = self.ty.dtype;
        let is_exact = matches!(dtype, Dtype::F32 | Dtype::F64 | Dtype::S64 | Dtype::U64);
        if is_exact || self.get_elements().is_some() {
            return self;
        }
        match self.get_data_mut() {
            ArrayData::F32(values) => for_each_chunk(values, ROUNDING_CHUNK_LENGTH, &|_, chunk| {
                round_floats(chunk, dtype)
            }),
            ArrayData::I64(values) => for_each_chunk(values, ROUNDING_CHUNK_LENGTH, &|_, chunk| {
                wrap_integers(chunk, dtype)
            }),
            ArrayData::F64(_) => {}
        }
        self
    }

    /// As [`Self::round_to_dtype`], for some values. `T` must be the element type of `dtype`.
    #[inline]
    pub(crate) fn round_values<T: Element>(values: &mut [T], dtype: Dtype) {
        match dtype {
            Dtype::F32 | Dtype::F64 | Dtype::S64 | Dtype::U64 => {}
            _ if dtype.is_float() => round_floats(bytemuck::cast_slice_mut(values), dtype),
            _ => wrap_integers(bytemuck::cast_slice_mut(values), dtype),
        }
    }

    /// Converts an integer array to the integer type `dtype`. Fails if a value is out of range.
    pub(crate) fn try_cast_integers(&self, dtype: Dtype) -> Result<Self> {
        if dtype == self.ty.dtype {
            return Ok(self.clone());
        }
        let (min, max) = dtype.get_integer_bounds().unwrap_or_default();
        let integers = self.try_values::<i64>().unwrap_or_default();
        for (index, &value) in integers.iter().enumerate() {
            if !(min..=max).contains(&value.into()) {
                let coordinates = self.ty.shape.format_element("", index);
                let value = self.get_scalar(index);
                return Err(rejected!(
                    "{value} at {coordinates} does not fit in {dtype}"
                ));
            }
        }
        Ok(self.with_type(TensorType::new(dtype, self.ty.shape.clone())))
    }

    /// Returns a copy with `value` at each of `indices`. Fails if `value` does not fit the dtype.
    pub(crate) fn with_value(
        &self,
        indices: impl Iterator<Item = usize>,
        value: Scalar,
    ) -> Result<Self> {
        let dtype = self.ty.dtype;
        let bytes = &mut [0; 8][..dtype.size()];
        value.encode_checked(dtype, Precision::Rounded, bytes)?;
        Ok(dispatch_dtype!(dtype, T => self.with_encoded_value::<T>(indices, bytes)))
    }

    fn with_encoded_value<T: Element>(
        &self,
        indices: impl Iterator<Item = usize>,
        bytes: &[u8],
    ) -> Self {
        let value = self.ty.dtype.decode_value::<T>(bytes);
        let mut values = self.values::<T>().to_vec();
        for index in indices {
            values[index] = value;
        }
        Self::new(self.ty.clone(), values)
    }
}

fn concatenate_values<'a, T: Element>(arrays: impl IntoIterator<Item = &'a Array>) -> Vec<T> {
    arrays
        .into_iter()
        .flat_map(Array::values::<T>)
        .copied()
        .collect()
}

fn widen_values<T: Element>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.to_f64()).collect()
}

/// Has no early exit, so that the loop vectorises.
#[inline(always)]
fn are_all_finite(values: &[f32]) -> bool {
    let mut are_finite = true;
    for value in values {
        are_finite &= value.is_finite();
    }
    are_finite
}

fn wrap_integers(values: &mut [i64], dtype: Dtype) {
    if dtype == Dtype::Bool {
        simd!(for value in values {
            *value = i64::from(*value != 0);
        });
    } else {
        let (min, max) = dtype.get_integer_bounds().unwrap_or_default();
        let mask = (max - min) as i64;
        let min = min as i64;
        simd!(for value in values {
            *value = (value.wrapping_sub(min) & mask) + min;
        });
    }
}
