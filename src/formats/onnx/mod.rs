//! Reads and writes ONNX files. Weights stay in their file until they are needed.

mod decoder;
mod definition;
mod encoder;
mod field;
mod literals;
mod read;
mod schema;
mod structure;
mod tensor_encoder;
mod tensor_file;
mod tensors;
mod typed_data;
mod value_info;
mod write;

pub(super) use definition::FORMAT;
pub use read::{read_model, read_without_weights};
pub use structure::{read_embedded_structure, read_file_structure};
pub(super) use tensor_file::TENSOR_FORMAT;
pub use tensor_file::read_tensor_file;
pub use write::{encode_model, save_model};
