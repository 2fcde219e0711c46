//! Exact, numerically stable statistics of a tensor's finite values.

mod exact_sum;
mod f32_scan;
mod moments;
mod range;
mod summary;
mod variance;
mod wide_integers;

pub use range::RangeStats;
pub use summary::Stats;
