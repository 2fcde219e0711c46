//! A plan's ops as a tree of name scopes, repeated blocks and subgraphs, with costs and edges.

mod bodies;
mod builder;
pub mod details;
mod folding;
mod grouping;
mod host_times;
pub mod metrics;
mod scopes;
pub mod tree;
