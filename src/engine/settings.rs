//! The options of a run.

use super::task_sequence::ReadbackPolicy;
use crate::compiler::ipu::target::Target;
use crate::ops::ExecutionContext;

#[derive(Clone)]
pub struct EngineSettings {
    pub iteration_count: u64,
    /// The device to attach. Without one, the first that has enough IPUs.
    pub device_id: Option<usize>,
    pub target: Target,
    /// Replaces missing input data with zeros.
    pub allow_missing: bool,
    /// Keeps computing with the supplied weights, although the bundle's program may update them.
    pub frozen_weights: bool,
    pub readback: ReadbackPolicy,
    /// Retains every tensor for inspection. Otherwise each is dropped after its last consumer.
    pub retains_all_values: bool,
    /// Lets a step leave its op to a later step, which computes both in one pass. It has no effect
    /// if all values are retained.
    pub fuses_ops: bool,
    pub execution_context: ExecutionContext,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            iteration_count: 1,
            device_id: None,
            target: Target::default(),
            allow_missing: false,
            frozen_weights: false,
            readback: ReadbackPolicy::Last,
            retains_all_values: true,
            fuses_ops: false,
            execution_context: ExecutionContext::default(),
        }
    }
}
