//! Declares the JSON format.

use super::read::read_file;
use super::write::write_file;
use crate::base::text;
use crate::formats::definition::{Detection, DirectoryScan, FormatDefinition, Probe};

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["json"],
    scan_in_directory: DirectoryScan::OnlyRunOutputs,
    write: Some(write_file),
    has_untyped_numbers: true,
    has_unnamed_tensor: true,
    ..FormatDefinition::new("JSON", detect_json, read_file)
};

fn detect_json(probe: &Probe) -> Detection {
    let is_plausible = match probe.extension_format {
        Some(name) => name == FORMAT.name,
        None => text::decode_text(probe.prefix)
            .trim_start()
            .starts_with(['[', '{']),
    };
    if is_plausible {
        Detection::Plausible
    } else {
        Detection::Mismatch
    }
}
