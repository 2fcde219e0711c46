//! Estimates the peak host memory of a run, to reject before the start what would exhaust it.

use super::instance::Engine;
use crate::base::error::Result;
use crate::base::ids::TensorId;
use crate::bundle::Direction;
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::ExecutionPlan;
use crate::tensor::{self, Array};

/// The bookkeeping for one tensor in one frame.
const VALUE_OVERHEAD_BYTES: u128 = 64;
/// The bookkeeping for one retained outfeed element.
const ELEMENT_OVERHEAD_BYTES: u128 = 128;

/// Returns 0 for a tensor whose type is not known before the run.
fn count_tensor_bytes(graph: &Graph, tensor_id: TensorId) -> u128 {
    let tensor_type = graph[tensor_id].ty.as_ref();
    tensor_type.map_or(0, Array::count_memory_bytes).into()
}

impl Engine {
    pub(super) fn check_peak_memory(&self) -> Result<()> {
        if let Some(graph) = self.graph()
            && let Some(execution_plan) = &self.execution_plan
        {
            let total_bytes = self.estimate_peak_value_bytes(graph, execution_plan)
                + self.estimate_outfeed_bytes(graph);
            tensor::check_allocation(total_bytes.try_into().unwrap_or(u64::MAX))?;
        }
        Ok(())
    }

    /// Estimates the size of all op outputs of the batches in flight.
    pub fn estimate_op_output_bytes(&self) -> u128 {
        let Some(graph) = self.graph() else {
            return 0;
        };
        let outputs = graph.ops.iter().flat_map(Op::iter_outputs);
        let frame_bytes: u128 = outputs
            .map(|tensor_id| count_tensor_bytes(graph, tensor_id))
            .sum();
        frame_bytes * self.count_frames() as u128
    }

    fn estimate_peak_value_bytes(&self, graph: &Graph, execution_plan: &ExecutionPlan) -> u128 {
        let frame_count = self.count_frames() as u128;
        let mut live_bytes = 0;
        for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
            live_bytes += frame_count * VALUE_OVERHEAD_BYTES;
            if self.is_shared[tensor_id] {
                live_bytes += count_tensor_bytes(graph, tensor_id);
            } else if !matches!(tensor.origin, TensorOrigin::Computed) {
                live_bytes += frame_count * count_tensor_bytes(graph, tensor_id);
            }
        }
        let mut peak_bytes = live_bytes;
        for (op_id, op) in graph.ops.iter_enumerated() {
            for tensor_id in op.iter_outputs() {
                live_bytes += frame_count * count_tensor_bytes(graph, tensor_id);
            }
            peak_bytes = peak_bytes.max(live_bytes);
            for &tensor_id in execution_plan.get_releases(op_id) {
                live_bytes -= frame_count * count_tensor_bytes(graph, tensor_id);
            }
        }
        peak_bytes
    }

    /// Estimates the size of one iteration's retained outfeed elements.
    fn estimate_outfeed_bytes(&self, graph: &Graph) -> u128 {
        if !self.retains_outfeeds() {
            return 0;
        }
        let mut element_bytes = 0;
        for stream_id in self.iter_feed_streams(Direction::Out) {
            if let Some(tensor_id) = self.get_bound_tensor(stream_id) {
                element_bytes += count_tensor_bytes(graph, tensor_id) + ELEMENT_OVERHEAD_BYTES;
            }
        }
        element_bytes * self.count_elements_per_iteration() as u128
    }
}
