//! Places and orders the ops that update weights and running statistics.

use std::collections::BTreeMap;

use super::context::{GeneratedOp, PassContext, WeightGradient};
use super::optimizer_state::{ensure_initializer, get_learning_rate_name};
use super::update_rules::{LearningRate, UpdateWriter};
use crate::base::error::Result;
use crate::base::ids::TensorId;
use crate::compiler::options::{Optimizer, Reduction, Training};
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::{Location, OpKind};
use crate::ops::Domain;
use crate::tensor::Array;

/// The name of the norm of all gradients.
const GLOBAL_NORM_NAME: &str = "GlobalNorm___0";

/// A weight, and its gradient after summation and unscaling.
struct PendingUpdate {
    weight: TensorId,
    gradient: TensorId,
    location: Location,
}

/// Each of `context.gradients` becomes the sum over batches and replicas that its update reads.
pub fn add_updates(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let Some(training) = &context.options.training else {
        return Ok(());
    };
    let liveness = graph.analyze_liveness();
    let learning_rate = create_learning_rate(graph, &liveness, training, context.loss_scale)?;
    context.optimizer_tensors.extend(learning_rate.tensor);
    let mut gradients = std::mem::take(&mut context.gradients);
    let mut pass = UpdatePass {
        graph,
        liveness: &liveness,
        context,
        training,
        learning_rate,
    };
    pass.append_moving_averages()?;
    if let Some(max_norm) = training.clip_norm {
        let mut updates = Vec::new();
        for pair in &mut gradients {
            updates.push(pass.prepare_gradient(pair)?);
        }
        pass.append_clipped_updates(&updates, max_norm)?;
    } else {
        for pair in &mut gradients {
            let update = pass.prepare_gradient(pair)?;
            pass.create_writer(update.weight, update.location)
                .append_rule(update.gradient, learning_rate)?;
        }
    }
    context.gradients = gradients;
    Ok(())
}

/// The tensor of a variable learning rate holds what PopART's of that name does. For SGD without
/// momentum, that is `lr × (1 − dampening) / loss_scale`.
fn create_learning_rate(
    graph: &mut Graph,
    liveness: &Liveness,
    training: &Training,
    loss_scale: f64,
) -> Result<LearningRate> {
    let mut step_size = f64::from(training.lr);
    let mut tensor_factor = 1.0;
    if training.optimizer == Optimizer::Sgd && training.momentum == 0.0 {
        step_size *= 1.0 - training.dampening;
        tensor_factor = loss_scale;
    }
    if !training.variable_lr {
        return Ok(LearningRate {
            factor: step_size,
            tensor: None,
        });
    }
    let value = Array::from_f32(&[], vec![(step_size / tensor_factor) as f32])?;
    let name = get_learning_rate_name(training);
    let tensor = ensure_initializer(graph, liveness, name, value.to_tensor())?;
    Ok(LearningRate {
        factor: tensor_factor,
        tensor: Some(tensor),
    })
}

struct UpdatePass<'a> {
    graph: &'a mut Graph,
    /// The liveness before this pass.
    liveness: &'a Liveness,
    context: &'a PassContext<'a>,
    training: &'a Training,
    learning_rate: LearningRate,
}

impl UpdatePass<'_> {
    fn create_writer(&mut self, weight: TensorId, location: Location) -> UpdateWriter<'_> {
        UpdateWriter {
            graph: self.graph,
            liveness: self.liveness,
            training: self.training,
            weight,
            location,
        }
    }

    fn locate(&self, weight: TensorId, operand: TensorId) -> Location {
        locate_update(self.graph, self.liveness, self.context, weight, operand)
    }

    fn append_moving_averages(&mut self) -> Result<()> {
        for statistic in &self.context.running_statistics {
            let location = self.locate(statistic.weight, statistic.batch_value);
            self.create_writer(statistic.weight, location)
                .append_moving_average(statistic.batch_value, statistic.momentum)?;
        }
        Ok(())
    }

    /// Replaces `pair.gradient` with its sum over batches and replicas, and unscales that sum.
    fn prepare_gradient(&mut self, pair: &mut WeightGradient) -> Result<PendingUpdate> {
        let training = self.training;
        let replica_count = self.context.replica_count;
        let mut divisor = self.context.loss_scale;
        if training.gradient_reduction == Reduction::Mean {
            divisor *= (training.accumulate * replica_count) as f64;
        }
        let location = self.locate(pair.weight, pair.gradient);
        let mut writer = self.create_writer(pair.weight, location);
        if !training.is_plain_sgd() {
            pair.gradient = writer.widen_gradient(pair.gradient)?;
        }
        if training.accumulate > 1 {
            pair.gradient = writer.append_sum("Accumulate", OpKind::Accumulate, pair.gradient)?;
        }
        if replica_count > 1 {
            pair.gradient = writer.append_sum("AllReduce", OpKind::AllReduce, pair.gradient)?;
        }
        Ok(PendingUpdate {
            weight: pair.weight,
            gradient: writer.unscale_gradient(pair.gradient, divisor.recip())?,
            location,
        })
    }

    /// Every update needs the global norm, so in a pipeline all of them run in the stage that
    /// completes it, each on the IPU of its weight.
    fn append_clipped_updates(&mut self, updates: &[PendingUpdate], max_norm: f64) -> Result<()> {
        let mut gradients_by_location: BTreeMap<Location, Vec<TensorId>> = BTreeMap::new();
        for update in updates {
            let gradients = gradients_by_location.entry(update.location).or_default();
            gradients.push(update.gradient);
        }
        let Some((last_location, mut terms)) = gradients_by_location.pop_last() else {
            return Ok(());
        };
        for (location, gradients) in gradients_by_location {
            let name = format!("PartialNorm___{}", location.ipu);
            terms.push(self.append_norm(&gradients, location, &name)?);
        }
        let global_norm = self.append_norm(&terms, last_location, GLOBAL_NORM_NAME)?;

        let learning_rate = self.learning_rate;
        for update in updates {
            let location = Location {
                stage: last_location.stage,
                ..update.location
            };
            let mut writer = self.create_writer(update.weight, location);
            let gradient = writer.clip_gradient(update.gradient, global_norm, max_norm)?;
            writer.append_rule(gradient, learning_rate)?;
        }
        Ok(())
    }

    fn append_norm(
        &mut self,
        inputs: &[TensorId],
        location: Location,
        name: &str,
    ) -> Result<TensorId> {
        let op = GeneratedOp {
            domain: Domain::Internal,
            op_type: "L2Norm",
            kind: OpKind::Optimizer,
            inputs,
            attributes: Vec::new(),
            location,
        };
        op.append_to(self.graph, name)
    }
}

/// An update runs on the weight's IPU, once `operand` exists and no op will read the weight again.
fn locate_update(
    graph: &Graph,
    liveness: &Liveness,
    context: &PassContext,
    weight: TensorId,
    operand: TensorId,
) -> Location {
    let consumers = liveness
        .get_consumers(weight)
        .iter()
        .map(|&op_id| &graph.ops[op_id]);
    if !context.options.pipeline {
        let ipu = consumers.map(|op| op.ipu).min().unwrap_or_default();
        return Location {
            ipu,
            ..Location::default()
        };
    }
    let producer = liveness
        .get_producer(operand)
        .map(|op_id| &graph.ops[op_id]);
    let stage = consumers
        .chain(producer)
        .map(|op| op.stage)
        .max()
        .unwrap_or_default();
    Location {
        stage,
        ipu: context.stage_ipus[stage],
    }
}
