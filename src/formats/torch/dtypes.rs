//! PyTorch's names of dtypes and of storage classes.

use crate::tensor::Dtype;
use crate::tensor::fp8::Format;

/// The element type of a storage class.
#[derive(Clone, Copy)]
pub enum StorageType {
    Supported(Dtype),
    /// The size is needed to find the following storages in a sequential file.
    Unsupported {
        element_size: u64,
    },
}

impl StorageType {
    pub fn get_element_size(self) -> u64 {
        match self {
            Self::Supported(dtype) => dtype.size() as u64,
            Self::Unsupported { element_size } => element_size,
        }
    }
}

/// `class` is a name such as `torch.FloatStorage` or `torch.cuda.FloatStorage`.
pub fn find_storage_type(class: &str) -> Option<StorageType> {
    let (_, name) = class.rsplit_once('.')?;
    let create_unsupported = |element_size| Some(StorageType::Unsupported { element_size });
    let dtype = match name.strip_suffix("Storage")? {
        "Double" => Dtype::F64,
        "Float" => Dtype::F32,
        "Half" => Dtype::F16,
        "BFloat16" => Dtype::BF16,
        "Long" => Dtype::S64,
        "Int" => Dtype::S32,
        "Short" => Dtype::S16,
        "Char" => Dtype::S8,
        "Byte" | "Untyped" | "_Untyped" => Dtype::U8,
        "Bool" => Dtype::Bool,
        "ComplexDouble" => return create_unsupported(16),
        "ComplexFloat" => return create_unsupported(8),
        "QInt32" => return create_unsupported(4),
        "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => return create_unsupported(1),
        _ => return None,
    };
    Some(StorageType::Supported(dtype))
}

/// Finds a dtype that has no storage class, by a name such as `torch.uint16`.
pub fn find_dtype(name: &str) -> Option<Dtype> {
    Some(match name.strip_prefix("torch.")? {
        "uint64" => Dtype::U64,
        "uint32" => Dtype::U32,
        "uint16" => Dtype::U16,
        "float8_e4m3fn" => Dtype::from_fp8_format(Format::E4M3),
        "float8_e5m2" => Dtype::from_fp8_format(Format::E5M2),
        "float8_e4m3fnuz" => Dtype::from_fp8_format(Format::F143),
        "float8_e5m2fnuz" => Dtype::from_fp8_format(Format::F152),
        "float8_e8m0fnu" => Dtype::from_fp8_format(Format::E8M0),
        _ => return None,
    })
}
