//! The locked output directory of a run or of `save`: which checkpoints stay, move or are replaced.
//!
//! Opening the directory makes a plan, either to continue its run or to replace it. The plan is
//! carried out when the first new checkpoint is published. The file operations are ordered so that
//! the directory has a complete checkpoint at every point.

mod continuation;
mod file_set;
mod foreign_results;
mod layout;
mod permissions;
mod plan;
mod publisher;
mod replacement;

pub(super) use layout::{Availability, Layout};
pub(super) use publisher::Destination;
pub use publisher::describe_removal;
