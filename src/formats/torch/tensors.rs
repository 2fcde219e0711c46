//! Converts the calls that would rebuild tensors to lazy views of their storages.

use super::dtypes::{StorageType, find_dtype};
use super::numpy;
use super::pickle::{Pickle, Value, ValueId};
use super::storages::{StorageReference, StorageTable};
use crate::base::error::{Result, invalid, unsupported};
use crate::base::text::{self, quote};
use crate::formats::object::NamedTensor;
use crate::tensor::{Dtype, Shape};

const REBUILD_PREFIX: &str = "torch._utils._rebuild_";
/// A parameter may wrap a tensor of a subclass. The limit excludes a cycle.
const MAX_WRAPPER_COUNT: usize = 8;

/// The tensors that it returns have no name yet.
pub struct TensorDecoder<'a> {
    pub pickle: &'a Pickle,
    pub storages: &'a StorageTable,
}

impl TensorDecoder<'_> {
    /// Returns `None` if the value is no tensor, storage or NumPy array.
    pub fn decode_value(&self, id: ValueId) -> Option<Result<NamedTensor>> {
        let pickle = self.pickle;
        let mut id = id;
        for _ in 0..MAX_WRAPPER_COUNT {
            if let Some(reference) = StorageReference::parse(pickle, &pickle[id]) {
                return Some(self.view_storage(&reference, None));
            }
            let object = pickle[id].as_object()?;
            let mut function = pickle.get_callable_name(object)?;
            let mut arguments = &object.arguments[..];
            if numpy::is_array_constructor(function) {
                let array = numpy::decode_array(pickle, object)?;
                return Some(array.map(|array| NamedTensor::new("", array)));
            }
            // A subclass, or a tensor with attributes.
            if function.contains("._rebuild_from_type") {
                function = pickle[*arguments.first()?].as_global()?;
                arguments = pickle[*arguments.get(2)?].as_sequence()?;
            }
            match function.strip_prefix(REBUILD_PREFIX)? {
                "parameter"
                | "parameter_with_state"
                | "device_tensor_from_cpu_tensor"
                | "device_tensor_from_numpy" => id = *arguments.first()?,
                kind => return Some(self.decode_call(kind, arguments)),
            }
        }
        None
    }

    /// `kind` is the name of the function after [`REBUILD_PREFIX`].
    fn decode_call(&self, kind: &str, arguments: &[ValueId]) -> Result<NamedTensor> {
        match (kind, arguments) {
            ("tensor" | "tensor_v2", _) => self.decode_view(arguments, None, arguments.get(6)),
            ("tensor_v3", &[_, _, _, _, _, _, dtype, ref flags @ ..]) => {
                let name = self.pickle[dtype].as_global().unwrap_or_default();
                let Some(dtype) = find_dtype(name) else {
                    return Err(unsupported!("dtype {} is not supported", quote(name)));
                };
                self.decode_view(arguments, Some(dtype), flags.first())
            }
            ("qtensor", _) => Err(unsupported!(
                "quantized tensors are not supported. Save the result of `dequantize()`"
            )),
            ("sparse_tensor" | "sparse_csr_tensor", _) => Err(unsupported!(
                "sparse tensors are not supported. Save the result of `to_dense()`"
            )),
            ("meta_tensor_no_storage", _) => Err(invalid!("a meta tensor has no values")),
            _ => Err(unsupported!(
                "{REBUILD_PREFIX}{} is not supported",
                text::escape(kind)
            )),
        }
    }

    /// `flags` is a dict that marks a view as negated or conjugated.
    fn decode_view(
        &self,
        arguments: &[ValueId],
        dtype: Option<Dtype>,
        flags: Option<&ValueId>,
    ) -> Result<NamedTensor> {
        let pickle = self.pickle;
        let &[storage, offset, dims, strides, ..] = arguments else {
            return Err(invalid!("the tensor has fewer than 4 arguments"));
        };
        let mut view = self.view_storage(&StorageReference::require(pickle, storage)?, dtype)?;
        if let Some(flags) = flags.and_then(|&id| pickle[id].as_object())
            && let Some(flag) = flags.items.first()
            && matches!(pickle[flag.value], Value::Bool(true))
        {
            return Err(unsupported!(
                "negated views are not supported. Save the result of `resolve_neg()`"
            ));
        }
        let offset = pickle[offset].to_size();
        let dims = pickle.list_sizes(dims);
        let strides = pickle.list_sizes(strides);
        let (Some(offset), Some(dims), Some(strides)) = (offset, dims, strides) else {
            return Err(invalid!(
                "the offset, shape or strides are invalid, or the rank is too high"
            ));
        };
        view.tensor = view
            .tensor
            .view_with_strides(offset, Shape::new(&dims)?, &strides)?;
        Ok(view)
    }

    /// Returns all elements of a storage. `dtype` applies to an untyped one.
    fn view_storage(
        &self,
        reference: &StorageReference,
        dtype: Option<Dtype>,
    ) -> Result<NamedTensor> {
        let Some(StorageType::Supported(storage_dtype)) = reference.storage_type else {
            return Err(unsupported!("{} is not supported", quote(reference.class)));
        };
        let dtype = dtype.unwrap_or(storage_dtype);
        let Some(data) = self.storages.get(&reference.key) else {
            return Err(invalid!("storage {} is missing", quote(&reference.key)));
        };
        let data = data.clone()?;
        let value_size = dtype.size() as u64;
        let byte_offset = reference.view_offset.saturating_mul(value_size);
        let bytes = data.bytes.get_subregion(byte_offset, u64::MAX);
        let mut tensor = bytes.to_tensor(dtype, Shape::new(&[bytes.len / value_size])?);
        if data.is_big_endian {
            tensor = tensor.view_as_big_endian();
        }
        Ok(NamedTensor {
            checksum_verifier: data.checksum_verifier,
            ..NamedTensor::new("", tensor)
        })
    }
}
