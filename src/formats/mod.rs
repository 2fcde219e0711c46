//! Reads and writes file formats.
//!
//! To add a format, define its [`FormatDefinition`] in a new file, and list it in
//! `registry::FORMATS`.

mod archive;
pub mod container;
mod context;
mod definition;
mod detection;
pub mod export;
mod failure;
mod hdf5;
pub mod json;
pub mod metadata;
mod npy;
mod npz;
mod object;
pub mod onnx;
pub mod output;
pub mod payload;
mod protobuf;
mod reader;
mod registry;
mod role;
mod safetensors;
pub mod shard_index;
mod torch;

pub use definition::{DirectoryScan, FormatDefinition};
pub use detection::is_lfs_pointer;
pub use failure::ReadFailure;
pub use object::{NamedTensor, Object};
pub use reader::{list_shards, read_file};
pub use registry::{find_format_by_extension, get_directory_scan, get_extension};
pub use role::Role;
