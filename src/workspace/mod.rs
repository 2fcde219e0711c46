//! Everything that one command line opens: the bundle, its checkpoint and its model.

pub mod binding;
pub mod check;
pub mod compilation;
pub mod compile_options;
mod contents;
mod data_dims;
mod in_memory_program;
pub mod memory;
mod open;
mod options;
pub mod overview;
pub mod resume;
pub mod run_command;
pub mod stream_metadata;
mod training_flags;

pub use contents::Workspace;
pub use open::{read_model, validate_compiled};
pub use options::WorkspaceOptions;
