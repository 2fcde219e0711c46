//! Steps the actual side, with the reference following it, and repeats each op on the reference's
//! input values.
//!
//! The *local* value of a tensor is what its consumers read when they are repeated: the
//! reference's value if there is one, and otherwise the producer's result for its local inputs.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::correspondence::Correspondence;
use super::reference::Reference;
use super::stepped_run::{Operands, Site, Step, SteppedRun};
use crate::base::error::{Context, Result};
use crate::base::ids::{OpId, TensorId};
use crate::engine::collectives::combine_replicas;
use crate::engine::compute::add_arrays;
use crate::ir::op::OpKind;
use crate::ops::ReplicaReduction;
use crate::ops::overflow::{F16Overflow, RoundedArray};
use crate::ops::primitives::convert::convert_dtype;
use crate::tensor::{Array, Dtype};

/// What a pair of values belongs to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// The output of an op, with its index.
    OpOutput(OpId, usize),
    /// The result with this index in the plan.
    Result(usize),
}

/// A value of the actual side with its reference, for one batch on one replica.
pub struct Observation {
    pub subject: Subject,
    pub batch: usize,
    pub element: usize,
    pub actual: Array,
    pub expected: Array,
    /// The op's result for its local inputs. `None` for a model output, or if the op rejects them.
    pub local: Option<Array>,
}

type Values = Vec<Option<Array>>;

pub struct Lockstep<'a> {
    pub run: SteppedRun,
    pub correspondence: Correspondence,
    reference: Reference<'a>,
    element_count: usize,
    /// The local values that differ from the actual ones, by feed element.
    local_values: BTreeMap<usize, HashMap<TensorId, Array>>,
    /// The sum of the local inputs of each Accumulate op so far, by replica.
    local_totals: HashMap<OpId, Values>,
    /// Before its first update, a weight's difference is an error of the op that reads it.
    updated_weights: HashSet<TensorId>,
}

impl<'a> Lockstep<'a> {
    pub fn new(
        run: SteppedRun,
        reference: Reference<'a>,
        correspondence: Correspondence,
        element_count: usize,
    ) -> Self {
        Self {
            run,
            correspondence,
            reference,
            element_count,
            local_values: BTreeMap::new(),
            local_totals: HashMap::new(),
            updated_weights: HashSet::new(),
        }
    }

    /// Whether a tensor of either side has the type `dtype`.
    pub fn has_dtype(&self, dtype: Dtype) -> bool {
        self.run.has_dtype(dtype) || self.reference.has_dtype(dtype)
    }

    /// Runs one step of the actual side. Returns `None` at the end of the run.
    pub fn run_step(&mut self) -> Result<Option<Vec<Observation>>> {
        let Some(step) = self.run.run_step().with_context(|| "A")? else {
            return Ok(None);
        };
        let oldest_element = self.run.get_oldest_element();
        self.reference.release_before(oldest_element);
        self.local_values
            .retain(|&element, _| element >= oldest_element);
        let mut observations = match step.site {
            Site::Op(op_id) => self.observe_op(op_id, &step)?,
            Site::Result(index) => Vec::from_iter(self.observe_result(index, &step)?),
        };
        observations.retain(|observation| observation.element < self.element_count);
        Ok(Some(observations))
    }

    fn observe_result(&mut self, index: usize, step: &Step) -> Result<Option<Observation>> {
        let operands = &step.replicas[0];
        let port = self.correspondence.result_ports.get(&index);
        let (Some(&port), Some(actual)) = (port, &operands.outputs[0]) else {
            return Ok(None);
        };
        let expected = self
            .reference
            .read_value(port, operands.element, &actual.ty.shape)?;
        Ok(expected.map(|expected| Observation {
            subject: Subject::Result(index),
            batch: step.batch,
            element: operands.element,
            actual: actual.clone(),
            expected,
            local: None,
        }))
    }

    fn observe_op(&mut self, op_id: OpId, step: &Step) -> Result<Vec<Observation>> {
        let mut local_inputs = Vec::new();
        for operands in &step.replicas {
            local_inputs.push(self.collect_local_inputs(op_id, operands)?);
        }
        let local_outputs = self.evaluate_locally(op_id, step, local_inputs);
        let op = &self.run.get_plan().graph.ops[op_id];
        if let OpKind::Update(weight) = op.kind {
            self.updated_weights.insert(weight);
        }
        let mut observations = Vec::new();
        for (operands, local_outputs) in step.replicas.iter().zip(local_outputs) {
            let element = operands.element;
            let local_values = self.local_values.entry(element).or_default();
            for (index, (&output, actual)) in op.outputs.iter().zip(&operands.outputs).enumerate() {
                let (Some(tensor_id), Some(actual)) = (output, actual) else {
                    continue;
                };
                let local = local_outputs.get(index).cloned().flatten();
                let expected = match self.correspondence.tensor_ports.get(&tensor_id) {
                    Some(&port) => self.reference.read_value(port, element, &actual.ty.shape)?,
                    None => None,
                };
                let adapted = expected
                    .as_ref()
                    .and_then(|value| adapt_value(value, actual, self.run.get_f16_overflow()));
                if let Some(value) = adapted.or_else(|| local.clone())
                    && !value.is_identical(actual)
                {
                    local_values.insert(tensor_id, value);
                }
                observations.extend(expected.map(|expected| Observation {
                    subject: Subject::OpOutput(op_id, index),
                    batch: step.batch,
                    element,
                    actual: actual.clone(),
                    expected,
                    local,
                }));
            }
            for tensor_id in self.run.get_releases(op_id) {
                local_values.remove(tensor_id);
            }
        }
        Ok(observations)
    }

    fn collect_local_inputs(&mut self, op_id: OpId, operands: &Operands) -> Result<Values> {
        let mut inputs = operands.inputs.clone();
        let local_values = self.local_values.entry(operands.element).or_default();
        let input_ids = &self.run.get_plan().graph.ops[op_id].inputs;
        for (input, tensor_id) in inputs.iter_mut().zip(input_ids) {
            if let Some(value) = tensor_id.and_then(|id| local_values.get(&id)) {
                *input = Some(value.clone());
            }
        }
        for trained in self
            .correspondence
            .trained_inputs
            .get(&op_id)
            .into_iter()
            .flatten()
        {
            let Some(actual) = &mut inputs[trained.input_index] else {
                continue;
            };
            let shape = &actual.ty.shape;
            let expected = self
                .reference
                .read_value(trained.port, operands.element, shape)?;
            if self.updated_weights.contains(&trained.weight)
                && let Some(value) = expected
                    .and_then(|value| adapt_value(&value, actual, self.run.get_f16_overflow()))
            {
                *actual = value;
            }
        }
        Ok(inputs)
    }

    /// Returns the op's outputs for the local inputs of each replica.
    fn evaluate_locally(&mut self, op_id: OpId, step: &Step, inputs: Vec<Values>) -> Vec<Values> {
        let plan = self.run.get_plan();
        let mode = self.run.get_f16_overflow();
        let first_inputs = inputs
            .iter()
            .map(|values| values.first().cloned().flatten());
        match plan.graph.ops[op_id].kind {
            OpKind::Copy(_) => inputs,
            OpKind::RandomSeed => step
                .replicas
                .iter()
                .map(|step| step.outputs.clone())
                .collect(),
            OpKind::AllReduce => {
                let total = first_inputs
                    .reduce(|left, right| add_values(left, right, mode))
                    .flatten();
                vec![vec![total]; inputs.len()]
            }
            OpKind::Accumulate => {
                let totals = self.local_totals.entry(op_id).or_default();
                if step.batch.is_multiple_of(plan.accumulation_factor) {
                    *totals = first_inputs.collect();
                } else {
                    for (total, input) in totals.iter_mut().zip(first_inputs) {
                        *total = add_values(total.take(), input, mode);
                    }
                }
                totals.iter().map(|total| vec![total.clone()]).collect()
            }
            _ if ReplicaReduction::from_node(&plan.graph.ops[op_id].node).is_some() => self
                .reduce_locally(op_id, &inputs)
                .unwrap_or_else(|| vec![Vec::new(); inputs.len()]),
            _ => {
                let pairs = step.replicas.iter().zip(&inputs);
                let evaluate = |(operands, inputs)| self.evaluate_kernel(op_id, operands, inputs);
                pairs.map(evaluate).collect()
            }
        }
    }

    /// Repeats a ReplicatedAllReduce. Returns `None` if it rejects `inputs`.
    fn reduce_locally(&self, op_id: OpId, inputs: &[Values]) -> Option<Vec<Values>> {
        let mut replica_outputs = Vec::new();
        for values in inputs {
            replica_outputs.push(self.run.evaluate_op(op_id, values).ok()?);
        }
        let op = &self.run.get_plan().graph.ops[op_id];
        let mode = self.run.get_f16_overflow();
        let round = |array, _| RoundedArray::new(array, mode).array;
        combine_replicas(op, &mut replica_outputs, round).ok()?;
        let to_values = |outputs: Vec<Array>| outputs.into_iter().map(Some).collect();
        Some(replica_outputs.into_iter().map(to_values).collect())
    }

    /// Returns no outputs if the op rejects `inputs`, as it may if the two models' shapes differ.
    fn evaluate_kernel(&self, op_id: OpId, operands: &Operands, inputs: &Values) -> Values {
        let are_identical = operands.inputs.iter().zip(inputs).all(|pair| match pair {
            (Some(actual), Some(local)) => actual.is_identical(local),
            _ => true,
        });
        if are_identical {
            return operands.outputs.clone();
        }
        let outputs = self.run.evaluate_op(op_id, inputs).unwrap_or_default();
        outputs.into_iter().map(Some).collect()
    }
}

fn add_values(left: Option<Array>, right: Option<Array>, mode: F16Overflow) -> Option<Array> {
    Some(add_arrays(&left?, &right?, mode).ok()?.array)
}

/// Converts `expected` to the dtype of `actual`. Returns `None` if their shapes differ.
fn adapt_value(expected: &Array, actual: &Array, mode: F16Overflow) -> Option<Array> {
    if expected.ty == actual.ty {
        return Some(expected.clone());
    }
    let has_same_shape = expected.ty.shape == actual.ty.shape;
    has_same_shape.then(|| RoundedArray::new(convert_dtype(expected, actual.ty.dtype), mode).array)
}
