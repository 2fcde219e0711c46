//! Turns a model into a plan: typed, placed, with its backward pass and its copies.

mod attribute_json;
mod dot;
pub mod dynamic_dims;
pub mod graph_tree;
pub mod ipu;
pub mod options;
pub mod outline;
pub mod outlining;
pub mod partition;
pub mod passes;
pub mod plan;
pub mod precision;
pub mod stage_costs;
