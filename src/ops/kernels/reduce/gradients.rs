//! The parts of the gradient rules that the Reduce ops and the global pooling ops share.

use super::axes::read_reduced_axes;
use crate::base::error::Result;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::reduction::{collapse_axes, get_accumulation_dtype};
use crate::tensor::Dtype;

/// A forward reduction. `output` and `output_gradient` have length 1 on the reduced axes.
pub struct ReductionTerms<'a> {
    pub input: Expr<'a>,
    pub output: Expr<'a>,
    pub output_gradient: Expr<'a>,
    pub axes: Vec<usize>,
    pub accumulation_dtype: Dtype,
    /// The number of inputs that contribute to one output.
    term_count: usize,
}

impl<'a> ReductionTerms<'a> {
    pub fn from_reduce_op(context: &GradientContext<'a>) -> Result<Self> {
        Self::new(context, read_reduced_axes(&context.forward)?)
    }

    pub fn from_global_pool(context: &GradientContext<'a>) -> Result<Self> {
        let spatial_axes = 2..context.get_input_shape(0)?.rank();
        Self::new(context, spatial_axes.collect())
    }

    fn new(context: &GradientContext<'a>, axes: Vec<usize>) -> Result<Self> {
        let input_type = context.forward.get_input_type(0)?;
        let reduced_shape = collapse_axes(&input_type.shape, axes.iter().copied());
        Ok(Self {
            input: context.get_input(0),
            output: context.get_output().reshape(&reduced_shape),
            output_gradient: context.get_output_gradient().reshape(&reduced_shape),
            accumulation_dtype: get_accumulation_dtype(input_type.dtype),
            term_count: axes.iter().map(|&axis| input_type.shape[axis]).product(),
            axes,
        })
    }

    pub fn build_mean_gradient(&self) -> Expr<'a> {
        self.output_gradient.cast(self.accumulation_dtype) / self.term_count as f64
    }

    /// Divides the gradient equally among the inputs that equal the maximum or minimum.
    pub fn build_extremum_gradient(&self) -> Expr<'a> {
        let is_extremum = self.input.apply_binary("Equal", self.output);
        let mask = is_extremum.cast(self.accumulation_dtype);
        let tie_count = mask.sum(&self.axes);
        mask * (self.output_gradient.cast(self.accumulation_dtype) / tie_count)
    }
}
