//! The choices that turn a model into a plan. A compiled bundle stores them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ipu::target::Target;
use crate::base::error::{Result, ensure};
use crate::ir::copy::Ipu;

/// The limit on the batches in one MAIN_SEQUENCE, accumulated ones included.
pub const MAX_BATCHES: usize = 1 << 30;
/// The limit on the IPUs of an automatic placement.
pub const MAX_IPU_COUNT: usize = 256;
pub const MAX_PHASE_COUNT: usize = 1024;
/// One IPU computes while the other loads the weights of the next phase.
const MAX_PHASE_PERIOD: usize = 2;

/// The field names are keys of the compiled payload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanOptions {
    /// The size of each dynamic dimension, by its name or as `INPUT:AXIS`.
    pub dims: BTreeMap<String, usize>,
    /// Intermediate tensors that are returned like outputs.
    pub anchors: Vec<String>,
    pub pipeline: bool,
    pub training: Option<Training>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phases: Option<Phases>,
    /// A compiled bundle stores the result instead, in the attributes of its model.
    #[serde(skip)]
    pub auto_placement: Option<AutoPlacement>,
    /// Whether a loss that is computed in F32 is cast to F16, for a stream of that type.
    #[serde(skip)]
    pub has_f16_loss: bool,
}

impl PlanOptions {
    /// Overrides what `placement` specifies.
    pub fn apply_placement(&mut self, placement: PlacementOptions) -> Result<()> {
        if let Some(count @ 2..) = placement.phase_count {
            let period = placement.ipu_count.unwrap_or(MAX_PHASE_PERIOD);
            let phases = Phases { count, period };
            phases.validate()?;
            self.phases = Some(phases);
        } else if placement.phase_count.is_some() || placement.ipu_count.is_some() {
            self.phases = None;
            self.auto_placement = placement.ipu_count.map(|ipu_count| AutoPlacement {
                ipu_count: Some(ipu_count),
                target: placement.target,
            });
        }
        Ok(())
    }
}

/// The values of `--ipus` and `--phases`, and the target whose memory a split must fit in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlacementOptions {
    pub ipu_count: Option<usize>,
    pub phase_count: Option<usize>,
    pub target: Target,
}

/// A request to split a model over IPUs.
#[derive(Clone, Copy, Debug)]
pub struct AutoPlacement {
    /// `None` requests the fewest that fit.
    pub ipu_count: Option<usize>,
    pub target: Target,
}

/// The execution phases of the forward pass. The field names are keys of the compiled payload.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Phases {
    pub count: usize,
    /// The number of phases after which an IPU runs again. PopART calls it the number of stages.
    pub period: usize,
}

impl Phases {
    pub fn validate(self) -> Result<()> {
        ensure!(
            (2..=MAX_PHASE_COUNT).contains(&self.count),
            "the number of phases must be from 2 to {MAX_PHASE_COUNT}, not {}",
            self.count
        );
        ensure!(
            (1..=MAX_PHASE_PERIOD).contains(&self.period),
            "with phases, --ipus must be 1 or {MAX_PHASE_PERIOD}, not {}. \
             To use more IPUs, give the ops __ipu_number",
            self.period
        );
        Ok(())
    }

    pub fn get_default_ipu(self, phase: usize) -> Ipu {
        Ipu(phase % self.period)
    }

    pub fn can_run_on(self, phase: usize, ipu: Ipu) -> bool {
        phase % self.period == ipu.0 % self.period
    }

    /// Whether a copy joins IPUs that run different phases.
    pub fn is_between_phases(self, source: Ipu, destination: Ipu) -> bool {
        source.0 % self.period != destination.0 % self.period
    }
}

/// A loss that is added to the model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    /// lambda × |x|
    #[serde(alias = "L1")]
    L1,
    /// Negative log likelihood of probabilities, given the input `labels`
    #[serde(alias = "Nll", alias = "NLL")]
    Nll,
    /// The values themselves
    #[serde(alias = "Identity")]
    Identity,
    /// Squared error against the input `targets`
    #[serde(alias = "Mse", alias = "MSE")]
    Mse,
    /// Cross entropy of logits, given the input `labels`
    #[serde(rename = "cross-entropy", alias = "CrossEntropy")]
    CrossEntropy,
}

/// How the terms of a loss, or the gradients of several batches, are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reduction {
    /// Their mean
    #[default]
    #[serde(alias = "Mean")]
    Mean,
    /// Their sum
    #[serde(alias = "Sum")]
    Sum,
}

/// The rule that turns gradients into new weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    /// Stochastic gradient descent, optionally with momentum
    #[default]
    #[serde(alias = "Sgd", alias = "SGD")]
    Sgd,
    /// Adam, with weight decay as an L2 term of the gradient
    #[serde(alias = "Adam")]
    Adam,
    /// Adam, with decoupled weight decay
    #[serde(alias = "AdamW")]
    AdamW,
    /// AdamW, with each weight's step scaled by a trust ratio
    #[serde(alias = "Lamb", alias = "LAMB")]
    Lamb,
}

impl Optimizer {
    pub(crate) fn get_name(self) -> &'static str {
        match self {
            Self::Sgd => "sgd",
            Self::Adam => "adam",
            Self::AdamW => "adamw",
            Self::Lamb => "lamb",
        }
    }
}

/// How a model is trained. The defaults are PopART's. An option that `optimizer` would ignore is
/// an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    /// Without one, `input` or the model's own `ai.graphcore` loss node is the loss.
    pub loss: Option<Loss>,
    /// The tensor that the loss reads; by default the model's first output.
    pub input: Option<String>,
    /// The factor of an L1 loss.
    pub lambda: f32,
    /// How the terms of an added loss are combined.
    pub reduction: Reduction,
    /// The learning rate.
    pub lr: f32,
    /// The number of batches whose gradients are summed for each update.
    pub accumulate: usize,
    /// Float initializers that are not trained.
    pub freeze: Vec<String>,
    /// The update rule.
    pub optimizer: Optimizer,
    /// For SGD: the factor of the previous velocity.
    pub momentum: f64,
    /// For SGD: the gradient enters the velocity with the factor `1 − dampening`.
    pub dampening: f64,
    /// For SGD with momentum and without dampening: Nesterov's variant.
    pub nesterov: bool,
    /// The factor with which a weight is added to its gradient, or for AdamW and Lamb to its step.
    pub weight_decay: f64,
    /// Except for SGD: the decay rates of the two moments, by default 0.9 and 0.999.
    pub betas: Option<[f64; 2]>,
    /// Except for SGD: the term that is added to the denominator, by default 1e-6.
    pub eps: Option<f64>,
    /// The factor of all gradients in the backward pass, which the update removes.
    pub loss_scaling: f64,
    /// The limit on the L2 norm of all unscaled gradients together.
    pub clip_norm: Option<f64>,
    /// How the gradients of accumulated batches and of replicas are combined.
    pub gradient_reduction: Reduction,
    /// Whether the learning rate is a tensor that the host sends, instead of a constant.
    pub variable_lr: bool,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            loss: None,
            input: None,
            lambda: 1.0,
            reduction: Reduction::Mean,
            lr: 0.1,
            accumulate: 1,
            freeze: Vec::new(),
            optimizer: Optimizer::Sgd,
            momentum: 0.0,
            dampening: 0.0,
            nesterov: false,
            weight_decay: 0.0,
            betas: None,
            eps: None,
            loss_scaling: 1.0,
            clip_norm: None,
            gradient_reduction: Reduction::Sum,
            variable_lr: false,
        }
    }
}

impl Training {
    /// Whether each update is `w −= lr × gradient`, the only rule of payload version 1.
    pub(crate) fn is_plain_sgd(&self) -> bool {
        self.optimizer == Optimizer::Sgd
            && self.momentum == 0.0
            && self.dampening == 0.0
            && self.weight_decay == 0.0
            && self.loss_scaling == 1.0
            && self.clip_norm.is_none()
            && self.gradient_reduction == Reduction::Sum
    }
}
