//! Reads the current weights, for a checkpoint or for monitoring the training.

use super::inspect::InspectionTarget;
use super::instance::Engine;
use super::state::State;
use crate::base::error::Result;
use crate::base::ids::{ReplicaId, StreamId, TensorId};
use crate::base::progress::Progress;
use crate::bundle::run_directory;
use crate::compiler::passes::context::WeightGradient;
use crate::formats::NamedTensor;
use crate::tensor::Tensor;
use crate::tensor::analysis::compare;

/// The L2 norms of a trained weight. Each is `None` until its tensor exists.
#[derive(Default)]
pub struct WeightNorms {
    pub name: String,
    pub weight: Option<f64>,
    /// The norm of the latest gradient, including the batches accumulated so far.
    pub gradient: Option<f64>,
    /// The norm of the difference from the weight that the run started with.
    pub change: Option<f64>,
}

fn compute_l2_norm(tensor: &Tensor, progress: &Progress) -> Result<f64> {
    let stats = tensor.compute_stats(progress)?;
    if stats.nan_count > 0 {
        return Ok(f64::NAN);
    }
    if stats.infinite_count > 0 {
        return Ok(f64::INFINITY);
    }
    let mean = stats.mean.unwrap_or_default().to_f64();
    let root_mean_square = mean.hypot(stats.std.unwrap_or(0.0));
    Ok(root_mean_square * (stats.count as f64).sqrt())
}

impl Engine {
    pub fn compute_weight_norms(
        &self,
        state: &State,
        progress: &Progress,
    ) -> Result<Vec<WeightNorms>> {
        let Some(bound_model) = self.bound_model() else {
            return Ok(Vec::new());
        };
        let mut all_norms = Vec::new();
        for &WeightGradient {
            weight: weight_id,
            gradient: gradient_id,
        } in &bound_model.plan.gradients
        {
            let definition = &bound_model.plan.graph[weight_id];
            let mut norms = WeightNorms {
                name: definition.name.clone(),
                ..WeightNorms::default()
            };
            if let Some(array) = &state.shared_values[weight_id] {
                let weight = array.to_tensor();
                norms.weight = Some(compute_l2_norm(&weight, progress)?);
                if let Some(initial_weight) = definition.get_stored_data() {
                    let change = compare::subtract_tensors(&weight, initial_weight);
                    norms.change = Some(compute_l2_norm(&change, progress)?);
                }
            }
            if let Some(array) = self.get_latest_value(state, gradient_id, ReplicaId::default()) {
                norms.gradient = Some(compute_l2_norm(&array.to_tensor(), progress)?);
            }
            all_norms.push(norms);
        }
        Ok(all_norms)
    }

    /// Returns the weights as DEVICE_TO_HOST would transfer them now, if they are computed.
    pub fn collect_weights(&self, state: &State) -> Result<Option<Vec<NamedTensor>>> {
        if !self.computes_weights() {
            return Ok(None);
        }
        let mut weights = Vec::new();
        for (stream_id, name) in run_directory::assign_weight_names(self.bundle()) {
            // The program may update a parameter that the model lacks, such as a step counter.
            let Some(tensor_id) = self.get_bound_tensor(stream_id) else {
                continue;
            };
            let Some(tensor) = self.read_weight(state, tensor_id)? else {
                return Ok(None);
            };
            let dtype = self.bundle().streams[stream_id].ty.dtype;
            let converted = tensor.convert_to(dtype, true);
            weights.push(self.create_named_tensor(stream_id, &name, converted));
        }
        Ok(Some(weights))
    }

    fn read_weight(&self, state: &State, tensor_id: TensorId) -> Result<Option<Tensor>> {
        if let Some(array) = &state.shared_values[tensor_id] {
            return Ok(Some(array.to_tensor()));
        }
        // Before HOST_TO_DEVICE, the weight is still on the host.
        let target = InspectionTarget::Tensor(tensor_id);
        Ok(self
            .inspect_value(state, target, ReplicaId::default())?
            .tensor)
    }

    /// Attaches the handle and the role of a stream to its data.
    pub(super) fn create_named_tensor(
        &self,
        stream_id: StreamId,
        name: &str,
        tensor: Tensor,
    ) -> NamedTensor {
        let stream = &self.bundle().streams[stream_id];
        NamedTensor {
            handle: stream.handle.0.clone(),
            role: stream.role,
            is_feed: stream.feed_index.is_some(),
            ..NamedTensor::new(name, tensor)
        }
    }
}
