//! The interfaces through which ops compute a tensor chunk by chunk, while it is in the cache.

use std::sync::Arc;

use crate::base::parallel::for_each_chunk;
use crate::tensor::{Array, Element};

/// The most inputs that a [`ChunkFunction`] has.
pub const MAX_CHUNK_INPUT_COUNT: usize = 3;
/// The number of values in one parallel task of [`apply_epilogue`].
const EPILOGUE_TASK_LENGTH: usize = 1 << 13;

/// The values of a tensor from `first_index` on, without their type. It is empty for an omitted
/// input.
#[derive(Clone, Copy, Default)]
pub struct ChunkInput<'a> {
    pub bytes: &'a [u8],
    pub first_index: usize,
}

impl<'a> ChunkInput<'a> {
    pub fn from_values<T: Element>(values: &'a [T]) -> Self {
        Self {
            bytes: bytemuck::cast_slice(values),
            first_index: 0,
        }
    }

    pub fn from_array(array: &'a Array) -> Self {
        Self {
            bytes: array.as_bytes(),
            first_index: 0,
        }
    }

    /// Returns the values from the tensor's flat index `start` on. `T` is their storage type.
    #[inline(always)]
    pub fn get_values<T: Element>(&self, start: usize) -> &'a [T] {
        &bytemuck::cast_slice(self.bytes)[start - self.first_index..]
    }

    /// Returns the value of an optional input with one element.
    pub fn get_scalar<T: Element>(&self) -> Option<T> {
        (!self.bytes.is_empty()).then(|| self.get_values(0)[0])
    }
}

pub type ChunkInputs<'a> = [ChunkInput<'a>; MAX_CHUNK_INPUT_COUNT];

/// Writes the output of an elementwise op from a flat index on, as bytes. It reads an input of the
/// output's size only at the same indices.
pub type ChunkFunction = Arc<dyn Fn(&ChunkInputs, usize, &mut [u8]) + Send + Sync>;

/// Overwrites finished outputs of an op, which start at a flat index, with those of later ops.
pub type Epilogue<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

/// Applies `epilogue` to a whole output, for an algorithm that does not finish it piece by piece.
pub fn apply_epilogue(output: &mut [f32], epilogue: Option<Epilogue>) {
    if let Some(epilogue) = epilogue {
        for_each_chunk(output, EPILOGUE_TASK_LENGTH, epilogue);
    }
}
