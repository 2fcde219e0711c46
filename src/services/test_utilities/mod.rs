//! The library's helpers for numerical tests: closeness, random data, shapes and exactness.

mod closeness;
mod exactness;
mod random_fill;
mod shape_options;

pub use closeness::compare_values;
pub use exactness::ExactnessBound;
