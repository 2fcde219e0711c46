//! A kernel: an op that is prepared for inputs of certain types.

use std::ops::Index;
use std::sync::Arc;

use super::execution_context::ExecutionContext;
use super::primitives::chunk::{ChunkFunction, ChunkInput, ChunkInputs, Epilogue};
use super::primitives::number::generate_chunks;
use crate::base::error::{Result, ensure};
use crate::tensor::{Array, Dtype, Element, TensorType, check_allocation};

/// What is known of an input before the op runs.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub ty: &'a TensorType,
    pub value: Option<&'a Array>,
}

impl<'a> Operand<'a> {
    pub fn from_value(value: &'a Array) -> Self {
        Self {
            ty: value.ty(),
            value: Some(value),
        }
    }
}

type Compute = Box<dyn Fn(&KernelArgs) -> Result<Vec<Array>> + Send + Sync>;

/// An op's computation, with all that depends only on types and attributes worked out.
pub struct Kernel {
    /// `None` if the types depend on the data, as for NonZero.
    output_types: Option<Vec<TensorType>>,
    input_types: Vec<Option<TensorType>>,
    /// The input indices and values for which the kernel was prepared.
    constant_inputs: Vec<(usize, Array)>,
    reads_inputs: bool,
    allows_folding: bool,
    /// Present if the op is elementwise, and cannot fail.
    chunk_function: Option<ChunkFunction>,
    applies_epilogue: bool,
    compute: Compute,
}

impl Kernel {
    /// A kernel with one output. `compute` is not called if that output is empty.
    pub fn new(
        output_type: TensorType,
        compute: impl Fn(&KernelArgs) -> Result<Array> + Send + Sync + 'static,
    ) -> Self {
        Self::with_outputs(vec![output_type], move |args| Ok(vec![compute(args)?]))
    }

    /// An elementwise kernel, which can be fused. `T` is the storage type of its output.
    ///
    /// `fill_chunk` receives the flat index at which its chunk starts.
    pub fn from_chunk_function<T: Element>(
        output_type: TensorType,
        fill_chunk: impl Fn(&ChunkInputs, usize, &mut [T]) + Send + Sync + 'static,
    ) -> Self {
        let function: ChunkFunction = Arc::new(move |inputs, start, bytes| {
            fill_chunk(inputs, start, bytemuck::cast_slice_mut(bytes));
        });
        Self::from_erased_function::<T>(output_type, function)
    }

    fn from_erased_function<T: Element>(output_type: TensorType, function: ChunkFunction) -> Self {
        let chunk_function = Some(function.clone());
        let length = output_type.shape.len();
        let kernel = Self::new(output_type, move |args| {
            let inputs: ChunkInputs = std::array::from_fn(|index| {
                args.get(index)
                    .map(ChunkInput::from_array)
                    .unwrap_or_default()
            });
            args.create_output(generate_chunks(length, 1, 0, &|start, chunk: &mut [T]| {
                function(&inputs, start, bytemuck::cast_slice_mut(chunk));
            }))
        });
        Self {
            chunk_function,
            ..kernel
        }
    }

    /// Declares that the kernel passes each part of its output to [`KernelArgs::epilogue`] once.
    pub fn with_epilogue_support(self, applies_epilogue: bool) -> Self {
        Self {
            applies_epilogue,
            ..self
        }
    }

    /// A kernel with several outputs. `compute` is not called if all of them are empty.
    pub fn with_outputs(
        output_types: Vec<TensorType>,
        compute: impl Fn(&KernelArgs) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            output_types: Some(output_types),
            ..Self::dynamic(compute)
        }
    }

    /// A kernel whose output types are known only after it has run.
    pub fn dynamic(
        compute: impl Fn(&KernelArgs) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            output_types: None,
            input_types: Vec::new(),
            constant_inputs: Vec::new(),
            reads_inputs: true,
            allows_folding: true,
            chunk_function: None,
            applies_epilogue: false,
            compute: Box::new(compute),
        }
    }

    /// As [`Self::with_outputs`] if `output_types` are known, or else as [`Self::dynamic`].
    pub fn with_optional_types(
        output_types: Option<Vec<TensorType>>,
        compute: impl Fn(&KernelArgs) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            output_types,
            ..Self::dynamic(compute)
        }
    }

    /// A kernel whose outputs follow from the input types alone.
    pub fn constant(outputs: Vec<Array>) -> Self {
        let output_types = outputs.iter().map(|output| output.ty.clone()).collect();
        let kernel = Self::with_outputs(output_types, move |_| Ok(outputs.clone()));
        Self {
            reads_inputs: false,
            ..kernel
        }
    }

    /// For an op whose outputs depend on more than its inputs, so that only a run computes them.
    pub fn without_folding(self) -> Self {
        Self {
            allows_folding: false,
            ..self
        }
    }

    /// Calls `validate` on the inputs before each computation.
    pub fn with_input_validation(mut self, validate: fn(&KernelArgs) -> Result<()>) -> Self {
        let compute = self.compute;
        self.chunk_function = None;
        self.compute = Box::new(move |args| {
            validate(args)?;
            compute(args)
        });
        self
    }

    /// Restricts the kernel to runs in which input `index` equals `value`.
    pub fn require_input_value(&mut self, index: usize, value: &Array) {
        self.constant_inputs.push((index, value.clone()));
    }

    /// Restricts the kernel to the known values of the inputs from which its output types follow.
    pub fn require_known_values(
        mut self,
        operands: &[Option<Operand>],
        indices: Vec<usize>,
    ) -> Self {
        for index in indices {
            if self.output_types.is_some()
                && let Some(value) = operands[index].and_then(|operand| operand.value)
            {
                self.require_input_value(index, value);
            }
        }
        self
    }

    /// Restricts the kernel to runs in which the inputs have the types of `operands`.
    pub fn require_input_types(&mut self, operands: &[Option<Operand>]) {
        self.input_types = operands
            .iter()
            .map(|operand| Some(operand.as_ref()?.ty.clone()))
            .collect();
    }

    pub fn output_types(&self) -> Option<&[TensorType]> {
        self.output_types.as_deref()
    }

    pub fn get_chunk_function(&self) -> Option<&ChunkFunction> {
        self.chunk_function.as_ref()
    }

    pub fn applies_epilogue(&self) -> bool {
        self.applies_epilogue
    }

    /// Whether the outputs can be computed from `operands`, with at most `max_element_count`
    /// elements each.
    pub fn is_foldable(&self, operands: &[Option<Operand>], max_element_count: usize) -> bool {
        let Some(output_types) = &self.output_types else {
            return false;
        };
        let has_values = operands
            .iter()
            .flatten()
            .all(|operand| operand.value.is_some());
        let is_small = output_types
            .iter()
            .all(|ty| ty.shape.len() <= max_element_count);
        self.allows_folding && is_small && (has_values || !self.reads_inputs)
    }

    /// Whether `inputs` have the types and constant values for which the kernel was prepared.
    pub fn accepts_inputs(&self, inputs: &[Option<&Array>]) -> bool {
        let expected_types = self.input_types.iter().map(Option::as_ref);
        let actual_types = inputs.iter().map(|input| input.map(Array::ty));
        expected_types.eq(actual_types)
            && self.constant_inputs.iter().all(|(index, expected)| {
                inputs[*index].is_some_and(|actual| actual.is_identical(expected))
            })
    }

    /// Computes the outputs, not yet rounded to their dtypes.
    pub fn run(&self, inputs: &[Option<&Array>], context: &ExecutionContext) -> Result<Vec<Array>> {
        self.run_with_epilogue(inputs, context, None)
    }

    /// `epilogue` must be `None` unless the kernel [applies one](Self::applies_epilogue).
    pub fn run_with_epilogue(
        &self,
        inputs: &[Option<&Array>],
        context: &ExecutionContext,
        epilogue: Option<Epilogue>,
    ) -> Result<Vec<Array>> {
        if let Some(output_types) = &self.output_types {
            let byte_count = output_types
                .iter()
                .map(Array::count_memory_bytes)
                .fold(0, u64::saturating_add);
            if byte_count == 0 {
                return Ok(output_types
                    .iter()
                    .map(|ty| Array::from_constant(ty.clone(), 0.0))
                    .collect());
            }
            check_allocation(byte_count)?;
        }
        let output_types = self.output_types().unwrap_or_default();
        let outputs = (self.compute)(&KernelArgs {
            inputs,
            output_types,
            context,
            epilogue,
        })?;
        for output in &outputs {
            let has_wrapped = output.ty.dtype == Dtype::U64
                && output.values::<i64>().iter().any(|&value| value < 0);
            ensure!(
                !has_wrapped,
                "U64 values of 2^63 or more are not supported in computations"
            );
        }
        Ok(outputs)
    }
}

/// The arguments of one computation. Indexing is for the inputs that preparation found present.
pub struct KernelArgs<'a> {
    pub inputs: &'a [Option<&'a Array>],
    pub output_types: &'a [TensorType],
    pub context: &'a ExecutionContext,
    pub epilogue: Option<Epilogue<'a>>,
}

impl KernelArgs<'_> {
    pub fn get(&self, index: usize) -> Option<&Array> {
        *self.inputs.get(index)?
    }

    /// Returns the type of the first output.
    pub fn get_output_type(&self) -> TensorType {
        self.output_types[0].clone()
    }

    /// Wraps `values` as the first output.
    pub fn create_output<T: Element>(&self, values: Vec<T>) -> Result<Array> {
        Ok(Array::new(self.get_output_type(), values))
    }
}

impl Index<usize> for KernelArgs<'_> {
    type Output = Array;

    fn index(&self, index: usize) -> &Array {
        self.get(index)
            .expect("a kernel runs only on inputs like those for which it was prepared")
    }
}
