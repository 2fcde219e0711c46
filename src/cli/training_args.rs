//! The training flags, which `compile` and the commands with `--model` share.
//!
//! The struct has no doc comment, which clap would use as the help of each such command.

use crate::compiler::options::{Loss, Optimizer, Reduction, Training};

#[derive(clap::Args)]
#[command(next_help_heading = "Training")]
pub struct TrainingArgs {
    /// Add a loss, the backward pass and an optimizer
    #[arg(long)]
    train: bool,
    /// The loss to add [default: the model's own ai.graphcore loss]
    #[arg(long, value_enum, ignore_case = true, requires = "train")]
    loss: Option<LossName>,
    /// The input of the loss [default: the model's first output]
    #[arg(long, value_name = "TENSOR", requires = "train")]
    #[arg(alias = "loss_input")]
    loss_input: Option<String>,
    /// The factor of an L1 loss
    #[arg(long, value_name = "F", default_value_t = 1.0, requires = "train")]
    #[arg(allow_negative_numbers = true)]
    lambda: f32,
    /// How the loss's terms are combined
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        default_value_t,
        requires = "train"
    )]
    reduction: ReductionName,
    /// The learning rate
    #[arg(long, value_name = "F", default_value_t = 0.1, requires = "train")]
    #[arg(allow_negative_numbers = true)]
    lr: f32,
    /// Sum the gradients of N batches for each update; a step takes N times as many batches
    #[arg(long, alias = "accumulation-factor", requires = "train")]
    #[arg(value_name = "N", default_value_t = 1)]
    accumulate: usize,
    /// Do not update this initializer
    #[arg(long, value_name = "TENSOR", requires = "train")]
    freeze: Vec<String>,
    /// The update rule
    #[arg(long, value_enum, ignore_case = true, requires = "train")]
    #[arg(default_value_t)]
    optimizer: OptimizerName,
    /// For sgd: the factor of the previous velocity
    #[arg(long, value_name = "F", default_value_t = 0.0, requires = "train")]
    #[arg(allow_negative_numbers = true)]
    momentum: f64,
    /// For sgd: the gradient enters the velocity with the factor 1 − F
    #[arg(long, value_name = "F", default_value_t = 0.0, requires = "train")]
    #[arg(allow_negative_numbers = true)]
    dampening: f64,
    /// For sgd with momentum: Nesterov's variant
    #[arg(long, requires = "train")]
    nesterov: bool,
    /// An L2 term for sgd and adam; decoupled for adamw and lamb
    #[arg(long, value_name = "F", default_value_t = 0.0, requires = "train")]
    #[arg(allow_negative_numbers = true, alias = "weight_decay")]
    weight_decay: f64,
    /// Except for sgd: the decay rates of the two moments [default: 0.9,0.999]
    #[arg(long, value_name = "B1,B2", value_parser = parse_betas, requires = "train")]
    #[arg(allow_hyphen_values = true)]
    betas: Option<[f64; 2]>,
    /// Except for sgd: the term added to the denominator [default: 1e-6]
    #[arg(long, value_name = "F", requires = "train")]
    #[arg(allow_negative_numbers = true)]
    eps: Option<f64>,
    /// Multiply the gradients by F in the backward pass, so that F16 ones do not underflow
    #[arg(long, value_name = "F", default_value_t = 1.0, requires = "train")]
    #[arg(allow_negative_numbers = true, alias = "loss_scaling")]
    loss_scaling: f64,
    /// Limit the L2 norm of all unscaled gradients together
    #[arg(long, value_name = "F", requires = "train")]
    #[arg(allow_negative_numbers = true, alias = "clip_norm")]
    clip_norm: Option<f64>,
    /// How the gradients of accumulated batches and of replicas are combined
    #[arg(long, value_enum, ignore_case = true, requires = "train")]
    #[arg(value_name = "REDUCTION", default_value = "sum")]
    #[arg(alias = "gradient_reduction")]
    gradient_reduction: ReductionName,
    /// Send the learning rate in a host stream, which the debugger's `set` can change
    #[arg(long, requires = "train", alias = "variable_lr")]
    variable_lr: bool,
}

fn parse_betas(text: &str) -> Result<[f64; 2], &'static str> {
    if let Some((first, second)) = text.split_once(',')
        && let Ok(beta1) = first.trim().parse()
        && let Ok(beta2) = second.trim().parse()
    {
        return Ok([beta1, beta2]);
    }
    Err("expected two numbers, such as 0.9,0.999")
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum OptimizerName {
    /// Stochastic gradient descent, optionally with momentum
    #[default]
    Sgd,
    /// Adam, with weight decay as an L2 term of the gradient
    Adam,
    /// Adam, with decoupled weight decay
    Adamw,
    /// AdamW, with each weight's step scaled by a trust ratio
    Lamb,
}

impl From<OptimizerName> for Optimizer {
    fn from(name: OptimizerName) -> Self {
        match name {
            OptimizerName::Sgd => Self::Sgd,
            OptimizerName::Adam => Self::Adam,
            OptimizerName::Adamw => Self::AdamW,
            OptimizerName::Lamb => Self::Lamb,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LossName {
    /// lambda × |x|
    L1,
    /// Negative log likelihood of probabilities, given the input `labels`
    Nll,
    /// The values themselves
    Identity,
    /// Squared error against the input `targets`
    Mse,
    /// Cross entropy of logits, given the input `labels`
    CrossEntropy,
}

impl From<LossName> for Loss {
    fn from(name: LossName) -> Self {
        match name {
            LossName::L1 => Self::L1,
            LossName::Nll => Self::Nll,
            LossName::Identity => Self::Identity,
            LossName::Mse => Self::Mse,
            LossName::CrossEntropy => Self::CrossEntropy,
        }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ReductionName {
    /// Their mean
    #[default]
    Mean,
    /// Their sum
    Sum,
}

impl From<ReductionName> for Reduction {
    fn from(name: ReductionName) -> Self {
        match name {
            ReductionName::Mean => Self::Mean,
            ReductionName::Sum => Self::Sum,
        }
    }
}

impl TrainingArgs {
    pub fn into_training(self) -> Option<Training> {
        self.train.then_some(Training {
            loss: self.loss.map(Loss::from),
            input: self.loss_input,
            lambda: self.lambda,
            reduction: self.reduction.into(),
            lr: self.lr,
            accumulate: self.accumulate,
            freeze: self.freeze,
            optimizer: self.optimizer.into(),
            momentum: self.momentum,
            dampening: self.dampening,
            nesterov: self.nesterov,
            weight_decay: self.weight_decay,
            betas: self.betas,
            eps: self.eps,
            loss_scaling: self.loss_scaling,
            clip_norm: self.clip_norm,
            gradient_reduction: self.gradient_reduction.into(),
            variable_lr: self.variable_lr,
        })
    }
}
