//! What the overview shows beyond the facts: the data flow, and the tensors' sizes and health.

pub mod flow;
mod flow_builder;
pub mod flow_diagram;
pub mod tensors;
#[cfg(test)]
mod tests;

pub use flow_builder::build_flow;
