//! Models and graphs as data. This layer knows no kernels and no files.

pub mod builder;
mod callee;
pub mod copy;
pub mod diff;
pub mod graph;
mod inlining;
pub mod liveness;
pub mod model;
pub mod op;
mod ordering;
pub mod resolved;
pub mod tensor_def;
mod validation;
