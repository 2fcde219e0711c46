//! The normalization ops.

pub mod channel;
mod gradients;
pub mod layer;
pub mod magnitude;
mod moments;
mod rows;

pub use channel::{get_batch_norm_momentum, uses_batch_statistics};
