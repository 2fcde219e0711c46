//! The definitions of Resize and Upsample.

use super::axes::read_resize_axes;
use super::gradient::differentiate_resize;
use super::sampler::Sampler;
use crate::base::error::{Result, unsupported};
use crate::ops::context::{Choice, OpContext};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::contribution::rules::trace_moved_element;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::shapes::resize_axis;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Resize", OpCategory::Indexing, prepare_resize)
        .with_contributor_rule(trace_resize)
        .with_constant_inputs(&[1, 2, 3])
        .with_choices(RESIZE_CHOICES)
        .with_gradient(0..1, differentiate_resize),
    OpDefinition::new("Upsample", OpCategory::Indexing, prepare_resize)
        .with_contributor_rule(trace_resize)
        .with_constant_inputs(&[1])
        .with_choices(&[MODE])
        .with_gradient(0..1, differentiate_resize),
];

const MODE: Choice = Choice::new("mode", &["nearest", "linear", "cubic"]);

const RESIZE_CHOICES: &[Choice] = &[
    MODE,
    Choice::new(
        "nearest_mode",
        &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    ),
    Choice::new(
        "keep_aspect_ratio_policy",
        &["stretch", "not_larger", "not_smaller"],
    ),
    Choice::new(
        "coordinate_transformation_mode",
        &[
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
            "tf_half_pixel_for_nn",
            "tf_crop_and_resize",
        ],
    ),
];

fn prepare_resize(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let sampler = Sampler::new(context)?;
    let mode = context.get_choice("mode")?;
    if mode != "nearest" && !input_type.dtype.is_float() {
        return Err(unsupported!(
            "{mode} resizing of {} is not supported",
            input_type.dtype
        ));
    }
    let mut axes = read_resize_axes(context, sampler.transform)?;
    axes.retain(|axis| !axis.is_identity());
    let mut output_type = input_type.clone();
    for axis in &axes {
        output_type = resize_axis(&output_type, axis.index, axis.output_length)?;
    }
    Ok(Kernel::new(output_type, move |args| {
        let mut output = args[0].clone();
        for axis in axes.iter().rev() {
            output = sampler.resample_axis(&output, axis)?;
        }
        Ok(output)
    }))
}

fn trace_resize(context: &ElementContext) -> Result<Option<Contributor>> {
    match context.op.get_choice("mode")? {
        "nearest" => trace_moved_element(context),
        mode => Err(unsupported!(
            "elements cannot be traced through {mode} resizing"
        )),
    }
}
