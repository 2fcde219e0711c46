//! Ops that create a tensor from attributes, shapes or a few scalars.

use crate::base::error::{Result, ensure, unsupported};
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::shapes::{create_tensor_type, normalize_axis, split_at_axis};
use crate::tensor::{Array, Dtype, Element, Shape, Tensor, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Constant", OpCategory::Generator, prepare_constant)
        .with_validation(validate_constant),
    OpDefinition::new(
        "ConstantOfShape",
        OpCategory::Generator,
        prepare_constant_of_shape,
    )
    .with_constant_inputs(&[0])
    .with_validation(validate_constant_of_shape),
    OpDefinition::new("Shape", OpCategory::Generator, prepare_shape),
    OpDefinition::new("Size", OpCategory::Generator, prepare_size),
    OpDefinition::new("Range", OpCategory::Generator, prepare_range)
        .with_constant_inputs(&[0, 1, 2]),
    OpDefinition::new("OneHot", OpCategory::Generator, prepare_one_hot)
        .with_contributor_rule(trace_one_hot)
        .with_constant_inputs(&[1]),
    OpDefinition::new("EyeLike", OpCategory::Generator, prepare_eye_like),
];

fn require_constant_value(context: &OpContext) -> Result<Tensor> {
    context
        .node
        .get_constant_value()
        .ok_or_else(|| unsupported!("only dense numeric constants are supported"))
}

fn validate_constant(context: &OpContext) -> Result<()> {
    require_constant_value(context)?;
    Ok(())
}

fn prepare_constant(context: &OpContext) -> Result<Kernel> {
    let value = require_constant_value(context)?;
    Ok(Kernel::new(value.get_type(), move |_| value.load_array()))
}

fn get_fill_attribute<'a>(context: &OpContext<'a>) -> Result<Option<&'a Tensor>> {
    match context.node.find_attribute("value") {
        None => Ok(None),
        Some(Attribute::Tensor(tensor)) if tensor.len() == 1 => Ok(Some(tensor)),
        Some(_) => Err(unsupported!(
            "the attribute value must be a tensor with one element"
        )),
    }
}

fn validate_constant_of_shape(context: &OpContext) -> Result<()> {
    get_fill_attribute(context)?;
    Ok(())
}

fn prepare_constant_of_shape(context: &OpContext) -> Result<Kernel> {
    let fill = match get_fill_attribute(context)? {
        Some(tensor) => tensor.load_array()?,
        None => Array::from_f32(&[], vec![0.0])?,
    };
    let dtype = fill.ty.dtype;
    let shape = Shape::new(context.get_constant_ints(0)?)?;
    Ok(Kernel::new(
        TensorType::new(dtype, shape),
        move |args| dispatch_dtype!(dtype, T => repeat_scalar::<T>(args, &fill)),
    ))
}

fn repeat_scalar<T: Element>(args: &KernelArgs, scalar: &Array) -> Result<Array> {
    let element_count = args.output_types[0].shape.len();
    args.create_output(vec![scalar.values::<T>()[0]; element_count])
}

fn prepare_shape(context: &OpContext) -> Result<Kernel> {
    let shape = &context.get_input_type(0)?.shape;
    let rank = shape.rank() as i64;
    let start = clamp_axis(context.get_int("start")?.unwrap_or(0), rank);
    let end = clamp_axis(context.get_int("end")?.unwrap_or(rank), rank);
    let dims = shape.get(start..end).unwrap_or_default();
    let values = dims.iter().map(|&dim| dim as i64).collect();
    Ok(Kernel::constant(vec![Array::from_i64(
        &[dims.len()],
        values,
    )?]))
}

/// Converts `axis`, which counts from the end if it is negative, to the range `0..=rank`.
fn clamp_axis(axis: i64, rank: i64) -> usize {
    let normalized = if axis < 0 { axis + rank } else { axis };
    normalized.clamp(0, rank) as usize
}

fn prepare_size(context: &OpContext) -> Result<Kernel> {
    let element_count = context.get_input_type(0)?.shape.len();
    Ok(Kernel::constant(vec![Array::from_i64(
        &[],
        vec![element_count as i64],
    )?]))
}

fn prepare_range(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..3)?;
    let start = context.get_constant_scalar(0)?;
    let limit = context.get_constant_scalar(1)?;
    let delta = context.get_constant_scalar(2)?;
    let step_count = (limit - start) / delta;
    ensure!(
        step_count.is_finite(),
        "the range from {start} to {limit} with delta {delta} has no finite length"
    );
    if !dtype.is_float() {
        return prepare_integer_range(context, dtype);
    }
    let length = step_count.ceil() as usize;
    Ok(Kernel::new(
        create_tensor_type(dtype, &[length])?,
        move |args| {
            let values = (0..length).map(|index| start + index as f64 * delta);
            dispatch_float!(dtype, T => args.create_output(values.map(T::from_f64).collect()))
        },
    ))
}

/// Computes in `i64`, since `f64` cannot represent every bound exactly.
fn prepare_integer_range(context: &OpContext, dtype: Dtype) -> Result<Kernel> {
    let start = context.get_constant_ints(0)?[0];
    let limit = context.get_constant_ints(1)?[0];
    let delta = context.get_constant_ints(2)?[0];
    let approaches_limit = (limit > start) == (delta > 0);
    let length = if approaches_limit {
        limit.abs_diff(start).div_ceil(delta.unsigned_abs())
    } else {
        0
    };
    Ok(Kernel::new(
        create_tensor_type(dtype, &[length as usize])?,
        move |args| {
            let values =
                (0..length as i64).map(|index| start.wrapping_add(index.wrapping_mul(delta)));
            args.create_output(values.collect())
        },
    ))
}

fn prepare_one_hot(context: &OpContext) -> Result<Kernel> {
    let depth = context.get_constant_scalar(1)? as i64;
    let mut output_dims = context.get_input_type(0)?.shape.to_vec();
    ensure!(depth >= 0, "depth must not be negative, but is {depth}");
    let values_type = context.get_input_type(2)?;
    ensure!(
        values_type.shape.len() == 2,
        "values must have two elements, not the shape {}",
        values_type.shape
    );
    let axis = normalize_axis(
        context.get_int("axis")?.unwrap_or(-1),
        output_dims.len() + 1,
    )?;
    output_dims.insert(axis, depth as usize);
    let dtype = values_type.dtype;
    Ok(Kernel::new(
        create_tensor_type(dtype, &output_dims)?,
        move |args| {
            dispatch_dtype!(dtype, T => {
                args.create_output(encode_one_hot::<T>(args, axis))
            })
        },
    ))
}

/// A class index outside `-depth..depth` sets no element.
fn encode_one_hot<T: Element>(args: &KernelArgs, axis: usize) -> Vec<T> {
    let off_value = args[2].values::<T>()[0];
    let on_value = args[2].values::<T>()[1];
    let output_shape = &args.output_types[0].shape;
    let [_, class_count, inner_size] = split_at_axis(output_shape, axis);
    let depth = class_count as i64;
    let mut output = vec![off_value; output_shape.len()];
    for (input_index, class) in args[0].to_f64().into_iter().enumerate() {
        let class = class as i64;
        if (-depth..depth).contains(&class) {
            let class_index = class.rem_euclid(depth) as usize;
            let outer_index = input_index / inner_size;
            let inner_index = input_index % inner_size;
            output[(outer_index * class_count + class_index) * inner_size + inner_index] = on_value;
        }
    }
    output
}

fn prepare_eye_like(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let diagonal_offset = context.get_int("k")?.unwrap_or(0);
    let shape = &input_type.shape;
    ensure!(
        shape.rank() == 2,
        "input 0 must be a matrix, not of the shape {shape}"
    );
    let dtype = context.get_dtype("dtype")?.unwrap_or(input_type.dtype);
    Ok(Kernel::new(
        create_tensor_type(dtype, shape)?,
        move |args| {
            let shape = &args.output_types[0].shape;
            dispatch_dtype!(dtype, T => {
                args.create_output(generate_diagonal::<T>(shape, diagonal_offset))
            })
        },
    ))
}

fn generate_diagonal<T: Number>(shape: &Shape, diagonal_offset: i64) -> Vec<T> {
    generate_rows(shape.len(), shape[1], 0, &|row_index, row| {
        for (column_index, value) in row.iter_mut().enumerate() {
            let is_on_diagonal = column_index as i64 - row_index as i64 == diagonal_offset;
            *value = if is_on_diagonal { T::ONE } else { T::ZERO };
        }
    })
}

/// Follows the class index that decided between the two values.
fn trace_one_hot(context: &ElementContext) -> Result<Option<Contributor>> {
    let mut coordinates = context.get_output_coordinates();
    let axis = context.op.get_int("axis")?.unwrap_or(-1);
    coordinates.remove(normalize_axis(axis, coordinates.len())?);
    let class_index = context.get_input_shape(0).compute_flat_index(&coordinates);
    Ok(Some(context.get_element(0, class_index)))
}
