//! Dropout and ShapedDropout. They drop elements only if the compiler gives them a seed.

mod definitions;
mod mask;

pub use definitions::{DEFINITIONS, SEED_INPUT, SEED_KEY_ATTRIBUTE, is_random_in_training};
