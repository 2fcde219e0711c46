//! Resolves a name to the stream or tensor that it denotes.

use std::borrow::Cow;

use super::inspect::InspectionTarget;
use super::instance::Engine;
use crate::base::error::{Error, Result, invalid};
use crate::base::ids::TensorId;
use crate::base::text::{self, quote};
use crate::ir::graph::Graph;

fn iter_graph_names(graph: &Graph) -> impl Iterator<Item = &str> {
    let tensor_names = graph.tensors.iter().map(|tensor| tensor.name.as_str());
    let ops = graph.ops.iter().chain(&graph.expanded_ops);
    let op_names = ops.map(|op| op.node.name.as_str());
    tensor_names.chain(op_names)
}

impl Engine {
    /// Iterates over the names that [`Self::resolve_name`] accepts.
    pub fn iter_names(&self) -> impl Iterator<Item = &str> {
        let graph_names = self.graph().into_iter().flat_map(iter_graph_names);
        let streams = self.bundle().streams.iter();
        graph_names.chain(streams.flat_map(|stream| [&*stream.handle, &stream.name]))
    }

    /// Lists the other spellings that [`Self::resolve_name`] accepts: each handle with its sign,
    /// and each tensor name without its `:0`.
    pub fn list_name_variants(&self) -> Vec<Cow<'_, str>> {
        let mut variants = Vec::new();
        for stream in &self.bundle().streams {
            variants.push(format!("{}{}", &*stream.handle, stream.direction.to_sign()).into());
        }
        for tensor in self.graph().into_iter().flat_map(|graph| &graph.tensors) {
            variants.extend(tensor.name.strip_suffix(":0").map(Cow::from));
        }
        variants
    }

    /// Tries `name` as a handle, a tensor name, a stream name, a tensor name without its `:0`, and
    /// the name of an op, in that order. An op denotes its first output.
    pub fn resolve_name(&self, name: &str) -> Result<InspectionTarget> {
        let stream_id = self.bundle().find_stream(name);
        if let Some(stream_id) = stream_id
            && self.bundle().streams[stream_id].name != name
        {
            return Ok(InspectionTarget::Stream(stream_id));
        }
        if let Some(tensor_id) = self.find_tensor(name) {
            return Ok(InspectionTarget::Tensor(tensor_id));
        }
        if let Some(stream_id) = stream_id {
            return Ok(InspectionTarget::Stream(stream_id));
        }
        let suffixed_tensor = self.find_tensor(&format!("{name}:0"));
        if let Some(tensor_id) = suffixed_tensor.or_else(|| self.find_op_output(name)) {
            return Ok(InspectionTarget::Tensor(tensor_id));
        }
        Err(self.describe_unknown_name(name))
    }

    pub fn describe_unknown_name(&self, name: &str) -> Error {
        let suggestion = text::format_suggestion(name, self.iter_names());
        invalid!(
            "no stream, tensor or op is named {}.{suggestion}",
            quote(name)
        )
    }

    fn find_tensor(&self, name: &str) -> Option<TensorId> {
        self.graph()?.find_tensor(name)
    }

    fn find_op_output(&self, op_name: &str) -> Option<TensorId> {
        let graph = self.graph()?;
        let mut ops = graph.ops.iter().chain(&graph.expanded_ops);
        let op = ops.find(|op| op.node.name == op_name)?;
        op.iter_outputs().next()
    }
}
