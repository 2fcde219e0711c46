//! Appends the ops of an optimizer, from a weight's summed gradient to its new value.

use super::context::GeneratedOp;
use super::optimizer_state::{
    FIRST_MOMENT_PREFIX, SECOND_MOMENT_PREFIX, STEP_PREFIX, create_zeros, ensure_initializer,
};
use crate::base::error::{Result, invalid};
use crate::base::ids::TensorId;
use crate::base::text::quote;
use crate::compiler::options::{Optimizer, Training};
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::model::{Attribute, encode_element_type};
use crate::ir::op::{Location, OpKind};
use crate::ops::Domain;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Dtype, Shape, TensorType};

const DEFAULT_BETAS: [f64; 2] = [0.9, 0.999];
const DEFAULT_EPSILON: f64 = 1e-6;
/// Lamb's limit on the weight norm in its trust ratio.
const MAX_WEIGHT_NORM: f64 = 10.0;

type Attributes = Vec<(String, Attribute)>;

fn create_attributes(values: &[(&str, f64)]) -> Attributes {
    values
        .iter()
        .map(|&(name, value)| (name.into(), Attribute::Float(value as f32)))
        .collect()
}

/// The step size of an update: `factor`, times the value of `tensor` if there is one.
#[derive(Clone, Copy)]
pub struct LearningRate {
    pub factor: f64,
    pub tensor: Option<TensorId>,
}

/// Appends ops for one weight, at one location.
pub struct UpdateWriter<'a> {
    pub graph: &'a mut Graph,
    /// The liveness before any update was added.
    pub liveness: &'a Liveness,
    pub training: &'a Training,
    pub weight: TensorId,
    pub location: Location,
}

/// The gradient.
impl UpdateWriter<'_> {
    /// Converts `gradient` to the dtype of the state, if its own is narrower.
    pub fn widen_gradient(&mut self, gradient: TensorId) -> Result<TensorId> {
        let state_type = self.get_state_type()?;
        if self.graph[gradient].ty.as_ref() == Some(&state_type) {
            return Ok(gradient);
        }
        let dtype_code = Attribute::Int(encode_element_type(state_type.dtype));
        let op = GeneratedOp {
            domain: Domain::Onnx,
            op_type: "Cast",
            kind: OpKind::Gradient,
            inputs: &[gradient],
            attributes: vec![("to".into(), dtype_code)],
            location: self.location,
        };
        let name = self.format_name("WideGradient___");
        op.append_to(self.graph, &name)
    }

    /// Appends an op that the engine evaluates as a sum of `gradient` over batches or replicas.
    pub fn append_sum(
        &mut self,
        op_type: &'static str,
        kind: OpKind,
        gradient: TensorId,
    ) -> Result<TensorId> {
        let name = self.format_name(&format!("{op_type}___"));
        self.append_op(op_type, kind, &[gradient], Vec::new(), &name)
    }

    /// Returns the gradient that is clipped: `scale × gradient`, with Adam's L2 term.
    pub fn unscale_gradient(&mut self, mut gradient: TensorId, scale: f64) -> Result<TensorId> {
        if scale != 1.0 {
            let attributes = create_attributes(&[("scale", scale)]);
            let prefix = "UnscaledGradient___";
            gradient = self.append_step("ScaleGradient", &[gradient], attributes, prefix)?;
        }
        if self.training.optimizer == Optimizer::Adam {
            gradient = self.add_l2_term(gradient)?;
        }
        Ok(gradient)
    }

    pub fn clip_gradient(
        &mut self,
        gradient: TensorId,
        global_norm: TensorId,
        max_norm: f64,
    ) -> Result<TensorId> {
        let attributes = create_attributes(&[("scale", max_norm)]);
        let inputs = [gradient, global_norm];
        self.append_step("ScaleGradient", &inputs, attributes, "ClippedGradient___")
    }

    fn add_l2_term(&mut self, gradient: TensorId) -> Result<TensorId> {
        let weight_decay = self.training.weight_decay;
        if weight_decay == 0.0 {
            return Ok(gradient);
        }
        let attributes = create_attributes(&[("alpha", 1.0), ("beta", weight_decay)]);
        let inputs = [gradient, self.weight];
        self.append_step("WeightedSum", &inputs, attributes, "DecayedGradient___")
    }
}

/// The rules.
impl UpdateWriter<'_> {
    pub fn append_rule(&mut self, gradient: TensorId, learning_rate: LearningRate) -> Result<()> {
        match self.training.optimizer {
            Optimizer::Sgd => self.append_sgd(gradient, learning_rate),
            _ => self.append_adam(gradient, learning_rate),
        }
    }

    /// Without momentum, the dampening is part of `learning_rate`.
    fn append_sgd(&mut self, gradient: TensorId, learning_rate: LearningRate) -> Result<()> {
        let momentum = self.training.momentum;
        let gradient = self.add_l2_term(gradient)?;
        let mut direction = gradient;
        if momentum != 0.0 {
            let gradient_factor = 1.0 - self.training.dampening;
            let attributes = create_attributes(&[("alpha", momentum), ("beta", gradient_factor)]);
            direction = self.append_moment(FIRST_MOMENT_PREFIX, gradient, attributes)?;
        }
        if self.training.nesterov {
            let attributes = create_attributes(&[("alpha", 1.0), ("beta", momentum)]);
            let inputs = [gradient, direction];
            direction = self.append_step("WeightedSum", &inputs, attributes, "Direction___")?;
        }
        self.append_weight_update("SgdUpdate", &[direction], Vec::new(), learning_rate)
    }

    fn append_adam(&mut self, gradient: TensorId, learning_rate: LearningRate) -> Result<()> {
        let training = self.training;
        let [beta1, beta2] = training.betas.unwrap_or(DEFAULT_BETAS);
        let attributes = create_attributes(&[("alpha", beta1), ("beta", 1.0 - beta1)]);
        let moment1 = self.append_moment(FIRST_MOMENT_PREFIX, gradient, attributes)?;
        let mut attributes = create_attributes(&[("alpha", beta2), ("beta", 1.0 - beta2)]);
        attributes.push(("squares_second".into(), Attribute::Int(1)));
        let moment2 = self.append_moment(SECOND_MOMENT_PREFIX, gradient, attributes)?;
        let step_type = TensorType::new(Dtype::F32, Shape::default());
        let step = self.ensure_state(STEP_PREFIX, step_type)?;
        let step = self.append_update("Increment", &[step, gradient], Vec::new())?;

        let decoupled_decay = match training.optimizer {
            Optimizer::Adam => 0.0,
            _ => training.weight_decay,
        };
        let attributes = create_attributes(&[
            ("moment1_rate", 1.0 - beta1),
            ("moment2_rate", 1.0 - beta2),
            ("epsilon", training.eps.unwrap_or(DEFAULT_EPSILON)),
            ("weight_decay", decoupled_decay),
        ]);
        if training.optimizer != Optimizer::Lamb {
            let operands = [moment1, moment2, step];
            return self.append_weight_update("AdamUpdate", &operands, attributes, learning_rate);
        }
        let inputs = [self.weight, moment1, moment2, step];
        let direction = self.append_step("AdamDirection", &inputs, attributes, "Direction___")?;
        self.append_lamb_update(direction, learning_rate)
    }

    fn append_lamb_update(
        &mut self,
        direction: TensorId,
        learning_rate: LearningRate,
    ) -> Result<()> {
        let operands = [
            direction,
            self.append_step("L2Norm", &[self.weight], Vec::new(), "WeightNorm___")?,
            self.append_step("L2Norm", &[direction], Vec::new(), "DirectionNorm___")?,
        ];
        let attributes = create_attributes(&[("max_weight_norm", MAX_WEIGHT_NORM)]);
        self.append_weight_update("LambUpdate", &operands, attributes, learning_rate)
    }

    /// Updates the state `prefix` of the weight from `gradient`, and returns its new value.
    fn append_moment(
        &mut self,
        prefix: &str,
        gradient: TensorId,
        attributes: Attributes,
    ) -> Result<TensorId> {
        let moment = self.ensure_state(prefix, self.get_state_type()?)?;
        self.append_update("WeightedSum", &[moment, gradient], attributes)
    }

    /// The op's inputs are the weight, `operands`, and the tensor of `learning_rate`.
    fn append_weight_update(
        &mut self,
        op_type: &'static str,
        operands: &[TensorId],
        mut attributes: Attributes,
        learning_rate: LearningRate,
    ) -> Result<()> {
        let inputs = [&[self.weight], operands, learning_rate.tensor.as_slice()].concat();
        attributes.extend(create_attributes(&[("lr", learning_rate.factor)]));
        self.append_update(op_type, &inputs, attributes)?;
        Ok(())
    }

    /// The weight is a running statistic. The update runs after every batch, also with
    /// accumulation, on the statistics of replica 0.
    pub fn append_moving_average(&mut self, batch_value: TensorId, momentum: f32) -> Result<()> {
        let attributes = create_attributes(&[("momentum", momentum.into())]);
        let inputs = [self.weight, batch_value];
        self.append_update("MovingAverageUpdate", &inputs, attributes)?;
        Ok(())
    }
}

/// Names, types and single ops.
impl UpdateWriter<'_> {
    fn format_name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.graph[self.weight].name)
    }

    /// The state is at least F32, since the square of a typical gradient underflows in F16.
    fn get_state_type(&self) -> Result<TensorType> {
        let weight = &self.graph[self.weight];
        let Some(ty) = &weight.ty else {
            return Err(invalid!("the type of {} is not known", quote(&weight.name)));
        };
        let dtype = get_accumulation_dtype(ty.dtype);
        Ok(TensorType::new(dtype, ty.shape.clone()))
    }

    fn ensure_state(&mut self, prefix: &str, ty: TensorType) -> Result<TensorId> {
        let name = self.format_name(prefix);
        ensure_initializer(self.graph, self.liveness, &name, create_zeros(ty))
    }

    /// Appends an op whose output replaces the first of `inputs`.
    fn append_update(
        &mut self,
        op_type: &'static str,
        inputs: &[TensorId],
        attributes: Attributes,
    ) -> Result<TensorId> {
        let name = format!("Update___{}", self.graph[inputs[0]].name);
        let kind = OpKind::Update(inputs[0]);
        self.append_op(op_type, kind, inputs, attributes, &name)
    }

    /// Appends an op that computes an intermediate value of the update.
    fn append_step(
        &mut self,
        op_type: &'static str,
        inputs: &[TensorId],
        attributes: Attributes,
        name_prefix: &str,
    ) -> Result<TensorId> {
        let name = self.format_name(name_prefix);
        self.append_op(op_type, OpKind::Optimizer, inputs, attributes, &name)
    }

    fn append_op(
        &mut self,
        op_type: &'static str,
        kind: OpKind,
        inputs: &[TensorId],
        attributes: Attributes,
        output_name: &str,
    ) -> Result<TensorId> {
        let op = GeneratedOp {
            domain: Domain::Internal,
            op_type,
            kind,
            inputs,
            attributes,
            location: self.location,
        };
        op.append_to(self.graph, output_name)
    }
}
