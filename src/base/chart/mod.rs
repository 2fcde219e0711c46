//! Line charts as characters, for both the terminal UI and the text output.

mod curve;
mod plot;
mod scale;
#[cfg(test)]
mod tests;

pub use curve::Curve;
pub use plot::{Plot, PlotRow};
pub use scale::Scale;
