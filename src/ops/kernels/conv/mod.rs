//! Convolutions of any rank, computed as matrix products with the patch (im2col) matrix.
//!
//! Only sizes select an algorithm and the order of its sums, so results do not depend on the thread
//! count.

mod attributes;
mod contributors;
mod convolution;
mod definitions;
mod direct;
mod forward;
mod patches;
#[cfg(test)]
mod tests;
mod transposed;
mod weight_gradient;
mod winograd;

pub use attributes::{ConvKind, check_weight_shape};
pub use definitions::DEFINITIONS;
