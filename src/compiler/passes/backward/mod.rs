//! The backward pass, which appends gradient ops to a graph.
//!
//! An op's gradient rule builds expressions. Only those that lead to a weight become ops.

mod pass;
mod path;
#[cfg(test)]
mod tests;

pub use pass::{append_backward_pass, format_gradient_name};
