//! Reads and writes NumPy's `.npz` format, a zip archive of `.npy` files.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::archive::{Archive, MEMBER_SIGNATURE, Member, convert_zip_error};
use super::context::ReadContext;
use super::definition::{Detection, FormatDefinition, Probe};
use super::failure::ReadFailure;
use super::npy::{self, ArrayHeader};
use super::object::{NamedTensor, Object, select_tensors};
use super::output::FileWriter;
use crate::base::error::{Context, Result};
use crate::base::text::quote;

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["npz"],
    write: Some(write_file),
    supports_dtype: npy::FORMAT.supports_dtype,
    ..FormatDefinition::new("npz", detect_signature, read_file)
};

fn detect_signature(probe: &Probe) -> Detection {
    let has_member = probe.prefix.starts_with(MEMBER_SIGNATURE);
    let is_empty_archive = probe.prefix.starts_with(b"PK\x05\x06");
    Detection::from_signature(has_member || is_empty_archive)
}

/// Reads every readable member. The failure has the first cause and all unreadable names.
fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let mut archive = Archive::open(&context.region)?;
    let member_names = archive.list_names();
    let mut first_failure: Option<ReadFailure> = None;
    for (index, member_name) in member_names.iter().enumerate() {
        if member_name.ends_with('/') || member_name.starts_with("__MACOSX/") {
            continue;
        }
        let name = member_name.strip_suffix(".npy").unwrap_or(member_name);
        match read_member(&mut archive, index, name) {
            Ok(tensor) => context.add_tensor(tensor),
            Err(failure) => {
                let reported_failure = first_failure.get_or_insert(ReadFailure {
                    is_truncated: failure.is_truncated,
                    cause: format!("{}: {}", quote(name), failure.cause),
                    unread_names: Vec::new(),
                });
                reported_failure.unread_names.push(name.into());
            }
        }
    }
    first_failure.map_or(Ok(()), Err)
}

fn read_member(
    archive: &mut Archive,
    index: usize,
    name: &str,
) -> Result<NamedTensor, ReadFailure> {
    let member = archive.open_member(index)?;
    let Some(bytes) = &member.stored_bytes else {
        return read_compressed_member(&member, name);
    };
    let header = ArrayHeader::from_region(bytes, name)?;
    header.reject_trailing_bytes(bytes.len)?;
    let mut tensor = header.create_tensor(name, &bytes.get_subregion(header.data_offset, u64::MAX));
    tensor.checksum_verifier = Some(member.create_verifier());
    Ok(tensor)
}

/// The first read of the tensor inflates the whole member.
fn read_compressed_member(member: &Member, name: &str) -> Result<NamedTensor, ReadFailure> {
    let header = member.read_stream(ArrayHeader::from_reader)?;
    header.validate_file_size(name, member.size)?;
    let data_size = header.tensor_type.count_bytes();
    let values = member.inflate_lazily(name, header.data_offset, data_size)?;
    let mut tensor = header.create_tensor(name, &values);
    tensor.checksum_verifier = Some(Arc::new(move |_| values.storage.read_at(0, &mut [])));
    Ok(tensor)
}

fn write_file(objects: &[Object], sink: &mut FileWriter) -> Result<Vec<String>> {
    // A writer that is dropped after a failure tries to finish the file, and prints its own error.
    let mut archive = ManuallyDrop::new(ZipWriter::new(sink));
    for NamedTensor { name, tensor, .. } in select_tensors(objects) {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.count_bytes() >= 1 << 31);
        archive
            .start_file(format!("{name}.npy"), options)
            .map_err(convert_zip_error)
            .with_context(|| quote(name))?;
        npy::write_array(tensor, &mut *archive).with_context(|| quote(name))?;
    }
    let archive = ManuallyDrop::into_inner(archive);
    archive.finish().map_err(convert_zip_error)?;
    Ok(Vec::new())
}
