//! Composite ops, which are defined as graphs of other ops.

pub mod body;
pub mod context;
pub mod expansion;
