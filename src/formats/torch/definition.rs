//! Declares the PyTorch format, which has a zip layout and an older sequential one.

use super::{legacy, zipped};
use crate::formats::archive;
use crate::formats::context::ReadContext;
use crate::formats::definition::{Detection, FormatDefinition, Probe};
use crate::formats::failure::ReadFailure;

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["pt", "pth"],
    has_unnamed_tensor: true,
    may_have_unsupported_tensors: true,
    ..FormatDefinition::new("PyTorch", detect_signature, read_file)
};

fn detect_signature(probe: &Probe) -> Detection {
    Detection::from_signature(
        legacy::has_signature(probe.prefix) || archive::has_member(probe, zipped::is_main_pickle),
    )
}

fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let prefix = context.region.get_subregion(0, 4).read_to_vec()?;
    if prefix == archive::MEMBER_SIGNATURE {
        zipped::read_file(context)
    } else {
        legacy::read_file(context)
    }
}
