//! An op of a graph: a node with resolved tensors and a location.

use super::copy::{Ipu, IpuCopy};
use super::model::{Attribute, Node};
use crate::base::error::Error;
use crate::base::ids::{StageId, TensorId};
use crate::base::text::{self, quote};

/// The node attribute that holds an op's IPU.
pub const IPU_ATTRIBUTE: &str = "__ipu_number";
/// The node attribute that holds an op's pipeline stage.
pub const STAGE_ATTRIBUTE: &str = "__pipeline_stage";
/// The node attribute that holds an op's execution phase.
pub const PHASE_ATTRIBUTE: &str = "__execution_phase";
/// The name of `__execution_phase` in old releases of PopART.
pub const OLD_PHASE_ATTRIBUTE: &str = "__ping_pong_phase";
/// The node attribute that holds the dtype of a MatMul's result.
pub const OUTPUT_TYPE_ATTRIBUTE: &str = "__output_type";
pub const PLACEMENT_ATTRIBUTES: [&str; 3] = [STAGE_ATTRIBUTE, PHASE_ATTRIBUTE, IPU_ATTRIBUTE];

impl Node {
    /// Returns the node's name, or else that of its first output, or else its type.
    pub(crate) fn get_display_name(&self) -> &str {
        let mut names = std::iter::once(&self.name).chain(&self.outputs);
        names.find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    /// Takes each placement attribute that this node lacks from `parent`, whose body it is in.
    pub(crate) fn inherit_placement(&mut self, parent: &Self) {
        for name in [
            IPU_ATTRIBUTE,
            STAGE_ATTRIBUTE,
            PHASE_ATTRIBUTE,
            OLD_PHASE_ATTRIBUTE,
        ] {
            if self.find_attribute(name).is_none()
                && let Some(value) = parent.find_attribute(name)
            {
                self.attributes.push((name.into(), value.clone()));
            }
        }
    }
}

/// The role of an op in the graph.
#[derive(Clone, Debug, PartialEq)]
pub enum OpKind {
    /// A node of the model, with its index in the file. The inner ops of a composite op or a
    /// function share the index of its node.
    Model(usize),
    Loss,
    Gradient,
    /// Sums its input over the replicas.
    AllReduce,
    /// Sums its input over the batches of one update.
    Accumulate,
    /// Computes an intermediate value of an update, which is the same on every replica.
    Optimizer,
    /// Adds its input to the value of the replica's seed stream.
    RandomSeed,
    /// Its output replaces this weight, or this state of the optimizer.
    Update(TensorId),
    Copy(IpuCopy),
}

/// Where an op runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub stage: StageId,
    pub ipu: Ipu,
}

#[derive(Clone)]
pub struct Op {
    /// The name, type and attributes. Its tensor names are not updated when the graph changes.
    pub node: Node,
    pub opset: i64,
    pub kind: OpKind,
    /// The node's inputs, then the tensors that its subgraphs capture. `None` is an omitted input.
    pub inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<Option<TensorId>>,
    pub ipu: Ipu,
    /// Stage 0 if there is no pipeline.
    pub stage: StageId,
    /// `None` unless the plan has execution phases.
    pub phase: Option<usize>,
    /// The reason that the op cannot run.
    pub prepare_error: Option<Error>,
}

impl Op {
    /// An op without inputs or outputs, on IPU 0.
    pub fn new(node: Node, opset: i64, kind: OpKind) -> Self {
        Self {
            node,
            opset,
            kind,
            inputs: Vec::new(),
            outputs: Vec::new(),
            ipu: Ipu::default(),
            stage: StageId::default(),
            phase: None,
            prepare_error: None,
        }
    }

    /// Iterates over the inputs that are present.
    pub fn iter_inputs(&self) -> impl Iterator<Item = TensorId> {
        self.inputs.iter().flatten().copied()
    }

    /// Iterates over the outputs that are present.
    pub fn iter_outputs(&self) -> impl Iterator<Item = TensorId> {
        self.outputs.iter().flatten().copied()
    }

    /// Whether the op runs when the optimizer is loaded, instead of in a stage. Such ops precede
    /// all others.
    pub fn is_optimizer_copy(&self) -> bool {
        matches!(&self.kind, OpKind::Copy(copy) if copy.copies_optimizer_tensors())
    }

    pub fn get_location(&self) -> Location {
        Location {
            stage: self.stage,
            ipu: self.ipu,
        }
    }

    /// Returns the phase in which the op runs, or else its `__execution_phase` attribute.
    pub fn get_phase(&self) -> Option<i64> {
        if let Some(phase) = self.phase {
            return Some(phase as i64);
        }
        let attribute = self.node.find_attribute(PHASE_ATTRIBUTE);
        match attribute.or(self.node.find_attribute(OLD_PHASE_ATTRIBUTE))? {
            Attribute::Int(phase) => Some(*phase),
            _ => None,
        }
    }

    /// Returns text such as `op 'fc1' (Gemm)`.
    pub fn format_label(&self) -> String {
        format!(
            "op {} ({})",
            quote(&self.node.name),
            text::escape(&self.node.op_type)
        )
    }
}
