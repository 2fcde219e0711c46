//! Ops on quantised tensors.

pub mod bit_packing;
mod exact_conv;
mod granularity;
pub mod linear;
pub mod packed_weights;
pub mod products;
pub mod wrappers;
