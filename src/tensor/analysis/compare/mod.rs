//! Determines whether two tensors are close, and where they differ.

mod blockwise;
mod closeness;
mod comparison;
mod difference_view;
mod metrics;
mod mismatch;
mod pair_reader;
mod tolerance;

pub use blockwise::compare_tensors;
pub use comparison::Comparison;
pub use difference_view::subtract_tensors;
pub use metrics::ErrorMetrics;
pub use tolerance::Tolerance;
