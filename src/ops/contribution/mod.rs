//! Finds the input element that contributes most to one output element of an op.

pub mod context;
pub mod contributor;
mod dispatch;
pub mod rules;
#[cfg(test)]
mod tests;

pub use contributor::{Contributor, select_dominant, select_maximum, select_minimum};
pub use dispatch::{OutputElement, find_contributor};
