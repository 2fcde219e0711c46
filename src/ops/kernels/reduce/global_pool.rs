//! Global pooling: reductions over all spatial axes.

use super::gradients::ReductionTerms;
use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant, select_maximum};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::map_as_f64;
use crate::ops::primitives::reduction::{collapse_axes, reduce_max, reduce_mean, reduce_sum};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::TensorType;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new(
        "GlobalAveragePool",
        OpCategory::Reduction,
        prepare_average_pool,
    )
    .with_contributor_rule(trace_plane_sum)
    .with_gradient(0..1, differentiate_average_pool),
    OpDefinition::new("GlobalMaxPool", OpCategory::Reduction, prepare_max_pool)
        .with_contributor_rule(trace_plane_maximum)
        .with_gradient(0..1, differentiate_max_pool),
    OpDefinition::new("GlobalLpPool", OpCategory::Reduction, prepare_lp_pool)
        .with_contributor_rule(trace_plane_sum),
];

fn infer_output_type(context: &OpContext) -> Result<TensorType> {
    let TensorType { dtype, shape } = context.get_float_type(0)?;
    ensure!(
        shape.rank() >= 2,
        "the input must have a batch axis and a channel axis"
    );
    create_tensor_type(*dtype, &collapse_axes(shape, 2..shape.rank()))
}

fn prepare_average_pool(context: &OpContext) -> Result<Kernel> {
    Ok(Kernel::new(infer_output_type(context)?, |args| {
        Ok(reduce_mean(&args[0], &args.get_output_type().shape))
    }))
}

fn differentiate_average_pool<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_global_pool(context)?;
    Ok(vec![terms.build_mean_gradient()])
}

fn prepare_max_pool(context: &OpContext) -> Result<Kernel> {
    Ok(Kernel::new(infer_output_type(context)?, |args| {
        Ok(reduce_max(&args[0], &args.get_output_type().shape))
    }))
}

fn differentiate_max_pool<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let terms = ReductionTerms::from_global_pool(context)?;
    Ok(vec![terms.build_extremum_gradient()])
}

fn prepare_lp_pool(context: &OpContext) -> Result<Kernel> {
    let exponent = context.get_positive_int("p", Some(2))? as f64;
    Ok(Kernel::new(infer_output_type(context)?, move |args| {
        let powers = map_as_f64(&args[0], |x| x.abs().powf(exponent));
        let sums = reduce_sum(&powers, &args.get_output_type().shape);
        Ok(map_as_f64(&sums, |sum| sum.powf(exponent.recip())))
    }))
}

fn trace_plane_sum(context: &ElementContext) -> Result<Option<Contributor>> {
    let plane = context.iter_enclosing_group(&context.output.ty.shape);
    Ok(select_dominant(plane))
}

fn trace_plane_maximum(context: &ElementContext) -> Result<Option<Contributor>> {
    let plane = context.iter_enclosing_group(&context.output.ty.shape);
    Ok(select_maximum(plane))
}
