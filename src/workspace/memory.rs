//! The tile memory estimate of a bundle, with or without its model.

use std::collections::HashSet;

use super::contents::Workspace;
use crate::base::error::Result;
use crate::bundle::{Bundle, StreamKind};
use crate::compiler::ipu::memory::{MappingOptions, MemoryEstimate};
use crate::compiler::ipu::target::Target;

impl Workspace {
    /// Estimates from the model if there is one, and otherwise from the streams.
    pub fn estimate_memory(
        &self,
        target: Target,
        options: MappingOptions,
    ) -> Result<MemoryEstimate> {
        let bundle = &self.bundle;
        let Some(bound_model) = self.bound_model() else {
            return estimate_from_streams(bundle, target, options);
        };
        let mut unbound_names = Vec::new();
        for (stream, tensor_id) in bundle.streams.iter().zip(&bound_model.stream_tensors) {
            if tensor_id.is_none()
                && stream.carries_values()
                && stream.kind != StreamKind::ParameterOut
            {
                unbound_names.push(stream.name.as_str());
            }
        }
        MemoryEstimate::from_plan(&bound_model.plan, &unbound_names, target, options)
    }
}

fn estimate_from_streams(
    bundle: &Bundle,
    target: Target,
    options: MappingOptions,
) -> Result<MemoryEstimate> {
    let parameter_names: HashSet<&str> = bundle
        .streams
        .iter()
        .filter(|stream| stream.kind == StreamKind::Parameter)
        .map(|stream| stream.name.as_str())
        .collect();
    let mut streams = Vec::new();
    for stream in &bundle.streams {
        // A weight that is read back is the same tensor as the one that was sent.
        let is_readback = stream.kind == StreamKind::ParameterOut
            && parameter_names.contains(stream.name.as_str());
        if stream.carries_values() && !is_readback {
            streams.push((stream.name.as_str(), &stream.ty));
        }
    }
    let ipu_count = (bundle.ipu_count() / bundle.replica_count()).max(1);
    MemoryEstimate::from_streams(streams.into_iter(), ipu_count, target, options)
}
