//! A plan as plain data, for JSON output and for the library's graph checks.

use serde::Serialize;
use serde_json::{Map, Value};

use super::attribute_json::serialize_attributes;
use super::plan::Plan;
use crate::base::ids::{IdVec, TensorId};
use crate::ir::copy::{Ipu, IpuCopy};
use crate::ir::op::{Op, OpKind};
use crate::ops::cost::{count_op_bytes, count_op_flops};
use crate::tensor::TensorType;

/// One op, and where it runs.
#[derive(Clone, Debug, Serialize)]
pub struct PlacedOp {
    /// The node's name, or that of its first output.
    pub name: String,
    /// Such as `Gemm`.
    pub op_type: String,
    /// The IPU that runs it.
    pub ipu: Ipu,
    /// Its pipeline stage after fusing, if there is a pipeline.
    pub stage: Option<usize>,
    /// Its execution phase, or without phases its `__execution_phase`, which then has no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<i64>,
    /// The reason that it cannot be computed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// The tensors that it reads, also those that its subgraphs do. An omitted one is empty.
    pub inputs: Vec<String>,
    /// The tensors that it writes. An omitted one is empty.
    pub outputs: Vec<String>,
    /// The dtype and shape of each input. `None` if it is omitted, or depends on data.
    #[serde(skip)]
    pub input_types: Vec<Option<TensorType>>,
    /// The dtype and shape of each output. `None` if it is omitted, or depends on data.
    #[serde(skip)]
    pub output_types: Vec<Option<TensorType>>,
    /// Its attributes by name.
    pub attributes: Map<String, Value>,
    /// Its floating-point operations, if the shapes determine them.
    pub flops: Option<u64>,
    /// The total size of its inputs and outputs, if their shapes are known.
    pub bytes: Option<u64>,
}

/// One tensor's transfer between two IPUs.
#[derive(Clone, Debug, Serialize)]
pub struct TensorCopy {
    /// The name in the model.
    pub tensor: String,
    /// The source of this hop.
    pub from: Ipu,
    /// The destination of this hop.
    pub to: Ipu,
    /// Its size, if the shape is known.
    pub bytes: Option<u64>,
}

/// A prepared graph.
///
/// ```
/// use ipuscope::{Attribute, Dtype, TestRunner};
///
/// let mut runner = TestRunner::default();
/// runner.build(|model| {
///     model.input("x", Dtype::F32, &[2, 3])?;
///     model.op_with("flat", "Flatten", &["x"], &[("axis", Attribute::Int(0))]);
///     model.op("y", "Relu", &["flat"]);
///     Ok("y")
/// })?;
/// runner.check_graph(|graph| {
///     let flatten = graph.find_producer("flat").unwrap();
///     assert_eq!(flatten.attributes["axis"], 0);
///     assert_eq!(*flatten.output_types[0].as_ref().unwrap().shape, [1, 6]);
///     assert_eq!(graph.list_consumers("flat")[0].op_type, "Relu");
/// })?;
/// # Ok::<(), ipuscope::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Outline {
    /// The number of IPUs of one replica.
    pub ipus: usize,
    /// The number of stages, backward ones included, if there is a pipeline.
    pub stages: Option<usize>,
    /// The number of execution phases, backward ones included, if there are any.
    pub phases: Option<usize>,
    /// The model's nodes, in file order. A composite op or a function is listed as its inner ops.
    pub ops: Vec<PlacedOp>,
    /// The loss, gradients and updates, in execution order.
    pub training_ops: Vec<PlacedOp>,
    /// One entry per tensor and hop.
    pub copies: Vec<TensorCopy>,
    /// The copy ops, in execution order.
    #[serde(skip)]
    pub copy_ops: Vec<IpuCopy>,
}

impl Outline {
    /// Returns the op that writes the tensor `name`. An input or an initializer has none.
    pub fn find_producer(&self, name: &str) -> Option<&PlacedOp> {
        let mut ops = self.ops.iter().chain(&self.training_ops);
        ops.find(|op| op.outputs.iter().any(|output| output == name))
    }

    /// Lists the ops that read the tensor `name`, or a copy of it on another IPU.
    pub fn list_consumers(&self, name: &str) -> Vec<&PlacedOp> {
        let ops = self.ops.iter().chain(&self.training_ops);
        ops.filter(|op| op.inputs.iter().any(|input| input == name))
            .collect()
    }
}

impl Plan {
    pub fn to_outline(&self) -> Outline {
        let originals = self.graph.find_copy_originals();
        let mut model_ops = Vec::new();
        let mut training_ops = Vec::new();
        let mut copy_ops = Vec::new();
        for op in &self.graph.ops {
            match &op.kind {
                OpKind::Model(node_index) => {
                    model_ops.push((*node_index, self.describe_op(op, &originals)));
                }
                OpKind::Copy(copy) => copy_ops.push(copy.clone()),
                _ => training_ops.push(self.describe_op(op, &originals)),
            }
        }
        model_ops.sort_by_key(|(node_index, _)| *node_index);
        let mut copies = Vec::new();
        for hop in &self.hops {
            let tensor = &self.graph[hop.tensor];
            copies.push(TensorCopy {
                tensor: tensor.name.clone(),
                from: hop.from,
                to: hop.to,
                bytes: tensor.ty.as_ref().map(|ty| ty.count_bytes()),
            });
        }
        Outline {
            ipus: self.ipu_count,
            stages: self.is_pipelined.then_some(self.stage_ipus.len()),
            phases: self.count_phases(),
            ops: model_ops.into_iter().map(|(_, op)| op).collect(),
            training_ops,
            copies,
            copy_ops,
        }
    }

    fn describe_op(&self, op: &Op, originals: &IdVec<TensorId, TensorId>) -> PlacedOp {
        let get_name = |tensor_id: &Option<TensorId>| match tensor_id {
            Some(id) => self.graph[originals[*id]].name.clone(),
            None => String::new(),
        };
        let get_type = |tensor_id: &Option<TensorId>| self.graph[(*tensor_id)?].ty.clone();
        PlacedOp {
            name: op.node.name.clone(),
            op_type: op.node.op_type.clone(),
            ipu: op.ipu,
            stage: self.is_pipelined.then_some(op.stage.index()),
            phase: op.get_phase(),
            refused: op.prepare_error.as_ref().map(ToString::to_string),
            inputs: op.inputs.iter().map(get_name).collect(),
            outputs: op.outputs.iter().map(get_name).collect(),
            input_types: op.inputs.iter().map(get_type).collect(),
            output_types: op.outputs.iter().map(get_type).collect(),
            attributes: serialize_attributes(&op.node),
            flops: count_op_flops(&self.graph, op),
            bytes: count_op_bytes(&self.graph, op),
        }
    }
}
