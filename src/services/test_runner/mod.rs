//! The library's test runner: builds a model, checks its graph, runs it, and checks the results.

mod anchor;
mod batch_layout;
mod execution;
mod inputs;
mod runner;
mod settings;
#[cfg(test)]
mod tests;

pub use anchor::Anchor;
pub use inputs::Inputs;
pub use runner::TestRunner;
