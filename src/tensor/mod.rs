//! Tensors as typed views over bytes, and everything that is computed from their values.

mod allocation;
pub mod analysis;
mod array;
mod array_io;
mod buffer_pool;
mod coordinates;
pub mod dtype;
mod element;
pub mod fill;
pub mod fp8;
mod lazy_tensor;
mod narrowing;
#[cfg(test)]
mod properties;
#[cfg(test)]
pub mod reference_tests;
mod rounding;
mod scalar;
pub mod scan;
mod shape;
pub mod simd_dispatch;
mod slice;
pub mod storage;
mod strided;
mod views;

pub use allocation::{allocate_buffer, check_allocation};
pub use array::Array;
pub use buffer_pool::BufferPool;
pub use coordinates::CoordinateIter;
pub use dtype::Dtype;
pub(crate) use dtype::dispatch_dtype;
pub use element::Element;
pub use lazy_tensor::Tensor;
pub use narrowing::round_vector_to_f16;
pub use scalar::{Scalar, format_json_float};
pub use shape::{Shape, TensorType, compute_row_major_strides};
pub(crate) use simd_dispatch::simd;
pub use slice::{AxisSlice, Selection};
pub use strided::StridedLayout;
