//! The steps of binding, in order: inputs, planning, outputs.

use std::collections::{HashMap, HashSet, VecDeque};

use super::binder::{Binder, Binding, INPUT_KINDS};
use super::bound_model::BoundModel;
use super::type_rules::is_type_compatible;
use crate::base::error::{Result, ensure};
use crate::base::ids::{StreamId, TensorId};
use crate::base::text::{self, quote};
use crate::bundle::names::strip_output_suffix;
use crate::bundle::{Bundle, Direction, StreamKind};
use crate::compiler::dynamic_dims::build_graph;
use crate::compiler::options::PlanOptions;
use crate::compiler::partition::search::create_plan;
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::model::Model;
use crate::ir::tensor_def::TensorOrigin;
use crate::tensor::{Tensor, TensorType};

const OUTPUT_KINDS: [StreamKind; 2] = [StreamKind::Output, StreamKind::Outfeed];

/// `binds` holds pairs of a tensor name and a stream handle. Fails only if there can be no plan
/// or `binds` is invalid: what does not fit the bundle is listed in the result.
pub fn bind_model(
    bundle: &Bundle,
    model: &Model,
    options: &PlanOptions,
    binds: &[(String, String)],
) -> Result<BoundModel> {
    let mut graph = build_graph(model, &options.dims)?;
    let mut binder = Binder::new(bundle);
    let mut embedded_values = HashMap::new();
    let training = options.training.as_ref();
    // A result of training exists only in the plan.
    let (result_binds, early_binds): (Vec<_>, Vec<_>) = binds.iter().partition(|(_, handle)| {
        let stream = bundle.find_stream(handle).map(|id| &bundle.streams[id]);
        training.is_some() && stream.is_some_and(|stream| OUTPUT_KINDS.contains(&stream.kind))
    });
    let mut optimizer_streams = Vec::new();
    if bundle.has_metadata() {
        convert_parameter_constants(&mut graph, bundle, binds);
        if let Some(training) = training {
            optimizer_streams = binder.declare_optimizer_tensors(&mut graph, training, binds);
            binder.declare_loss_input(&mut graph, training, binds);
        }
        for (tensor_name, handle) in early_binds {
            binder.bind_explicitly(&graph, tensor_name, handle)?;
        }
        binder.bind_inputs_by_name(&graph);
        binder.bind_inputs_in_order(&graph);
        binder.check_unbound_weights(&graph, training.is_some());
        embedded_values = binder.apply_input_streams(&mut graph);
    }
    let plan_options = PlanOptions {
        has_f16_loss: training.is_some_and(|training| binder.needs_f16_loss(&graph, training)),
        ..options.clone()
    };
    let plan = create_plan(graph, &plan_options, bundle.replica_count())?;
    // Training may have added the labels as an input.
    binder.bind_inputs_by_name(&plan.graph);
    if bundle.has_metadata() && binder.mismatches.is_empty() {
        binder.check_loss_inputs(&plan.graph);
    }
    binder.check_types(&plan.graph, Direction::In);
    if let Some(training) = training
        && bundle.has_metadata()
    {
        binder.bind_training_results(&plan, &result_binds)?;
        binder.check_optimizer_streams(&plan, training, &optimizer_streams);
        binder.note_unsaved_state(&plan);
    }
    if binder.mismatches.is_empty() {
        binder.bind_outputs(&plan);
        binder.bind_weight_readbacks();
        binder.check_types(&plan.graph, Direction::Out);
    }
    ensure!(
        binds.is_empty() || bundle.has_metadata(),
        "--bind needs a bundle with streams"
    );
    let unbound_labels = binder.list_unbound_labels();
    if !unbound_labels.is_empty() && binder.mismatches.is_empty() {
        let consequence = if training.is_some() {
            "Those streams are not read, computed or saved"
        } else {
            "The real program may change its weights, so they are not computed or saved"
        };
        binder.notes.push(format!(
            "the model does not account for {}. {consequence}",
            text::join_abbreviated(&unbound_labels, 4)
        ));
    }
    Ok(BoundModel {
        plan,
        stream_tensors: binder.stream_tensors,
        embedded_values,
        covers_all_streams: unbound_labels.is_empty() || training.is_some(),
        keeps_computed_types: false,
        mismatches: binder.mismatches,
        notes: binder.notes,
    })
}

/// Makes an initializer of each Constant node that a parameter stream feeds, by name or through
/// `binds`, so that the bundle's values override it.
fn convert_parameter_constants(graph: &mut Graph, bundle: &Bundle, binds: &[(String, String)]) {
    let mut parameter_names = HashSet::new();
    for stream_id in bundle.iter_streams_of_kind(StreamKind::Parameter) {
        parameter_names.insert(strip_output_suffix(&bundle.streams[stream_id].name));
    }
    for (tensor_name, handle) in binds {
        if let Some(stream_id) = bundle.find_stream(handle)
            && bundle.streams[stream_id].kind == StreamKind::Parameter
        {
            parameter_names.insert(strip_output_suffix(tensor_name));
        }
    }
    for tensor in &mut graph.tensors {
        if let TensorOrigin::Constant(value) = &tensor.origin
            && parameter_names.contains(strip_output_suffix(&tensor.name))
        {
            tensor.origin = TensorOrigin::Initializer(Some(value.clone()));
            tensor.constant_value = None;
        }
    }
}

/// Returns the data of a parameter stream, unless it is encrypted.
fn get_parameter_data(bundle: &Bundle, stream_id: StreamId) -> Option<&Tensor> {
    let source = &bundle.stream_sources.sources[stream_id];
    let is_encrypted = bundle.entries[source.entry()?].data.encrypted.is_some();
    if is_encrypted || bundle.streams[stream_id].kind != StreamKind::Parameter {
        return None;
    }
    source.tensor()
}

impl Binder<'_> {
    fn bind_inputs_in_order(&mut self, graph: &Graph) {
        let tensor_ids = self.list_unbound_tensors(graph.inputs.iter().copied(), Direction::In);
        let Some(&first_id) = tensor_ids.first() else {
            return;
        };
        let stream_ids = self.list_unbound_streams(&[StreamKind::Input, StreamKind::Infeed]);
        if let Err(message) = self.bind_in_order(graph, &tensor_ids, &stream_ids, Direction::In) {
            self.report_mismatch(&graph[first_id].name, None, message);
        }
    }

    /// Gives dynamic inputs their streams' shapes, and initializers the bundle's values.
    /// Returns the embedded values that were replaced.
    fn apply_input_streams(&self, graph: &mut Graph) -> HashMap<TensorId, Tensor> {
        let mut bindings = self.list_bindings(Direction::In);
        bindings.retain(|binding| {
            is_type_compatible(
                &self.bundle.streams[binding.stream_id],
                &graph[binding.tensor_id],
            )
        });
        let mut embedded_values = HashMap::new();
        for Binding {
            stream_id,
            tensor_id,
        } in bindings
        {
            let stream = &self.bundle.streams[stream_id];
            let tensor = &mut graph[tensor_id];
            let inferred_dtype = tensor.ty.as_ref().map(|ty| ty.dtype);
            let declared_dtype = tensor.declared.as_ref().and_then(|declared| declared.dtype);
            let dtype = inferred_dtype.or(declared_dtype).unwrap_or(stream.ty.dtype);
            tensor.ty = Some(TensorType::new(dtype, stream.ty.shape.clone()));
            let TensorOrigin::Initializer(value) = &mut tensor.origin else {
                continue;
            };
            if let Some(embedded) = value.take() {
                embedded_values.insert(tensor_id, embedded);
            }
            let data = get_parameter_data(self.bundle, stream_id);
            *value = data.map(|data| data.convert_to(dtype, true));
        }
        embedded_values
    }

    fn check_loss_inputs(&mut self, graph: &Graph) {
        for tensor_id in self.list_unbound_tensors(graph.inputs.iter().copied(), Direction::In) {
            let name = &graph[tensor_id].name;
            let message = format!(
                "the loss reads the input {}, which has no stream. Choose another --loss, or \
                 compile the model again",
                quote(name)
            );
            self.report_mismatch(name, None, message);
        }
    }

    fn bind_outputs(&mut self, plan: &Plan) {
        let graph = &plan.graph;
        let tensors = graph.tensor_ids().map(|id| (graph[id].name.as_str(), id));
        let results = plan
            .results
            .iter()
            .map(|result| (result.name.as_str(), result.tensor));
        self.bind_by_name(&OUTPUT_KINDS, tensors.chain(results));
        let tensor_ids = self.list_unbound_tensors(graph.outputs.iter().copied(), Direction::Out);
        let stream_ids = self.list_unbound_streams(&OUTPUT_KINDS);
        if plan.is_training() && !stream_ids.is_empty() {
            self.bind_results_in_order(plan, &stream_ids);
            return;
        }
        if tensor_ids.is_empty() || stream_ids.is_empty() {
            return;
        }
        let pairing = self.bind_in_order(graph, &tensor_ids, &stream_ids, Direction::Out);
        // A bundle with inputs that the model lacks, as in training, may have such outputs too.
        if let Err(message) = pairing
            && self.list_unbound_streams(&INPUT_KINDS).is_empty()
        {
            self.report_mismatch(&graph[tensor_ids[0]].name, Some(stream_ids[0]), message);
        }
    }

    /// Weights of one name are read back in the order in which they were sent.
    fn bind_weight_readbacks(&mut self) {
        let streams = &self.bundle.streams;
        let mut sent_by_name = HashMap::<&str, VecDeque<Option<TensorId>>>::new();
        for stream_id in self.bundle.iter_streams_of_kind(StreamKind::Parameter) {
            let sent = sent_by_name.entry(&streams[stream_id].name).or_default();
            sent.push_back(self.stream_tensors[stream_id]);
        }
        for stream_id in self.list_unbound_streams(&[StreamKind::ParameterOut]) {
            let Some(sent) = sent_by_name.get_mut(streams[stream_id].name.as_str()) else {
                continue;
            };
            self.stream_tensors[stream_id] = sent[0];
            if sent.len() > 1 {
                sent.pop_front();
            }
        }
    }

    /// Lists the labels of the streams that could have a tensor, but have none.
    fn list_unbound_labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        for (stream, tensor_id) in self.bundle.streams.iter().zip(&self.stream_tensors) {
            if stream.carries_values() && tensor_id.is_none() {
                labels.push(stream.format_label());
            }
        }
        labels
    }
}
