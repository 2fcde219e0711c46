//! The blocks of a plan as plain data.

use serde::Serialize;

use super::blocks::Outlining;
use crate::base::ids::OpId;
use crate::ir::graph::Graph;
use crate::ops::cost::count_op_flops;
use crate::ops::flops::sum_counts;

/// The field names are keys of `graph --json`.
#[derive(Serialize)]
pub struct BlockSummary {
    /// The number of instances.
    pub count: usize,
    /// The number of ops in one instance.
    pub op_count: usize,
    /// The name of the first instance's first op.
    pub first_op: String,
    /// The FLOPs of the first instance, if they are known.
    pub flops: Option<u64>,
    pub instances: Vec<InstanceSummary>,
}

#[derive(Serialize)]
pub struct InstanceSummary {
    pub first_op: String,
    pub last_op: String,
}

impl Outlining {
    /// `graph` is the one that was outlined.
    pub fn summarize_blocks(&self, graph: &Graph) -> Vec<BlockSummary> {
        let get_name = |op_id: OpId| graph.ops[op_id].node.name.clone();
        let mut summaries = Vec::new();
        for block in &self.blocks {
            let mut instances = Vec::new();
            for op_ids in &block.instances {
                instances.push(InstanceSummary {
                    first_op: get_name(op_ids[0]),
                    last_op: get_name(op_ids[op_ids.len() - 1]),
                });
            }
            let op_ids = &block.instances[0];
            let op_flops = op_ids
                .iter()
                .map(|&op_id| count_op_flops(graph, &graph.ops[op_id]));
            summaries.push(BlockSummary {
                count: instances.len(),
                op_count: op_ids.len(),
                first_op: get_name(op_ids[0]),
                flops: sum_counts(op_flops),
                instances,
            });
        }
        summaries
    }
}
