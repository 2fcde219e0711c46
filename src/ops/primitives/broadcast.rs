//! Elementwise loops over one array, or over several under NumPy's broadcasting rules.

use super::chunk::ChunkInput;
use super::number::generate_chunks;
use crate::base::error::Result;
use crate::tensor::{Array, Element, Shape, TensorType, dispatch_dtype, simd};

/// An iteration over the broadcast of `N` inputs, line by line.
///
/// Adjacent axes are merged where possible, so that the lines are as long as possible.
pub struct Broadcast<const N: usize> {
    pub shape: Shape,
    /// The merged axes, except the innermost.
    outer_dims: Vec<usize>,
    /// For each input, its strides along `outer_dims`.
    outer_strides: [Vec<isize>; N],
    /// For each input, its stride along the last of `outer_dims`.
    line_strides: [usize; N],
    line_length: usize,
    /// For each input, 1 if it advances along a line and 0 if it is broadcast.
    pub line_steps: [usize; N],
}

/// One or more adjacent output axes, with the stride of each input.
struct MergedAxis<const N: usize> {
    length: usize,
    strides: [isize; N],
}

impl<const N: usize> Broadcast<N> {
    pub fn new(input_shapes: [&Shape; N]) -> Result<Self> {
        let mut shape = Shape::default();
        for input_shape in input_shapes {
            shape = shape.broadcast_with(input_shape)?;
        }
        let mut axes = merge_axes(&shape, input_shapes);
        let line = axes.pop().unwrap_or(MergedAxis {
            length: 1,
            strides: [1; N],
        });
        let outer_strides = std::array::from_fn(|input_index| {
            axes.iter().map(|axis| axis.strides[input_index]).collect()
        });
        Ok(Self {
            shape,
            outer_dims: axes.iter().map(|axis| axis.length).collect(),
            outer_strides,
            line_strides: axes
                .last()
                .map_or([0; N], |axis| axis.strides.map(|stride| stride as usize)),
            line_length: line.length,
            line_steps: line.strides.map(|stride| stride as usize),
        })
    }

    /// Fills `chunk`, which begins at the flat index `start` and may begin and end within a line.
    ///
    /// `fill_line` receives the start offset of the line in each input.
    #[inline(always)]
    pub fn fill_chunk<T>(
        &self,
        start: usize,
        chunk: &mut [T],
        fill_line: impl Fn([usize; N], &mut [T]),
    ) {
        let mut line_index = start / self.line_length;
        let mut column = start % self.line_length;
        let mut remaining = chunk;
        while !remaining.is_empty() {
            // The lines along the last outer axis are equally spaced, so only the first is located.
            let mut line_starts = self.locate_line(line_index);
            let axis_length = self.outer_dims.last().copied().unwrap_or(1);
            for _ in line_index % axis_length..axis_length {
                let length = remaining.len().min(self.line_length - column);
                let (line, rest) = remaining.split_at_mut(length);
                let mut offsets = line_starts;
                for index in 0..N {
                    offsets[index] += column * self.line_steps[index];
                    line_starts[index] += self.line_strides[index];
                }
                fill_line(offsets, line);
                line_index += 1;
                column = 0;
                remaining = rest;
                if remaining.is_empty() {
                    return;
                }
            }
        }
    }

    /// Returns the offset at which a line starts in each input.
    #[inline(always)]
    fn locate_line(&self, line_index: usize) -> [usize; N] {
        let mut offsets = [0; N];
        let mut outer_index = line_index;
        for (axis, &length) in self.outer_dims.iter().enumerate().rev() {
            for (offset, strides) in offsets.iter_mut().zip(&self.outer_strides) {
                *offset += outer_index % length * strides[axis] as usize;
            }
            outer_index /= length;
        }
        offsets
    }
}

/// Drops the axes of length 1, and merges adjacent axes that every input traverses contiguously.
fn merge_axes<const N: usize>(shape: &Shape, input_shapes: [&Shape; N]) -> Vec<MergedAxis<N>> {
    let input_strides =
        input_shapes.map(|input_shape| input_shape.compute_broadcast_strides(shape.rank()));
    let mut axes: Vec<MergedAxis<N>> = Vec::new();
    for (axis, &length) in shape.iter().enumerate() {
        if length == 1 {
            continue;
        }
        let strides = input_strides.each_ref().map(|strides| strides[axis]);
        if let Some(outer) = axes.last_mut()
            && outer.strides == strides.map(|stride| stride * length as isize)
        {
            outer.length *= length;
            outer.strides = strides;
        } else {
            axes.push(MergedAxis { length, strides });
        }
    }
    axes
}

impl Broadcast<2> {
    /// Applies `function` to each broadcast pair of elements.
    pub fn zip_values<Left: Element, Right: Element, Output: Element>(
        &self,
        left: &[Left],
        right: &[Right],
        function: impl Fn(Left, Right) -> Output + Sync,
    ) -> Vec<Output> {
        let left = ChunkInput::from_values(left);
        let right = ChunkInput::from_values(right);
        generate_chunks(self.shape.len(), 1, 0, &|start, chunk| {
            self.zip_chunk(left, right, start, chunk, &function);
        })
    }

    /// As [`Self::zip_values`], for the outputs from the flat index `start` on.
    pub fn zip_chunk<Left: Element, Right: Element, Output: Element>(
        &self,
        left: ChunkInput,
        right: ChunkInput,
        start: usize,
        chunk: &mut [Output],
        function: impl Fn(Left, Right) -> Output,
    ) {
        simd!(self.fill_chunk(
            start,
            chunk,
            #[inline(always)]
            |[left_start, right_start], line| {
                let left = left.get_values::<Left>(left_start);
                let right = right.get_values::<Right>(right_start);
                match self.line_steps {
                    [_, 0] => {
                        let y = right[0];
                        map_into(left, line, |x| function(x, y));
                    }
                    [0, _] => {
                        let x = left[0];
                        map_into(right, line, |y| function(x, y));
                    }
                    _ => {
                        for ((output, &x), &y) in line.iter_mut().zip(left).zip(right) {
                            *output = function(x, y);
                        }
                    }
                }
            },
        ));
    }
}

/// Applies `function` to two arrays of the storage type `T`. The result has the dtype of `left`.
pub fn zip_arrays<T: Element>(
    left: &Array,
    right: &Array,
    function: impl Fn(T, T) -> T + Sync,
) -> Result<Array> {
    let broadcast = Broadcast::new([&left.ty.shape, &right.ty.shape])?;
    let values = broadcast.zip_values(left.values(), right.values(), function);
    Ok(Array::new(
        TensorType::new(left.ty.dtype, broadcast.shape),
        values,
    ))
}

#[inline(always)]
fn map_into<Input: Copy, Output>(
    inputs: &[Input],
    outputs: &mut [Output],
    function: impl Fn(Input) -> Output,
) {
    for (output, &input) in outputs.iter_mut().zip(inputs) {
        *output = function(input);
    }
}

/// Fills `chunk` with `function` of the values of `input` from the flat index `start` on.
pub fn map_chunk<Input: Element, Output: Element>(
    input: ChunkInput,
    start: usize,
    chunk: &mut [Output],
    function: impl Fn(Input) -> Output,
) {
    simd!(map_into(input.get_values(start), chunk, &function));
}

/// Applies `function` to each of `values`, in parallel and with SIMD.
pub fn map_values<Input: Element, Output: Element>(
    values: &[Input],
    function: impl Fn(Input) -> Output + Sync,
) -> Vec<Output> {
    generate_chunks(values.len(), 1, 0, &|start, chunk| {
        map_chunk(ChunkInput::from_values(values), start, chunk, &function);
    })
}

/// As [`map_values`], for an array whose type does not change.
pub fn map_array<T: Element>(input: &Array, function: impl Fn(T) -> T + Sync) -> Array {
    Array::new(input.ty.clone(), map_values(input.values(), function))
}

/// Applies `function` to each element of any dtype. It is serial, for small or rarely used arrays.
pub fn map_as_f64(input: &Array, function: impl Fn(f64) -> f64) -> Array {
    dispatch_dtype!(input.ty.dtype, T => map_serially::<T>(input, function))
}

fn map_serially<T: Element>(input: &Array, function: impl Fn(f64) -> f64) -> Array {
    let outputs = input
        .values::<T>()
        .iter()
        .map(|value| T::from_f64(function(value.to_f64())));
    Array::new(input.ty.clone(), outputs.collect())
}
