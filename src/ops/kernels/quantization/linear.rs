//! The conversions between floats and quantised values: `float = (quantised - zero_point) * scale`.

use super::granularity::Granularity;
use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::contribution::rules::trace_first_input;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::create_scalar;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::kernels::cast::NarrowFloatCast;
use crate::ops::primitives::broadcast::{Broadcast, map_values, zip_arrays};
use crate::ops::primitives::convert::cast_array;
use crate::tensor::{Array, Dtype, Element, Shape, TensorType};

const QUANTIZE: OpDefinition =
    OpDefinition::new("QuantizeLinear", OpCategory::Indexing, prepare_quantize)
        .with_contributor_rule(trace_first_input);
const DEQUANTIZE: OpDefinition =
    OpDefinition::new("DequantizeLinear", OpCategory::Indexing, prepare_dequantize)
        .with_contributor_rule(trace_first_input);

pub const DEFINITIONS: &[OpDefinition] = &[
    QUANTIZE,
    DEQUANTIZE,
    QUANTIZE.in_domain(Domain::Microsoft),
    DEQUANTIZE.in_domain(Domain::Microsoft),
    OpDefinition::new(
        "DynamicQuantizeLinear",
        OpCategory::Normalization,
        prepare_dynamic_quantize,
    )
    .with_contributor_rule(trace_first_input),
];

/// Returns the dtype in the attribute `name`, where 0 means none.
fn get_optional_dtype(context: &OpContext, name: &str) -> Result<Option<Dtype>> {
    match context.get_int(name)? {
        None | Some(0) => Ok(None),
        Some(_) => context.get_dtype(name),
    }
}

/// Returns the dtype of the arithmetic: the attribute `name`, or else that of the scale.
fn select_precision(context: &OpContext, name: &str) -> Result<Dtype> {
    let precision = match get_optional_dtype(context, name)? {
        Some(dtype) => dtype,
        None => match context.get_input_type(1)?.dtype {
            dtype @ (Dtype::F16 | Dtype::BF16) => dtype,
            _ => Dtype::F32,
        },
    };
    ensure!(
        matches!(precision, Dtype::F32 | Dtype::F16 | Dtype::BF16),
        "the attribute {name} must be F32, F16 or BF16, not {precision}"
    );
    Ok(precision)
}

/// Returns the zero point in F32, in a shape that broadcasts to the input's.
fn load_zero_point(args: &KernelArgs, granularity: &Granularity) -> Array {
    match args.get(2) {
        Some(zero_point) => granularity.expand_parameter(&cast_array(zero_point, Dtype::F32)),
        None => create_scalar(Dtype::F32, 0.0),
    }
}

fn prepare_quantize(context: &OpContext) -> Result<Kernel> {
    let granularity = Granularity::from_context(context)?;
    let precision = select_precision(context, "precision")?;
    let declared_dtype = get_optional_dtype(context, "output_dtype")?;
    let zero_point_dtype = context.get_optional_type(2).map(|ty| ty.dtype);
    let target = zero_point_dtype.or(declared_dtype).unwrap_or(Dtype::U8);
    ensure!(
        declared_dtype.is_none_or(|dtype| dtype == target),
        "output_dtype differs from the zero point's dtype {target}"
    );
    let float_cast = match target {
        Dtype::Fp8(fp8) => Some(NarrowFloatCast::from_context(context, fp8)?),
        _ => None,
    };
    ensure!(
        float_cast.is_some() || (!target.is_float() && target.size() <= 2),
        "{target} is not a quantised dtype"
    );
    let output_type = TensorType::new(target, context.get_input_type(0)?.shape.clone());
    Ok(Kernel::new(output_type, move |args| {
        let input = cast_array(&args[0], precision);
        let scale = granularity.expand_parameter(&cast_array(&args[1], precision));
        let quotient = zip_arrays::<f32>(&input, &scale, |x, scale| x / scale)?.round_to_dtype();
        let zero_point = load_zero_point(args, &granularity);
        match float_cast {
            Some(cast) => args.create_output(zip_floats(&quotient, &zero_point, |x, zero| {
                // Adding a zero would turn -0 into 0.
                cast.convert_value(if zero == 0.0 { x } else { x + zero }.into())
            })?),
            None => round_to_integers(&quotient, &zero_point, target),
        }
    }))
}

fn zip_floats<T: Element>(
    left: &Array,
    right: &Array,
    function: impl Fn(f32, f32) -> T + Sync,
) -> Result<Vec<T>> {
    let broadcast = Broadcast::new([&left.ty.shape, &right.ty.shape])?;
    Ok(broadcast.zip_values(left.values(), right.values(), function))
}

/// Rounds half to even before it adds the zero point, and saturates.
fn round_to_integers(quotient: &Array, zero_point: &Array, target: Dtype) -> Result<Array> {
    let (min, max) = target.get_integer_bounds().unwrap_or_default();
    let [min, max] = [min as f32, max as f32];
    let integers = zip_floats(quotient, zero_point, |x, zero| {
        i64::from((x.round_ties_even() + zero).clamp(min, max) as i32)
    })?;
    Ok(Array::new(
        TensorType::new(target, quotient.ty.shape.clone()),
        integers,
    ))
}

fn prepare_dequantize(context: &OpContext) -> Result<Kernel> {
    context.get_common_dtype([0, 2])?;
    let granularity = Granularity::from_context(context)?;
    let target = select_precision(context, "output_dtype")?;
    let output_type = TensorType::new(target, context.get_input_type(0)?.shape.clone());
    Ok(Kernel::new(output_type, move |args| {
        let input = cast_array(&args[0], Dtype::F32);
        let zero_point = load_zero_point(args, &granularity);
        let scale = granularity.expand_parameter(&cast_array(&args[1], Dtype::F32));
        let centered = zip_arrays::<f32>(&input, &zero_point, |x, zero| x - zero)?;
        args.create_output(zip_floats(&centered, &scale, |x, scale| x * scale)?)
    }))
}

fn prepare_dynamic_quantize(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    ensure!(
        input_type.dtype == Dtype::F32,
        "input 0 must be F32, not {}",
        input_type.dtype
    );
    let output_types = vec![
        TensorType::new(Dtype::U8, input_type.shape.clone()),
        TensorType::new(Dtype::F32, Shape::default()),
        TensorType::new(Dtype::U8, Shape::default()),
    ];
    Ok(Kernel::with_outputs(output_types, |args| {
        quantize_dynamically(&args[0])
    }))
}

/// A NaN in `input` makes the scale NaN, so that it reaches the dequantised values.
fn quantize_dynamically(input: &Array) -> Result<Vec<Array>> {
    const MAX_CODE: f32 = u8::MAX as f32;
    let values = input.values::<f32>();
    let min = values.iter().copied().fold(0.0, f32::min);
    let max = values.iter().copied().fold(0.0, f32::max);
    let scale = if values.iter().any(|value| value.is_nan()) {
        f32::NAN
    } else if min == max {
        1.0
    } else {
        (max - min) / MAX_CODE
    };
    let zero_point = (-min / scale).clamp(0.0, MAX_CODE).round_ties_even();
    let quotient = Array::new(input.ty.clone(), map_values(values, |x| x / scale));
    Ok(vec![
        round_to_integers(
            &quotient,
            &create_scalar(Dtype::F32, zero_point.into()),
            Dtype::U8,
        )?,
        create_scalar(Dtype::F32, scale.into()),
        create_scalar(Dtype::U8, zero_point.into()),
    ])
}
