//! Reads the members of a zip archive, which `.npz`, PyTorch and Keras files are.

use std::io::{self, BufReader, Read, Seek};
use std::sync::{Arc, Mutex, PoisonError};

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::definition::Probe;
use super::failure::ReadFailure;
use super::object::{ChecksumVerifier, validate_object_count};
use crate::base::error::{Context, Error, Result, ensure, invalid};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::tensor::storage::{LazyStorage, Region, RegionReader, Spool};

pub const MEMBER_SIGNATURE: &[u8] = b"PK\x03\x04";
const MAX_INFLATED_SIZE: u64 = 16 << 30;
/// Deflate cannot compress any data by more than this factor.
const MAX_COMPRESSION_RATIO: u64 = 1040;
const CHECKSUM_BUFFER_SIZE: u64 = 1 << 18;

/// Makes the archive cloneable, so that its members can be inflated in parallel.
struct CloneableReader {
    region: Region,
    reader: BufReader<RegionReader>,
}

impl CloneableReader {
    fn new(region: &Region) -> Self {
        Self {
            region: region.clone(),
            reader: region.create_reader(),
        }
    }
}

impl Clone for CloneableReader {
    fn clone(&self) -> Self {
        Self::new(&self.region)
    }
}

impl Read for CloneableReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl Seek for CloneableReader {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }
}

pub struct Archive {
    zip: ZipArchive<CloneableReader>,
    region: Region,
}

/// A handle with which one member is read later, on any thread.
#[derive(Clone)]
pub struct Member {
    zip: ZipArchive<CloneableReader>,
    index: usize,
    /// The size after inflation, as far as the compressed size makes it possible.
    pub size: u64,
    /// `None` if the member is compressed.
    pub stored_bytes: Option<Region>,
    /// PyTorch can be configured to write zero instead of a CRC-32.
    pub has_checksum: bool,
}

pub fn convert_zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => error.into(),
        other => invalid!("{other}"),
    }
}

/// Whether the file is a zip archive with a member whose name `is_match` accepts.
pub fn has_member(probe: &Probe, is_match: impl Fn(&str) -> bool) -> bool {
    // The directory of a `.npz` file can be long, so it is not read for detection too.
    let is_npz = get_first_name(probe.prefix).is_some_and(|name| name.ends_with(b".npy"));
    if !probe.prefix.starts_with(MEMBER_SIGNATURE) || is_npz {
        return false;
    }
    let archive = probe.region.and_then(|region| Archive::open(region).ok());
    archive.is_some_and(|archive| archive.list_names().iter().any(|name| is_match(name)))
}

/// Returns the name in the local header at the start of `prefix`.
fn get_first_name(prefix: &[u8]) -> Option<&[u8]> {
    const NAME_LENGTH_OFFSET: usize = 26;
    const NAME_OFFSET: usize = 30;
    let length = u16::from_le_bytes(*prefix.get(NAME_LENGTH_OFFSET..)?.first_chunk()?);
    prefix.get(NAME_OFFSET..NAME_OFFSET + usize::from(length))
}

impl Archive {
    pub fn open(region: &Region) -> Result<Self, ReadFailure> {
        let zip = ZipArchive::new(CloneableReader::new(region)).map_err(|error| {
            let offset = region.len;
            let cause = format!("offset {offset}: the zip is truncated or damaged ({error})");
            ReadFailure::from_truncation(cause, Vec::new())
        })?;
        validate_object_count(zip.len())?;
        Ok(Self {
            zip,
            region: region.clone(),
        })
    }

    /// Lists the names of the members, in the order of their indices.
    pub fn list_names(&self) -> Vec<String> {
        self.zip.file_names_raw().map(text::decode_name).collect()
    }

    pub fn open_member(&mut self, index: usize) -> Result<Member> {
        let zip = self.zip.clone();
        let file = self.zip.by_index(index).map_err(convert_zip_error)?;
        let is_stored = file.compression() == CompressionMethod::Stored;
        let offset = file.data_start().filter(|_| is_stored);
        let compressed_size = file.compressed_size().min(self.region.len);
        let max_size = compressed_size.saturating_mul(MAX_COMPRESSION_RATIO);
        Ok(Member {
            zip,
            index,
            size: file.size().min(max_size),
            stored_bytes: offset.map(|offset| self.region.get_subregion(offset, file.size())),
            has_checksum: file.crc32() != 0,
        })
    }
}

impl Member {
    /// Calls `read` with the inflated bytes. Reading their end verifies the CRC-32.
    pub fn read_stream<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let mut zip = self.zip.clone();
        read(&mut zip.by_index(self.index).map_err(convert_zip_error)?)
    }

    /// Returns the bytes of the member. `name` identifies it in errors.
    pub fn to_region(&self, name: &str) -> Result<Region> {
        match &self.stored_bytes {
            Some(bytes) => Ok(bytes.clone()),
            None => self.inflate_lazily(name, 0, self.size),
        }
    }

    /// Returns the last `size` bytes, which start at `offset`. Their first read inflates them.
    pub fn inflate_lazily(&self, name: &str, offset: u64, size: u64) -> Result<Region> {
        ensure!(
            size <= MAX_INFLATED_SIZE,
            "the array inflates to {}, over the limit of {}",
            text::format_bytes(size),
            text::format_bytes(MAX_INFLATED_SIZE)
        );
        let member = self.clone();
        let quoted_name = quote(name);
        let storage = Arc::new(LazyStorage::new(None, move || {
            member
                .read_stream(|stream| spool_stream(stream, offset, size))
                .with_context(|| format!("the compressed array {quoted_name} cannot be read"))
        }));
        Ok(Region {
            storage,
            start: 0,
            len: size,
        })
    }

    /// The verifier reads the member only once, however many tensors share it.
    pub fn create_verifier(&self) -> ChecksumVerifier {
        let member = self.clone();
        let is_verified = Mutex::new(false);
        Arc::new(move |progress| {
            let mut is_verified = is_verified.lock().unwrap_or_else(PoisonError::into_inner);
            if !*is_verified {
                member.read_stream(|stream| drain_stream(stream, member.size, progress))?;
                *is_verified = true;
            }
            Ok(())
        })
    }
}

fn spool_stream(stream: &mut dyn Read, offset: u64, size: u64) -> Result<Spool> {
    io::copy(&mut stream.take(offset), &mut io::sink())?;
    let spool = Spool::from_chunks(size, |buffer| Ok(stream.read_exact(buffer)?))?;
    ensure!(
        stream.read(&mut [0])? == 0,
        "the member has more bytes than its shape requires"
    );
    Ok(spool)
}

fn drain_stream(stream: &mut dyn Read, size: u64, progress: &Progress) -> Result<()> {
    let mut buffer = vec![0; size.clamp(1, CHECKSUM_BUFFER_SIZE) as usize];
    loop {
        let read_count = stream
            .read(&mut buffer)
            .with_context(|| "CRC-32 verification failed")?;
        if read_count == 0 {
            return Ok(());
        }
        progress.check_cancelled()?;
    }
}
