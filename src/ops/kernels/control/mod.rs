//! The ops that run subgraphs.

pub mod if_op;
pub mod loop_op;
pub mod scan_op;
mod scan_output;
pub mod sequence_map;
mod subgraph;
