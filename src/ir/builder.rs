//! Builds a model in code.

use super::model::{Attribute, Initializer, Model, Node, ValueInfo};
use super::op::{IPU_ATTRIBUTE, STAGE_ATTRIBUTE};
use crate::base::error::Result;
use crate::tensor::{Array, Dtype, Shape, TensorType};

const BUILDER_OPSET: i64 = 17;

/// Builds a model of opset 17, op by op. Tensors are identified by name.
#[derive(Default)]
pub struct Builder {
    model: Model,
    ipu: Option<usize>,
    stage: Option<usize>,
}

impl Builder {
    /// Adds an input, which is fed one batch at a time.
    pub fn input(&mut self, name: &str, dtype: Dtype, dims: &[usize]) -> Result<()> {
        let ty = TensorType::new(dtype, Shape::new(dims)?);
        self.model
            .graph
            .inputs
            .push(ValueInfo::from_type(name, &ty));
        Ok(())
    }

    /// Adds an initializer. Float ones are weights.
    pub fn initializer(&mut self, name: &str, values: &Array) {
        self.model.graph.initializers.push(Initializer {
            name: name.into(),
            ty: values.ty().clone(),
            data: Some(values.to_tensor()),
        });
    }

    /// Places the ops that follow on an IPU.
    pub fn on_ipu(&mut self, ipu: usize) {
        self.ipu = Some(ipu);
    }

    /// Puts the ops that follow in a pipeline stage.
    pub fn in_stage(&mut self, stage: usize) {
        self.stage = Some(stage);
    }

    /// Adds an ONNX op, or an `ai.graphcore.` one. The op and its output are both called `name`.
    pub fn op(&mut self, name: &str, op_type: &str, inputs: &[&str]) {
        self.op_with(name, op_type, inputs, &[]);
    }

    /// As [`Self::op`], with attributes.
    pub fn op_with(
        &mut self,
        name: &str,
        op_type: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) {
        let (domain, op_type) = op_type.rsplit_once('.').unwrap_or(("", op_type));
        let mut node_attributes = Vec::new();
        for (key, value) in attributes {
            node_attributes.push((key.to_string(), value.clone()));
        }
        for (key, value) in [(IPU_ATTRIBUTE, self.ipu), (STAGE_ATTRIBUTE, self.stage)] {
            if let Some(value) = value {
                node_attributes.push((key.into(), Attribute::Int(value as i64)));
            }
        }
        self.model.graph.nodes.push(Node {
            name: name.into(),
            op_type: op_type.into(),
            domain: domain.into(),
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            outputs: vec![name.into()],
            attributes: node_attributes,
            ..Node::default()
        });
    }

    /// The model, with these outputs.
    pub fn finish(mut self, outputs: &[&str]) -> Model {
        self.model.graph.outputs = outputs
            .iter()
            .map(|&name| ValueInfo {
                name: name.into(),
                ..ValueInfo::default()
            })
            .collect();
        Model {
            opset: BUILDER_OPSET,
            ..self.model
        }
    }
}
