//! Random-access sources of bytes, and ranges within them.

use std::io;
use std::sync::Arc;

use crate::base::error::{Result, invalid};
use crate::base::memory::prefault_pages;
use crate::tensor::allocation::check_allocation;

const READER_BUFFER_BYTES: usize = 4096;

/// A random-access source of bytes.
pub trait Storage: Send + Sync {
    /// Fills `output`. Its length and `offset` are multiples of the size of one value.
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()>;

    /// Fails if it is known without a read that every read fails.
    fn check_available(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the same values in an order that is cheaper to read, if there is one.
    fn get_unordered_region(&self) -> Option<Region> {
        None
    }

    /// Returns where the values are stored, if reading this storage would first rearrange them all.
    fn get_strided_source(&self) -> Option<&StridedSource> {
        None
    }
}

/// Values that are not stored in row-major order.
pub struct StridedSource {
    pub region: Region,
    pub value_size: usize,
    pub dims: Vec<usize>,
    /// The distance between adjacent indices of each axis, in values.
    pub strides: Vec<usize>,
}

impl StridedSource {
    /// Reads the value that has the flat `index` in row-major order.
    pub(super) fn read_value(&self, mut index: usize, output: &mut [u8]) -> Result<()> {
        let mut source_index = 0;
        for (dim, stride) in self.dims.iter().zip(&self.strides).rev() {
            source_index += index % dim * stride;
            index /= dim;
        }
        let offset = self.region.start + (source_index * self.value_size) as u64;
        self.region.storage.read_at(offset, output)
    }
}

impl Storage for Vec<u8> {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let bytes = self
            .get(offset as usize..)
            .and_then(|remainder| remainder.get(..output.len()))
            .ok_or_else(|| invalid!("the data is truncated"))?;
        output.copy_from_slice(bytes);
        Ok(())
    }
}

/// Zero bytes at every offset, which replace missing data.
pub struct ZeroStorage;

impl Storage for ZeroStorage {
    fn read_at(&self, _offset: u64, output: &mut [u8]) -> Result<()> {
        output.fill(0);
        Ok(())
    }
}

/// A range of bytes in a storage.
#[derive(Clone)]
pub struct Region {
    pub storage: Arc<dyn Storage>,
    pub start: u64,
    pub len: u64,
}

impl Region {
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self {
            start: 0,
            len: bytes.len() as u64,
            storage: Arc::new(bytes),
        }
    }

    /// Returns the `byte_count` bytes from `offset` on, clamped to this region.
    pub fn get_subregion(&self, offset: u64, byte_count: u64) -> Self {
        let offset = offset.min(self.len);
        Self {
            storage: self.storage.clone(),
            start: self.start + offset,
            len: byte_count.min(self.len - offset),
        }
    }

    /// Whether both are the same range of the same storage.
    pub fn is_same_range(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
            && self.start == other.start
            && self.len == other.len
    }

    pub fn read_to_vec(&self) -> Result<Vec<u8>> {
        check_allocation(self.len)?;
        let mut bytes = vec![0; self.len as usize];
        prefault_pages(&bytes);
        self.storage.read_at(self.start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn create_reader(&self) -> io::BufReader<RegionReader> {
        let reader = RegionReader {
            region: self.clone(),
            position: 0,
        };
        io::BufReader::with_capacity(READER_BUFFER_BYTES, reader)
    }
}

/// Reads a region as a seekable stream.
pub struct RegionReader {
    region: Region,
    position: u64,
}

impl io::Read for RegionReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let source = self
            .region
            .get_subregion(self.position, buffer.len() as u64);
        let output = &mut buffer[..source.len as usize];
        source
            .storage
            .read_at(source.start, output)
            .map_err(io::Error::other)?;
        self.position += source.len;
        Ok(output.len())
    }
}

impl io::Seek for RegionReader {
    fn seek(&mut self, target: io::SeekFrom) -> io::Result<u64> {
        let position = match target {
            io::SeekFrom::Start(offset) => Some(offset),
            io::SeekFrom::End(offset) => self.region.len.checked_add_signed(offset),
            io::SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
