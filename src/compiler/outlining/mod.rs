//! Outlining: finds the sequences of ops that a graph repeats, from its structure alone.

mod blocks;
mod shared_ops;
mod signature;
mod summary;
mod windows;

pub use blocks::Outlining;
pub use summary::BlockSummary;
