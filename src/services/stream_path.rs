//! Traces the path of streams: data file, program, ops, and the results that return to the host.

use std::collections::{HashMap, HashSet};

use crate::base::ids::{EntryId, FileId, IdVec, OpId, StreamId, TensorId};
use crate::bundle::checkpoint::{COUNTS_FILE, WEIGHTS_FILE};
use crate::bundle::names::strip_output_suffix;
use crate::bundle::{Direction, Program, StreamKind, StreamSource, run_directory};
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::op::{Op, OpKind};
use crate::workspace::Workspace;

#[derive(Clone, Debug, PartialEq)]
pub enum HopTarget {
    /// The data that `stream` reads, or would read if it matched.
    Data {
        stream: StreamId,
        entry: EntryId,
    },
    /// No file has data for the stream.
    MissingData(StreamId),
    /// The runner generates the values of the stream.
    Runner,
    /// The program that transfers the stream.
    Transfer(StreamId),
    Op(OpId),
    /// Another stream, before or after the traced ones.
    Stream(StreamId),
    /// The name of a file in each checkpoint of a run.
    ResultFile(String),
}

/// One item on the path, or the first of `count` similar ones.
#[derive(Clone, Debug)]
pub struct Hop {
    pub target: HopTarget,
    pub count: usize,
    /// The bytes per transfer of the streams that the hop stands for; 0 for ops.
    pub bytes: u64,
}

/// The hops of a stage are parallel, and feed the next stage. No stage is empty.
pub type Stages = Vec<Vec<Hop>>;

/// Hops with equal keys merge.
#[derive(PartialEq, Eq, Hash)]
enum MergeKey<'a> {
    File(FileId),
    MissingData,
    Runner,
    Program(Program),
    Op(OpId),
    OpType(&'a str, Ipu),
    Stream(StreamId),
    Role(&'a str),
    ResultFile(String),
}

#[derive(Default)]
struct StageBuilder<'a> {
    hops: Vec<Hop>,
    indices_by_key: HashMap<MergeKey<'a>, usize>,
}

impl<'a> StageBuilder<'a> {
    fn add_hop(&mut self, key: MergeKey<'a>, target: HopTarget, bytes: u64) {
        let index = *self.indices_by_key.entry(key).or_insert(self.hops.len());
        if index == self.hops.len() {
            self.hops.push(Hop {
                target,
                count: 0,
                bytes: 0,
            });
        }
        let hop = &mut self.hops[index];
        hop.count += 1;
        hop.bytes = hop.bytes.saturating_add(bytes);
    }
}

/// Traces `stream_ids`, which have one direction. For several streams, similar hops merge.
pub fn trace_path(workspace: &Workspace, stream_ids: &[StreamId]) -> Stages {
    let Some(&first_id) = stream_ids.first() else {
        return Stages::new();
    };
    let tracer = PathTracer {
        workspace,
        stream_ids,
    };
    let stages = match workspace.bundle.streams[first_id].direction {
        Direction::In => {
            let result_ids = tracer.list_related_streams(Direction::Out);
            [
                tracer.trace_sources(stream_ids),
                tracer.trace_transfers(),
                tracer.trace_ops(Direction::In),
                tracer.trace_streams(&result_ids),
                tracer.trace_result_files(&result_ids),
            ]
        }
        Direction::Out => {
            let input_ids = tracer.list_related_streams(Direction::In);
            [
                tracer.trace_sources(&input_ids),
                tracer.trace_streams(&input_ids),
                tracer.trace_ops(Direction::Out),
                tracer.trace_transfers(),
                tracer.trace_result_files(stream_ids),
            ]
        }
    };
    stages
        .into_iter()
        .filter(|stage| !stage.hops.is_empty())
        .map(|stage| stage.hops)
        .collect()
}

/// Identifies the weight that a parameter stream and its write-back share.
#[derive(PartialEq, Eq, Hash)]
enum WeightKey<'a> {
    Tensor(TensorId),
    /// For a stream that is bound to no tensor.
    Name(&'a str),
}

fn is_weight(kind: StreamKind) -> bool {
    matches!(kind, StreamKind::Parameter | StreamKind::ParameterOut)
}

/// Returns for each tensor whether it is one of `results`, or one of them is computed from it.
fn find_dependencies(graph: &Graph, results: &[TensorId]) -> IdVec<TensorId, bool> {
    let mut is_dependency: IdVec<TensorId, bool> = vec![false; graph.tensors.len()].into();
    for &result in results {
        is_dependency[result] = true;
    }
    for op in graph.ops.iter().rev() {
        if op.iter_outputs().any(|output| is_dependency[output]) {
            for input in op.iter_inputs() {
                is_dependency[input] = true;
            }
        }
    }
    is_dependency
}

/// Whether `op` reads one of `tensors` for an input stream, or writes one for an output stream.
fn is_adjacent(op: &Op, tensors: &HashSet<TensorId>, direction: Direction) -> bool {
    match (direction, &op.kind) {
        (Direction::In, _) => op.iter_inputs().any(|input| tensors.contains(&input)),
        (Direction::Out, OpKind::Update(weight)) => tensors.contains(weight),
        (Direction::Out, _) => op.iter_outputs().any(|output| tensors.contains(&output)),
    }
}

struct PathTracer<'a> {
    workspace: &'a Workspace,
    stream_ids: &'a [StreamId],
}

impl<'a> PathTracer<'a> {
    fn get_tensor(&self, stream_id: StreamId) -> Option<TensorId> {
        self.workspace.bound_model()?.stream_tensors[stream_id]
    }

    fn count_bytes(&self, stream_id: StreamId) -> u64 {
        self.workspace.bundle.streams[stream_id].count_transfer_bytes()
    }

    fn get_weight_key(&self, stream_id: StreamId) -> Option<WeightKey<'a>> {
        let stream = &self.workspace.bundle.streams[stream_id];
        if !is_weight(stream.kind) {
            return None;
        }
        Some(match self.get_tensor(stream_id) {
            Some(tensor_id) => WeightKey::Tensor(tensor_id),
            None => WeightKey::Name(strip_output_suffix(&stream.name)),
        })
    }

    /// Lists the streams of `direction` that carry the traced weights. For a traced stream without
    /// such a counterpart, lists those that the model connects to it, except weights.
    fn list_related_streams(&self, direction: Direction) -> Vec<StreamId> {
        let streams = &self.workspace.bundle.streams;
        let candidates = streams
            .keys()
            .filter(|&stream_id| streams[stream_id].direction == direction);
        let mut counterparts = HashMap::<WeightKey, Vec<StreamId>>::new();
        for stream_id in candidates.clone() {
            if let Some(key) = self.get_weight_key(stream_id) {
                counterparts.entry(key).or_default().push(stream_id);
            }
        }
        let mut related_ids = Vec::new();
        let mut unpaired_tensors = Vec::new();
        for &stream_id in self.stream_ids {
            let key = self.get_weight_key(stream_id);
            match key.and_then(|key| counterparts.get_mut(&key)) {
                Some(counterpart_ids) => related_ids.append(counterpart_ids),
                None => unpaired_tensors.extend(self.get_tensor(stream_id)),
            }
        }
        if let Some(plan) = self.workspace.plan() {
            let is_connected = match direction {
                Direction::In => find_dependencies(&plan.graph, &unpaired_tensors),
                Direction::Out => plan.graph.find_dependents(unpaired_tensors),
            };
            related_ids.extend(candidates.filter(|&stream_id| {
                !is_weight(streams[stream_id].kind)
                    && self
                        .get_tensor(stream_id)
                        .is_some_and(|id| is_connected[id])
            }));
        }
        related_ids
    }

    fn trace_sources(&self, stream_ids: &[StreamId]) -> StageBuilder<'a> {
        let bundle = &self.workspace.bundle;
        let mut stage = StageBuilder::default();
        for &stream in stream_ids {
            let bytes = self.count_bytes(stream);
            match bundle.stream_sources.sources[stream] {
                StreamSource::Found { entry, .. } | StreamSource::Mismatched { entry, .. } => {
                    let key = MergeKey::File(bundle.entries[entry].file);
                    stage.add_hop(key, HopTarget::Data { stream, entry }, bytes);
                }
                StreamSource::Missing => {
                    stage.add_hop(MergeKey::MissingData, HopTarget::MissingData(stream), bytes);
                }
                StreamSource::Unneeded => stage.add_hop(MergeKey::Runner, HopTarget::Runner, bytes),
            }
        }
        stage
    }

    fn trace_transfers(&self) -> StageBuilder<'a> {
        let mut stage = StageBuilder::default();
        for &stream_id in self.stream_ids {
            let key = MergeKey::Program(self.workspace.bundle.streams[stream_id].program);
            let bytes = self.count_bytes(stream_id);
            stage.add_hop(key, HopTarget::Transfer(stream_id), bytes);
        }
        stage
    }

    fn trace_ops(&self, direction: Direction) -> StageBuilder<'a> {
        let mut stage = StageBuilder::default();
        let Some(plan) = self.workspace.plan() else {
            return stage;
        };
        let stream_ids = self.stream_ids.iter();
        let tensors = stream_ids.filter_map(|&id| self.get_tensor(id)).collect();
        for (op_id, op) in plan.graph.ops.iter_enumerated() {
            if !is_adjacent(op, &tensors, direction) {
                continue;
            }
            let key = match self.stream_ids {
                [_] => MergeKey::Op(op_id),
                _ => MergeKey::OpType(&op.node.op_type, op.ipu),
            };
            stage.add_hop(key, HopTarget::Op(op_id), 0);
        }
        stage
    }

    fn trace_streams(&self, related_ids: &[StreamId]) -> StageBuilder<'a> {
        let mut stage = StageBuilder::default();
        for &stream_id in related_ids {
            let key = match self.stream_ids {
                [_] => MergeKey::Stream(stream_id),
                _ => MergeKey::Role(self.workspace.bundle.streams[stream_id].get_role_name()),
            };
            let bytes = self.count_bytes(stream_id);
            stage.add_hop(key, HopTarget::Stream(stream_id), bytes);
        }
        stage
    }

    fn trace_result_files(&self, output_ids: &[StreamId]) -> StageBuilder<'a> {
        let bundle = &self.workspace.bundle;
        let mut file_names = run_directory::assign_file_names(bundle);
        let mut stage = StageBuilder::default();
        for &stream_id in output_ids {
            let file_name = match bundle.streams[stream_id].kind {
                StreamKind::ParameterOut => Some(WEIGHTS_FILE.to_owned()),
                StreamKind::CheckpointOut => Some(COUNTS_FILE.to_owned()),
                _ => file_names.remove(&stream_id),
            };
            if let Some(file_name) = file_name {
                let key = MergeKey::ResultFile(file_name.clone());
                let bytes = self.count_bytes(stream_id);
                stage.add_hop(key, HopTarget::ResultFile(file_name), bytes);
            }
        }
        stage
    }
}
