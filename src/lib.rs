//! A terminal inspector and debugger for Graphcore IPU executable bundles.
//!
//! The library's public part is the [`TestRunner`], which builds a model in code, checks its placed
//! graph, runs it for inference or training on a CPU, and checks the results. [`Tolerance`],
//! [`RandomSource`], [`Shape::parse_with_rank`] and [`ExactnessBound`] help to write such tests.

#![warn(missing_docs)]

mod base;
mod bundle;
pub mod cli;
mod compiler;
mod debugger;
mod engine;
mod formats;
mod ir;
mod ops;
mod services;
mod tensor;
mod tui;
mod workspace;

pub use base::error::{Error, ErrorKind, PlacementRule, Result};
pub use compiler::ipu::target::Target;
pub use compiler::options::{Loss, Optimizer, Reduction, Training};
pub use compiler::outline::{Outline, PlacedOp, TensorCopy};
pub use ir::builder::Builder;
pub use ir::copy::{Ipu, IpuCopy};
pub use ir::model::Attribute;
pub use ops::F16Overflow;
pub use services::test_runner::{Anchor, TestRunner};
pub use services::test_utilities::ExactnessBound;
pub use tensor::analysis::compare::Tolerance;
pub use tensor::fill::{FillPattern, RandomSource};
pub use tensor::{Array, Dtype, Shape, TensorType};
