//! The messages of `onnx.proto` that may contain tensors, and small messages that several use.

use std::collections::BTreeMap;

use super::field::{attribute, entry, graph, node, opset, sparse_tensor, tensor, training_info};
use crate::base::error::{Result, ensure};
use crate::formats::protobuf::Message;

pub const MAX_GRAPH_DEPTH: usize = 64;
/// A nested graph is inside a node and an attribute.
const MAX_MESSAGE_DEPTH: usize = 3 * MAX_GRAPH_DEPTH;

#[derive(Clone, Copy, PartialEq)]
pub enum MessageKind {
    TrainingInfo,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
}

impl MessageKind {
    /// The field number and kind of each nested message that may contain tensors.
    pub fn list_children(self) -> &'static [(u32, Self)] {
        match self {
            Self::TrainingInfo => &[
                (training_info::INITIALIZATION, Self::Graph),
                (training_info::ALGORITHM, Self::Graph),
            ],
            Self::Graph => &[
                (graph::NODE, Self::Node),
                (graph::INITIALIZER, Self::Tensor),
                (graph::SPARSE_INITIALIZER, Self::SparseTensor),
            ],
            Self::Node => &[(node::ATTRIBUTE, Self::Attribute)],
            Self::Attribute => &[
                (attribute::TENSOR, Self::Tensor),
                (attribute::TENSORS, Self::Tensor),
                (attribute::GRAPH, Self::Graph),
                (attribute::GRAPHS, Self::Graph),
                (attribute::SPARSE_TENSOR, Self::SparseTensor),
                (attribute::SPARSE_TENSORS, Self::SparseTensor),
            ],
            Self::SparseTensor => &[
                (sparse_tensor::VALUES, Self::Tensor),
                (sparse_tensor::INDICES, Self::Tensor),
            ],
            Self::Tensor => &[],
        }
    }
}

pub fn validate_message_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_MESSAGE_DEPTH,
        "graphs are nested more than {MAX_GRAPH_DEPTH} deep"
    );
    Ok(())
}

/// Returns the empty string for the default domain, which has two names.
pub fn read_domain(message: &Message, number: u32) -> Result<String> {
    let mut domain = message.read_string(number)?;
    if domain == "ai.onnx" {
        domain.clear();
    }
    Ok(domain)
}

/// Reads the version of each imported domain. The first import of a domain applies.
pub fn read_opsets(parent: &Message, number: u32) -> Result<BTreeMap<String, i64>> {
    let mut opsets = BTreeMap::new();
    for import in parent.read_messages(number) {
        let import = import?;
        let version = import.get_number(opset::VERSION).unwrap_or(0);
        let domain = read_domain(&import, opset::DOMAIN)?;
        opsets.entry(domain).or_insert(version.cast_signed());
    }
    Ok(opsets)
}

/// Reads a repeated field of keys and values.
pub fn read_entries(parent: &Message, number: u32) -> Result<Vec<(String, String)>> {
    let mut entries = Vec::new();
    for message in parent.read_messages(number) {
        let message = message?;
        let key = message.read_string(entry::KEY)?;
        entries.push((key, message.read_string(entry::VALUE)?));
    }
    Ok(entries)
}

pub fn read_sparse_name(message: &Message) -> Result<String> {
    match message.read_message(sparse_tensor::VALUES)? {
        Some(values) => values.read_string(tensor::NAME),
        None => Ok(String::new()),
    }
}
