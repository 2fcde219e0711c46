//! The codes and limits that the container's reader and writer share.

use crate::tensor::Dtype;

/// The length-prefixed version string with which every file starts.
pub const SIGNATURE: &[u8] = b"\x04\0\0\0\0\0\0\0v4.0";
/// In the order of their codes.
pub const DTYPES: [Dtype; 3] = [Dtype::F32, Dtype::F16, Dtype::S32];
pub const MAX_NAME_LENGTH: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    Feed = 0,
    Tensor = 1,
    Executable = 2,
    Metadata = 3,
}

impl ObjectKind {
    /// In the order of their codes.
    pub const ALL: [Self; 4] = [Self::Feed, Self::Tensor, Self::Executable, Self::Metadata];
}
