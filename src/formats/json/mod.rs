//! Tensors as nested JSON arrays, in which NaN is `null` and infinity is `1e+9999`.

mod array;
mod decimal;
mod definition;
mod dtype_inference;
mod fields;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(super) use definition::FORMAT;
pub use fields::UniqueFields;
pub use write::write_tensor;
