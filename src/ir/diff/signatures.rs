//! Hashes that describe each op, from its own type to everything before and after it.
//!
//! They only guide the alignment. No verdict depends on two hashes being equal.

use super::index::{Index, Slot};
use super::key_matching::compute_hash;
use super::structure::{Constant, NodeId, Source, ValueId};
use crate::base::error::Result;
use crate::ir::op::PLACEMENT_ATTRIBUTES;

/// The number of values that are read from the start, the middle and the end of a weight.
const SAMPLE_LENGTH: usize = 32;

/// A property of an op.
#[derive(Clone, Copy)]
pub enum Feature {
    Name,
    OpType,
    /// The type and the attributes.
    Label,
    /// The type, and samples of the weights and constants that the op reads.
    Weights,
    /// The type, and the names of those weights and constants.
    WeightNames,
    /// The labels of the op and its direct producers and consumers.
    Neighbors,
    /// The labels and weights of the op and of everything that it depends on.
    Upstream,
    /// The labels of the op and of everything that depends on it.
    Downstream,
    /// As `Upstream`, with only the edges.
    UpstreamTopology,
    /// As `Downstream`, with only the edges.
    DownstreamTopology,
}

const FEATURE_COUNT: usize = Feature::DownstreamTopology as usize + 1;

/// A model's index with its hashes.
pub struct Side<'a> {
    pub index: Index<'a>,
    /// By value: the hash of the type and of samples of a stored value, and otherwise 0.
    pub fingerprints: Vec<u64>,
    features: Vec<[u64; FEATURE_COUNT]>,
}

impl<'a> Side<'a> {
    pub fn new(index: Index<'a>) -> Result<Self> {
        let mut fingerprints = vec![0; index.structure.values.len()];
        for value in index.iter_stored_values() {
            let constants = index.get_stored(value).unwrap_or_default();
            fingerprints[value] = compute_fingerprint(index.get_value_name(value), constants)?;
        }
        let ops = index.ops.clone();
        let output_keys = compute_output_keys(&index);
        let mut side = Self {
            features: vec![[0; FEATURE_COUNT]; index.structure.nodes.len()],
            fingerprints,
            index,
        };
        for &node in &ops {
            side.compute_local_features(node);
            side.compute_upstream_features(node);
        }
        for &node in ops.iter().rev() {
            side.compute_downstream_features(node, &output_keys);
        }
        Ok(side)
    }

    pub fn get_feature(&self, node: NodeId, feature: Feature) -> u64 {
        self.features[node][feature as usize]
    }

    /// Hashes `features` with the node's scope. Returns `None` if the op lacks one of them.
    pub fn compute_key(&self, node: NodeId, features: &[Feature]) -> Option<u64> {
        let mut key = self.index.scopes[node].key;
        for &feature in features {
            let hash = Some(self.get_feature(node, feature)).filter(|&hash| hash != 0)?;
            key = key.rotate_left(7) ^ hash;
        }
        Some(key)
    }

    fn set_feature(&mut self, node: NodeId, feature: Feature, hash: u64) {
        self.features[node][feature as usize] = hash;
    }

    fn compute_local_features(&mut self, node: NodeId) {
        let index = &self.index;
        let definition = index.get_node(node);
        let op_type = compute_hash(&definition.op_type);
        let mut label = op_type;
        for (name, attribute) in &definition.attributes {
            let is_placement = PLACEMENT_ATTRIBUTES.contains(&name.as_str());
            if !is_placement && !index.is_default(node, name, &attribute.value) {
                label = compute_hash((label, name, &attribute.value));
            }
        }
        let mut weights = 0;
        let mut weight_names = 0;
        for edge in &index.edges[node] {
            if index.get_stored(edge.value).is_some() {
                let name = index.get_value_name(edge.value);
                weights = compute_hash((weights, op_type, self.fingerprints[edge.value]));
                weight_names = compute_hash((weight_names, op_type, name));
            }
        }
        self.set_feature(node, Feature::Name, compute_hash(index.get_op_name(node)));
        self.set_feature(node, Feature::OpType, op_type);
        self.set_feature(node, Feature::Label, label);
        self.set_feature(node, Feature::Weights, weights);
        self.set_feature(node, Feature::WeightNames, weight_names);
    }

    fn compute_upstream_features(&mut self, node: NodeId) {
        let mut upstream = self.get_feature(node, Feature::Label);
        let mut neighbors = upstream;
        let mut topology = 1;
        for edge in &self.index.edges[node] {
            let producer = self.index.get_producer(edge.value);
            let get_feature = |feature| producer.map(|node| self.get_feature(node, feature));
            let source = (edge.slot, self.compute_source_key(edge.value));
            upstream = compute_hash((upstream, source, get_feature(Feature::Upstream)));
            neighbors = compute_hash((neighbors, get_feature(Feature::Label)));
            topology = compute_hash((topology, get_feature(Feature::UpstreamTopology)));
        }
        self.set_feature(node, Feature::Upstream, upstream);
        self.set_feature(node, Feature::Neighbors, neighbors);
        self.set_feature(node, Feature::UpstreamTopology, topology);
    }

    fn compute_source_key(&self, value: ValueId) -> u64 {
        if self.index.get_stored(value).is_some() {
            return self.fingerprints[value];
        }
        match self.index.structure.values[value].source {
            Source::NodeOutput { index, .. } | Source::LocalInput { index } => index as u64,
            _ => compute_hash(self.index.get_value_name(value)),
        }
    }

    /// Consumers are summed, since their order has no meaning.
    fn compute_downstream_features(&mut self, node: NodeId, output_keys: &[u64]) {
        let features = [
            (Feature::Downstream, Feature::Downstream, Feature::Label),
            (Feature::Neighbors, Feature::Label, Feature::Neighbors),
        ];
        for (target, consumer_feature, own_feature) in features {
            let consumers = self.hash_consumers(node, consumer_feature, output_keys);
            let hash = compute_hash((self.get_feature(node, own_feature), consumers));
            self.set_feature(node, target, hash);
        }
        let topology = self.hash_consumers(node, Feature::DownstreamTopology, output_keys);
        self.set_feature(node, Feature::DownstreamTopology, topology);
    }

    fn hash_consumers(&self, node: NodeId, feature: Feature, output_keys: &[u64]) -> u64 {
        let mut hash = 1;
        for &value in self.index.get_node(node).outputs.iter().flatten() {
            let mut sum = output_keys[value];
            for consumer in &self.index.uses[value] {
                let consumer_hash = self.get_feature(consumer.node, feature);
                sum = sum.wrapping_add(compute_hash((consumer.slot, consumer_hash)));
            }
            hash = compute_hash((hash, sum));
        }
        hash
    }
}

/// By value: a hash of the outputs of the model or a function that the value is, or else 0.
fn compute_output_keys(index: &Index) -> Vec<u64> {
    let mut keys = vec![0; index.structure.values.len()];
    for port in &index.structure.main_graph.outputs {
        keys[port.value] = compute_hash(index.get_value_name(port.value));
    }
    for function in index.structure.functions.values() {
        for (position, port) in function.body.outputs.iter().enumerate() {
            keys[port.value] = compute_hash(Slot::Input(position));
        }
    }
    keys
}

/// A compiled model's parameter has no data, and is identified by its `name`.
fn compute_fingerprint(name: &str, constants: &[Constant]) -> Result<u64> {
    let mut hash = 0;
    for constant in constants {
        hash = compute_hash((
            hash,
            &constant.dtype_name,
            &constant.dims,
            &constant.literals,
        ));
        let Some(data) = &constant.data else {
            hash = compute_hash((hash, name));
            continue;
        };
        let sample_length = data.len().min(SAMPLE_LENGTH);
        let last_start = data.len() - sample_length;
        let mut starts = vec![0, last_start / 2, last_start];
        starts.dedup();
        let mut bytes = vec![0; sample_length * data.dtype.size()];
        for start in starts {
            data.read_bytes(start, &mut bytes)?;
            hash = compute_hash((hash, &bytes));
        }
    }
    Ok(hash)
}
