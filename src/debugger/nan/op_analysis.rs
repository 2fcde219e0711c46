//! Decides whether an op created a non-finite value or propagated one from its inputs.

use std::sync::{Arc, OnceLock};

use super::masks::has_infinite_attribute;
use super::report::{NonFinite, Operand, SubgraphFrame};
use crate::base::error::Result;
use crate::base::ids::{ReplicaId, TensorId};
use crate::base::progress::Progress;
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ir::op::{Op, OpKind};
use crate::ops::overflow::Overflow;
use crate::ops::{self, ExecutionContext, F16Overflow, OpCategory, Registry, SubgraphStep};
use crate::tensor::analysis::stats::RangeStats;
use crate::tensor::{Array, Dtype, Shape};

const MAX_REPORTED_INPUT_COUNT: usize = 8;

/// An op that has run on one replica, with access to its inputs and outputs.
pub struct OpExecution<'a> {
    graph: &'a Graph,
    op: &'a Op,
    replica: ReplicaId,
    f16_overflow: F16Overflow,
    get_value: &'a dyn Fn(TensorId) -> Option<&'a Array>,
    /// The other replicas' inputs to a sum over replicas.
    pub other_terms: Vec<Term<'a>>,
}

/// The value of an input on one replica.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub tensor_id: TensorId,
    pub array: &'a Array,
}

struct Input<'a> {
    tensor_id: TensorId,
    array: &'a Array,
    stats: RangeStats,
}

impl Input<'_> {
    /// Returns the index of the element that is broadcast to `index` of `output`.
    fn get_source_index(&self, output: &Array, index: usize) -> usize {
        let input_shape = &self.array.ty().shape;
        input_shape.find_broadcast_source(&output.ty().shape, index)
    }
}

/// An output that holds NaN or infinity.
struct NonFiniteOutput<'a> {
    tensor_id: TensorId,
    array: &'a Array,
    values: Vec<f64>,
    /// The values before rounding, if the dtype is narrower than the kernel's and is not F16.
    unrounded: Option<Vec<f64>>,
    inputs: Vec<Input<'a>>,
    is_elementwise: bool,
}

impl NonFiniteOutput<'_> {
    /// Returns the finite value at `index` that overflowed in rounding.
    fn get_overflow(&self, index: usize) -> Option<f64> {
        let value = self.unrounded.as_ref()?[index];
        value.is_finite().then_some(value)
    }

    /// Whether an input already had the kind of value that is at `index`.
    fn is_propagated(&self, index: usize) -> bool {
        let is_nan = self.values[index].is_nan();
        self.inputs.iter().any(|input| {
            if input.stats.nan_count == 0 && (is_nan || input.stats.infinite_count == 0) {
                return false;
            }
            if !self.is_elementwise {
                return true;
            }
            let source = input
                .array
                .get_scalar(input.get_source_index(self.array, index))
                .to_f64();
            source.is_nan() || !is_nan && source.is_infinite()
        })
    }
}

impl<'a> OpExecution<'a> {
    pub fn new(
        graph: &'a Graph,
        op: &'a Op,
        replica: ReplicaId,
        f16_overflow: F16Overflow,
        get_value: &'a dyn Fn(TensorId) -> Option<&'a Array>,
    ) -> Self {
        Self {
            graph,
            op,
            replica,
            f16_overflow,
            get_value,
            other_terms: Vec::new(),
        }
    }

    fn create_context(&self) -> ExecutionContext {
        let mut context = ExecutionContext::default().with_overflow_log();
        context.f16_overflow = self.f16_overflow;
        context
    }

    fn get_input_values(&self) -> Vec<Option<&'a Array>> {
        self.op
            .inputs
            .iter()
            .map(|tensor_id| tensor_id.and_then(self.get_value))
            .collect()
    }

    fn collect_inputs(&self) -> Result<Vec<Input<'a>>> {
        let mut terms = Vec::new();
        for tensor_id in self.op.iter_inputs() {
            if let Some(array) = (self.get_value)(tensor_id) {
                terms.push(Term { tensor_id, array });
            }
        }
        terms.extend(&self.other_terms);
        terms.dedup_by_key(|term| (term.tensor_id, term.array.get_data_address()));
        let mut inputs = Vec::new();
        for Term { tensor_id, array } in terms {
            inputs.push(Input {
                tensor_id,
                array,
                stats: array
                    .to_tensor()
                    .compute_range_stats(&Progress::default())?,
            });
        }
        Ok(inputs)
    }

    fn collect_non_finite_outputs(&self) -> Result<Vec<NonFiniteOutput<'a>>> {
        let mut outputs = Vec::new();
        for (output_index, tensor_id) in self.op.outputs.iter().enumerate() {
            if let Some(tensor_id) = *tensor_id
                && let Some(array) = (self.get_value)(tensor_id)
                && !array.is_finite()
            {
                let inputs = self.collect_inputs()?;
                outputs.push(NonFiniteOutput {
                    tensor_id,
                    array,
                    values: array.to_f64(),
                    unrounded: self.compute_unrounded_output(output_index, array.ty().dtype)?,
                    is_elementwise: self.is_elementwise(&inputs, &array.ty().shape),
                    inputs,
                });
            }
        }
        Ok(outputs)
    }

    /// Whether each output value depends on one value of each input.
    fn is_elementwise(&self, inputs: &[Input], output_shape: &Shape) -> bool {
        if ops::find_category(&self.op.node) != Some(OpCategory::Elementwise) {
            return false;
        }
        inputs.iter().all(|input| {
            let joint_shape = input.array.ty().shape.broadcast_with(output_shape);
            joint_shape.is_ok_and(|shape| shape == *output_shape)
        })
    }

    /// Runs the kernel again without rounding, if `dtype` is narrower than the kernel's. The engine
    /// records the overflows of F16 itself.
    fn compute_unrounded_output(
        &self,
        output_index: usize,
        dtype: Dtype,
    ) -> Result<Option<Vec<f64>>> {
        let has_kernel = !matches!(
            self.op.kind,
            OpKind::AllReduce | OpKind::Accumulate | OpKind::Copy(_)
        ) && self.other_terms.is_empty();
        if !has_kernel || matches!(dtype, Dtype::F16 | Dtype::F32 | Dtype::F64) {
            return Ok(None);
        }
        let context = self.create_context();
        let outputs = ops::evaluate_op(self.op, &self.get_input_values(), &Registry, &context)?;
        Ok(Some(outputs[output_index].to_f64()))
    }

    /// Finds a non-finite value that arises in this op, or in an op of its subgraphs.
    pub fn find_origin(&self) -> Result<Option<NonFinite>> {
        if let Some(origin) = self.find_origin_in_subgraphs()? {
            return Ok(Some(origin));
        }
        for output in self.collect_non_finite_outputs()? {
            let has_infinite_constant = has_infinite_attribute(&self.op.node);
            for (index, value) in output.values.iter().enumerate() {
                if value.is_finite() {
                    continue;
                }
                let is_constant = has_infinite_constant && value.is_infinite();
                if output.get_overflow(index).is_some()
                    || !is_constant && !output.is_propagated(index)
                {
                    return self.create_report(&output, index).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// Describes the first F16 overflow of this op, or an earlier NaN in its subgraphs.
    pub fn describe_overflow(&self, overflow: &Overflow) -> Result<NonFinite> {
        if let Some(origin) = self.find_origin_in_subgraphs()? {
            return Ok(origin);
        }
        let values = &overflow.values;
        let inputs = self.collect_inputs()?;
        let is_in_body = overflow.op_name != self.op.node.name;
        let is_elementwise = !is_in_body && self.is_elementwise(&inputs, &values.ty().shape);
        let name = &overflow.tensor_name;
        let mut report =
            self.describe_element(name, values, overflow.index, &inputs, is_elementwise)?;
        report.is_f16_overflow = true;
        report.unrounded = overflow.unrounded.map(f64::from);
        if is_in_body {
            report.subgraphs.push(SubgraphFrame {
                attribute: "body",
                loop_iteration: None,
                op: overflow.op_name.clone(),
                op_type: overflow.op_type.clone(),
            });
        }
        Ok(report)
    }

    /// A subgraph can replace a NaN before it returns, so it is run again with each op observed.
    fn find_origin_in_subgraphs(&self) -> Result<Option<NonFinite>> {
        let mut attributes = self.op.node.attributes.iter();
        if !attributes.any(|(_, attribute)| matches!(attribute, Attribute::Graph(_))) {
            return Ok(None);
        }
        let first_origin = Arc::new(OnceLock::new());
        let observed_origin = first_origin.clone();
        let replica = self.replica;
        let context = self.create_context();
        let observed_context = context.clone();
        let observer = move |step: &SubgraphStep| {
            if observed_origin.get().is_some() {
                return Ok(());
            }
            let get_value = |tensor_id: TensorId| step.values[tensor_id].as_ref();
            let mode = observed_context.f16_overflow;
            let execution = OpExecution::new(step.graph, step.op, replica, mode, &get_value);
            let origin = match observed_context.take_overflows().and_then(|log| log.first) {
                Some(overflow) => Some(execution.describe_overflow(&overflow)?),
                None => execution.find_origin()?,
            };
            if let Some(mut origin) = origin {
                let frame = SubgraphFrame {
                    attribute: step.attribute,
                    loop_iteration: step.loop_iteration,
                    op: step.op.node.name.clone(),
                    op_type: step.op.node.op_type.clone(),
                };
                origin.subgraphs.insert(0, frame);
                observed_origin.get_or_init(|| origin);
            }
            Ok(())
        };
        let context = context.with_subgraph_observer(Arc::new(observer));
        ops::evaluate_op(self.op, &self.get_input_values(), &Registry, &context)?;
        Ok(first_origin.get().cloned())
    }

    /// Finds a NaN, or an infinity that is no mask, that this op passes on from an input.
    pub fn find_inherited(
        &self,
        is_masked: &dyn Fn(TensorId) -> bool,
    ) -> Result<Option<NonFinite>> {
        for output in self.collect_non_finite_outputs()? {
            let mut index = output.values.iter().position(|value| value.is_nan());
            if index.is_none()
                && output
                    .inputs
                    .iter()
                    .any(|input| input.stats.infinite_count > 0 && !is_masked(input.tensor_id))
            {
                index = output.values.iter().position(|value| value.is_infinite());
            }
            if let Some(index) = index {
                return Ok(Some(NonFinite {
                    is_inherited: true,
                    ..self.create_report(&output, index)?
                }));
            }
        }
        Ok(None)
    }

    fn create_report(&self, output: &NonFiniteOutput, index: usize) -> Result<NonFinite> {
        let name = &self.graph[output.tensor_id].name;
        let mut report = self.describe_element(
            name,
            output.array,
            index,
            &output.inputs,
            output.is_elementwise,
        )?;
        report.unrounded = output.get_overflow(index);
        Ok(report)
    }

    /// Describes the element `index` of the result `values`, with the inputs that led to it.
    fn describe_element(
        &self,
        name: &str,
        values: &Array,
        index: usize,
        inputs: &[Input],
        is_elementwise: bool,
    ) -> Result<NonFinite> {
        let mut report = NonFinite::new(name, &values.to_tensor(), index, self.replica)
            .map_err(|error| error.with_context(quote(&self.op.node.name)))?;
        for input in inputs.iter().take(MAX_REPORTED_INPUT_COUNT) {
            let input_index = if is_elementwise {
                Some(input.get_source_index(values, index))
            } else {
                input
                    .array
                    .to_tensor()
                    .find_index(0, &Progress::default(), |value| !value.is_finite())?
            };
            report.inputs.push(Operand {
                name: self.graph[input.tensor_id].name.clone(),
                coordinates: input_index
                    .map(|index| input.array.ty().shape.compute_coordinates(index)),
                value: input_index.map(|index| input.array.get_scalar(index)),
                range: input.stats.format_summary(),
            });
        }
        Ok(report)
    }
}
