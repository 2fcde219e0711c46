//! DFT and STFT.

use super::fft::{Complex, Fft};
use crate::base::error::{Result, ensure, invalid};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::FlopContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::primitives::rearrange::permute_axes;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::ops::shapes::{create_tensor_type, normalize_axis};
use crate::tensor::{Array, Dtype, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("DFT", OpCategory::Reduction, prepare_dft)
        .with_constant_inputs(&[1, 2])
        .with_flop_rule(count_dft_flops)
        .with_contributor_rule(trace_dft),
    OpDefinition::composite("STFT", OpCategory::Reduction, build_stft)
        .with_constant_inputs(&[1, 3]),
];

/// From this opset on, the axis is an input and not an attribute.
const AXIS_INPUT_OPSET: i64 = 20;

/// The input is `[outer_count, input_length, inner_count, part_count]`. A *line* is one signal.
struct Dft {
    outer_count: usize,
    input_length: usize,
    inner_count: usize,
    /// 1 for real values, and 2 for complex ones.
    part_count: usize,
    length: usize,
    output_length: usize,
    is_inverse: bool,
    /// Whether the input is half of a symmetric spectrum, and so the output is real.
    has_real_output: bool,
    output_type: TensorType,
}

/// Returns the constant input `index`, called `name`, if it is present. It must be at least 1.
fn read_length(context: &OpContext, index: usize, name: &str) -> Result<Option<usize>> {
    if context.get_optional_type(index).is_none() {
        return Ok(None);
    }
    let length = context.get_constant_scalar(index)?;
    ensure!(length >= 1.0, "{name} must be at least 1, not {length}");
    Ok(Some(length as usize))
}

fn read_signal_axis(context: &OpContext, rank: usize) -> Result<usize> {
    let axis = match context.get_optional_type(2) {
        Some(_) => context.get_constant_scalar(2)? as i64,
        None if context.opset < AXIS_INPUT_OPSET => context.get_int("axis")?.unwrap_or(1),
        None => -2,
    };
    let axis = normalize_axis(axis, rank)?;
    ensure!(
        axis + 1 < rank,
        "axis {axis} holds the real and imaginary parts, and cannot be transformed"
    );
    Ok(axis)
}

impl Dft {
    fn from_context(context: &OpContext) -> Result<Self> {
        let TensorType { dtype, shape } = context.get_float_type(0)?;
        let [ref signal_dims @ .., part_count @ (1 | 2)] = shape[..] else {
            return Err(invalid!(
                "the last axis of input 0 must have the length 1 or 2, and its shape is {shape}"
            ));
        };
        let axis = read_signal_axis(context, shape.rank())?;
        let input_length = shape[axis];
        let is_inverse = context.get_bool_or("inverse", false)?;
        let is_one_sided = context.get_bool_or("onesided", false)?;
        let has_real_output = is_inverse && is_one_sided;
        let length = match read_length(context, 1, "dft_length")? {
            Some(length) => length,
            None if has_real_output => 2 * input_length.saturating_sub(1),
            None => input_length,
        };
        ensure!(length > 0, "the length of the transform is 0");
        let output_length = if is_one_sided && !is_inverse {
            length / 2 + 1
        } else {
            length
        };
        let mut output_dims = signal_dims.to_vec();
        output_dims[axis] = output_length;
        output_dims.push(if has_real_output { 1 } else { 2 });
        Ok(Self {
            outer_count: signal_dims[..axis].iter().product(),
            input_length,
            inner_count: signal_dims[axis + 1..].iter().product(),
            part_count,
            length,
            output_length,
            is_inverse,
            has_real_output,
            output_type: create_tensor_type(*dtype, &output_dims)?,
        })
    }

    fn count_output_parts(&self) -> usize {
        if self.has_real_output { 1 } else { 2 }
    }

    /// Iterates over the flat index of the real part of each input value that a line reads.
    fn iter_input_indices(&self, line_index: usize) -> impl Iterator<Item = usize> {
        let read_count = if self.has_real_output {
            self.length / 2 + 1
        } else {
            self.length
        };
        let outer_index = line_index / self.inner_count;
        let inner_index = line_index % self.inner_count;
        (0..read_count.min(self.input_length)).map(move |index| {
            let row_index = outer_index * self.input_length + index;
            (row_index * self.inner_count + inner_index) * self.part_count
        })
    }

    fn read_line<T: Number>(&self, input: &[T], line_index: usize) -> Vec<Complex> {
        let mut line = vec![Complex::default(); self.length];
        for (value, index) in line.iter_mut().zip(self.iter_input_indices(line_index)) {
            value.real = input[index].to_f64();
            if self.part_count == 2 {
                value.imaginary = input[index + 1].to_f64();
            }
        }
        if self.has_real_output {
            for index in self.length / 2 + 1..self.length {
                line[index] = line[self.length - index].conjugate();
            }
        }
        line
    }

    fn transform_line(&self, fft: &Fft, line: &mut Vec<Complex>) {
        fft.transform(line);
        if self.is_inverse {
            // The inverse is the forward transform at the negated frequencies.
            line[1..].reverse();
            for value in line {
                *value = value.scale((self.length as f64).recip());
            }
        }
    }

    fn compute_output<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let fft = Fft::new(self.length)?;
        let part_count = self.count_output_parts();
        let fill_line = |line_index: usize, output: &mut [T]| {
            let mut line = self.read_line(args[0].values::<T>(), line_index);
            self.transform_line(&fft, &mut line);
            for (parts, value) in output.chunks_mut(part_count).zip(line) {
                let computed_parts = [value.real, value.imaginary].map(T::from_f64);
                parts.copy_from_slice(&computed_parts[..part_count]);
            }
        };
        let element_count = self.output_type.shape.len();
        let line_length = self.output_length * part_count;
        let values = generate_rows(element_count, line_length, 16 * element_count, &fill_line);
        let dims = [
            self.outer_count,
            self.inner_count,
            self.output_length,
            part_count,
        ];
        let lines = Array::new(create_tensor_type(self.output_type.dtype, &dims)?, values);
        Ok(permute_axes(&lines, &[0, 2, 1, 3]).with_type(args.get_output_type()))
    }
}

fn prepare_dft(context: &OpContext) -> Result<Kernel> {
    let dft = Dft::from_context(context)?;
    let dtype = dft.output_type.dtype;
    Ok(Kernel::new(
        dft.output_type.clone(),
        move |args| dispatch_float!(dtype, T => dft.compute_output::<T>(args)),
    ))
}

/// The conventional count for a fast transform of length `n`: `5 n log2(n)`.
fn count_dft_flops(context: &FlopContext) -> Option<u64> {
    let dft = Dft::from_context(&context.op).ok()?;
    let line_count = (dft.outer_count * dft.inner_count) as f64;
    let length = dft.length as f64;
    Some((line_count * 5.0 * length * length.log2()).round() as u64)
}

fn trace_dft(context: &ElementContext) -> Result<Option<Contributor>> {
    let dft = Dft::from_context(&context.op)?;
    let value_index = context.element_index / dft.count_output_parts();
    let outer_index = value_index / dft.inner_count / dft.output_length;
    let line_index = outer_index * dft.inner_count + value_index % dft.inner_count;
    let terms = dft
        .iter_input_indices(line_index)
        .flat_map(|index| index..index + dft.part_count)
        .map(|index| context.get_element(0, index));
    Ok(select_dominant(terms))
}

fn build_stft<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let op = &context.op;
    let TensorType { dtype, shape } = op.get_float_type(0)?;
    // PyTorch's exporter omits the last axis of a real signal.
    let (batch_size, signal_length, part_count) = match shape[..] {
        [batch_size, signal_length] => (batch_size, signal_length, 1),
        [batch_size, signal_length, part_count] => (batch_size, signal_length, part_count),
        _ => {
            return Err(invalid!(
                "the signal must be [batch, length, 1 or 2], not {shape}"
            ));
        }
    };
    let frame_step = read_length(op, 1, "frame_step")?;
    let frame_step = frame_step.ok_or_else(|| invalid!("input 1, frame_step, is missing"))?;
    let window_length = op.get_optional_type(2).map(|ty| ty.shape.len());
    let frame_length = read_length(op, 3, "frame_length")?.or(window_length);
    let frame_length = frame_length.unwrap_or(signal_length);
    op.check_shape(2, &[frame_length])?;
    ensure!(
        frame_length <= signal_length,
        "frame_length is {frame_length}, but the signal has {signal_length} values"
    );

    let frame_count = (signal_length - frame_length) / frame_step + 1;
    let frame_indices = context.arena.add_range(frame_count);
    let step = context.arena.add_scalar(Dtype::S64, frame_step as f64);
    let starts = (frame_indices * step).reshape(&[frame_count, 1]);
    let indices = starts + context.arena.add_range(frame_length);
    let sum_dtype = get_accumulation_dtype(*dtype);
    let signal = context.get_input(0).cast(sum_dtype);
    let signal = signal.reshape(&[batch_size, signal_length, part_count]);
    let mut frames = signal.apply("Gather", &[indices], &[("axis", Attribute::Int(1))]);
    if let Some(window) = context.get_optional_input(2) {
        frames = frames * window.cast(sum_dtype).reshape(&[frame_length, 1]);
    }
    let is_one_sided = op.get_bool_or("onesided", true)?;
    let attributes = [("onesided", Attribute::Int(is_one_sided.into()))];
    let spectra = frames.with_name("frames").apply("DFT", &[], &attributes);
    Ok(vec![spectra.cast(*dtype)])
}
