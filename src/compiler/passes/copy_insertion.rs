//! Gives every tensor an owner IPU, and inserts the copies that bring it to its consumers.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::context::{Hop, PassContext};
use super::phases::{CopySlot, find_copy_slot};
use crate::base::error::{Result, ensure};
use crate::base::ids::{IdVec, OpId, StageId, TensorId};
use crate::base::text;
use crate::compiler::options::Phases;
use crate::ir::copy::{Ipu, IpuCopy};
use crate::ir::graph::Graph;
use crate::ir::model::Node;
use crate::ir::op::{Location, Op, OpKind};
use crate::ir::tensor_def::TensorOrigin;

const MAX_HOP_COUNT: usize = 1 << 20;

/// Sets `context.owner_ipus` and `context.hops`. In a pipeline, the ops end up sorted by stage.
pub fn insert_copies(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let first_locations = find_first_locations(graph);
    let mut producer_phases = HashMap::new();
    for op in &graph.ops {
        if let Some(phase) = op.phase {
            producer_phases.extend(op.iter_outputs().map(|output| (output, phase)));
        }
    }
    let mut ops = std::mem::take(&mut graph.ops);
    let mut inserter = CopyInserter {
        graph,
        owner_ipus: first_locations
            .iter()
            .map(|&location| Some(location?.ipu))
            .collect(),
        hops: Vec::new(),
        local_copies: HashMap::new(),
        phases: context.options.phases,
        producer_phases,
    };
    let mut ordered_ops = inserter.create_optimizer_copies(&mut ops, &context.optimizer_tensors)?;
    if context.options.pipeline {
        ops = inserter.insert_stage_copies(ops, &context.stage_ipus, &first_locations)?;
    }
    // In a pipeline, this serves the updates that run outside the IPU of their stage.
    ordered_ops.extend(inserter.insert_direct_copies(ops)?);
    if inserter.phases.is_some() {
        // A copy of an earlier phase than its consumer's moves to the end of that phase.
        ordered_ops.sort_by_key(|op| op.phase);
    }
    inserter.graph.ops = ordered_ops;
    context.owner_ipus = inserter.owner_ipus;
    context.hops = inserter.hops;
    Ok(())
}

/// Returns for each tensor the location of its producer, or else its earliest consumer.
fn find_first_locations(graph: &Graph) -> IdVec<TensorId, Option<Location>> {
    let liveness = graph.analyze_liveness();
    let mut locations = IdVec::new();
    for tensor_id in graph.tensor_ids() {
        locations.push(match liveness.get_producer(tensor_id) {
            Some(producer) => Some(graph.ops[producer].get_location()),
            None => {
                let consumers = liveness.get_consumers(tensor_id).iter();
                consumers
                    .map(|&consumer| graph.ops[consumer].get_location())
                    .min()
            }
        });
    }
    locations
}

/// One input and output of a copy op.
struct Transfer {
    /// The tensor that the model names.
    original: TensorId,
    /// `original`, or an earlier copy of it.
    source: TensorId,
    output_name: String,
}

struct CopyInserter<'a> {
    graph: &'a mut Graph,
    owner_ipus: IdVec<TensorId, Option<Ipu>>,
    hops: Vec<Hop>,
    /// The copy of a tensor that the consumers on an IPU read.
    local_copies: HashMap<(TensorId, Ipu), TensorId>,
    phases: Option<Phases>,
    producer_phases: HashMap<TensorId, usize>,
}

impl CopyInserter<'_> {
    /// `location` has the destination IPU, and the stage after which the copy runs.
    fn create_copy_op(&mut self, transfers: &[Transfer], location: Location) -> Result<Op> {
        let mut copy = IpuCopy::new(location.ipu);
        let mut outputs = Vec::new();
        for (index, transfer) in transfers.iter().enumerate() {
            let source = &self.graph[transfer.source];
            let source_ipu = self.owner_ipus[transfer.source].unwrap_or_default();
            copy.connect(index, &source.name, source_ipu)?;
            self.hops.push(Hop {
                tensor: transfer.original,
                from: source_ipu,
                to: location.ipu,
            });
            let ty = source.ty.clone();
            let output = self
                .graph
                .add_tensor(&transfer.output_name, TensorOrigin::Computed, ty);
            self.owner_ipus.push(Some(location.ipu));
            outputs.push(Some(output));
        }
        ensure!(
            self.hops.len() <= MAX_HOP_COUNT,
            "the model needs more than the limit of {MAX_HOP_COUNT} copies"
        );
        let names = transfers
            .iter()
            .map(|transfer| &self.graph[transfer.original].name);
        let node = Node {
            name: format!("copy {}", text::join_abbreviated(names, 3)),
            op_type: "IpuCopy".into(),
            ..Node::default()
        };
        Ok(Op {
            inputs: transfers
                .iter()
                .map(|transfer| Some(transfer.source))
                .collect(),
            outputs,
            ipu: location.ipu,
            stage: location.stage,
            ..Op::new(node, 0, OpKind::Copy(copy))
        })
    }

    fn redirect_inputs(&self, op: &mut Op) {
        for input in op.inputs.iter_mut().flatten() {
            if let Some(&local_copy) = self.local_copies.get(&(*input, op.ipu)) {
                *input = local_copy;
            }
        }
    }

    /// Returns one copy of each of `tensor_ids` straight to each other IPU that reads it, and makes
    /// `ops` read those copies.
    fn create_optimizer_copies(
        &mut self,
        ops: &mut IdVec<OpId, Op>,
        tensor_ids: &[TensorId],
    ) -> Result<IdVec<OpId, Op>> {
        let mut copy_ops = IdVec::new();
        for op in ops {
            let mut transfers = self.list_missing_inputs(op);
            transfers.retain(|transfer| tensor_ids.contains(&transfer.original));
            if !transfers.is_empty() {
                let location = Location {
                    ipu: op.ipu,
                    ..Location::default()
                };
                let mut copy_op = self.create_direct_copy(&transfers, location)?;
                if let OpKind::Copy(copy) = &mut copy_op.kind {
                    copy.is_optimizer_copy = true;
                }
                copy_ops.push(copy_op);
            }
            self.redirect_inputs(op);
        }
        Ok(copy_ops)
    }

    /// Creates a copy op whose outputs replace its inputs for the later consumers on its IPU.
    fn create_direct_copy(&mut self, transfers: &[Transfer], location: Location) -> Result<Op> {
        let copy_op = self.create_copy_op(transfers, location)?;
        for (transfer, output) in transfers.iter().zip(copy_op.iter_outputs()) {
            self.local_copies
                .insert((transfer.original, location.ipu), output);
        }
        Ok(copy_op)
    }

    /// Copies each tensor straight from its owner, just before its first consumer on an IPU.
    fn insert_direct_copies(&mut self, ops: IdVec<OpId, Op>) -> Result<IdVec<OpId, Op>> {
        let mut ops_with_copies = IdVec::with_capacity(ops.len());
        for mut op in ops {
            if matches!(op.kind, OpKind::Copy(_)) {
                ops_with_copies.push(op);
                continue;
            }
            for (slot, transfers) in self.group_missing_inputs(&op) {
                let mut copy_op = self.create_direct_copy(&transfers, op.get_location())?;
                copy_op.phase = slot.phase;
                ops_with_copies.push(copy_op);
            }
            self.redirect_inputs(&mut op);
            ops_with_copies.push(op);
        }
        Ok(ops_with_copies)
    }

    /// Without phases, all missing inputs share one copy op.
    fn group_missing_inputs(&self, op: &Op) -> BTreeMap<CopySlot, Vec<Transfer>> {
        let mut groups: BTreeMap<CopySlot, Vec<Transfer>> = BTreeMap::new();
        for transfer in self.list_missing_inputs(op) {
            let mut slot = CopySlot::default();
            if let Some(phases) = self.phases {
                let source = self.owner_ipus[transfer.source].unwrap_or_default();
                let producer_phase = self.producer_phases.get(&transfer.source).copied();
                slot = find_copy_slot(phases, source, producer_phase, op);
            }
            groups.entry(slot).or_default().push(transfer);
        }
        groups
    }

    /// Returns a transfer for each distinct input that is not yet on the IPU of `op`.
    fn list_missing_inputs(&self, op: &Op) -> Vec<Transfer> {
        let mut seen_inputs = HashSet::new();
        let mut transfers = Vec::new();
        for input in op.iter_inputs() {
            let is_local = self.owner_ipus[input] == Some(op.ipu)
                || self.local_copies.contains_key(&(input, op.ipu));
            if !is_local && seen_inputs.insert(input) {
                let output_name = format!("{}_c{}", self.graph[input].name, op.ipu);
                transfers.push(Transfer {
                    original: input,
                    source: input,
                    output_name,
                });
            }
        }
        transfers
    }

    /// Moves each tensor one stage per cycle. A copy runs after the ops of its source stage.
    fn insert_stage_copies(
        &mut self,
        mut ops: IdVec<OpId, Op>,
        stage_ipus: &IdVec<StageId, Ipu>,
        first_locations: &IdVec<TensorId, Option<Location>>,
    ) -> Result<IdVec<OpId, Op>> {
        let mut copy_ops = Vec::new();
        for (original, first_read_stages) in self.find_remote_reads(&ops) {
            let first_stage = first_locations[original].unwrap_or_default().stage;
            let last_stage = first_read_stages
                .values()
                .copied()
                .max()
                .unwrap_or_default();
            let mut source = original;
            for stage_index in first_stage.index()..last_stage.index() {
                let stage = StageId::new(stage_index);
                let next_stage = StageId::new(stage_index + 1);
                let ipu = stage_ipus[next_stage];
                let is_read = first_read_stages.get(&ipu) == Some(&next_stage);
                let mut output_name = format!("{}_c{ipu}", self.graph[original].name);
                if !is_read {
                    output_name += &format!("__t{stage}");
                }
                let transfer = Transfer {
                    original,
                    source,
                    output_name,
                };
                let copy_op = self.create_copy_op(&[transfer], Location { stage, ipu })?;
                source = copy_op.iter_outputs().next().unwrap_or(source);
                if is_read {
                    self.local_copies.insert((original, ipu), source);
                }
                copy_ops.push(copy_op);
            }
        }
        for op in &mut ops {
            self.redirect_inputs(op);
        }
        ops.extend(copy_ops);
        ops.sort_by_key(|op| op.stage);
        Ok(ops)
    }

    /// Returns for each tensor the first stage in which each IPU besides its owner reads it.
    fn find_remote_reads(
        &self,
        ops: &IdVec<OpId, Op>,
    ) -> BTreeMap<TensorId, BTreeMap<Ipu, StageId>> {
        let mut reads: BTreeMap<TensorId, BTreeMap<Ipu, StageId>> = BTreeMap::new();
        for op in ops {
            for input in op.iter_inputs() {
                if self.owner_ipus[input] != Some(op.ipu) {
                    let stage = reads
                        .entry(input)
                        .or_default()
                        .entry(op.ipu)
                        .or_insert(op.stage);
                    *stage = op.stage.min(*stage);
                }
            }
        }
        reads
    }
}
