//! The record that declares a file format.

use std::fmt;
use std::path::Path;

use super::context::ReadContext;
use super::failure::ReadFailure;
use super::object::Object;
use super::output::FileWriter;
use crate::base::error::Result;
use crate::tensor::Dtype;
use crate::tensor::storage::Region;

/// The information from which a file's format is detected.
pub struct Probe<'a> {
    pub path: &'a Path,
    /// The whole file. `None` if only the file name is tested.
    pub region: Option<&'a Region>,
    /// Up to 256 bytes from the start of the file. Empty if only the file name is tested.
    pub prefix: &'a [u8],
    /// The name of the format that the file's extension belongs to.
    pub extension_format: Option<&'static str>,
}

/// How well a file matches a format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detection {
    Mismatch,
    /// The format is used unless the file has the signature of another one.
    Plausible,
    Certain,
}

impl Detection {
    pub fn from_signature(has_signature: bool) -> Self {
        if has_signature {
            Self::Certain
        } else {
            Self::Mismatch
        }
    }
}

/// Whether opening a directory opens its files of a format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirectoryScan {
    Always,
    /// Only as the outputs of a saved iteration. Elsewhere such files are rarely tensors.
    OnlyRunOutputs,
    Never,
}

/// Reads a file's headers into the context.
pub type ReadFunction = fn(&mut ReadContext) -> Result<(), ReadFailure>;
/// Writes objects whose dtypes the format supports. Returns notes for the user.
pub type WriteFunction = fn(&[Object], &mut FileWriter) -> Result<Vec<String>>;

/// A file format: how it is detected, read and written, and what it can store.
#[derive(Clone, Copy)]
pub struct FormatDefinition {
    pub name: &'static str,
    /// In lower case, without the dot. The usual one is first.
    pub extensions: &'static [&'static str],
    pub scan_in_directory: DirectoryScan,
    pub detect: fn(&Probe) -> Detection,
    pub read: ReadFunction,
    pub write: Option<WriteFunction>,
    pub supports_dtype: fn(Dtype) -> bool,
    /// Whether tensors have roles and handles, so that several may have the same name.
    pub has_roles: bool,
    /// Whether the SDK reads the format, which then stores executables and encrypted values too.
    pub is_sdk_readable: bool,
    /// Whether numbers have no dtype, so that the reader infers one from their values.
    pub has_untyped_numbers: bool,
    /// Whether all tensor names are known even if the file is damaged.
    pub has_table_of_contents: bool,
    /// Whether an intact file may have tensors that cannot be read, such as strings.
    pub may_have_unsupported_tensors: bool,
    /// Whether a file may be one unnamed tensor, which then gets the file's name.
    pub has_unnamed_tensor: bool,
    /// Whether a file contains exactly one tensor.
    pub is_single_tensor: bool,
    /// Whether a file only lists the shards that contain the tensors.
    pub is_shard_index: bool,
    /// Whether a file is a model, whose tensors may be in external files.
    pub is_model: bool,
}

impl FormatDefinition {
    /// A read-only format of named, typed tensors. A definition overrides the fields that differ.
    pub(super) const fn new(
        name: &'static str,
        detect: fn(&Probe) -> Detection,
        read: ReadFunction,
    ) -> Self {
        Self {
            name,
            extensions: &[],
            scan_in_directory: DirectoryScan::Always,
            detect,
            read,
            write: None,
            supports_dtype: |_| true,
            has_roles: false,
            is_sdk_readable: false,
            has_untyped_numbers: false,
            has_table_of_contents: true,
            may_have_unsupported_tensors: false,
            has_unnamed_tensor: false,
            is_single_tensor: false,
            is_shard_index: false,
            is_model: false,
        }
    }
}

impl fmt::Debug for FormatDefinition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
