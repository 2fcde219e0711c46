//! Writes tensors as JSON, formatting large ones in parallel.

use std::io::Write;
use std::iter::repeat_n;
use std::ops::Range;

use rayon::prelude::*;

use super::decimal::{BATCH_LENGTH, DecimalBatch};
use crate::base::error::{Context, Result, ensure};
use crate::base::text::{self, quote};
use crate::formats::object::{Object, select_tensors};
use crate::formats::output::FileWriter;
use crate::tensor::scan::{self, TensorReader};
use crate::tensor::{CoordinateIter, Scalar, Shape, Tensor, simd};

/// An empty tensor still has brackets, and nothing else limits their number.
const MAX_EMPTY_LIST_COUNT: usize = 1 << 24;
/// The number of items that one task formats.
const CHUNK_LENGTH: usize = 1 << 13;

/// Writes one tensor as an array, and several as an object of arrays by name.
pub fn write_file(objects: &[Object], sink: &mut FileWriter) -> Result<Vec<String>> {
    let tensors = select_tensors(objects);
    if let [data] = tensors[..] {
        write_tensor(&data.tensor, sink)?;
        return Ok(Vec::new());
    }
    sink.write_all(b"{")?;
    for (index, data) in tensors.iter().enumerate() {
        if index > 0 {
            sink.write_all(b",")?;
        }
        write!(sink, "{}:", text::to_json(&data.name))?;
        write_tensor(&data.tensor, sink).with_context(|| quote(&data.name))?;
    }
    sink.write_all(b"}")?;
    Ok(Vec::new())
}

pub fn write_tensor(tensor: &Tensor, writer: &mut (dyn Write + Send)) -> Result<()> {
    // The items of an empty tensor are the empty lists at its first axis of length 0.
    let empty_axis = tensor.shape.iter().position(|&length| length == 0);
    let dimensions = &tensor.shape[..empty_axis.unwrap_or(tensor.shape.rank())];
    let item_count: usize = dimensions.iter().product();
    ensure!(
        tensor.len() > 0 || item_count <= MAX_EMPTY_LIST_COUNT,
        "the shape {} would take {item_count} empty lists",
        tensor.shape
    );
    writer.write_all(&b"[".repeat(dimensions.len()))?;
    let formatter = ItemFormatter { tensor, dimensions };
    if item_count > CHUNK_LENGTH {
        return formatter.write_in_parallel(item_count, writer);
    }
    let mut buffer = Vec::new();
    formatter.format_items(0..item_count, &mut buffer)?;
    Ok(writer.write_all(&buffer)?)
}

struct ItemFormatter<'a> {
    tensor: &'a Tensor,
    /// The shape of the array of items.
    dimensions: &'a [usize],
}

impl ItemFormatter<'_> {
    /// Writes one set of buffers while the thread pool fills another.
    fn write_in_parallel(&self, item_count: usize, writer: &mut (dyn Write + Send)) -> Result<()> {
        let buffer_count = 8 * rayon::current_num_threads();
        let mut full_buffers = vec![Vec::new(); buffer_count];
        let mut next_buffers = vec![Vec::new(); buffer_count];
        for items in scan::split_range(0..item_count, CHUNK_LENGTH * buffer_count) {
            let (write_result, format_result) = rayon::join(
                || write_buffers(&full_buffers, writer),
                || self.fill_buffers(items, &mut next_buffers),
            );
            write_result?;
            format_result?;
            std::mem::swap(&mut full_buffers, &mut next_buffers);
        }
        write_buffers(&full_buffers, writer)
    }

    fn fill_buffers(&self, items: Range<usize>, buffers: &mut [Vec<u8>]) -> Result<()> {
        let chunks = buffers.par_iter_mut().enumerate();
        chunks.try_for_each(|(chunk_index, buffer)| {
            let start = items.end.min(items.start + chunk_index * CHUNK_LENGTH);
            let end = items.end.min(start + CHUNK_LENGTH);
            buffer.clear();
            self.format_items(start..end, buffer)
        })
    }

    /// Appends each of `items`, followed by its separator, to `output`.
    fn format_items(&self, items: Range<usize>, output: &mut Vec<u8>) -> Result<()> {
        let dtype = self.tensor.dtype;
        let values = self
            .tensor
            .view_range(items.start, Shape::new_unchecked(&[items.len()]));
        let mut reader = TensorReader::new(&values);
        let mut separators = Separators::new(self.dimensions, items.start);
        for block in scan::split_range(0..items.len(), scan::BLOCK_LENGTH) {
            if self.tensor.len() == 0 {
                for _ in block {
                    output.extend(b"[]");
                    separators.append_next(output);
                }
            } else if dtype.is_float() {
                let values = reader.read_values(block)?;
                simd!(append_floats(values, &mut separators, output));
            } else {
                let bytes = reader.read_bytes(block.start, block.len())?;
                for element in bytes.chunks(dtype.size()) {
                    Scalar::decode(dtype, element).write_json(output);
                    separators.append_next(output);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn append_floats(values: &[f64], separators: &mut Separators, output: &mut Vec<u8>) {
    for batch_values in values.chunks(BATCH_LENGTH) {
        let batch = DecimalBatch::new(batch_values);
        for index in 0..batch_values.len() {
            batch.append_value(index, output);
            separators.append_next(output);
        }
    }
}

/// The commas and brackets that follow consecutive items.
struct Separators<'a> {
    rank: usize,
    /// The length of the innermost lists.
    line_length: usize,
    index_in_line: usize,
    line_coordinates: CoordinateIter<'a>,
}

impl<'a> Separators<'a> {
    fn new(dimensions: &'a [usize], start_index: usize) -> Self {
        let (&line_length, outer_dimensions) = dimensions.split_last().unwrap_or((&1, &[]));
        Self {
            rank: dimensions.len(),
            line_length,
            index_in_line: start_index % line_length,
            line_coordinates: CoordinateIter::new(outer_dimensions, start_index / line_length),
        }
    }

    /// Closes the lists that end after the next item, and opens their successors.
    #[inline(always)]
    fn append_next(&mut self, output: &mut Vec<u8>) {
        self.index_in_line += 1;
        if self.index_in_line < self.line_length {
            output.push(b',');
            return;
        }
        self.index_in_line = 0;
        let ended_list_count = self.rank.min(self.line_coordinates.advance() + 1);
        output.extend(repeat_n(b']', ended_list_count));
        if ended_list_count < self.rank {
            output.push(b',');
            output.extend(repeat_n(b'[', ended_list_count));
        }
    }
}

fn write_buffers(buffers: &[Vec<u8>], writer: &mut (dyn Write + Send)) -> Result<()> {
    for buffer in buffers {
        writer.write_all(buffer)?;
    }
    Ok(())
}
