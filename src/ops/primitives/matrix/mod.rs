//! Matrix multiplication: SIMD kernels for `f32`, and a scalar loop for `f64` and `i64`.
//!
//! Only the sizes of a product determine the order in which the terms of an element are summed, so
//! results depend neither on the thread count nor on whether an operand was already packed.

mod blocked;
mod grid;
mod microkernel;
mod multiply;
mod packing;
mod prefetch;
#[cfg(test)]
mod tests;
mod vector;
mod view;

pub use blocked::{Product, compute_products};
pub use microkernel::multiply_indexed_rows;
pub use multiply::{MatrixBatch, PackingCache, ProductSize, multiply_batches, multiply_matrices};
pub use packing::{GatheredMatrix, PanelLayout, Panels, RightOperand, VectorCopy};
pub use view::{Accumulator, Matrix};
