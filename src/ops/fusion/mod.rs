//! Computes consecutive ops in one pass over memory, if nothing else reads the values between them.
//!
//! Each op runs the same function and rounding as on its own, so the results have the same bits.

mod chain;
mod group;
mod planning;
#[cfg(test)]
mod tests;

pub use group::FusedGroup;
pub use planning::find_fused_groups;
