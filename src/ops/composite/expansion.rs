//! Replaces the composite ops of a graph with the ops of their bodies.

use std::collections::HashSet;

use super::body::Body;
use crate::base::error::Result;
use crate::base::ids::{IdVec, TensorId};
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::definition::{Implementation, OpDefinition};
use crate::ops::inference::{Inference, collect_operands, infer_op, load_small_constants};
use crate::ops::registry::{Registry, create_context, find_definition};

/// Infers types as `infer_types` does, and expands each composite op whose input types are
/// certain. Any other composite op stays, and runs its body as one kernel.
pub fn infer_and_expand(graph: &mut Graph) -> Result<()> {
    load_small_constants(graph)?;
    let mut expander = Expander {
        uncertain_tensors: HashSet::new(),
        graph,
    };
    for op in std::mem::take(&mut expander.graph.ops) {
        if let Some(composite) = expander.append_op(op) {
            expander.graph.expanded_ops.push(composite);
        }
    }
    Ok(())
}

struct Expander<'a> {
    graph: &'a mut Graph,
    /// The tensors whose types rest on a declaration in the file, which the run may contradict.
    uncertain_tensors: HashSet<TensorId>,
}

impl Expander<'_> {
    /// Appends `op`, or else its body. Returns the op if it was replaced.
    fn append_op(&mut self, mut op: Op) -> Option<Op> {
        let inference = infer_op(self.graph, &mut op, &Registry);
        let is_uncertain = inference == Inference::Declared
            || op
                .iter_inputs()
                .any(|input| self.uncertain_tensors.contains(&input));
        if is_uncertain {
            self.uncertain_tensors.extend(op.iter_outputs());
        } else if let Some(body) = self.build_body(&op) {
            self.append_body(&op, body);
            return Some(op);
        }
        self.graph.ops.push(op);
        None
    }

    fn build_body(&self, op: &Op) -> Option<Body> {
        let definition = find_definition(&op.node, op.opset)?;
        let Implementation::Composite(build_body) = definition.implementation else {
            return None;
        };
        if self.reads_weight_as_constant(op, definition) {
            return None;
        }
        let operands = collect_operands(self.graph, op)?;
        let context = create_context(&op.node, op.opset, &operands);
        let body = Body::new(&context, build_body, definition.constant_inputs).ok()?;
        (!body.graph.ops.is_empty()).then_some(body)
    }

    /// Such a body would be outdated once the weight changes.
    fn reads_weight_as_constant(&self, op: &Op, definition: &OpDefinition) -> bool {
        let indices = definition.constant_inputs.iter();
        indices
            .filter_map(|&index| *op.inputs.get(index)?)
            .any(|input| self.graph[input].is_weight())
    }

    fn append_body(&mut self, composite: &Op, body: Body) {
        let outer_ids = self.import_tensors(composite, &body);
        for mut op in body.graph.ops {
            for tensor_id in op.inputs.iter_mut().chain(&mut op.outputs).flatten() {
                *tensor_id = outer_ids[*tensor_id];
            }
            op.kind = composite.kind.clone();
            op.ipu = composite.ipu;
            op.stage = composite.stage;
            op.node.inherit_placement(&composite.node);
            self.append_op(op);
        }
    }

    /// Returns the outer graph's tensor for each tensor of `body`.
    fn import_tensors(&mut self, composite: &Op, body: &Body) -> IdVec<TensorId, TensorId> {
        let mut known_ids: IdVec<TensorId, _> = vec![None; body.graph.tensors.len()].into();
        let input_pairs = body.inputs.iter().zip(&composite.inputs);
        for (inner, outer) in input_pairs.chain(body.outputs.iter().zip(&composite.outputs)) {
            if let Some(inner_id) = *inner {
                known_ids[inner_id] = *outer;
            }
        }
        let mut outer_ids = IdVec::new();
        for (tensor, known_id) in body.graph.tensors.iter().zip(known_ids) {
            outer_ids.push(known_id.unwrap_or_else(|| {
                let origin = tensor.origin.clone();
                let tensor_id = self
                    .graph
                    .add_tensor(&tensor.name, origin, tensor.ty.clone());
                self.graph[tensor_id].constant_value = tensor.constant_value.clone();
                tensor_id
            }));
        }
        outer_ids
    }
}
