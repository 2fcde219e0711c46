//! Detects a file's format from its first bytes and its name, and describes unsupported files.

use std::path::Path;

use super::definition::{Detection, FormatDefinition};
use super::registry::find_detected_format;
use crate::base::error::{Result, invalid};
use crate::base::text;
use crate::tensor::storage::Region;

const PREFIX_LENGTH: u64 = 256;
const LFS_SIGNATURE: &[u8] = b"version https://git-lfs";

/// A kind of file that is recognised only to give a precise error.
struct UnsupportedFormat {
    signature: &'static [u8],
    description: &'static str,
}

const UNSUPPORTED_FORMATS: &[UnsupportedFormat] = &[
    UnsupportedFormat {
        signature: LFS_SIGNATURE,
        description: "a Git LFS pointer, not the data. Fetch the data with `git lfs pull`",
    },
    UnsupportedFormat {
        signature: b"\x1f\x8b",
        description: "compressed with gzip. Decompress it first",
    },
    UnsupportedFormat {
        signature: b"\x28\xb5\x2f\xfd",
        description: "compressed with zstd. Decompress it first",
    },
    UnsupportedFormat {
        signature: b"\xfd7zXZ",
        description: "compressed with xz. Decompress it first",
    },
    UnsupportedFormat {
        signature: b"GGUF",
        description: "a GGUF model. Save its tensors as .npz or .safetensors",
    },
    UnsupportedFormat {
        signature: b"\x7fELF",
        description: "an ELF program, which contains no tensors",
    },
    UnsupportedFormat {
        signature: b"\x89PNG",
        description: "a PNG image, which contains no tensors",
    },
];

pub fn is_lfs_pointer(region: &Region) -> Result<bool> {
    let prefix = region
        .get_subregion(0, LFS_SIGNATURE.len() as u64)
        .read_to_vec()?;
    Ok(prefix == LFS_SIGNATURE)
}

/// Fails with a description of the file if it is in no supported format.
pub fn detect_format(region: &Region, path: &Path) -> Result<FormatDefinition> {
    let prefix = region.get_subregion(0, PREFIX_LENGTH).read_to_vec()?;
    if let Some(format) = find_detected_format(path, Some(region), &prefix, Detection::Certain) {
        return Ok(format);
    }
    if let Some(description) = describe_unsupported_format(&prefix) {
        return Err(invalid!("offset 0: the file is {description}"));
    }
    if let Some(format) = find_detected_format(path, Some(region), &prefix, Detection::Plausible) {
        return Ok(format);
    }
    if is_text(&prefix) {
        return Err(invalid!("offset 0: the file is text, not a tensor format"));
    }
    Err(invalid!(
        "offset 0: the file is in no format that ipuscope knows. It may be PopEF, which \
         TensorFlow writes from SDK 2.4 on; .npz or .safetensors can replace it"
    ))
}

fn describe_unsupported_format(prefix: &[u8]) -> Option<&'static str> {
    match prefix {
        [] => Some("empty. A run that is killed before its first write leaves an empty file"),
        [0x80, 2..=5, ..] => Some(
            "a Python pickle that `torch.save` did not write. \
             Save its tensors as .npz or .safetensors",
        ),
        _ => UNSUPPORTED_FORMATS
            .iter()
            .find(|format| prefix.starts_with(format.signature))
            .map(|format| format.description),
    }
}

fn is_text(prefix: &[u8]) -> bool {
    let decoded = text::decode_text(prefix);
    // The prefix may end inside a multi-byte character, so the last character is skipped.
    decoded.chars().rev().skip(1).all(is_text_character)
}

fn is_text_character(character: char) -> bool {
    let is_binary = character.is_control() || character == char::REPLACEMENT_CHARACTER;
    character.is_whitespace() || !is_binary
}
