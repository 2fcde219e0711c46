//! Selects the model's loss, or appends a loss op.

use super::context::{GeneratedOp, PassContext};
use super::loss_inputs::{ensure_labels_input, ensure_targets_input};
use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::TensorId;
use crate::base::text::{self, quote};
use crate::compiler::options::{Loss, Reduction, Training};
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, encode_element_type};
use crate::ir::op::{Location, Op, OpKind};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::ops::{self, Domain, OpCategory};
use crate::tensor::Dtype;

/// The name of the outfeed that carries the loss.
pub const LOSS: &str = "loss";
/// Cross-entropy skips the positions that have this label, as PyTorch's does.
const IGNORED_LABEL: i64 = -100;

/// Sets `context.loss`, if the model is trained.
pub fn add_loss(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let Some(training) = &context.options.training else {
        return Ok(());
    };
    let named_input = training
        .input
        .as_deref()
        .map(|name| graph.require_tensor(name))
        .transpose()?;
    let notes = &mut context.notes;
    let is_f16 = context.options.has_f16_loss;
    let loss = match (training.loss, named_input) {
        (None, Some(loss)) => loss,
        (None, None) => find_model_loss(graph)?,
        (Some(kind), Some(input)) => append_loss(graph, kind, input, training, is_f16, notes)?,
        (Some(kind), None) => {
            let input = select_first_output(graph, notes)?;
            append_loss(graph, kind, input, training, is_f16, notes)?
        }
    };
    let tensor = &graph[loss];
    ensure!(
        tensor
            .ty
            .as_ref()
            .is_some_and(|ty| ty.shape.len() == 1 && ty.dtype.is_float()),
        "the loss {} is {}, and must be one float. Give it a reduction",
        quote(&tensor.name),
        tensor.format_type()
    );
    context.loss = Some(loss);
    Ok(())
}

/// Returns the output of the model's only loss node.
fn find_model_loss(graph: &Graph) -> Result<TensorId> {
    let losses: Vec<TensorId> = graph
        .ops
        .iter()
        .chain(&graph.expanded_ops)
        .filter(|op| ops::find_category(&op.node) == Some(OpCategory::Loss))
        .filter_map(|op| *op.outputs.first()?)
        .collect();
    match losses[..] {
        [loss] => Ok(loss),
        [] => Err(invalid!(
            "training needs a loss, and the model has no loss node. Choose one: l1, nll, \
             identity, mse or cross-entropy"
        )),
        _ => Err(invalid!(
            "the model has several losses: {}. Name the one to train on as the loss input",
            text::join_abbreviated(losses.iter().map(|&loss| quote(&graph[loss].name)), 5)
        )),
    }
}

fn select_first_output(graph: &Graph, notes: &mut Vec<String>) -> Result<TensorId> {
    let Some(&output) = graph.outputs.first() else {
        return Err(invalid!("the model has no output for the loss to read"));
    };
    if graph.outputs.len() > 1 {
        let name = quote(&graph[output].name);
        notes.push(format!(
            "the loss reads {name}, the first of the model's outputs"
        ));
    }
    Ok(output)
}

/// Appends the ops of a loss beside the producer of its input.
struct LossWriter<'a> {
    graph: &'a mut Graph,
    training: &'a Training,
    /// Whether the loss is cast to F16.
    is_f16: bool,
    notes: &'a mut Vec<String>,
    location: Location,
    /// The op type of the input's producer.
    producer_type: String,
}

fn append_loss(
    graph: &mut Graph,
    kind: Loss,
    input: TensorId,
    training: &Training,
    is_f16: bool,
    notes: &mut Vec<String>,
) -> Result<TensorId> {
    let producer = graph
        .analyze_liveness()
        .get_producer(input)
        .map(|op_id| &graph.ops[op_id]);
    let mut writer = LossWriter {
        location: producer.map(Op::get_location).unwrap_or_default(),
        producer_type: producer.map_or_else(String::new, |op| op.node.op_type.clone()),
        graph,
        training,
        is_f16,
        notes,
    };
    match kind {
        Loss::Identity => writer.append_reduction("IdentityLoss", &[input], Vec::new()),
        Loss::L1 => {
            let attributes = vec![("lambda".into(), Attribute::Float(training.lambda))];
            writer.append_reduction("L1", &[input], attributes)
        }
        Loss::Nll => writer.append_nll(input),
        Loss::Mse => writer.append_squared_error(input),
        Loss::CrossEntropy => writer.append_cross_entropy(input),
    }
}

impl LossWriter<'_> {
    fn append_nll(&mut self, input: TensorId) -> Result<TensorId> {
        let labels = ensure_labels_input(self.graph, input, self.notes)?;
        let is_log_probability = self.producer_type == "LogSoftmax";
        if is_log_probability {
            self.notes.push(format!(
                "{} comes from LogSoftmax, so NLL reads it as log probabilities",
                quote(&self.graph[input].name)
            ));
        }
        let flag = Attribute::Int(is_log_probability.into());
        let attributes = vec![("inputIsLogProbability".into(), flag)];
        self.append_reduction("Nll", &[input, labels], attributes)
    }

    fn append_cross_entropy(&mut self, input: TensorId) -> Result<TensorId> {
        let labels = ensure_labels_input(self.graph, input, self.notes)?;
        if self.producer_type == "Softmax" {
            self.notes.push(format!(
                "{} comes from Softmax, but cross-entropy reads logits. For probabilities, use \
                 the loss nll",
                quote(&self.graph[input].name)
            ));
        }
        let logits = self.widen_tensor(input, "loss/logits")?;
        let log_probabilities = self.append_onnx_op(
            "LogSoftmax",
            &[logits],
            Vec::new(),
            "loss/log_probabilities",
        )?;
        let attributes = vec![
            ("inputIsLogProbability".into(), Attribute::Int(1)),
            ("ignoreIndex".into(), Attribute::Int(IGNORED_LABEL)),
        ];
        self.append_reduction("Nll", &[log_probabilities, labels], attributes)
    }

    fn append_squared_error(&mut self, input: TensorId) -> Result<TensorId> {
        let targets = ensure_targets_input(self.graph, input, self.notes)?;
        let operands = [
            self.widen_tensor(input, "loss/predictions")?,
            self.widen_tensor(targets, "loss/targets")?,
        ];
        let error = self.append_onnx_op("Sub", &operands, Vec::new(), "loss/error")?;
        let terms = self.append_onnx_op("Mul", &[error, error], Vec::new(), "loss/squares")?;
        self.append_reduction("IdentityLoss", &[terms], Vec::new())
    }

    /// Casts a float tensor that is narrower than F32, so that the loss does not overflow.
    fn widen_tensor(&mut self, input: TensorId, name: &str) -> Result<TensorId> {
        let is_narrow = self.graph[input]
            .ty
            .as_ref()
            .is_some_and(|ty| ty.dtype.is_float() && get_accumulation_dtype(ty.dtype) != ty.dtype);
        if !is_narrow {
            return Ok(input);
        }
        let dtype_code = Attribute::Int(encode_element_type(Dtype::F32));
        self.append_onnx_op("Cast", &[input], vec![("to".into(), dtype_code)], name)
    }

    fn append_onnx_op(
        &mut self,
        op_type: &'static str,
        inputs: &[TensorId],
        attributes: Vec<(String, Attribute)>,
        output_name: &str,
    ) -> Result<TensorId> {
        let op = GeneratedOp {
            domain: Domain::Onnx,
            op_type,
            kind: OpKind::Loss,
            inputs,
            attributes,
            location: self.location,
        };
        op.append_to(self.graph, output_name)
    }

    /// Appends one of PopART's loss ops, whose output is the loss.
    fn append_reduction(
        &mut self,
        op_type: &'static str,
        inputs: &[TensorId],
        mut attributes: Vec<(String, Attribute)>,
    ) -> Result<TensorId> {
        let reduction = match self.training.reduction {
            Reduction::Mean => "Mean",
            Reduction::Sum => "Sum",
        };
        attributes.insert(0, ("reduction".into(), Attribute::Text(reduction.into())));
        let op = GeneratedOp {
            domain: Domain::Graphcore,
            op_type,
            kind: OpKind::Loss,
            inputs,
            attributes,
            location: self.location,
        };
        if !self.is_f16 {
            return op.append_to(self.graph, LOSS);
        }
        let wide_loss = op.append_to(self.graph, "loss/wide")?;
        let dtype_code = Attribute::Int(encode_element_type(Dtype::F16));
        self.append_onnx_op("Cast", &[wide_loss], vec![("to".into(), dtype_code)], LOSS)
    }
}
