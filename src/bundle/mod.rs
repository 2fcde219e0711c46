//! The opened files: their tensors and programs, the streams, and which data feeds which stream.

mod batch_inference;
pub mod checkpoint;
mod contents;
pub mod files;
pub mod inputs;
mod lookup;
mod metadata_prefetch;
pub mod names;
pub mod onset;
mod open;
pub mod positions;
pub mod prefix_tree;
pub mod ranges;
pub mod resume_command;
pub mod run_directory;
mod source_selection;
pub mod stream_sources;
pub mod streams;

pub use contents::{Bundle, CHECKPOINT_RANK, Executable};
pub use files::File;
pub use stream_sources::StreamSource;
pub use streams::{Direction, Feed, Handle, Program, Stream, StreamKind};
