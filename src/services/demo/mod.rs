//! The built-in demo bundles.

mod assets;
#[cfg(test)]
mod generator;
mod unpack;

pub use assets::Demo;
pub use unpack::{open_demo, save_demo};
