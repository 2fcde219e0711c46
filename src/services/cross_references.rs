//! Relates a bundle's streams and entries to the tensors and ops of its model.

use crate::base::ids::{EntryId, OpId, StreamId, TensorId, iter_ids};
use crate::workspace::Workspace;

/// Finds the entry that stores a tensor's values: the source of a stream that is bound to the
/// tensor, or else the entry with the name of an initializer or constant.
pub fn find_entry_of_tensor(workspace: &Workspace, tensor_id: TensorId) -> Option<EntryId> {
    let bundle = &workspace.bundle;
    let bound_model = workspace.bound_model()?;
    for (stream_id, &bound_tensor) in bound_model.stream_tensors.iter_enumerated() {
        if bound_tensor == Some(tensor_id)
            && let Some(entry_id) = bundle.stream_sources.sources[stream_id].entry()
        {
            return Some(entry_id);
        }
    }
    let tensor = &bound_model.plan.graph[tensor_id];
    tensor.get_stored_data()?;
    let mut entry_ids = iter_ids::<EntryId>(bundle.entries.len());
    entry_ids.find(|&entry_id| bundle.entries[entry_id].data.name == tensor.name)
}

/// Finds the op that produces the tensor that is bound to a stream.
pub fn find_producer_of_stream(workspace: &Workspace, stream_id: StreamId) -> Option<OpId> {
    let bound_model = workspace.bound_model()?;
    let tensor_id = bound_model.stream_tensors[stream_id]?;
    let ops = &bound_model.plan.graph.ops;
    ops.position(|op| op.iter_outputs().any(|output| output == tensor_id))
}

/// Finds the first op that reads an entry's values: through a stream, or else by the entry's name.
pub fn find_consumer_of_entry(workspace: &Workspace, entry_id: EntryId) -> Option<OpId> {
    let bundle = &workspace.bundle;
    let bound_model = workspace.bound_model()?;
    let graph = &bound_model.plan.graph;
    let sources = &bundle.stream_sources.sources;
    let stream_id = sources.position(|source| source.entry() == Some(entry_id));
    let tensor_id = match stream_id.and_then(|stream_id| bound_model.stream_tensors[stream_id]) {
        Some(tensor_id) => tensor_id,
        None => graph.find_tensor(&bundle.entries[entry_id].data.name)?,
    };
    graph
        .ops
        .position(|op| op.iter_inputs().any(|input| input == tensor_id))
}
