//! Consecutive ops that are computed together.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};

use super::chain::{Source, Stage, run_chain};
use crate::base::error::Result;
use crate::base::ids::{OpId, TensorId};
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::execution_context::ExecutionContext;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::chunk::{ChunkInput, Epilogue};
use crate::ops::primitives::number::generate_chunks;
use crate::tensor::{Array, TensorType, check_allocation};

/// An op with its kernel, which was prepared for the types that the graph infers.
pub struct Member<'a> {
    pub op_id: OpId,
    pub op: &'a Op,
    pub kernel: Kernel,
    pub output_id: TensorId,
    pub output_type: TensorType,
    pub may_overflow_internally: bool,
}

/// A product whose epilogue is the rest of the group.
struct Producer {
    kernel: Kernel,
    /// Indices of external tensors.
    inputs: Vec<Option<usize>>,
}

/// Elementwise ops, possibly after a product. Only the output of the last is stored.
pub struct FusedGroup {
    pub op_ids: RangeInclusive<OpId>,
    /// The tensors that the group reads and does not compute.
    pub external_ids: Vec<TensorId>,
    producer: Option<Producer>,
    stages: Vec<Stage>,
    output_type: TensorType,
}

impl FusedGroup {
    /// `members` are at least two. All but the first have a chunk function.
    pub(super) fn new(members: Vec<Member>) -> Self {
        let output_ids: Vec<TensorId> = members.iter().map(|member| member.output_id).collect();
        let last_member = &members[members.len() - 1];
        let mut group = Self {
            op_ids: members[0].op_id..=last_member.op_id,
            external_ids: Vec::new(),
            producer: None,
            stages: Vec::new(),
            output_type: last_member.output_type.clone(),
        };
        for member in members {
            let mut stage = Stage {
                function: member.kernel.get_chunk_function().cloned(),
                sources: [Source::Omitted; _],
                dtype: member.output_type.dtype,
                may_overflow_internally: member.may_overflow_internally,
            };
            let inputs = member.op.inputs.iter();
            if stage.function.is_some() {
                for (source, input) in stage.sources.iter_mut().zip(inputs) {
                    let Some(tensor_id) = *input else { continue };
                    *source = match output_ids.iter().position(|&id| id == tensor_id) {
                        Some(stage_index) => Source::Stage(stage_index),
                        None => Source::External(group.add_external(tensor_id)),
                    };
                }
            } else {
                let inputs = inputs.map(|input| Some(group.add_external((*input)?)));
                group.producer = Some(Producer {
                    inputs: inputs.collect(),
                    kernel: member.kernel,
                });
            }
            group.stages.push(stage);
        }
        group
    }

    fn add_external(&mut self, tensor_id: TensorId) -> usize {
        self.external_ids.push(tensor_id);
        self.external_ids.len() - 1
    }

    /// Whether the values of [`Self::external_ids`] have the types that the graph infers. They
    /// differ if a model declares a wrong type for a tensor whose shape depends on data.
    pub fn accepts_externals(&self, graph: &Graph, externals: &[&Array]) -> bool {
        let mut pairs = self.external_ids.iter().zip(externals);
        pairs.all(|(&tensor_id, value)| graph[tensor_id].ty.as_ref() == Some(value.ty()))
    }

    /// Returns the output of the last op, rounded to its dtype. Returns `None` if an F16 value may
    /// have overflowed: the ops must then run one by one, which applies the mode and counts.
    pub fn compute_output(
        &self,
        externals: &[&Array],
        context: &ExecutionContext,
    ) -> Result<Option<Array>> {
        let chunk_inputs: Vec<_> = externals
            .iter()
            .map(|array| ChunkInput::from_array(array))
            .collect();
        let has_overflow = AtomicBool::new(false);
        let run_stages = |start: usize, chunk: &mut [f32]| {
            if run_chain(&self.stages, &chunk_inputs, start, chunk) {
                has_overflow.store(true, Ordering::Relaxed);
            }
        };
        let output = self.run_with_stages(externals, context, &run_stages)?;
        Ok((!has_overflow.into_inner()).then_some(output))
    }

    fn run_with_stages(
        &self,
        externals: &[&Array],
        context: &ExecutionContext,
        run_stages: Epilogue,
    ) -> Result<Array> {
        let Some(producer) = &self.producer else {
            check_allocation(Array::count_memory_bytes(&self.output_type))?;
            let values = generate_chunks(self.output_type.shape.len(), 1, 0, run_stages);
            return Ok(Array::new(self.output_type.clone(), values));
        };
        let inputs: Vec<_> = producer
            .inputs
            .iter()
            .map(|index| Some(externals[(*index)?]))
            .collect();
        let outputs = producer
            .kernel
            .run_with_epilogue(&inputs, context, Some(run_stages))?;
        Ok(outputs[0].with_type(self.output_type.clone()))
    }
}
