//! The attention ops of the default domain, and those that prepare their inputs.

pub mod cache;
pub mod heads;
pub mod linear;
pub mod rotary;
pub mod scaled_dot_product;
