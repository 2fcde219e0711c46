//! Pooling over a sliding window. Global pooling is a reduction.

pub mod average;
pub mod max;
mod pooling;
