//! Adds the times that were measured on the host to a tree.

use std::time::Duration;

use super::metrics::Metric;
use super::tree::{GraphTree, MAIN_GRAPH};
use crate::base::ids::OpId;

impl GraphTree {
    /// Records the time of each op of the main graph that ran, and sums it over its groups. The ops
    /// of a subgraph are not timed individually, so their times are unknown.
    pub fn add_host_times(&mut self, durations: impl Iterator<Item = (OpId, Duration)>) {
        self.has_host_times = true;
        for node in &mut self.nodes {
            node.cost[Metric::HostTime].is_partial = node.graph_index != MAIN_GRAPH;
        }
        for (op_id, duration) in durations {
            let nanoseconds = duration.as_nanos() as u64;
            self.total_cost[Metric::HostTime].value += nanoseconds;
            let mut next_node = Some(self.graphs[MAIN_GRAPH].op_nodes[op_id]);
            while let Some(node_id) = next_node {
                let node = &mut self.nodes[node_id];
                node.cost[Metric::HostTime].value += nanoseconds;
                next_node = node.parent;
            }
        }
    }

    /// Lists the metrics that have amounts, the main one first.
    pub fn list_metrics(&self) -> &'static [Metric] {
        use Metric::{Bytes, Flops, HostTime, WeightBytes};
        if self.has_host_times {
            &[HostTime, Flops, Bytes, WeightBytes]
        } else {
            &[Flops, Bytes, WeightBytes]
        }
    }
}
