//! Scan.

use super::scan_output::{ScanOutput, list_scan_outputs};
use super::subgraph::Subgraph;
use crate::base::error::{Result, ensure, unsupported};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::execution_context::ExecutionContext;
use crate::ops::flops::FlopContext;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::axis_blocks::{remove_axis, select_index, stack_arrays};
use crate::ops::shapes::normalize_axis;
use crate::tensor::{Array, TensorType, check_allocation};

/// In this opset every input and output has a leading batch axis.
const BATCHED_OPSET: i64 = 8;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Scan", OpCategory::ControlFlow, prepare_scan)
            .since_opset(BATCHED_OPSET)
            .with_flop_rule(count_scan_flops),
    ];

/// The axis along which a tensor is read or written, and the order of its elements.
#[derive(Clone, Copy)]
struct Traversal {
    axis: i64,
    is_reversed: bool,
}

struct Scan {
    body: Subgraph,
    /// The types of the states, and then of one element of each scan input.
    body_input_types: Vec<TensorType>,
    state_count: usize,
    iteration_count: usize,
    input_traversals: Vec<Traversal>,
    output_traversals: Vec<Traversal>,
    scan_outputs: Vec<ScanOutput>,
}

fn prepare_scan(context: &OpContext) -> Result<Kernel> {
    if context.opset == BATCHED_OPSET {
        return prepare_batched_scan(context);
    }
    let scan = Scan::new(context, &list_input_types(context, 0)?)?;
    let output_types = scan.infer_output_types()?;
    let constant_inputs = scan.body.list_constant_captures();
    let input_count = scan.body_input_types.len();
    let kernel = Kernel::with_optional_types(output_types, move |args| {
        let inputs: Vec<Array> = (0..input_count).map(|index| args[index].clone()).collect();
        scan.run(&inputs, args, &args.context.enter_loop())
    });
    Ok(kernel.require_known_values(context.operands, constant_inputs))
}

fn prepare_batched_scan(context: &OpContext) -> Result<Kernel> {
    if context.get_optional_type(0).is_some() {
        return Err(unsupported!("the input sequence_lens is not supported"));
    }
    let mut batch_size = None;
    let mut input_types = Vec::new();
    for ty in list_input_types(context, 1)? {
        ensure!(
            matches!(ty.shape[..], [size @ (1..), ..] if *batch_size.get_or_insert(size) == size),
            "every input must have the same batch size, of at least 1"
        );
        input_types.push(remove_axis(&ty, 0));
    }
    let scan = Scan::new(context, &input_types)?;
    Ok(Kernel::dynamic(move |args| {
        let context = args.context.enter_loop();
        let mut batches = vec![Vec::new(); scan.state_count + scan.scan_outputs.len()];
        for batch_index in 0..batch_size.unwrap_or(0) {
            context.count_loop_iteration()?;
            let inputs: Vec<Array> = (1..=input_types.len())
                .map(|index| select_index(&args[index], 0, batch_index))
                .collect();
            for (batch, output) in batches.iter_mut().zip(scan.run(&inputs, args, &context)?) {
                batch.push(output);
            }
        }
        let stack_batch = |batch: &Vec<Array>| stack_arrays(batch, batch[0].ty(), 0);
        batches.iter().map(stack_batch).collect()
    }))
}

fn count_scan_flops(context: &FlopContext) -> Option<u64> {
    let op = &context.op;
    let scan = Scan::new(op, &list_input_types(op, 0).ok()?).ok()?;
    scan.infer_output_types().ok()??;
    let body_flops = scan.body.count_flops(op.factory)?;
    Some(body_flops.saturating_mul(scan.iteration_count as u64))
}

fn list_input_types(context: &OpContext, first_index: usize) -> Result<Vec<TensorType>> {
    let indices = first_index..context.node.inputs.len();
    indices
        .map(|index| context.get_input_type(index).cloned())
        .collect()
}

fn read_traversals(
    context: &OpContext,
    axes_name: &str,
    directions_name: &str,
    count: usize,
) -> Result<Vec<Traversal>> {
    let zeros = vec![0; count];
    let axes = context.get_ints(axes_name)?.unwrap_or(&zeros);
    let directions = context.get_ints(directions_name)?.unwrap_or(&zeros);
    ensure!(
        axes.len() == count && directions.len() == count,
        "{axes_name} and {directions_name} must have {count} values"
    );
    let mut traversals = Vec::new();
    for (&axis, &direction) in axes.iter().zip(directions) {
        let is_reversed = direction != 0;
        traversals.push(Traversal { axis, is_reversed });
    }
    Ok(traversals)
}

impl Scan {
    /// `input_types` are those of the initial states and the scan inputs.
    fn new(context: &OpContext, input_types: &[TensorType]) -> Result<Self> {
        let scan_input_count = context.get_positive_int("num_scan_inputs", None)?;
        ensure!(
            scan_input_count <= input_types.len(),
            "num_scan_inputs is {scan_input_count}, but there are {} inputs",
            input_types.len()
        );
        let state_count = input_types.len() - scan_input_count;
        let directions_name = match context.opset {
            BATCHED_OPSET => "directions",
            _ => "scan_input_directions",
        };
        let input_traversals = read_traversals(
            context,
            "scan_input_axes",
            directions_name,
            scan_input_count,
        )?;

        let mut body_input_types = input_types[..state_count].to_vec();
        let mut lengths = Vec::new();
        for (ty, traversal) in input_types[state_count..].iter().zip(&input_traversals) {
            let axis = normalize_axis(traversal.axis, ty.shape.rank())?;
            lengths.push(ty.shape[axis]);
            body_input_types.push(remove_axis(ty, axis));
        }
        ensure!(
            lengths.iter().all(|&length| length == lengths[0]),
            "the scan inputs have the different lengths {lengths:?}"
        );
        let body = Subgraph::new(context, "body", &body_input_types)?;
        let scan_outputs = list_scan_outputs(context, &body, state_count)?;
        Ok(Self {
            output_traversals: read_traversals(
                context,
                "scan_output_axes",
                "scan_output_directions",
                scan_outputs.len(),
            )?,
            body,
            body_input_types,
            state_count,
            iteration_count: lengths[0],
            input_traversals,
            scan_outputs,
        })
    }

    /// Returns `None` if a state changes its type, or a type depends on data.
    fn infer_output_types(&self) -> Result<Option<Vec<TensorType>>> {
        let state_types = &self.body_input_types[..self.state_count];
        if !self.body.returns_types(0, state_types) {
            return Ok(None);
        }
        let mut output_types = state_types.to_vec();
        for (output, traversal) in self.scan_outputs.iter().zip(&self.output_traversals) {
            let Some(ty) = output.infer_stacked_type(self.iteration_count, traversal.axis)? else {
                return Ok(None);
            };
            output_types.push(ty);
        }
        Ok(Some(output_types))
    }

    /// `inputs` are the initial states and the scan inputs. `args` has the captured tensors.
    fn run(
        &self,
        inputs: &[Array],
        args: &KernelArgs,
        context: &ExecutionContext,
    ) -> Result<Vec<Array>> {
        let (initial_states, scan_inputs) = inputs.split_at(self.state_count);
        let mut states = initial_states.to_vec();
        let mut values = self.body.load_values(args.inputs)?;
        let mut scans = vec![Vec::new(); self.scan_outputs.len()];
        let mut scan_byte_count = 0;
        for iteration in 0..self.iteration_count {
            context.count_loop_iteration()?;
            for (input, traversal) in scan_inputs.iter().zip(&self.input_traversals) {
                let axis = normalize_axis(traversal.axis, input.ty.shape.rank())?;
                let index = match traversal.is_reversed {
                    true => self.iteration_count - 1 - iteration,
                    false => iteration,
                };
                states.push(select_index(input, axis, index));
            }
            states = self
                .body
                .run(&mut values, states, Some(iteration as i64), context)?;
            for (scan, element) in scans.iter_mut().zip(states.split_off(self.state_count)) {
                scan_byte_count += Array::count_memory_bytes(&element.ty);
                scan.push(element);
            }
            check_allocation(scan_byte_count)?;
        }

        let mut outputs = states;
        for (index, mut elements) in scans.into_iter().enumerate() {
            let traversal = self.output_traversals[index];
            if traversal.is_reversed {
                elements.reverse();
            }
            outputs.push(self.scan_outputs[index].stack_elements(&elements, traversal.axis)?);
        }
        Ok(outputs)
    }
}
