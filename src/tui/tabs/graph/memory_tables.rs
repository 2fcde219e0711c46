//! The rows of the memory page: the estimate, grouped by IPU and sorted by size.

use std::cmp::Reverse;

use crate::base::error::Result;
use crate::compiler::ipu::memory::{IpuUsage, MappingOptions, MemoryEstimate};
use crate::compiler::ipu::target::Target;
use crate::compiler::ipu::timeline::{IpuTimeline, MemoryTimeline};
use crate::workspace::Workspace;

pub struct MemoryTables {
    pub estimate: MemoryEstimate,
    /// One per IPU.
    pub usages: Vec<IpuUsage>,
    /// One per IPU, or none without a model.
    pub timelines: Vec<IpuTimeline>,
    /// For each IPU, indices into `estimate.tensors`, largest tensor first.
    pub tensors_by_ipu: Vec<Vec<usize>>,
}

impl MemoryTables {
    pub fn new(workspace: &Workspace, target: Target) -> Result<Self> {
        let estimate = workspace.estimate_memory(target, MappingOptions::default())?;
        let usages = estimate.list_ipu_usage();
        let mut tensors_by_ipu = vec![Vec::new(); usages.len()];
        for (tensor_index, allocation) in estimate.tensors.iter().enumerate() {
            tensors_by_ipu[allocation.ipu.0].push(tensor_index);
        }
        for tensor_indices in &mut tensors_by_ipu {
            tensor_indices.sort_by_key(|&tensor_index| {
                let allocation = &estimate.tensors[tensor_index];
                Reverse((allocation.count_bytes(), allocation.ty.count_bytes()))
            });
        }
        let timeline = workspace.plan().map(MemoryTimeline::new);
        Ok(Self {
            timelines: timeline.map_or_default(|timeline| timeline.ipus),
            estimate,
            usages,
            tensors_by_ipu,
        })
    }

    /// Returns the bytes on each tile of one IPU.
    pub fn get_tile_loads(&self, ipu_index: usize) -> &[u64] {
        let tile_count = self.estimate.target.tiles;
        &self.estimate.bytes_by_tile[ipu_index * tile_count..][..tile_count]
    }
}
