//! Declares the container format.

use super::layout::{DTYPES, SIGNATURE};
use super::read::read_file;
use super::write::write_container;
use crate::base::error::Result;
use crate::formats::definition::{Detection, FormatDefinition, Probe};
use crate::formats::object::Object;
use crate::formats::output::FileWriter;

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["bin", "ipu_bin"],
    write: Some(write_file),
    supports_dtype: |dtype| DTYPES.contains(&dtype),
    has_roles: true,
    is_sdk_readable: true,
    has_table_of_contents: false,
    ..FormatDefinition::new("container", detect_signature, read_file)
};

/// Also accepts other versions and a truncated version string, which the reader then reports.
fn detect_signature(probe: &Probe) -> Detection {
    let has_version = matches!(probe.prefix, [2..=16, 0, 0, 0, 0, 0, 0, 0, b'v', ..]);
    let is_truncated = !probe.prefix.is_empty() && SIGNATURE.starts_with(probe.prefix);
    Detection::from_signature(has_version || is_truncated)
}

fn write_file(objects: &[Object], sink: &mut FileWriter) -> Result<Vec<String>> {
    write_container(objects, sink)?;
    Ok(Vec::new())
}
