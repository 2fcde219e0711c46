//! Groups streams by the prefixes of their handles, and merges numbered siblings into ranges.

mod builder;
mod number_set;
mod segments;
mod tree;

pub use segments::split_inherited;
pub use tree::PrefixTree;
