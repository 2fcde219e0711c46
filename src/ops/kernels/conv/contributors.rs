//! Finds the dominant term of one output element of a convolution or of its weight gradient.

use super::attributes::{ConvKind, TransposedWindow, read_group_count};
use crate::base::error::Result;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::kernels::window_attributes::read_window;
use crate::ops::primitives::window::{TapRead, Window};

/// An element of a tensor of shape `[outer, channel, plane…]`.
struct PlaneElement {
    outer: usize,
    channel: usize,
    offset: usize,
}

fn locate_output_element(context: &ElementContext) -> PlaneElement {
    let shape = &context.output.ty.shape;
    let plane_length: usize = shape[2..].iter().product();
    let plane_index = context.element_index / plane_length;
    PlaneElement {
        outer: plane_index / shape[1],
        channel: plane_index % shape[1],
        offset: context.element_index % plane_length,
    }
}

/// Returns the element of an input at the coordinates `[outer, channel, offset in the plane]`.
fn get_factor(
    context: &ElementContext,
    input_index: usize,
    coordinates: [usize; 3],
) -> Contributor {
    let [outer, channel, offset] = coordinates;
    let shape = context.get_input_shape(input_index);
    let plane_length: usize = shape[2..].iter().product();
    context.get_element(
        input_index,
        (outer * shape[1] + channel) * plane_length + offset,
    )
}

fn find_bias(context: &ElementContext, channel: usize) -> Option<Contributor> {
    context.op.get_optional_type(2)?;
    Some(context.get_element(2, channel))
}

/// A non-finite factor that meets only zero padding still makes the result NaN.
fn find_padding_term(
    context: &ElementContext,
    input_index: usize,
    indices: impl Iterator<Item = usize>,
) -> Option<Contributor> {
    if !context.get_output_value().is_nan() {
        return None;
    }
    let mut factors = indices.map(|index| context.get_element(input_index, index));
    factors.find(|factor| !factor.value.is_finite())
}

fn read_forward_window(context: &ElementContext) -> Result<Window> {
    let kernel_dims = &context.get_input_shape(1)[2..];
    read_window(&context.op, context.get_input_shape(0), kernel_dims)
}

/// Returns the first input channel of the group of `filter`.
fn find_first_channel(context: &ElementContext, filter: usize) -> Result<usize> {
    let weight_shape = context.get_input_shape(1);
    let filters_per_group = weight_shape[0] / read_group_count(&context.op, ConvKind::Forward)?;
    Ok(filter / filters_per_group * weight_shape[1])
}

pub fn trace_conv(context: &ElementContext) -> Result<Option<Contributor>> {
    let PlaneElement {
        outer: image,
        channel: filter,
        offset,
    } = locate_output_element(context);
    let first_channel = find_first_channel(context, filter)?;
    let reads = read_forward_window(context)?.iter_reads()?;
    let reads: Vec<TapRead> = reads.filter(|read| read.output_offset == offset).collect();
    let mut terms = Vec::new();
    for channel in 0..context.get_input_shape(1)[1] {
        for read in &reads {
            let input = get_factor(
                context,
                0,
                [image, first_channel + channel, read.input_offset],
            );
            let weight = get_factor(context, 1, [filter, channel, read.tap_index]);
            terms.push(input.multiply_by(weight));
        }
    }
    terms.extend(find_bias(context, filter));
    let filter_length = context.get_input_shape(1)[1..].iter().product::<usize>();
    let weight_indices = filter * filter_length..(filter + 1) * filter_length;
    terms.extend(find_padding_term(context, 1, weight_indices));
    Ok(select_dominant(terms))
}

/// The op reads the outputs of its window, and writes the window's inputs.
pub fn trace_conv_transpose(context: &ElementContext) -> Result<Option<Contributor>> {
    let PlaneElement {
        outer: image,
        channel: filter,
        offset,
    } = locate_output_element(context);
    let weight_shape = context.get_input_shape(1);
    let channels_per_group = weight_shape[0] / read_group_count(&context.op, ConvKind::Transposed)?;
    let first_channel = filter / weight_shape[1] * channels_per_group;
    let group_filter = filter % weight_shape[1];
    let window = TransposedWindow::from_context(&context.op)?.apply_margins();
    let reads = window.iter_reads()?;
    let reads: Vec<TapRead> = reads.filter(|read| read.input_offset == offset).collect();
    let mut terms = Vec::new();
    for channel in first_channel..first_channel + channels_per_group {
        for read in &reads {
            let input = get_factor(context, 0, [image, channel, read.output_offset]);
            let weight = get_factor(context, 1, [channel, group_filter, read.tap_index]);
            terms.push(input.multiply_by(weight));
        }
    }
    terms.extend(find_bias(context, filter));
    Ok(select_dominant(terms))
}

pub fn trace_conv_weight_grad(context: &ElementContext) -> Result<Option<Contributor>> {
    let PlaneElement {
        outer: filter,
        channel,
        offset: tap_index,
    } = locate_output_element(context);
    let input_channel = find_first_channel(context, filter)? + channel;
    let reads = read_forward_window(context)?.iter_reads()?;
    let reads: Vec<TapRead> = reads.filter(|read| read.tap_index == tap_index).collect();
    let terms = (0..context.get_input_shape(0)[0]).flat_map(|image| {
        reads.iter().map(move |read| {
            let input = get_factor(context, 0, [image, input_channel, read.input_offset]);
            input.multiply_by(get_factor(context, 2, [image, filter, read.output_offset]))
        })
    });
    let gradient_shape = context.get_input_shape(2);
    let plane_length: usize = gradient_shape[2..].iter().product();
    let gradient_indices = (0..gradient_shape[0]).flat_map(|image| {
        let plane_start = (image * gradient_shape[1] + filter) * plane_length;
        plane_start..plane_start + plane_length
    });
    Ok(select_dominant(terms.chain(find_padding_term(
        context,
        2,
        gradient_indices,
    ))))
}
