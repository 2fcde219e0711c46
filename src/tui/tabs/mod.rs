//! One module per tab.

pub mod checkpoints;
pub mod engine;
pub mod graph;
pub mod overview;
pub mod registry;
pub mod streams;
pub mod tensors;
