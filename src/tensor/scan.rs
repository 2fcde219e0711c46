//! Passes over a tensor's values: in cache-sized blocks, in parallel, and cancellable.

use std::io::Write;
use std::ops::Range;

use rayon::prelude::*;

use super::dtype::Dtype;
use super::lazy_tensor::Tensor;
use super::simd_dispatch::simd;
use crate::base::error::Result;
use crate::base::progress::Progress;

/// The number of values that are decoded at a time. A block fits in the L1 cache.
pub const BLOCK_LENGTH: usize = 1024;
const READ_BUFFER_BYTES: usize = 128 << 10;
/// The length of a partition is a multiple of this, and so of the length of every buffered read.
const PARTITION_ALIGNMENT: usize = READ_BUFFER_BYTES;
const MAX_PARTITION_COUNT: usize = 32;

/// A buffered reader of a tensor, which is efficient for ascending indices.
pub struct TensorReader<'a> {
    tensor: &'a Tensor,
    /// The indices of the values in `byte_buffer`.
    buffered_range: Range<usize>,
    byte_buffer: Vec<u8>,
    value_buffer: Vec<f64>,
}

impl<'a> TensorReader<'a> {
    pub fn new(tensor: &'a Tensor) -> Self {
        Self {
            tensor,
            buffered_range: 0..0,
            byte_buffer: Vec::new(),
            value_buffer: Vec::new(),
        }
    }

    /// Returns the bytes of `value_count` values from `start_index` on.
    pub fn read_bytes(&mut self, start_index: usize, value_count: usize) -> Result<&[u8]> {
        let byte_range = self.fill_buffer(start_index, value_count)?;
        Ok(&self.byte_buffer[byte_range])
    }

    pub fn read_values(&mut self, range: Range<usize>) -> Result<&[f64]> {
        let byte_range = self.fill_buffer(range.start, range.len())?;
        self.value_buffer.resize(range.len(), 0.0);
        self.tensor
            .dtype
            .decode_values(&self.byte_buffer[byte_range], &mut self.value_buffer);
        Ok(&self.value_buffer)
    }

    /// Returns the exact values in `range` of an S64 or U64 tensor.
    pub fn read_wide_integers(
        &mut self,
        range: Range<usize>,
    ) -> Result<impl Iterator<Item = i128>> {
        let is_unsigned = self.tensor.dtype == Dtype::U64;
        let words = self.read_bytes(range.start, range.len())?.as_chunks().0;
        Ok(words.iter().map(move |&word| {
            if is_unsigned {
                u64::from_le_bytes(word).into()
            } else {
                i64::from_le_bytes(word).into()
            }
        }))
    }

    /// Buffers `value_count` values from `start_index` on, and returns their range in the buffer.
    #[inline]
    fn fill_buffer(&mut self, start_index: usize, value_count: usize) -> Result<Range<usize>> {
        let value_size = self.tensor.dtype.size();
        let is_buffered = start_index >= self.buffered_range.start
            && start_index + value_count <= self.buffered_range.end;
        if !is_buffered {
            let remaining_count = self.tensor.len() - start_index;
            let read_count = (READ_BUFFER_BYTES / value_size)
                .min(remaining_count)
                .max(value_count);
            // A failed read must leave the buffer marked as empty.
            self.buffered_range = 0..0;
            self.byte_buffer.resize(read_count * value_size, 0);
            self.tensor.read_bytes(start_index, &mut self.byte_buffer)?;
            self.buffered_range = start_index..start_index + read_count;
        }
        let byte_offset = (start_index - self.buffered_range.start) * value_size;
        Ok(byte_offset..byte_offset + value_count * value_size)
    }
}

/// Splits `range` into consecutive ranges of `chunk_length`. The last one may be shorter.
pub fn split_range(range: Range<usize>, chunk_length: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(chunk_length)
        .map(move |start| start..(start + chunk_length).min(end))
}

/// Calls `scan_blocks` in parallel for each partition of `0..length`, with its blocks in order.
///
/// The partitions depend only on `length`, so that sums do not vary with the number of threads.
pub fn map_partitions<T: Send>(
    length: usize,
    progress: &Progress,
    scan_blocks: impl Fn(&mut dyn Iterator<Item = Range<usize>>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    progress.add_total_work(length as u64);
    let scan_partition = |partition: Range<usize>| {
        let mut blocks = split_range(partition.clone(), BLOCK_LENGTH)
            .take_while(|_| progress.check_cancelled().is_ok());
        let result = scan_blocks(&mut blocks);
        progress.add_completed_work(partition.len() as u64);
        progress.check_cancelled()?;
        result
    };
    let partition_length = length
        .div_ceil(MAX_PARTITION_COUNT)
        .next_multiple_of(PARTITION_ALIGNMENT);
    if partition_length >= length {
        return Ok(vec![scan_partition(0..length)?]);
    }
    let partitions: Vec<_> = split_range(0..length, partition_length).collect();
    partitions.into_par_iter().map(scan_partition).collect()
}

/// A summary of values that can be computed per partition and then merged.
pub trait Summary: Send {
    /// Adds a block of `values`, the first of which has the flat index `start_index`.
    fn add_block(&mut self, start_index: usize, values: &[f64]);

    /// Adds the summary of the values that follow those of `self`.
    fn merge(&mut self, other: Self);
}

impl Tensor {
    /// Summarises all values. `create_empty` returns the summary of no values.
    pub(super) fn compute_summary<S: Summary>(
        &self,
        progress: &Progress,
        create_empty: impl Fn() -> S + Sync,
    ) -> Result<S> {
        let summaries = map_partitions(self.len(), progress, |blocks| {
            let mut summary = create_empty();
            let mut reader = TensorReader::new(self);
            for block in blocks {
                summary.add_block(block.start, reader.read_values(block)?);
            }
            Ok(summary)
        })?;
        let mut summaries = summaries.into_iter();
        let mut total = summaries.next().unwrap_or_else(create_empty);
        for summary in summaries {
            total.merge(summary);
        }
        Ok(total)
    }

    /// Returns the index of the first value from `start_index` on that satisfies `predicate`.
    /// The search wraps around at the end.
    pub(crate) fn find_index(
        &self,
        start_index: usize,
        progress: &Progress,
        predicate: impl Fn(f64) -> bool,
    ) -> Result<Option<usize>> {
        let start_index = start_index.min(self.len());
        let mut reader = TensorReader::new(self);
        for block in split_range(start_index..self.len(), BLOCK_LENGTH)
            .chain(split_range(0..start_index, BLOCK_LENGTH))
        {
            progress.check_cancelled()?;
            let values = reader.read_values(block.clone())?;
            if has_match(values, &predicate) {
                let position = values.iter().position(|&value| predicate(value));
                return Ok(position.map(|position| block.start + position));
            }
        }
        Ok(None)
    }

    /// Writes the bytes of all values to `writer`.
    pub(crate) fn write_to(&self, writer: &mut dyn Write) -> Result<()> {
        let mut reader = TensorReader::new(self);
        for chunk in split_range(0..self.len(), READ_BUFFER_BYTES / self.dtype.size()) {
            writer.write_all(reader.read_bytes(chunk.start, chunk.len())?)?;
        }
        Ok(())
    }

    pub(crate) fn has_same_bytes(&self, other: &Self) -> Result<bool> {
        if self.get_type() != other.get_type() {
            return Ok(false);
        }
        let mut reader = TensorReader::new(self);
        let mut other_reader = TensorReader::new(other);
        for block in split_range(0..self.len(), BLOCK_LENGTH) {
            let bytes = reader.read_bytes(block.start, block.len())?;
            if bytes != other_reader.read_bytes(block.start, block.len())? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Like `Iterator::any`, but without an early exit, so that the loop vectorises.
pub fn has_match(values: &[f64], predicate: impl Fn(f64) -> bool) -> bool {
    simd!({
        let mut has_match = false;
        for &value in values {
            has_match |= predicate(value);
        }
        has_match
    })
}

/// Calls `visit` with each value and its index modulo `LANE_COUNT`. A reduction vectorises only
/// if it has an independent accumulator per lane.
#[inline(always)]
pub fn visit_lanes<const LANE_COUNT: usize, T: Copy>(
    values: &[T],
    mut visit: impl FnMut(usize, T),
) {
    let (groups, remainder) = values.as_chunks::<LANE_COUNT>();
    for group in groups {
        for (lane, &value) in group.iter().enumerate() {
            visit(lane, value);
        }
    }
    for (lane, &value) in remainder.iter().enumerate() {
        visit(lane % LANE_COUNT, value);
    }
}
