//! Boolean and bitwise ops. A boolean is stored as the integer 0 or 1.

use std::ops::{BitAnd, BitOr, BitXor};

use super::constructors::{create_map_kernel, prepare_integer_binary};
use crate::base::error::Result;
use crate::ops::context::{Choice, OpContext};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Not", OpCategory::Elementwise, prepare_not).since_opset(1),
    OpDefinition::new("And", OpCategory::Elementwise, prepare_and),
    OpDefinition::new("Or", OpCategory::Elementwise, prepare_or),
    OpDefinition::new("Xor", OpCategory::Elementwise, prepare_xor),
    OpDefinition::new("BitwiseNot", OpCategory::Elementwise, prepare_bitwise_not),
    OpDefinition::new("BitwiseAnd", OpCategory::Elementwise, prepare_and),
    OpDefinition::new("BitwiseOr", OpCategory::Elementwise, prepare_or),
    OpDefinition::new("BitwiseXor", OpCategory::Elementwise, prepare_xor),
    OpDefinition::new("BitShift", OpCategory::Elementwise, prepare_bit_shift)
        .with_choices(&[Choice::new("direction", &["LEFT", "RIGHT"])]),
];

fn prepare_not(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_integer_type(0)?;
    Ok(create_map_kernel(ty, |value: i64| i64::from(value == 0)))
}

fn prepare_bitwise_not(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_integer_type(0)?;
    Ok(create_map_kernel(ty, |value: i64| !value))
}

fn prepare_and(context: &OpContext) -> Result<Kernel> {
    prepare_integer_binary(context, i64::bitand)
}

fn prepare_or(context: &OpContext) -> Result<Kernel> {
    prepare_integer_binary(context, i64::bitor)
}

fn prepare_xor(context: &OpContext) -> Result<Kernel> {
    prepare_integer_binary(context, i64::bitxor)
}

/// A distance outside the dtype's width shifts out every bit.
fn prepare_bit_shift(context: &OpContext) -> Result<Kernel> {
    let is_left_shift = context.get_choice("direction")? == "LEFT";
    let bit_count = 8 * context.get_input_type(0)?.dtype.size() as i64;
    prepare_integer_binary(context, move |value, distance| {
        let is_in_range = (0..bit_count).contains(&distance);
        if is_left_shift {
            if is_in_range { value << distance } else { 0 }
        } else if is_in_range {
            value >> distance
        } else {
            value >> (i64::BITS - 1)
        }
    })
}
