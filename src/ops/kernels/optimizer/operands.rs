//! The checks and accessors for operands that the optimizer ops share.

use crate::base::error::{Result, ensure};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::kernel::KernelArgs;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::TensorType;

/// Returns the type of input 0. The first `input_count` inputs must have its shape and its storage
/// type, so that an F16 weight may have F32 state.
pub fn check_elementwise_inputs(context: &OpContext, input_count: usize) -> Result<TensorType> {
    let first_type = context.get_float_type(0)?;
    for index in 1..input_count {
        let dtype = context.get_float_type(index)?.dtype;
        ensure!(
            get_accumulation_dtype(dtype) == get_accumulation_dtype(first_type.dtype),
            "the inputs mix {} and {dtype}",
            first_type.dtype
        );
        context.check_shape(index, &first_type.shape)?;
    }
    Ok(first_type.clone())
}

/// Checks that input `index` is present, and is one float.
pub fn require_scalar_input(context: &OpContext, index: usize) -> Result<()> {
    context.get_float_type(index)?;
    context.check_scalar(index)
}

pub fn require_float_attribute(context: &OpContext, name: &str) -> Result<f64> {
    require_attribute(context.get_float(name)?, name)
}

/// Returns the value of the scalar input `index`, if it is present.
pub fn read_scalar(args: &KernelArgs, index: usize) -> Option<f64> {
    Some(args.get(index)?.get_scalar(0).to_f64())
}

/// The attribute `lr`, multiplied by an optional scalar input.
#[derive(Clone, Copy)]
pub struct LearningRate {
    factor: f64,
    input_index: usize,
}

impl LearningRate {
    pub fn from_context(context: &OpContext, input_index: usize) -> Result<Self> {
        context.check_scalar(input_index)?;
        Ok(Self {
            factor: require_float_attribute(context, "lr")?,
            input_index,
        })
    }

    pub fn evaluate(self, args: &KernelArgs) -> f64 {
        self.factor * read_scalar(args, self.input_index).unwrap_or(1.0)
    }
}
