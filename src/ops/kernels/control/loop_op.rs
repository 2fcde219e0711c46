//! Loop.

use super::scan_output::{ScanOutput, list_scan_outputs};
use super::subgraph::{Subgraph, read_integer};
use crate::base::error::{Result, ensure};
use crate::ir::model::GraphDef;
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::execution_context::MAX_LOOP_ITERATIONS;
use crate::ops::flops::FlopContext;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Dtype, TensorType, check_allocation};

/// The trip count and the condition come before a Loop's initial values.
const FIRST_CARRIED_INPUT: usize = 2;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Loop", OpCategory::ControlFlow, prepare_loop)
            .with_container_inputs(FIRST_CARRIED_INPUT..usize::MAX)
            .with_flop_rule(count_loop_flops),
    ];

struct Loop {
    body: Subgraph,
    counter_dims: Vec<usize>,
    condition_dims: Vec<usize>,
    /// The initial types of the loop-carried values, without the condition.
    carried_types: Vec<TensorType>,
    scan_outputs: Vec<ScanOutput>,
}

fn prepare_loop(context: &OpContext) -> Result<Kernel> {
    let loop_op = read_loop(context)?;
    let output_types = loop_op.infer_output_types(context)?;
    let mut constant_inputs = loop_op.body.list_constant_captures();
    if !loop_op.scan_outputs.is_empty() {
        // The iteration count follows from the trip count, and a condition that may be captured.
        constant_inputs.push(0);
        constant_inputs.extend((0..context.operands.len()).filter(|&index| {
            let ty = context.get_optional_type(index);
            ty.is_some_and(|ty| ty.dtype == Dtype::Bool && ty.shape.len() == 1)
        }));
    }
    let kernel = Kernel::with_optional_types(output_types, move |args| loop_op.run(args));
    Ok(kernel.require_known_values(context.operands, constant_inputs))
}

/// The count is known if the number of iterations is constant, and no carried type changes.
fn count_loop_flops(context: &FlopContext) -> Option<u64> {
    let op = &context.op;
    let loop_op = read_loop(op).ok()?;
    match loop_op.count_iterations(op)? {
        0 => Some(0),
        _ if !loop_op.preserves_carried_types() => None,
        count => {
            let body_flops = loop_op.body.count_flops(op.factory)?;
            Some(body_flops.saturating_mul(count as u64))
        }
    }
}

fn read_loop(context: &OpContext) -> Result<Loop> {
    let input_count = context.node.inputs.len();
    ensure!(
        input_count >= FIRST_CARRIED_INPUT,
        "the trip count and the condition must be listed as inputs, even if they are empty"
    );
    let definition = require_attribute(context.get_graph("body")?, "body")?;
    let counter_dims = get_declared_unit_dims(definition, 0);
    let condition_dims = get_declared_unit_dims(definition, 1);
    let mut input_types = vec![
        create_tensor_type(Dtype::S64, &counter_dims)?,
        create_tensor_type(Dtype::Bool, &condition_dims)?,
    ];
    for input_index in FIRST_CARRIED_INPUT..input_count {
        input_types.push(context.get_input_type(input_index)?.clone());
    }
    let body = Subgraph::new(context, "body", &input_types)?;

    let carried_types = input_types.split_off(FIRST_CARRIED_INPUT);
    Ok(Loop {
        scan_outputs: list_scan_outputs(context, &body, 1 + carried_types.len())?,
        body,
        counter_dims,
        condition_dims,
        carried_types,
    })
}

/// Returns the dims of the counter or the condition: one element, at the rank that the body
/// declares.
fn get_declared_unit_dims(body: &GraphDef, input_index: usize) -> Vec<usize> {
    let dims = body
        .inputs
        .get(input_index)
        .and_then(|input| input.dims.as_ref());
    vec![1; dims.map_or(0, Vec::len)]
}

impl Loop {
    fn preserves_carried_types(&self) -> bool {
        self.body.returns_types(1, &self.carried_types)
    }

    /// Returns the number of iterations, if it is known before the run.
    fn count_iterations(&self, context: &OpContext) -> Option<usize> {
        let trip_count = read_integer(context.get_known_value(0)?).ok()?.max(0) as usize;
        if context.get_optional_type(1).is_none() {
            return Some(trip_count);
        }
        if read_integer(context.get_known_value(1)?).ok()? == 0 {
            return Some(0);
        }
        let next_condition = self.body.find_constant_condition(context)?;
        match read_integer(next_condition).ok()? {
            0 => Some(trip_count.min(1)),
            _ => Some(trip_count),
        }
    }

    /// Returns `None` if a carried value changes its type, or a type depends on data.
    fn infer_output_types(&self, context: &OpContext) -> Result<Option<Vec<TensorType>>> {
        if !self.preserves_carried_types() {
            return Ok(None);
        }
        // A longer loop fails when it reaches the limit, so it has no output types.
        let iteration_count = self
            .count_iterations(context)
            .filter(|&count| count <= MAX_LOOP_ITERATIONS);
        let mut output_types = self.carried_types.clone();
        for output in &self.scan_outputs {
            let Some(iteration_count) = iteration_count else {
                return Ok(None);
            };
            let Some(ty) = output.infer_stacked_type(iteration_count, 0)? else {
                return Ok(None);
            };
            output_types.push(ty);
        }
        Ok(Some(output_types))
    }

    fn run(&self, args: &KernelArgs) -> Result<Vec<Array>> {
        let trip_count = args.get(0).map_or(Ok(i64::MAX), read_integer)?;
        let has_condition = args.get(1).is_some();
        let initial_condition = args.get(1).map_or(Ok(1), read_integer)? != 0;
        // The condition, then the loop-carried values.
        let mut state = vec![Array::from_bool(
            &self.condition_dims,
            &[initial_condition],
        )?];
        for carried_index in 0..self.carried_types.len() {
            state.push(args[FIRST_CARRIED_INPUT + carried_index].clone());
        }

        let context = args.context.enter_loop();
        let mut values = self.body.load_values(args.inputs)?;
        let mut scans = vec![Vec::new(); self.scan_outputs.len()];
        let mut scan_byte_count = 0;
        for iteration in 0..trip_count {
            if has_condition && read_integer(&state[0])? == 0 {
                break;
            }
            context.count_loop_iteration()?;
            state.insert(0, Array::from_i64(&self.counter_dims, vec![iteration])?);
            state = self
                .body
                .run(&mut values, state, Some(iteration), &context)?;
            for (scan, element) in scans
                .iter_mut()
                .zip(state.split_off(1 + self.carried_types.len()))
            {
                scan_byte_count += Array::count_memory_bytes(&element.ty);
                scan.push(element);
            }
            check_allocation(scan_byte_count)?;
        }

        let mut outputs = state.split_off(1);
        for (scan_output, elements) in self.scan_outputs.iter().zip(&scans) {
            outputs.push(scan_output.stack_elements(elements, 0)?);
        }
        Ok(outputs)
    }
}
