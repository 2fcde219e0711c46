//! The tensors that a pipeline stashes, because they stay on an IPU for more than one stage.

use crate::base::ids::{IdVec, StageId, TensorId};
use crate::compiler::plan::Plan;
use crate::ir::op::{Op, OpKind};

#[derive(Clone, Copy, Debug)]
pub struct Stash {
    pub tensor: TensorId,
    /// The stage in which the tensor arrives.
    pub stage: StageId,
    /// The number of batches whose values exist at once.
    pub depth: usize,
}

impl Plan {
    pub fn list_stashes(&self) -> Vec<Stash> {
        let liveness = self.graph.analyze_liveness();
        let is_persistent = self.find_persistent_tensors();
        // What depends on an accumulator exists once per update, and not per batch.
        let ops = self.graph.ops.iter();
        let accumulators = ops.filter(|op| op.kind == OpKind::Accumulate);
        let is_per_update = self
            .graph
            .find_dependents(accumulators.flat_map(Op::iter_outputs));
        let mut stashes = Vec::new();
        for tensor in self
            .graph
            .tensor_ids()
            .filter(|&tensor| !is_persistent[tensor] && !is_per_update[tensor])
        {
            let Some(first_use) = liveness.find_first_use(tensor) else {
                continue;
            };
            let Some(last_use) = liveness.find_last_use(tensor) else {
                continue;
            };
            let first_op = &self.graph.ops[first_use];
            let mut first_stage_index = first_op.stage.index();
            // The output of a copy arrives in the next stage.
            let is_copied =
                matches!(first_op.kind, OpKind::Copy(_)) && liveness.get_producer(tensor).is_some();
            if is_copied && self.is_pipelined {
                first_stage_index += 1;
            }
            let last_stage_index = self.graph.ops[last_use].stage.index();
            if last_stage_index > first_stage_index {
                let stage = StageId::new(first_stage_index);
                let depth = last_stage_index - first_stage_index + 1;
                stashes.push(Stash {
                    tensor,
                    stage,
                    depth,
                });
            }
        }
        stashes
    }

    /// Weights and constants are never stashed, and nor are their copies.
    fn find_persistent_tensors(&self) -> IdVec<TensorId, bool> {
        let mut is_persistent: IdVec<TensorId, bool> = self
            .graph
            .tensors
            .iter()
            .map(|tensor| tensor.is_persistent())
            .collect();
        for op in &self.graph.ops {
            let is_copy = matches!(op.kind, OpKind::Copy(_));
            if is_copy && op.iter_inputs().all(|input| is_persistent[input]) {
                for output in op.iter_outputs() {
                    is_persistent[output] = true;
                }
            }
        }
        is_persistent
    }

    /// Returns the depth of the deepest stash that starts in each stage.
    pub fn find_max_stash_depths(&self) -> IdVec<StageId, Option<usize>> {
        let mut depths: IdVec<StageId, Option<usize>> = vec![None; self.stage_ipus.len()].into();
        for stash in self.list_stashes() {
            depths[stash.stage] = depths[stash.stage].max(Some(stash.depth));
        }
        depths
    }
}
