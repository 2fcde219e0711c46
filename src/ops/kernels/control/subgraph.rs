//! A branch of an If or the body of a Loop, Scan or SequenceMap, prepared to run.

use crate::base::error::{Result, ensure};
use crate::base::ids::{IdVec, TensorId};
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Node, ValueInfo};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::execution_context::{ExecutionContext, SubgraphStep};
use crate::ops::executor::{ExecutionPlan, Retention, require_value};
use crate::ops::flops::sum_counts;
use crate::ops::inference::infer_types;
use crate::ops::preparation::KernelFactory;
use crate::tensor::{Array, TensorType};

/// A captured integer tensor of up to this many elements may be a shape.
const MAX_SHAPE_ELEMENTS: usize = 64;

/// Reads a condition or a trip count.
pub fn read_integer(value: &Array) -> Result<i64> {
    ensure!(
        !value.ty.dtype.is_float() && value.ty.shape.len() == 1,
        "a condition or a trip count must be one integer, not {}",
        value.ty
    );
    Ok(value.values()[0])
}

/// An outer tensor that a subgraph reads.
struct Capture {
    tensor_id: TensorId,
    /// Its index among the inputs of the enclosing op.
    input_index: usize,
}

pub struct Subgraph {
    attribute: &'static str,
    graph: Graph,
    plan: ExecutionPlan,
    captures: Vec<Capture>,
}

impl Subgraph {
    /// Prepares the graph in `attribute`. `input_types` are those of its own inputs in its first
    /// run.
    pub fn new(
        context: &OpContext,
        attribute: &'static str,
        input_types: &[TensorType],
    ) -> Result<Self> {
        let mut definition = require_attribute(context.get_graph(attribute)?, attribute)?.clone();
        ensure!(
            definition.inputs.len() == input_types.len(),
            "{attribute} must have {} inputs, not {}",
            input_types.len(),
            definition.inputs.len()
        );
        for (input, ty) in definition.inputs.iter_mut().zip(input_types) {
            *input = ValueInfo::from_type(&input.name, ty);
        }
        let attributes = vec![(attribute.into(), Attribute::Graph(definition.clone()))];
        let captured_names = Node {
            attributes,
            ..Node::default()
        }
        .list_captures();
        let mut capture_indices = Vec::new();
        for (input_index, name) in (context.node.inputs.len()..).zip(context.node.list_captures()) {
            if captured_names.contains(&name) {
                definition.inputs.push(ValueInfo::from_type(
                    &name,
                    context.get_input_type(input_index)?,
                ));
                capture_indices.push(input_index);
            }
        }

        let mut graph = Graph::new(&definition, context.opset)?;
        ensure!(
            graph.inputs.len() == definition.inputs.len(),
            "an input of {attribute} is also an initializer"
        );
        // Declared types are often wrong in subgraphs.
        for tensor in &mut graph.tensors {
            tensor.declared = None;
        }
        let mut captures = Vec::new();
        for (&tensor_id, input_index) in graph.inputs[input_types.len()..]
            .iter()
            .zip(capture_indices)
        {
            captures.push(Capture {
                tensor_id,
                input_index,
            });
        }
        // A declaration cannot describe a sequence, so the inputs get their types directly.
        for (tensor_id, ty) in graph.inputs.clone().into_iter().zip(input_types) {
            graph[tensor_id].ty = Some(ty.clone());
        }
        for capture in &captures {
            let ty = context.get_input_type(capture.input_index)?;
            graph[capture.tensor_id].ty = Some(ty.clone());
        }
        let plan = ExecutionPlan::new(&graph, Retention::All, context.factory);
        let mut subgraph = Self {
            attribute,
            graph,
            plan,
            captures,
        };
        subgraph.infer_types(context)?;
        Ok(subgraph)
    }

    /// Uses the values of captured tensors only if their types do not suffice, since the
    /// enclosing op must be prepared again whenever one of those values changes.
    fn infer_types(&mut self, context: &OpContext) -> Result<()> {
        infer_types(&mut self.graph, context.factory)?;
        if self.get_output_types().iter().all(Option::is_some) {
            return Ok(());
        }
        for capture in &self.captures {
            if let Some(value) = context.get_known_value(capture.input_index)
                && !value.ty.dtype.is_float()
                && value.ty.shape.len() <= MAX_SHAPE_ELEMENTS
            {
                self.graph[capture.tensor_id].constant_value = Some(value.clone());
            }
        }
        if self.list_constant_captures().is_empty() {
            return Ok(());
        }
        infer_types(&mut self.graph, context.factory)
    }

    /// Returns the inputs of the enclosing op on whose values the output types rest.
    pub fn list_constant_captures(&self) -> Vec<usize> {
        let mut input_indices = Vec::new();
        for capture in &self.captures {
            if self.graph[capture.tensor_id].constant_value.is_some() {
                input_indices.push(capture.input_index);
            }
        }
        input_indices
    }

    /// Whether the outputs from `first_index` on are inferred to have `types`.
    pub fn returns_types(&self, first_index: usize, types: &[TensorType]) -> bool {
        let output_types = self.get_output_types().into_iter().skip(first_index);
        let expected_types = types.iter().cloned().map(Some);
        output_types.take(types.len()).eq(expected_types)
    }

    /// Returns the inferred type of each output.
    pub fn get_output_types(&self) -> Vec<Option<TensorType>> {
        self.graph
            .outputs
            .iter()
            .map(|&tensor_id| self.graph[tensor_id].ty.clone())
            .collect()
    }

    /// Returns the FLOPs of one run, if those of every op are known.
    pub fn count_flops(&self, factory: &dyn KernelFactory) -> Option<u64> {
        let ops = self.graph.ops.iter();
        sum_counts(ops.map(|op| factory.count_flops(&self.graph, op)))
    }

    /// Returns the condition that the body of the Loop in `context` outputs, if it is a constant
    /// or the Loop's own constant condition.
    pub fn find_constant_condition<'a>(&'a self, context: &OpContext<'a>) -> Option<&'a Array> {
        let graph = &self.graph;
        let liveness = graph.analyze_liveness();
        let mut source = *graph.outputs.first()?;
        while graph[source].constant_value.is_none()
            && let Some(producer) = liveness.get_producer(source)
            && graph.ops[producer].node.op_type == "Identity"
        {
            source = graph.ops[producer].iter_inputs().next()?;
        }
        if graph.inputs.get(1) == Some(&source) {
            return context.get_known_value(1);
        }
        match self
            .captures
            .iter()
            .find(|capture| capture.tensor_id == source)
        {
            Some(capture) => context.get_known_value(capture.input_index),
            None => graph[source].constant_value.as_ref(),
        }
    }

    /// Loads the initializers, and takes the captured tensors from the enclosing op's `op_inputs`.
    pub fn load_values(
        &self,
        op_inputs: &[Option<&Array>],
    ) -> Result<IdVec<TensorId, Option<Array>>> {
        let mut values = IdVec::new();
        for tensor in &self.graph.tensors {
            values.push(
                tensor
                    .get_stored_data()
                    .map(|data| data.load_array())
                    .transpose()?,
            );
        }
        for capture in &self.captures {
            values[capture.tensor_id] = op_inputs[capture.input_index].cloned();
        }
        Ok(values)
    }

    /// Runs every op once on the subgraph's own `inputs`, and returns its outputs.
    pub fn run(
        &self,
        values: &mut IdVec<TensorId, Option<Array>>,
        inputs: Vec<Array>,
        loop_iteration: Option<i64>,
        context: &ExecutionContext,
    ) -> Result<Vec<Array>> {
        let graph = &self.graph;
        for (&tensor_id, value) in graph.inputs.iter().zip(inputs) {
            values[tensor_id] = Some(value);
        }
        let inner_context = context.enter_subgraph();
        for (op_id, op) in graph.ops.iter_enumerated() {
            self.plan
                .execute_step(graph, op_id, values, &inner_context)?;
            let attribute = self.attribute;
            context.notify_observer(&SubgraphStep {
                attribute,
                loop_iteration,
                graph,
                op,
                values,
            })?;
        }
        graph
            .outputs
            .iter()
            .map(|&tensor_id| require_value(graph, values, tensor_id).cloned())
            .collect()
    }
}
