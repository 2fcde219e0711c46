//! Runs a sequence of elementwise ops block by block, with the values between them in the L1 cache.

use crate::ops::overflow::round_chunk;
use crate::ops::primitives::chunk::{
    ChunkFunction, ChunkInput, ChunkInputs, MAX_CHUNK_INPUT_COUNT,
};
use crate::ops::primitives::scratch::{CACHE_LINE_LENGTH, Scratch};
use crate::tensor::{Array, Dtype, Element, dispatch_dtype};

const BLOCK_LENGTH: usize = 1024;
/// The number of `f32` values that the widest storage type takes.
const MAX_ELEMENT_WIDTH: usize = 2;

/// Where a stage finds an input.
#[derive(Clone, Copy)]
pub enum Source {
    Omitted,
    /// The index of a tensor from outside the chain.
    External(usize),
    /// The index of an earlier stage.
    Stage(usize),
}

pub struct Stage {
    /// `None` for the values that the output holds before the chain runs.
    pub function: Option<ChunkFunction>,
    pub sources: [Source; MAX_CHUNK_INPUT_COUNT],
    pub dtype: Dtype,
    /// Whether an infinity that the op computes may be an F16 overflow.
    pub may_overflow_internally: bool,
}

impl Stage {
    /// Rounds `values` to the stage's dtype. Returns whether an F16 value may have overflowed.
    fn round_values<T: Element>(&self, values: &mut [T]) -> bool {
        if self.dtype == Dtype::F16 {
            return round_chunk(
                bytemuck::cast_slice_mut(values),
                self.may_overflow_internally,
            );
        }
        Array::round_values(values, self.dtype);
        false
    }
}

/// Writes the output of the last of `stages`, from the flat index `start` on. Returns whether an
/// F16 value may have overflowed, in which case the output is invalid.
pub fn run_chain(
    stages: &[Stage],
    externals: &[ChunkInput],
    start: usize,
    output: &mut [f32],
) -> bool {
    let max_block_length = output.len().min(BLOCK_LENGTH);
    // The extra line keeps equal indices of different slots apart in the cache.
    let slot_length = (MAX_ELEMENT_WIDTH * max_block_length).next_multiple_of(CACHE_LINE_LENGTH)
        + CACHE_LINE_LENGTH;
    let mut buffer = Scratch::new((stages.len() - 1) * slot_length);
    let slots = &mut *buffer;
    let mut has_overflow = false;
    for (block_index, block) in output.chunks_mut(BLOCK_LENGTH).enumerate() {
        let first_index = start + block_index * BLOCK_LENGTH;
        for (stage_index, stage) in stages.iter().enumerate() {
            let (earlier_slots, free_slots) = slots.split_at_mut(stage_index * slot_length);
            let Some(function) = &stage.function else {
                let target = &mut free_slots[..block.len()];
                target.copy_from_slice(block);
                has_overflow |= stage.round_values(target);
                continue;
            };
            let inputs: ChunkInputs = stage.sources.map(|source| match source {
                Source::Omitted => ChunkInput::default(),
                Source::External(index) => externals[index],
                Source::Stage(index) => ChunkInput {
                    bytes: bytemuck::cast_slice(&earlier_slots[index * slot_length..]),
                    first_index,
                },
            });
            let length = block.len();
            let is_last = stage_index + 1 == stages.len();
            let target = if is_last { &mut *block } else { free_slots };
            dispatch_dtype!(stage.dtype, T => {
                let values: &mut [T] = &mut bytemuck::cast_slice_mut(target)[..length];
                function(&inputs, first_index, bytemuck::cast_slice_mut(values));
                has_overflow |= stage.round_values(values);
            });
        }
    }
    has_overflow
}
