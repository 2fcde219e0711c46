//! The rules by which a stream's type fits a model tensor.

use crate::bundle::Stream;
use crate::ir::tensor_def::TensorDef;
use crate::tensor::Dtype;

/// Streams transfer all integers and bools as S32.
fn is_dtype_compatible(stream_dtype: Dtype, tensor_dtype: Dtype) -> bool {
    stream_dtype == tensor_dtype || (stream_dtype == Dtype::S32 && !tensor_dtype.is_float())
}

/// Compares with the inferred type of `tensor`, or else with its declared type.
pub(super) fn is_type_compatible(stream: &Stream, tensor: &TensorDef) -> bool {
    if let Some(ty) = &tensor.ty {
        return is_dtype_compatible(stream.ty.dtype, ty.dtype) && ty.shape == stream.ty.shape;
    }
    let Some(declared) = &tensor.declared else {
        return true;
    };
    declared
        .dtype
        .is_none_or(|dtype| is_dtype_compatible(stream.ty.dtype, dtype))
        && declared.accepts_shape(&stream.ty.shape)
}
