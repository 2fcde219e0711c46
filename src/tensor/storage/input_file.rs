//! Reads input files, and detects when they change.
//!
//! Files are read with positioned reads and never mapped. That is as fast from the page cache, and
//! a file that shrinks causes an error where a mapping would cause SIGBUS.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use super::positioned_io::FileExt;
use super::region::{Region, Storage};
use crate::base::error::{Context, Result, ensure};
use crate::base::text;

/// A run directory can have more files than a process may keep open.
const MAX_OPEN_FILES: usize = 100;
static OPEN_FILE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The metadata that changes when a file is modified.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileVersion {
    byte_count: u64,
    modification_time: Option<SystemTime>,
}

impl FileVersion {
    fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            byte_count: metadata.len(),
            modification_time: metadata.modified().ok(),
        }
    }

    pub fn from_path(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self::from_metadata(&metadata))
    }
}

/// An input file. Reads fail once the file has changed.
pub struct InputFile {
    pub path: PathBuf,
    version: FileVersion,
    /// `None` if [`MAX_OPEN_FILES`] was reached. Each read then opens the file again.
    handle: Option<File>,
}

impl InputFile {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let metadata = path.metadata().with_path(path)?;
        ensure!(
            metadata.is_file(),
            "{}: not a regular file",
            text::format_path(path)
        );
        let handle = File::open(path).with_path(path)?;
        Ok(Arc::new(Self {
            path: path.into(),
            version: FileVersion::from_metadata(&metadata),
            handle: try_reserve_handle().then_some(handle),
        }))
    }

    /// Returns the size in bytes that the file had when it was opened.
    pub fn len(&self) -> u64 {
        self.version.byte_count
    }

    pub fn to_region(self: &Arc<Self>) -> Region {
        Region {
            storage: self.clone(),
            start: 0,
            len: self.len(),
        }
    }

    fn read_checked(&self, handle: &File, offset: u64, output: &mut [u8]) -> Result<()> {
        let result = handle.read_exact_at(output, offset);
        // A change is reported first, because it explains a failed read.
        ensure!(
            FileVersion::from_metadata(&handle.metadata()?) == self.version,
            "the file changed on disk after it was opened. Open it again"
        );
        Ok(result?)
    }
}

fn try_reserve_handle() -> bool {
    let increment = |count| (count < MAX_OPEN_FILES).then_some(count + 1);
    OPEN_FILE_COUNT
        .try_update(Relaxed, Relaxed, increment)
        .is_ok()
}

impl Storage for InputFile {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let handle = match &self.handle {
            Some(handle) => handle,
            None => &File::open(&self.path).with_path(&self.path)?,
        };
        self.read_checked(handle, offset, output)
            .with_path(&self.path)
    }
}

impl Drop for InputFile {
    fn drop(&mut self) {
        if self.handle.is_some() {
            OPEN_FILE_COUNT.fetch_sub(1, Relaxed);
        }
    }
}
