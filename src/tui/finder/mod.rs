//! The fuzzy finder over the streams, tensors, ops, checkpoints and actions.

mod actions;
mod item;
mod matching;
mod rows;
mod window;

pub use actions::{Invocation, list_action_items};
pub use window::{Finder, FinderResponse, Selection};
