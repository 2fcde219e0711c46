//! Converts a model's F32 weights and ops to F16.

mod assignment;
mod conversion;
mod op_rules;
mod type_classes;

pub use conversion::{F16Options, convert_to_f16};
