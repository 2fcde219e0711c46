//! The ops that interpolate an image at coordinates that are data.

pub mod affine_grid;
pub mod deform_conv;
pub mod grid_sample;
pub mod roi_align;
mod taps;
