//! The SDK's container, version 4.0: a sequence of feeds, tensors, executables and metadata.

mod definition;
mod layout;
mod read;
mod write;

pub use definition::FORMAT;
pub use layout::{DTYPES, SIGNATURE};
pub use write::{encode_tensor_header, write_container};
