//! The ops that advance a moment, a velocity, a running statistic or a counter.

use super::operands::{check_elementwise_inputs, require_float_attribute};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::contribution::rules::trace_weighted_sum;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::{map_as_f64, zip_arrays};
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::tensor::Array;

/// `alpha × a + beta × b` of the inputs `a` and `b`, or with `b²` if `squares_second` is set.
#[derive(Clone, Copy)]
struct WeightedSum {
    alpha: f64,
    beta: f64,
    squares_second: bool,
}

impl WeightedSum {
    fn from_context(context: &OpContext) -> Result<Self> {
        Ok(Self {
            alpha: require_float_attribute(context, "alpha")?,
            beta: require_float_attribute(context, "beta")?,
            squares_second: context.get_bool_or("squares_second", false)?,
        })
    }

    fn prepare_kernel(self, context: &OpContext) -> Result<Kernel> {
        let output_type = check_elementwise_inputs(context, 2)?;
        let dtype = output_type.dtype;
        Ok(Kernel::new(
            output_type,
            move |args| dispatch_float!(dtype, T => self.compute_sum::<T>(args)),
        ))
    }

    fn compute_sum<T: Number>(self, args: &KernelArgs) -> Result<Array> {
        let alpha = T::from_f64(self.alpha);
        let beta = T::from_f64(self.beta);
        if self.squares_second {
            zip_arrays(&args[0], &args[1], |a: T, b: T| {
                a.mul(alpha).add(b.mul(beta).mul(b))
            })
        } else {
            zip_arrays(&args[0], &args[1], |a: T, b: T| {
                a.mul(alpha).add(b.mul(beta))
            })
        }
    }
}

pub fn prepare_weighted_sum(context: &OpContext) -> Result<Kernel> {
    WeightedSum::from_context(context)?.prepare_kernel(context)
}

pub fn trace_weighted_terms(context: &ElementContext) -> Result<Option<Contributor>> {
    let sum = WeightedSum::from_context(&context.op)?;
    let first = context.get_element(0, context.element_index);
    let mut second = context.get_element(1, context.element_index);
    if sum.squares_second {
        second = second.scale_term(second.value);
    }
    Ok(select_dominant([
        first.scale_term(sum.alpha),
        second.scale_term(sum.beta),
    ]))
}

/// Computes `momentum × old + (1 − momentum) × new` from the inputs `old` and `new`.
pub fn prepare_moving_average(context: &OpContext) -> Result<Kernel> {
    let momentum = require_float_attribute(context, "momentum")?;
    let sum = WeightedSum {
        alpha: momentum,
        beta: 1.0 - momentum,
        squares_second: false,
    };
    sum.prepare_kernel(context)
}

pub fn trace_moving_average(context: &ElementContext) -> Result<Option<Contributor>> {
    let momentum = require_float_attribute(&context.op, "momentum")?;
    Ok(trace_weighted_sum(context, &[momentum, 1.0 - momentum]))
}

/// Adds 1 to a counter. A second input is not read: it makes the op run whenever that input is
/// computed.
pub fn prepare_increment(context: &OpContext) -> Result<Kernel> {
    context.check_scalar(0)?;
    Ok(Kernel::new(context.get_input_type(0)?.clone(), |args| {
        Ok(map_as_f64(&args[0], |count| count + 1.0))
    }))
}
