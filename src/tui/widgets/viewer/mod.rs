//! The tensor viewer, which shows values as a grid, a heat map or a distribution.

mod combined;
mod cursor;
mod difference;
mod distribution;
mod grid;
mod heat_map;
mod input;
mod render;
mod search;
mod source;
mod state;
mod viewport;

pub use grid::format_value;
pub use source::{Placeholder, SourceId, TensorSource};
pub use state::Viewer;
