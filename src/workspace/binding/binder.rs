//! The state of a binding in progress, and binding by `--bind` and by name.

use std::collections::{HashMap, HashSet};

use super::bound_model::Mismatch;
use super::type_rules::is_type_compatible;
use crate::base::error::{Result, ensure};
use crate::base::ids::{IdVec, StreamId, TensorId};
use crate::base::text::quote;
use crate::bundle::names::strip_output_suffix;
use crate::bundle::{Bundle, Direction, StreamKind};
use crate::ir::graph::Graph;
use crate::ir::tensor_def::{TensorDef, TensorOrigin};

pub(super) const INPUT_KINDS: [StreamKind; 3] =
    [StreamKind::Parameter, StreamKind::Input, StreamKind::Infeed];

#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub stream_id: StreamId,
    pub tensor_id: TensorId,
}

pub(super) struct Binder<'a> {
    pub bundle: &'a Bundle,
    pub stream_tensors: IdVec<StreamId, Option<TensorId>>,
    pub mismatches: Vec<Mismatch>,
    pub notes: Vec<String>,
}

fn accepts_stream_data(tensor: &TensorDef) -> bool {
    matches!(
        tensor.origin,
        TensorOrigin::Input | TensorOrigin::Initializer(_)
    )
}

/// Finds the tensor called `name`, or else `name:0`.
fn require_tensor(graph: &Graph, name: &str) -> Result<TensorId> {
    if graph.find_tensor(name).is_none()
        && let Some(tensor_id) = graph.find_tensor(&format!("{name}:0"))
    {
        return Ok(tensor_id);
    }
    graph.require_tensor(name)
}

impl<'a> Binder<'a> {
    pub fn new(bundle: &'a Bundle) -> Self {
        Self {
            bundle,
            stream_tensors: vec![None; bundle.streams.len()].into(),
            mismatches: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn list_unbound_streams(&self, kinds: &[StreamKind]) -> Vec<StreamId> {
        let mut stream_ids = Vec::new();
        for (stream_id, stream) in self.bundle.streams.iter_enumerated() {
            if self.stream_tensors[stream_id].is_none() && kinds.contains(&stream.kind) {
                stream_ids.push(stream_id);
            }
        }
        stream_ids
    }

    pub fn list_bindings(&self, direction: Direction) -> Vec<Binding> {
        let mut bindings = Vec::new();
        for (stream_id, stream) in self.bundle.streams.iter_enumerated() {
            if stream.direction == direction
                && let Some(tensor_id) = self.stream_tensors[stream_id]
            {
                bindings.push(Binding {
                    stream_id,
                    tensor_id,
                });
            }
        }
        bindings
    }

    /// Lists, once each, those of `tensor_ids` that have no stream in `direction`.
    pub fn list_unbound_tensors(
        &self,
        tensor_ids: impl IntoIterator<Item = TensorId>,
        direction: Direction,
    ) -> Vec<TensorId> {
        let bindings = self.list_bindings(direction);
        let mut excluded: HashSet<TensorId> =
            bindings.iter().map(|binding| binding.tensor_id).collect();
        tensor_ids
            .into_iter()
            .filter(|&tensor_id| excluded.insert(tensor_id))
            .collect()
    }

    pub fn report_mismatch(&mut self, subject: &str, stream: Option<StreamId>, message: String) {
        self.mismatches.push(Mismatch {
            subject: subject.into(),
            stream,
            message,
        });
    }

    /// Applies one `--bind tensor_name=handle`.
    pub fn bind_explicitly(
        &mut self,
        graph: &Graph,
        tensor_name: &str,
        handle: &str,
    ) -> Result<()> {
        let tensor_id = require_tensor(graph, tensor_name)?;
        let stream_id = self
            .bundle
            .require_stream(handle)
            .map_err(|error| error.with_context("--bind"))?;
        let stream = &self.bundle.streams[stream_id];
        let is_input = stream.direction == Direction::In;
        ensure!(
            stream.carries_values() && (!is_input || accepts_stream_data(&graph[tensor_id])),
            "--bind: {} cannot feed {}, which is not an input or initializer of the model",
            stream.format_label(),
            quote(tensor_name)
        );
        if is_input {
            let has_other_stream = self
                .list_bindings(Direction::In)
                .iter()
                .any(|binding| binding.tensor_id == tensor_id && binding.stream_id != stream_id);
            ensure!(
                !has_other_stream,
                "--bind feeds {} from two streams",
                quote(tensor_name)
            );
        }
        let previous_id = self.stream_tensors[stream_id].replace(tensor_id);
        ensure!(
            previous_id.is_none_or(|previous_id| previous_id == tensor_id),
            "--bind names the stream {} twice",
            stream.format_label()
        );
        Ok(())
    }

    /// Skips a name that several streams share, since it does not identify one of them.
    /// Parameters are excepted: those of one name all receive the same data.
    pub fn bind_by_name<'name>(
        &mut self,
        kinds: &[StreamKind],
        candidates: impl Iterator<Item = (&'name str, TensorId)> + Clone,
    ) {
        let mut tensors_by_name = HashMap::new();
        for (name, tensor_id) in candidates.clone() {
            tensors_by_name.insert(strip_output_suffix(name), tensor_id);
        }
        tensors_by_name.extend(candidates);
        let streams = &self.bundle.streams;
        let stream_ids = self.list_unbound_streams(kinds);
        let mut name_counts = HashMap::<&str, usize>::new();
        for &stream_id in &stream_ids {
            *name_counts.entry(&streams[stream_id].name).or_default() += 1;
        }
        for stream_id in stream_ids {
            let name = streams[stream_id].name.as_str();
            if name_counts[name] == 1 || streams[stream_id].kind == StreamKind::Parameter {
                let tensor_id = tensors_by_name
                    .get(name)
                    .or(tensors_by_name.get(strip_output_suffix(name)));
                self.stream_tensors[stream_id] = tensor_id.copied();
            }
        }
    }

    pub fn bind_inputs_by_name(&mut self, graph: &Graph) {
        let input_ids = graph
            .tensor_ids()
            .filter(|&id| accepts_stream_data(&graph[id]));
        let unbound_ids = self.list_unbound_tensors(input_ids, Direction::In);
        let candidates = unbound_ids.iter().map(|&id| (graph[id].name.as_str(), id));
        self.bind_by_name(&INPUT_KINDS, candidates);
    }

    pub fn check_types(&mut self, graph: &Graph, direction: Direction) {
        for Binding {
            stream_id,
            tensor_id,
        } in self.list_bindings(direction)
        {
            let stream = &self.bundle.streams[stream_id];
            let tensor = &graph[tensor_id];
            if is_type_compatible(stream, tensor) {
                continue;
            }
            let message = format!(
                "the model's {} is {}, but its stream {} is {}. Is this the model that the bundle \
                 came from? --bind ONNX_NAME=HANDLE pairs others",
                quote(&tensor.name),
                tensor.format_type(),
                stream.format_label(),
                stream.ty
            );
            self.report_mismatch(&stream.name, Some(stream_id), message);
        }
    }
}
