//! Statistics and comparisons of tensor values.

pub mod compare;
pub mod heat;
pub mod histogram;
pub mod leading_digits;
pub mod norms;
pub mod profile;
mod quantiles;
pub mod stats;
