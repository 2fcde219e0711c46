//! Declares the HDF5 format, and the Keras archive that contains an HDF5 file.

use super::file::read_datasets;
use crate::base::error::invalid;
use crate::formats::archive::{self, Archive};
use crate::formats::context::ReadContext;
use crate::formats::definition::{Detection, FormatDefinition, Probe};
use crate::formats::failure::{ReadFailure, UnreadTensors};

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["h5", "hdf5"],
    may_have_unsupported_tensors: true,
    ..FormatDefinition::new("HDF5", detect_signature, read_file)
};

pub const KERAS_FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["keras"],
    may_have_unsupported_tensors: true,
    ..FormatDefinition::new("Keras", detect_archive, read_archive)
};

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const WEIGHTS_MEMBER: &str = "model.weights.h5";

fn detect_signature(probe: &Probe) -> Detection {
    if probe.prefix.starts_with(SIGNATURE) {
        Detection::Certain
    } else if probe.extension_format == Some(FORMAT.name) {
        // The signature may follow a user block.
        Detection::Plausible
    } else {
        Detection::Mismatch
    }
}

fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let mut unread = UnreadTensors::default();
    for tensor in read_datasets(&context.region, &mut unread)? {
        context.add_tensor(tensor);
    }
    unread.into_result()
}

fn detect_archive(probe: &Probe) -> Detection {
    Detection::from_signature(archive::has_member(probe, |name| name == WEIGHTS_MEMBER))
}

fn read_archive(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let mut archive = Archive::open(&context.region)?;
    let names = archive.list_names();
    let Some(index) = names.iter().position(|name| name == WEIGHTS_MEMBER) else {
        return Err(invalid!("the zip has no {WEIGHTS_MEMBER}").into());
    };
    let member = archive.open_member(index)?;
    let verifier = member.create_verifier();
    let mut unread = UnreadTensors::default();
    for mut tensor in read_datasets(&member.to_region(WEIGHTS_MEMBER)?, &mut unread)? {
        tensor.checksum_verifier = Some(verifier.clone());
        context.add_tensor(tensor);
    }
    unread.into_result()
}
