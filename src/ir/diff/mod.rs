//! Aligns the ops and tensors of two models, and lists their structural differences.
//!
//! Side A is the actual model, and side B the expected one, which is the base.

mod alignment;
mod bijection;
mod change;
mod comparison;
mod defaults;
mod graphs;
mod index;
mod interface_changes;
mod key_matching;
mod op_changes;
mod op_matching;
mod signatures;
mod splices;
pub mod structure;

pub use change::{Change, ChangeKind, format_mismatch};
pub use comparison::{ConstantPair, compare_structures};
pub use graphs::{GraphAlignment, align_graphs};
