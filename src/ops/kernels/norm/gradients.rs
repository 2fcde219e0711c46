//! The gradient formula that all normalizations by the statistics of their input share.

use super::moments::read_epsilon;
use crate::base::error::Result;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::reduction::get_accumulation_dtype;

#[derive(Clone, Copy)]
pub enum Centering {
    SubtractMean,
    None,
}

/// The shapes under which a normalization views its input and its scale.
pub struct NormalizationLayout<'a> {
    pub input_dims: &'a [usize],
    /// The axes of `input_dims` over which the statistics are computed.
    pub reduced_axes: &'a [usize],
    /// They broadcast to `input_dims`.
    pub scale_dims: &'a [usize],
}

/// `scale` and `bias` are not yet summed over the axes along which the parameters broadcast.
pub struct NormalizationGradients<'a> {
    pub input: Expr<'a>,
    pub scale: Expr<'a>,
    pub bias: Expr<'a>,
}

pub fn differentiate_normalization<'a>(
    context: &GradientContext<'a>,
    layout: &NormalizationLayout,
    centering: Centering,
) -> Result<NormalizationGradients<'a>> {
    let input_type = context.forward.get_input_type(0)?;
    let dtype = get_accumulation_dtype(input_type.dtype);
    let axes = layout.reduced_axes;
    let input = context.get_input(0).cast(dtype).reshape(layout.input_dims);
    let scale = context.get_input(1).cast(dtype).reshape(layout.scale_dims);
    let output_gradient = context
        .get_output_gradient()
        .cast(dtype)
        .reshape(layout.input_dims);

    let centered = apply_centering(input, centering, axes);
    let variance = (centered * centered).reduce("ReduceMean", axes);
    let deviation = (variance + read_epsilon(&context.forward)?).apply_unary("Sqrt");
    let inverse_deviation = deviation.apply_unary("Reciprocal");
    let normalized = centered * inverse_deviation;

    let normalized_gradient = output_gradient * scale;
    let projection = (normalized_gradient * normalized).reduce("ReduceMean", axes);
    let centered_gradient = apply_centering(normalized_gradient, centering, axes);
    let input_gradient = (centered_gradient - normalized * projection) * inverse_deviation;
    Ok(NormalizationGradients {
        input: input_gradient.reshape(&input_type.shape),
        scale: output_gradient * normalized,
        bias: output_gradient,
    })
}

fn apply_centering<'a>(values: Expr<'a>, centering: Centering, axes: &[usize]) -> Expr<'a> {
    match centering {
        Centering::SubtractMean => values - values.reduce("ReduceMean", axes),
        Centering::None => values,
    }
}
