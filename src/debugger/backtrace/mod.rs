//! Follows one element back through its producers, to a feed element, a weight or a constant.
//!
//! `start` selects the element, `walk` moves from op to op in the values that `batch_record`
//! replays, and `weight_history` finds the update that gave a weight its value.

mod batch_record;
mod report;
mod start;
#[cfg(test)]
mod tests;
mod walk;
mod weight_history;

pub use report::{Backtrace, Frame, Origin};
pub use walk::compute_backtrace;
