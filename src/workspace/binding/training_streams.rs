//! Binds the streams whose tensors only training adds: the optimizer's, and the loss's.

use std::collections::HashSet;

use super::binder::Binder;
use crate::base::error::Result;
use crate::base::ids::{IdVec, StreamId, TensorId};
use crate::base::text::{self, quote};
use crate::bundle::{Direction, StreamKind};
use crate::compiler::options::{Loss, Training};
use crate::compiler::passes::loss_inputs::get_loss_input_name;
use crate::compiler::passes::optimizer_state::{
    get_learning_rate_name, is_learning_rate_name, is_optimizer_tensor_name, is_state_name,
};
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::tensor_def::TensorOrigin;
use crate::tensor::Dtype;

const DATA_KINDS: [StreamKind; 2] = [StreamKind::Input, StreamKind::Infeed];

/// Returns the names of the optimizer's state that is not among `stream_tensors`.
pub fn list_unbound_state<'a>(
    plan: &'a Plan,
    stream_tensors: &IdVec<StreamId, Option<TensorId>>,
) -> Vec<&'a str> {
    let bound_ids: HashSet<&TensorId> = stream_tensors.iter().flatten().collect();
    plan.iter_updated_weights()
        .filter(|tensor_id| !bound_ids.contains(tensor_id))
        .map(|tensor_id| plan.graph[tensor_id].name.as_str())
        .filter(|name| is_state_name(name))
        .collect()
}

impl Binder<'_> {
    /// Adds an initializer for each stream that carries an optimizer tensor which the model lacks,
    /// by its name or through `binds`, and binds it. The optimizer then uses these initializers.
    pub fn declare_optimizer_tensors(
        &mut self,
        graph: &mut Graph,
        training: &Training,
        binds: &[(String, String)],
    ) -> Vec<StreamId> {
        let learning_rate_name = get_learning_rate_name(training);
        let mut declared_ids = Vec::new();
        for stream_id in self.list_unbound_streams(&[StreamKind::Parameter, StreamKind::Input]) {
            let stream = &self.bundle.streams[stream_id];
            let bind = binds.iter().find(|(_, handle)| stream.has_handle(handle));
            let mut name = bind.map_or(stream.name.as_str(), |(name, _)| name);
            // PopART ends the name with FLOAT16 if the weights are F16.
            if bind.is_none() && name.strip_suffix("16") == Some(learning_rate_name) {
                name = learning_rate_name;
            }
            if is_optimizer_tensor_name(name) && graph.find_tensor(name).is_none() {
                let origin = TensorOrigin::Initializer(None);
                let tensor_id = graph.add_tensor(name, origin, Some(stream.ty.clone()));
                self.stream_tensors[stream_id] = Some(tensor_id);
                declared_ids.push(stream_id);
            }
        }
        declared_ids
    }

    /// Adds the input that the loss reads, if the model lacks it and a stream may be meant for it.
    /// It has no type until it is bound.
    pub fn declare_loss_input(
        &self,
        graph: &mut Graph,
        training: &Training,
        binds: &[(String, String)],
    ) {
        let Some(name) = training.loss.and_then(get_loss_input_name) else {
            return;
        };
        let stream_ids = self.list_unbound_streams(&DATA_KINDS);
        let has_stream = stream_ids.len() > graph.inputs.len()
            || binds.iter().any(|(tensor_name, _)| tensor_name == name);
        if has_stream && graph.find_tensor(name).is_none() {
            let input = graph.add_tensor(name, TensorOrigin::Input, None);
            graph.inputs.push(input);
        }
    }

    /// Whether `training` has a loss that is computed in F32, and only F16 streams can carry it.
    pub fn needs_f16_loss(&self, graph: &Graph, training: &Training) -> bool {
        let mut dtypes = Vec::new();
        for stream_id in self.list_unbound_streams(&[StreamKind::Output, StreamKind::Outfeed]) {
            let stream = &self.bundle.streams[stream_id];
            if stream.ty.shape.len() == 1 && graph.find_tensor(&stream.name).is_none() {
                dtypes.push(stream.ty.dtype);
            }
        }
        matches!(training.loss, Some(Loss::Mse | Loss::CrossEntropy))
            && dtypes.contains(&Dtype::F16)
            && !dtypes.contains(&Dtype::F32)
    }

    /// Applies those of `binds` that name a result, which may be the loss or a gradient.
    pub fn bind_training_results(
        &mut self,
        plan: &Plan,
        binds: &[&(String, String)],
    ) -> Result<()> {
        for (name, handle) in binds {
            let result = plan.results.iter().find(|result| result.name == *name);
            let name = result.map_or(name, |result| &plan.graph[result.tensor].name);
            self.bind_explicitly(&plan.graph, name, handle)?;
        }
        Ok(())
    }

    /// Binds the remaining output streams in order: to the outputs and the loss, or else to the
    /// outputs alone, or else to the loss alone.
    pub fn bind_results_in_order(&mut self, plan: &Plan, stream_ids: &[StreamId]) {
        let graph = &plan.graph;
        let mut results = plan.results.iter().map(|result| result.tensor);
        let candidates = [
            self.list_unbound_tensors(results.clone(), Direction::Out),
            self.list_unbound_tensors(graph.outputs.iter().copied(), Direction::Out),
            self.list_unbound_tensors(results.next_back(), Direction::Out),
        ];
        for tensor_ids in candidates {
            if self
                .bind_in_order(graph, &tensor_ids, stream_ids, Direction::Out)
                .is_ok()
            {
                return;
            }
        }
    }

    /// Reports those of `declared_ids` that the optimizer does not read.
    pub fn check_optimizer_streams(
        &mut self,
        plan: &Plan,
        training: &Training,
        declared_ids: &[StreamId],
    ) {
        let liveness = plan.graph.analyze_liveness();
        let mut unread_labels = Vec::new();
        for &stream_id in declared_ids {
            let stream = &self.bundle.streams[stream_id];
            let Some(tensor_id) = self.stream_tensors[stream_id] else {
                continue;
            };
            if !liveness.get_consumers(tensor_id).is_empty() {
                continue;
            }
            let name = &plan.graph[tensor_id].name;
            let remedy = if name == get_learning_rate_name(training) {
                "Add --variable-lr"
            } else if is_state_name(name) || is_learning_rate_name(name) {
                "Give the --optimizer, --momentum and --freeze that the bundle was built with"
            } else {
                unread_labels.push(stream.format_label());
                continue;
            };
            let message = format!(
                "the bundle has {}, which these training flags do not use. {remedy}",
                quote(name)
            );
            self.report_mismatch(name, Some(stream_id), message);
        }
        if !unread_labels.is_empty() {
            self.notes.push(format!(
                "the training flags take the place of {}",
                text::join_abbreviated(unread_labels, 3)
            ));
        }
    }

    /// Adds a note if training has state that no stream saves.
    pub fn note_unsaved_state(&mut self, plan: &Plan) {
        let names = list_unbound_state(plan, &self.stream_tensors);
        if !names.is_empty() {
            self.notes.push(format!(
                "the bundle has no stream for {}, so that state is neither loaded nor saved",
                text::join_abbreviated(names.into_iter().map(quote), 3)
            ));
        }
    }
}
