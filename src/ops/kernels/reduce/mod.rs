//! Ops that combine or compare the values along some axes.

mod axes;
pub mod cumulative;
pub mod global_pool;
mod gradients;
pub mod ranking;
pub mod reductions;
