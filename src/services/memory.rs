//! Estimates the tile memory that a workspace's tensors occupy on each IPU.

use std::cmp::Reverse;

use super::name_pattern::{self, NamePattern};
use crate::base::error::{Result, ensure};
use crate::compiler::ipu::allocation::TensorAllocation;
use crate::compiler::ipu::memory::{self, IpuUsage, MappingOptions, MemoryEstimate};
use crate::compiler::ipu::phase_usage::{PhaseUsage, list_phase_usages};
use crate::compiler::ipu::target::Target;
use crate::compiler::ipu::timeline::{IpuTimeline, MemoryTimeline};
use crate::workspace::Workspace;

/// The number of tensors that are listed if no pattern selects them.
const DEFAULT_TENSOR_COUNT: usize = 10;

pub struct MemoryOptions {
    pub target: Target,
    pub mapping: MappingOptions,
}

pub struct MemoryReport {
    estimate: MemoryEstimate,
    /// One per IPU of a replica.
    pub usages: Vec<IpuUsage>,
    /// One per IPU of a replica, or none without a model.
    pub timelines: Vec<IpuTimeline>,
    /// Empty without execution phases.
    pub phase_usages: Vec<PhaseUsage>,
    pub replica_count: usize,
    /// Without a model, the estimate covers only the streams.
    pub has_model: bool,
    pub notes: Vec<String>,
}

pub fn estimate_memory(workspace: &Workspace, options: &MemoryOptions) -> Result<MemoryReport> {
    let estimate = create_estimate(workspace, options)?;
    let timeline = workspace.plan().map(MemoryTimeline::new);
    Ok(MemoryReport {
        timelines: timeline.map(|timeline| timeline.ipus).unwrap_or_default(),
        phase_usages: workspace.plan().map(list_phase_usages).unwrap_or_default(),
        usages: estimate.list_ipu_usage(),
        replica_count: workspace.bundle.replica_count(),
        has_model: workspace.plan().is_some(),
        notes: estimate.list_notes(),
        estimate,
    })
}

/// Describes each difference between the tile layouts of two tensors.
pub fn compare_layouts(
    workspace: &Workspace,
    options: &MemoryOptions,
    left_name: &str,
    right_name: &str,
) -> Result<Vec<String>> {
    let estimate = create_estimate(workspace, options)?;
    let left = estimate.require_allocation(left_name)?;
    let right = estimate.require_allocation(right_name)?;
    Ok(memory::list_layout_differences(left, right))
}

fn create_estimate(workspace: &Workspace, options: &MemoryOptions) -> Result<MemoryEstimate> {
    if let Some(Err(error)) = &workspace.model {
        return Err(error.clone());
    }
    ensure!(
        workspace.plan().is_some() || workspace.bundle.has_metadata(),
        "the estimate needs an executable's metadata or an ONNX model, \
         and these files have neither"
    );
    workspace.estimate_memory(options.target, options.mapping)
}

impl MemoryReport {
    /// Returns whether the tensors are known to fit on every IPU.
    pub fn fits_target(&self) -> bool {
        self.usages.iter().all(|usage| usage.fits == Some(true))
    }

    /// Returns the usage of every IPU of every replica, numbered consecutively.
    pub fn list_replicated_usages(&self) -> Vec<IpuUsage> {
        let mut usages = Vec::new();
        for _ in 0..self.replica_count {
            for usage in &self.usages {
                let ipu = usages.len();
                usages.push(IpuUsage { ipu, ..*usage });
            }
        }
        usages
    }

    /// Returns for each IPU of a replica the tensors that are live at its peak, largest first.
    pub fn list_peak_tensors(&self) -> Vec<Vec<&TensorAllocation>> {
        let mut tensors_by_ipu = vec![Vec::new(); self.usages.len()];
        for tensor in &self.estimate.tensors {
            if tensor.instance_count > 0 {
                tensors_by_ipu[tensor.ipu.0].push(tensor);
            }
        }
        for tensors in &mut tensors_by_ipu {
            tensors.sort_by_key(|tensor| Reverse(tensor.count_bytes()));
        }
        tensors_by_ipu
    }

    /// Returns the tensors that match `pattern`, or else the largest few, in descending size.
    pub fn select_tensors(&self, pattern: Option<&NamePattern>) -> Vec<&TensorAllocation> {
        let mut tensors: Vec<&TensorAllocation> = self.estimate.tensors.iter().collect();
        tensors.retain(|tensor| name_pattern::is_selected(pattern, &tensor.name));
        tensors.sort_by_key(|tensor| Reverse(tensor.count_bytes()));
        if pattern.is_none() {
            tensors.truncate(DEFAULT_TENSOR_COUNT);
        }
        tensors
    }
}
