//! Scratch space: memory while all spools together are small, and then a temporary file.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::positioned_io::FileExt;
use super::region::Storage;
use super::spool_file::SpoolFile;
use crate::base::error::{Context, Result};

/// The memory limit for all spools together.
const MAX_MEMORY_BYTES: u64 = 64 << 20;
/// A multiple of the size of every dtype.
const FILL_CHUNK_BYTES: u64 = 256 << 10;

static USED_MEMORY_BYTES: AtomicU64 = AtomicU64::new(0);
static SHARED_FILE: LazyLock<Result<SpoolFile>> = LazyLock::new(SpoolFile::new);

/// A writable buffer of fixed size.
pub enum Spool {
    Memory(Vec<u8>),
    Disk(&'static SpoolFile, Range<u64>),
}

impl Spool {
    pub fn new(byte_count: u64) -> Result<Self> {
        if try_reserve_memory(byte_count) {
            return Ok(Self::Memory(vec![0; byte_count as usize]));
        }
        let spool_file = SHARED_FILE.as_ref().map_err(Clone::clone)?;
        Ok(Self::Disk(
            spool_file,
            spool_file.allocate_range(byte_count),
        ))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut spool = Self::new(bytes.len() as u64)?;
        spool.write_at(0, bytes)?;
        Ok(spool)
    }

    /// Creates a spool from consecutive calls of `fill_chunk`, each for a whole number of values.
    pub fn from_chunks(
        byte_count: u64,
        mut fill_chunk: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut spool = Self::new(byte_count)?;
        let mut buffer = vec![0; byte_count.min(FILL_CHUNK_BYTES) as usize];
        for offset in (0..byte_count).step_by(FILL_CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..(byte_count - offset).min(FILL_CHUNK_BYTES) as usize];
            fill_chunk(chunk)?;
            spool.write_at(offset, chunk)?;
        }
        Ok(spool)
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Memory(memory) => memory[offset as usize..][..bytes.len()].copy_from_slice(bytes),
            Self::Disk(spool_file, range) => spool_file
                .file
                .write_all_at(bytes, range.start + offset)
                .with_path(&std::env::temp_dir())?,
        }
        Ok(())
    }
}

fn try_reserve_memory(byte_count: u64) -> bool {
    let reserve = |used_bytes: u64| {
        let total_bytes = used_bytes + byte_count;
        (total_bytes <= MAX_MEMORY_BYTES).then_some(total_bytes)
    };
    USED_MEMORY_BYTES
        .try_update(Relaxed, Relaxed, reserve)
        .is_ok()
}

impl Storage for Spool {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(memory) => memory.read_at(offset, output),
            Self::Disk(spool_file, range) => Ok(spool_file
                .file
                .read_exact_at(output, range.start + offset)?),
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        match self {
            Self::Memory(memory) => {
                USED_MEMORY_BYTES.fetch_sub(memory.len() as u64, Relaxed);
            }
            Self::Disk(spool_file, range) => spool_file.free_range(range.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_reloads_do_not_grow_the_spool_file() {
        const LENGTH: u64 = 4096;
        let spool_file = &*Box::leak(Box::new(SpoolFile::new().unwrap()));
        let get_file_length = || spool_file.file.metadata().unwrap().len();
        let create_spool = |byte: u8| {
            let mut spool = Spool::Disk(spool_file, spool_file.allocate_range(LENGTH));
            spool.write_at(0, &[byte; LENGTH as usize]).unwrap();
            spool
        };
        let mut current = create_spool(0);
        for generation in 1..10 {
            // As in a reload, the previous spool is dropped after the next one is filled.
            drop(std::mem::replace(&mut current, create_spool(generation)));
            let mut bytes = [0; LENGTH as usize];
            current.read_at(0, &mut bytes).unwrap();
            assert_eq!(bytes, [generation; LENGTH as usize]);
            assert!(get_file_length() <= 2 * LENGTH);
        }
        drop(current);
        assert_eq!(get_file_length(), 0);
    }
}
