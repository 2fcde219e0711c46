//! Checks the stored tensors that no stream feeds. They keep the model's values, which is wrong
//! if the bundle has them under another name.

use std::collections::HashMap;

use super::binder::Binder;
use super::type_rules::is_type_compatible;
use crate::base::ids::StreamId;
use crate::base::text::{self, quote};
use crate::bundle::{Direction, Stream, StreamKind};
use crate::ir::graph::Graph;
use crate::ir::tensor_def::{TensorDef, TensorOrigin};
use crate::tensor::{Dtype, TensorType};

/// The first unbound parameter stream of each type, and of each float element count.
#[derive(Default)]
struct UnboundParameters {
    by_type: HashMap<TensorType, StreamId>,
    /// A transposed, reshaped or converted weight keeps its element count.
    by_float_count: HashMap<usize, StreamId>,
}

impl UnboundParameters {
    fn insert(&mut self, stream_id: StreamId, ty: &TensorType) {
        self.by_type.entry(ty.clone()).or_insert(stream_id);
        if ty.dtype.is_float() {
            self.by_float_count
                .entry(ty.shape.len())
                .or_insert(stream_id);
        }
    }

    /// Finds a stream that may carry a tensor of type `ty`.
    fn find_candidate(&self, ty: &TensorType) -> Option<StreamId> {
        if let Some(&stream_id) = self.by_type.get(ty) {
            return Some(stream_id);
        }
        if ty.dtype.is_float() {
            return self.by_float_count.get(&ty.shape.len()).copied();
        }
        let transfer_type = TensorType::new(Dtype::S32, ty.shape.clone());
        self.by_type.get(&transfer_type).copied()
    }
}

fn describe_candidate(tensor: &TensorDef, stream: &Stream) -> String {
    let tensor_name = quote(&tensor.name);
    let stream_name = quote(&stream.name);
    if !is_type_compatible(stream, tensor) {
        return format!(
            "no stream is named like the model's weight {tensor_name} ({}), but the parameter \
             {stream_name} ({}) has as many elements and is not in the model. If it is that weight \
             transposed, reshaped or converted, export the model with the parameter's name and \
             type",
            tensor.format_type(),
            stream.ty
        );
    }
    let argument = format!("{}={}", tensor.name, stream.handle);
    format!(
        "no stream is named like the model's weight {tensor_name}, but the parameter {stream_name} \
         has its type and is not in the model. If they are the same, in the same layout, add \
         --bind {}",
        text::quote_for_shell(&argument)
    )
}

impl Binder<'_> {
    pub fn check_unbound_weights(&mut self, graph: &Graph, is_training: bool) {
        let streams = &self.bundle.streams;
        let mut parameters = UnboundParameters::default();
        for stream_id in self.list_unbound_streams(&[StreamKind::Parameter]) {
            parameters.insert(stream_id, &streams[stream_id].ty);
        }
        // A bundle with further inputs, such as labels, is a larger program than the model. Its
        // scalars, such as a learning rate, would match the literals of nearly every model.
        let is_larger_program = is_training
            || !self
                .list_unbound_streams(&[StreamKind::Input, StreamKind::Infeed])
                .is_empty();
        let mut embedded_names = Vec::new();
        for tensor_id in self.list_unbound_tensors(graph.tensor_ids(), Direction::In) {
            let tensor = &graph[tensor_id];
            let Some(ty) = &tensor.ty else { continue };
            let may_be_parameter = match tensor.origin {
                TensorOrigin::Initializer(_) => true,
                TensorOrigin::Constant(_) => ty.shape.len() > 1 || !is_larger_program,
                TensorOrigin::Input | TensorOrigin::Computed => false,
            };
            if may_be_parameter && let Some(stream_id) = parameters.find_candidate(ty) {
                let message = describe_candidate(tensor, &streams[stream_id]);
                self.report_mismatch(&tensor.name, Some(stream_id), message);
            } else if tensor.is_weight() && tensor.get_stored_data().is_none() {
                let message = format!(
                    "the compiled program reads the weight {}, for which the metadata has no \
                     stream. Compile the model again",
                    quote(&tensor.name)
                );
                self.report_mismatch(&tensor.name, None, message);
            }
            if tensor.is_weight() && tensor.get_stored_data().is_some_and(|data| data.len() > 1) {
                embedded_names.push(quote(&tensor.name));
            }
        }
        if !embedded_names.is_empty() {
            self.notes.push(format!(
                "the bundle has no stream for {}, so the model's own values are used",
                text::join_abbreviated(embedded_names, 3)
            ));
        }
    }
}
