//! Ops that convert a tensor to another dtype.

use crate::base::error::{Result, ensure};
use crate::ops::context::{Choice, OpContext, require_attribute};
use crate::ops::contribution::rules::trace_first_input;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::rules::differentiate_identity;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::map_values;
use crate::ops::primitives::convert::{convert_dtype, round_to_narrow_float};
use crate::tensor::fp8::{Format, Fp8};
use crate::tensor::{Array, Dtype, TensorType};

const ROUND_MODE: Choice = Choice::new("round_mode", &["up", "down", "nearest"]);

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Cast", OpCategory::Elementwise, prepare_cast)
        .with_validation(validate_cast)
        .with_choices(&[ROUND_MODE])
        .with_gradient(0..1, differentiate_identity),
    OpDefinition::new("CastLike", OpCategory::Generator, prepare_cast_like)
        .with_contributor_rule(trace_first_input)
        .with_choices(&[ROUND_MODE])
        .with_gradient(0..1, differentiate_identity),
    OpDefinition::new("BitCast", OpCategory::Elementwise, prepare_bit_cast)
        .with_validation(validate_cast),
];

fn validate_cast(context: &OpContext) -> Result<()> {
    context.get_dtype("to")?;
    Ok(())
}

fn prepare_cast(context: &OpContext) -> Result<Kernel> {
    let target = require_attribute(context.get_dtype("to")?, "to")?;
    prepare_conversion(context, target)
}

fn prepare_cast_like(context: &OpContext) -> Result<Kernel> {
    prepare_conversion(context, context.get_input_type(1)?.dtype)
}

fn prepare_conversion(context: &OpContext, target: Dtype) -> Result<Kernel> {
    let output_type = TensorType::new(target, context.get_input_type(0)?.shape.clone());
    let Dtype::Fp8(fp8) = target else {
        return Ok(Kernel::new(output_type, move |args| {
            Ok(convert_dtype(&args[0], target))
        }));
    };
    let cast = NarrowFloatCast::from_context(context, fp8)?;
    let round_mode = context.get_choice(ROUND_MODE.attribute)?;
    Ok(Kernel::new(output_type, move |args| {
        args.create_output(map_values(&args[0].to_f64(), |value| match fp8.format {
            Format::E8M0 => cast.convert_value(round_to_power_of_two(value.abs(), round_mode)),
            _ => cast.convert_value(value),
        }))
    }))
}

/// The conversion to a float of 8 bits or fewer that the attribute `saturate` selects.
#[derive(Clone, Copy)]
pub struct NarrowFloatCast {
    target: Fp8,
    saturates: bool,
    saturates_infinity: bool,
}

impl NarrowFloatCast {
    pub fn from_context(context: &OpContext, target: Fp8) -> Result<Self> {
        let saturates = context.get_bool_or("saturate", true)? || target.format.is_finite_only();
        Ok(Self {
            target,
            saturates,
            // Until opset 24, the FNUZ formats turned an infinity into NaN.
            saturates_infinity: !target.format.is_ipu() || context.opset >= 24,
        })
    }

    /// Without saturation, a value that overflows stays unrounded for the executor to round.
    pub fn convert_value(self, mut value: f64) -> f32 {
        if !self.saturates {
            return round_to_narrow_float(value, Dtype::Fp8(self.target));
        }
        if self.saturates_infinity {
            value = value.clamp(f32::MIN.into(), f32::MAX.into());
        }
        self.target.decode(self.target.encode(value, true)) as f32
    }
}

/// Applies the `round_mode` `up` or `down`. The encoding itself rounds to the nearest.
fn round_to_power_of_two(magnitude: f64, round_mode: &str) -> f64 {
    if !magnitude.is_normal() {
        return magnitude;
    }
    let lower_power = libm::ldexp(1.0, libm::ilogb(magnitude));
    match round_mode {
        "up" if lower_power < magnitude => 2.0 * lower_power,
        "down" => lower_power,
        _ => magnitude,
    }
}

fn prepare_bit_cast(context: &OpContext) -> Result<Kernel> {
    let target = require_attribute(context.get_dtype("to")?, "to")?;
    let input_type = context.get_input_type(0)?;
    ensure!(
        target.get_bit_count() == input_type.dtype.get_bit_count(),
        "{} and {target} have different bit widths",
        input_type.dtype
    );
    let output_type = TensorType::new(target, input_type.shape.clone());
    Ok(Kernel::new(output_type, move |args| {
        reinterpret_bits(&args[0], target)
    }))
}

fn reinterpret_bits(input: &Array, target: Dtype) -> Result<Array> {
    let mut tensor = input.to_tensor();
    tensor.dtype = target;
    tensor.load_array()
}
