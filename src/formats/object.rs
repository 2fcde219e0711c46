//! The objects that files contain: tensors, feeds, executables and metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::role::Role;
use crate::base::error::{Result, ensure};
use crate::base::progress::Progress;
use crate::tensor::storage::Region;
use crate::tensor::{Tensor, TensorType};

const MAX_OBJECT_COUNT: usize = 400_000;

/// Values that are encrypted and signed.
#[derive(Clone)]
pub struct EncryptedData {
    /// The number of bytes that follow each element.
    pub extra_byte_count: u64,
    pub bytes: Region,
}

/// Reads a tensor's stored bytes, and fails if they do not match their checksum.
pub type ChecksumVerifier = Arc<dyn Fn(&Progress) -> Result<()> + Send + Sync>;

/// A named tensor or feed.
#[derive(Clone)]
pub struct NamedTensor {
    pub name: String,
    /// The name in a container's tensor header, if it differs from `name`.
    pub header_name: Option<String>,
    pub handle: String,
    pub role: Role,
    /// The first axis of a feed indexes its elements. Reading encrypted values fails.
    pub tensor: Tensor,
    pub is_feed: bool,
    pub encrypted: Option<Box<EncryptedData>>,
    /// Whether this is a feed that its writer did not finish.
    pub is_recovered: bool,
    /// Whether this is in an ONNX Constant node or subgraph, where no stream can replace it.
    pub is_inner_constant: bool,
    /// The `__metadata__` entries of the safetensors file that contains the tensor.
    pub file_metadata: Option<Arc<BTreeMap<String, String>>>,
    pub checksum_verifier: Option<ChecksumVerifier>,
    /// The bytes of a tensor of the dtype V1, which `--as` makes readable.
    pub untyped_bytes: Option<Box<Tensor>>,
}

impl NamedTensor {
    pub fn new(name: &str, tensor: Tensor) -> Self {
        Self {
            name: name.into(),
            header_name: None,
            handle: String::new(),
            role: Role::NotSet,
            tensor,
            is_feed: false,
            encrypted: None,
            is_recovered: false,
            is_inner_constant: false,
            file_metadata: None,
            checksum_verifier: None,
            untyped_bytes: None,
        }
    }

    /// Reads all values, if the format stores a checksum for them.
    pub fn verify_checksum(&self, progress: &Progress) -> Result<()> {
        match &self.checksum_verifier {
            Some(verify) => verify(progress),
            None => Ok(()),
        }
    }

    /// The number of elements of a feed, or `None` for a tensor.
    pub fn count_feed_elements(&self) -> Option<usize> {
        if !self.is_feed {
            return None;
        }
        self.tensor.shape.first().copied()
    }

    /// The type of the tensor, or of one element of the feed.
    pub fn get_element_type(&self) -> TensorType {
        let shape = if self.is_feed {
            self.tensor.shape.without_first_axis()
        } else {
            self.tensor.shape.clone()
        };
        TensorType::new(self.tensor.dtype, shape)
    }

    pub fn count_stored_bytes(&self) -> u64 {
        match &self.encrypted {
            Some(encrypted) => encrypted.bytes.len,
            None => self.tensor.get_type().count_packed_bytes(),
        }
    }

    /// Formats the type as `F32 [4, 16]`, or as `7 × F32 [4, 16]` for a feed.
    pub fn format_type(&self) -> String {
        match self.count_feed_elements() {
            Some(element_count) => format!("{element_count} × {}", self.get_element_type()),
            None => self.get_element_type().to_string(),
        }
    }
}

#[derive(Clone)]
pub enum Object {
    Tensor(NamedTensor),
    Executable {
        name: String,
        is_verified: bool,
        program: Region,
    },
    Metadata {
        name: String,
        json: Region,
    },
}

/// Returns the tensors and feeds among `objects`.
pub fn select_tensors(objects: &[Object]) -> Vec<&NamedTensor> {
    let mut tensors = Vec::new();
    for object in objects {
        if let Object::Tensor(tensor) = object {
            tensors.push(tensor);
        }
    }
    tensors
}

pub fn validate_object_count(object_count: usize) -> Result<()> {
    ensure!(
        object_count <= MAX_OBJECT_COUNT,
        "the file has more than the limit of {MAX_OBJECT_COUNT} objects"
    );
    Ok(())
}
