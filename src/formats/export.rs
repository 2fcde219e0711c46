//! Writes tensors in the format of the output's extension, without changing any value.

use std::collections::HashSet;
use std::path::Path;

use super::definition::{FormatDefinition, WriteFunction};
use super::object::{NamedTensor, Object, select_tensors};
use super::output::OverwritePolicy;
use super::registry::{FORMATS, find_format_by_extension};
use crate::base::error::{Error, ErrorKind, Result, ensure, invalid, rejected};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::tensor::Dtype;

struct OutputFormat {
    format: FormatDefinition,
    write: WriteFunction,
}

/// Returns the format that [`export_objects`] writes to `path`. Fails if there is none.
pub fn select_output_format(path: &Path) -> Result<FormatDefinition> {
    Ok(find_writer(path)?.format)
}

fn find_writer(path: &Path) -> Result<OutputFormat> {
    if let Some(format) = find_format_by_extension(path)
        && let Some(write) = format.write
    {
        return Ok(OutputFormat { format, write });
    }
    let mut extensions = Vec::new();
    for format in FORMATS {
        if format.write.is_some()
            && let Some(extension) = format.extensions.first()
        {
            extensions.push(format!(".{extension}"));
        }
    }
    let last_extension = extensions.pop().unwrap_or_default();
    Err(invalid!(
        "{}: the name must end in {} or {last_extension}",
        text::format_path(path),
        extensions.join(", ")
    ))
}

/// Writes `objects` to `path`. Executables and metadata are written only in a format that the SDK
/// reads. Returns notes for the user, such as the dtypes that were converted.
pub fn export_objects(
    mut objects: Vec<Object>,
    path: &Path,
    overwrite_policy: &OverwritePolicy,
) -> Result<Vec<String>> {
    let OutputFormat { format, write } = find_writer(path)?;
    validate_tensors(&select_tensors(&objects), &format)?;
    let conversions = convert_dtypes(&mut objects, &format);
    let mut notes = Vec::new();
    if !conversions.is_empty() {
        notes.push(format!(
            "the format lacks their dtype, so these were converted, with every value kept: {}",
            text::join_abbreviated(conversions, 3)
        ));
    }
    let result = overwrite_policy.write_file(path, |sink| {
        notes.extend(write(&objects, sink)?);
        Ok(())
    });
    result.map_err(add_write_context)?;
    Ok(notes)
}

fn add_write_context(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Rejected | ErrorKind::LossyConversion => error,
        _ => error.with_context("nothing was written"),
    }
}

fn validate_tensors(tensors: &[&NamedTensor], format: &FormatDefinition) -> Result<()> {
    let mut names = HashSet::new();
    for tensor in tensors {
        if tensor.encrypted.is_some() && !format.is_sdk_readable {
            return Err(rejected!(
                "{} is encrypted, so it can only be copied to a .bin file. \
                 Leave it out with --tensor",
                quote(&tensor.name)
            ));
        }
        if !format.has_roles && !names.insert(&tensor.name) {
            return Err(rejected!(
                "two tensors are named {}, and a {} file can hold only one. \
                 Name just one of their files",
                quote(&tensor.name),
                format.name
            ));
        }
        if let Err(error) = tensor.verify_checksum(&Progress::default()) {
            return Err(rejected!("{}: {error}", quote(&tensor.name)));
        }
    }
    ensure!(
        !format.is_single_tensor || tensors.len() == 1,
        "a .{} file holds one tensor, not {}. Pick one with --tensor, or write .npz",
        format.name,
        tensors.len()
    );
    Ok(())
}

/// Converts each tensor to a dtype that `format` supports. Returns a description per conversion.
fn convert_dtypes(objects: &mut [Object], format: &FormatDefinition) -> Vec<String> {
    let mut conversions = Vec::new();
    for object in objects {
        let Object::Tensor(data) = object else {
            continue;
        };
        let source_dtype = data.tensor.dtype;
        let stored_dtype = select_stored_dtype(source_dtype, format);
        if stored_dtype != source_dtype {
            let name = quote(&data.name);
            conversions.push(format!("{name} ({source_dtype} to {stored_dtype})"));
        }
        data.tensor = data.tensor.convert_to(stored_dtype, true);
    }
    conversions
}

fn select_stored_dtype(dtype: Dtype, format: &FormatDefinition) -> Dtype {
    if (format.supports_dtype)(dtype) {
        dtype
    } else if dtype.is_float() {
        Dtype::F32
    } else {
        Dtype::S32
    }
}
