//! Storage that joins several regions.

use std::sync::Arc;

use super::region::{Region, Storage};
use crate::base::error::{Result, ensure};

struct Part {
    offset: u64,
    bytes: Region,
}

struct ConcatenatedStorage {
    parts: Vec<Part>,
}

impl Region {
    /// Returns the bytes of all `regions` in order, without copying them.
    pub fn concatenate(regions: impl IntoIterator<Item = Self>) -> Self {
        let mut parts = Vec::new();
        let mut len = 0;
        for bytes in regions {
            let offset = len;
            len += bytes.len;
            parts.push(Part { offset, bytes });
        }
        Self {
            storage: Arc::new(ConcatenatedStorage { parts }),
            start: 0,
            len,
        }
    }
}

impl Storage for ConcatenatedStorage {
    fn read_at(&self, offset: u64, mut output: &mut [u8]) -> Result<()> {
        let first_index = self
            .parts
            .partition_point(|part| part.offset + part.bytes.len <= offset);
        for part in &self.parts[first_index..] {
            if output.is_empty() {
                break;
            }
            let part_offset = offset.saturating_sub(part.offset);
            let source = part.bytes.get_subregion(part_offset, output.len() as u64);
            let (chunk, remainder) = output.split_at_mut(source.len as usize);
            source.storage.read_at(source.start, chunk)?;
            output = remainder;
        }
        ensure!(output.is_empty(), "the data is truncated");
        Ok(())
    }
}
