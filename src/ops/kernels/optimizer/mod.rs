//! The ops that update a weight, an optimizer's state or a running statistic.

mod adam;
mod definitions;
mod descent;
mod operands;
mod scaling;
mod state;

pub use definitions::DEFINITIONS;
