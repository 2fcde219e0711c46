//! Resize and Upsample, which resample their input one axis at a time.

mod axes;
mod coordinates;
mod definitions;
mod gradient;
mod sampler;

pub use definitions::DEFINITIONS;
