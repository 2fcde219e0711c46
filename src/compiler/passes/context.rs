//! What the passes read and produce besides the graph, and how they add an op.

use crate::base::error::Result;
use crate::base::ids::{IdVec, StageId, TensorId};
use crate::compiler::options::PlanOptions;
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Node};
use crate::ir::op::{Location, Op, OpKind};
use crate::ops::domain::{Domain, NEWEST_OPSET};
use crate::ops::{self, Registry};

/// One tensor's transfer from one IPU to another.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    /// The tensor that the model names, even if this hop moves a copy of it.
    pub tensor: TensorId,
    pub from: Ipu,
    pub to: Ipu,
}

/// A tensor that returns to the host after each batch.
pub struct ResultTensor {
    /// The name of its stream.
    pub name: String,
    pub tensor: TensorId,
}

/// A trained weight, and the gradient that updates it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeightGradient {
    pub weight: TensorId,
    pub gradient: TensorId,
}

/// An initializer that is a moving average of `batch_value`.
pub struct RunningStatistic {
    pub weight: TensorId,
    pub batch_value: TensorId,
    pub momentum: f32,
}

/// The options, and the results of the passes so far. Those that a plan keeps are described there.
pub struct PassContext<'a> {
    pub options: &'a PlanOptions,
    pub replica_count: usize,
    pub stage_ipus: IdVec<StageId, Ipu>,
    pub forward_stage_count: usize,
    pub loss: Option<TensorId>,
    /// The factor of every gradient: the loss scaling, rounded to the dtype of the loss.
    pub loss_scale: f64,
    pub gradients: Vec<WeightGradient>,
    /// The optimizer's settings that the host sends.
    pub optimizer_tensors: Vec<TensorId>,
    pub running_statistics: Vec<RunningStatistic>,
    pub results: Vec<ResultTensor>,
    pub owner_ipus: IdVec<TensorId, Option<Ipu>>,
    pub hops: Vec<Hop>,
    pub notes: Vec<String>,
}

impl<'a> PassContext<'a> {
    pub fn new(options: &'a PlanOptions, replica_count: usize) -> Self {
        Self {
            options,
            replica_count,
            stage_ipus: vec![Ipu::default()].into(),
            forward_stage_count: 1,
            loss: None,
            loss_scale: 1.0,
            gradients: Vec::new(),
            optimizer_tensors: Vec::new(),
            running_statistics: Vec::new(),
            results: Vec::new(),
            owner_ipus: IdVec::new(),
            hops: Vec::new(),
            notes: Vec::new(),
        }
    }
}

/// An op with one output that a pass adds.
pub struct GeneratedOp<'a> {
    pub domain: Domain,
    pub op_type: &'static str,
    pub kind: OpKind,
    pub inputs: &'a [TensorId],
    pub attributes: Vec<(String, Attribute)>,
    pub location: Location,
}

impl GeneratedOp<'_> {
    /// Appends the op, infers its type, and returns its output.
    pub fn append_to(self, graph: &mut Graph, output_name: &str) -> Result<TensorId> {
        let node = Node {
            op_type: self.op_type.into(),
            domain: self.domain.name().into(),
            attributes: self.attributes,
            ..Node::default()
        };
        let mut op = Op::new(node, NEWEST_OPSET, self.kind);
        op.inputs = self.inputs.iter().copied().map(Some).collect();
        op.ipu = self.location.ipu;
        op.stage = self.location.stage;
        ops::append_op(graph, op, output_name, &Registry)
    }
}
