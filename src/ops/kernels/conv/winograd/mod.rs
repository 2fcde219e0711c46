//! Winograd's F(2×2, 3×3), which computes a *tile* of 2 × 2 outputs with 16 multiplications per
//! channel instead of 36.
//!
//! Inputs and weights are transformed to 16 *components*, and each component is one matrix product.
//! Larger tiles would be faster. But with this size an output depends only on the inputs in its
//! window, and the rounding error is about that of the plain sum.

mod algorithm;
mod transforms;

pub use algorithm::Winograd;
