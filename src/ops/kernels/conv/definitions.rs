//! The convolution ops: their output types and gradient rules.

use super::attributes::{ConvKind, TransposedWindow, read_group_count};
use super::contributors::{trace_conv, trace_conv_transpose, trace_conv_weight_grad};
use super::convolution::Convolution;
use super::forward::ForwardConvolution;
use super::transposed::TransposedConvolution;
use super::weight_gradient::compute_weight_gradient;
use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::{
    count_conv_flops, count_conv_transpose_flops, count_conv_weight_grad_flops,
};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::{Expr, create_ints_attribute};
use crate::ops::kernel::Kernel;
use crate::ops::kernels::window_attributes::{AUTO_PAD, read_window};
use crate::ops::primitives::window::Window;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::TensorType;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Conv", OpCategory::Product, prepare_conv)
        .with_contributor_rule(trace_conv)
        .with_flop_rule(count_conv_flops)
        .with_choices(&[AUTO_PAD])
        .with_gradient(0..3, differentiate_conv),
    OpDefinition::new("ConvTranspose", OpCategory::Product, prepare_conv_transpose)
        .with_contributor_rule(trace_conv_transpose)
        .with_flop_rule(count_conv_transpose_flops)
        .with_choices(&[AUTO_PAD])
        .with_gradient(0..3, differentiate_conv_transpose),
    OpDefinition::new(
        "ConvWeightGrad",
        OpCategory::Gradient,
        prepare_conv_weight_grad,
    )
    .with_contributor_rule(trace_conv_weight_grad)
    .with_flop_rule(count_conv_weight_grad_flops)
    .in_domain(Domain::Internal)
    .with_choices(&[AUTO_PAD]),
];

fn prepare_conv(context: &OpContext) -> Result<Kernel> {
    let convolution = read_convolution(context)?;
    let output_type = infer_conv_output_type(context, &convolution)?;
    context.check_shape(2, &[output_type.shape[1]])?;
    let forward = ForwardConvolution::new(convolution);
    let kernel = Kernel::new(output_type, move |args| {
        let bias = args.get(2);
        args.create_output(forward.compute_output(&args[0], &args[1], bias, args.epilogue)?)
    });
    Ok(kernel.with_epilogue_support(true))
}

fn prepare_conv_transpose(context: &OpContext) -> Result<Kernel> {
    let group_count = read_group_count(context, ConvKind::Transposed)?;
    let weight_shape = &context.get_input_type(1)?.shape;
    let window = TransposedWindow::from_context(context)?.apply_margins();
    let channel_count = weight_shape[1].saturating_mul(group_count);
    let output_type = create_output_type(context, channel_count, &window.get_input_dims())?;
    context.check_shape(2, &[channel_count])?;
    let convolution = Convolution::new(window, output_type.shape[0], group_count, weight_shape);
    let transposed = TransposedConvolution::new(convolution);
    Ok(Kernel::new(output_type, move |args| {
        args.create_output(transposed.compute_output(&args[0], &args[1], args.get(2))?)
    }))
}

/// The inputs are those of a Conv, with the gradient of its output instead of the bias.
fn prepare_conv_weight_grad(context: &OpContext) -> Result<Kernel> {
    let convolution = read_convolution(context)?;
    let conv_output_type = infer_conv_output_type(context, &convolution)?;
    context.get_input_type(2)?;
    context.check_shape(2, &conv_output_type.shape)?;
    Ok(Kernel::new(
        context.get_input_type(1)?.clone(),
        move |args| {
            let gradient = compute_weight_gradient(&convolution, &args[0], &args[2])?;
            Ok(gradient.with_type(args.get_output_type()))
        },
    ))
}

fn read_convolution(context: &OpContext) -> Result<Convolution> {
    let group_count = read_group_count(context, ConvKind::Forward)?;
    let input_shape = &context.get_input_type(0)?.shape;
    let weight_shape = &context.get_input_type(1)?.shape;
    let window = read_window(context, input_shape, &weight_shape[2..])?;
    Ok(Convolution::new(
        window,
        input_shape[0],
        group_count,
        weight_shape,
    ))
}

fn infer_conv_output_type(context: &OpContext, convolution: &Convolution) -> Result<TensorType> {
    create_output_type(
        context,
        convolution.count_filters(),
        &convolution.window.get_output_dims(),
    )
}

/// Creates a type with the dtype and the batch size of the first input.
fn create_output_type(
    context: &OpContext,
    channel_count: usize,
    image_dims: &[usize],
) -> Result<TensorType> {
    let input_type = context.get_input_type(0)?;
    let dims = [&[input_type.shape[0], channel_count], image_dims].concat();
    create_tensor_type(input_type.dtype, &dims)
}

fn differentiate_conv<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input = context.get_input(0);
    let weights = context.get_input(1);
    let output_gradient = context.get_output_gradient();
    let kernel_dims = &context.get_input_shape(1)?[2..];
    let window = read_window(&context.forward, context.get_input_shape(0)?, kernel_dims)?;

    let mut pads = window.map_axes(|axis| axis.padding.before);
    pads.extend(window.map_axes(|axis| axis.padding.after));
    // The output padding restores the trailing inputs that the last stride did not reach.
    let output_padding =
        window.map_axes(|axis| (axis.get_padded_length() - axis.get_extent()) % axis.stride);
    let mut attributes = create_window_attributes(context, &window)?;
    attributes.push(("pads", create_ints_attribute(pads)));
    attributes.push(("output_padding", create_ints_attribute(output_padding)));

    let arena = context.arena;
    Ok(vec![
        arena.add_op("ConvTranspose", &[output_gradient, weights], &attributes),
        arena.add_internal_op_like(
            context.op,
            "ConvWeightGrad",
            &[input, weights, output_gradient],
        ),
        build_bias_gradient(context),
    ])
}

fn differentiate_conv_transpose<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let arena = context.arena;
    let input = context.get_input(0);
    let weights = context.get_input(1);
    let TransposedWindow { unpadded, margins } = TransposedWindow::from_context(&context.forward)?;

    // The pads undo the margins, and leave the batch and channel axes unchanged.
    let mut pads = vec![0, 0];
    pads.extend(margins.iter().map(|margin| -margin.before));
    pads.extend([0, 0]);
    pads.extend(margins.iter().map(|margin| -margin.after));
    let full_gradient = context
        .get_output_gradient()
        .apply_binary("Pad", arena.add_int_list(pads));

    let attributes = create_window_attributes(context, &unpadded)?;
    Ok(vec![
        arena.add_op("Conv", &[full_gradient, weights], &attributes),
        arena.add_internal_op(
            "ConvWeightGrad",
            &[full_gradient, weights, input],
            &attributes,
        ),
        build_bias_gradient(context),
    ])
}

fn create_window_attributes(
    context: &GradientContext,
    window: &Window,
) -> Result<Vec<(&'static str, Attribute)>> {
    let group_count = context.forward.get_int("group")?.unwrap_or(1);
    Ok(vec![
        ("group", Attribute::Int(group_count)),
        (
            "strides",
            create_ints_attribute(window.map_axes(|axis| axis.stride)),
        ),
        (
            "dilations",
            create_ints_attribute(window.map_axes(|axis| axis.dilation)),
        ),
    ])
}

fn build_bias_gradient<'a>(context: &GradientContext<'a>) -> Expr<'a> {
    let output_shape = &context.output_types[0].shape;
    let summed_axes: Vec<usize> = (0..output_shape.rank()).filter(|&axis| axis != 1).collect();
    context
        .get_output_gradient()
        .sum(&summed_axes)
        .reshape(&[output_shape[1]])
}
