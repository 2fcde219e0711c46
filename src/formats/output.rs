//! Writes files and directories atomically, and never over an input.

use std::collections::HashSet;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempDir};

use crate::base::error::{Context, Result, ensure, rejected};
use crate::base::{staging, text};

const STAGING_PREFIX: &str = ".ipuscope-";
const STAGING_SUFFIX: &str = ".tmp";
const BUFFER_SIZE: usize = 64 << 10;

pub type FileWriter<'a> = BufWriter<&'a File>;

/// Returns the directory that contains `path`, which is `.` for a bare file name.
pub fn get_parent_directory(path: &Path) -> &Path {
    match path.parent() {
        Some(directory) if !directory.as_os_str().is_empty() => directory,
        _ => Path::new("."),
    }
}

/// Calls `create` to make a temporary entry in `directory`, which a signal handler will remove.
fn create_staging_entry<T: AsRef<Path>>(
    directory: &Path,
    mode: u32,
    create: impl FnOnce(&Builder) -> io::Result<T>,
) -> Result<T> {
    let mut builder = Builder::new();
    builder.prefix(STAGING_PREFIX).suffix(STAGING_SUFFIX);
    // Temporary files are private by default, but these become ordinary outputs.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    #[cfg(not(unix))]
    let _ = mode;
    // Only the kind is reported, because the message would name the temporary path.
    staging::create_tracked(|| create(&builder))
        .map_err(|error| io::Error::from(error.kind()))
        .with_context(|| format!("cannot write in {}", text::format_path(directory)))
}

fn is_staging_path(path: &Path) -> bool {
    let name = text::format_file_name(path);
    name.starts_with(STAGING_PREFIX) && name.ends_with(STAGING_SUFFIX)
}

fn write_buffered(file: &File, write: impl FnOnce(&mut FileWriter) -> Result<()>) -> Result<()> {
    let mut sink = BufWriter::with_capacity(BUFFER_SIZE, file);
    write(&mut sink)?;
    Ok(sink.flush()?)
}

/// Writes a new file inside a staging directory.
pub fn write_staged_file(
    path: &Path,
    write: impl FnOnce(&mut FileWriter) -> Result<()>,
) -> Result<()> {
    write_buffered(&File::create(path)?, write)
}

/// Creates a hidden subdirectory of `directory`, which is removed unless it is published.
pub fn create_staging_directory(directory: &Path) -> Result<TempDir> {
    create_staging_entry(directory, 0o777, |builder| builder.tempdir_in(directory))
}

/// Decides which paths may be overwritten.
#[derive(Clone, Default)]
pub struct OverwritePolicy {
    pub force: bool,
    /// Canonical paths.
    inputs: HashSet<PathBuf>,
}

impl OverwritePolicy {
    pub fn new<'a>(force: bool, inputs: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut policy = Self {
            force,
            inputs: HashSet::new(),
        };
        for path in inputs {
            policy.protect_input(path);
        }
        policy
    }

    pub fn protect_input(&mut self, path: &Path) {
        if let Ok(canonical_path) = path.canonicalize() {
            self.inputs.insert(canonical_path);
        }
    }

    /// Fails if one of `paths` is an input.
    pub fn check_replaceable(&self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            self.reject_input(path)?;
        }
        Ok(())
    }

    fn reject_input(&self, path: &Path) -> Result<()> {
        if let Ok(canonical_path) = path.canonicalize()
            && self.inputs.contains(&canonical_path)
        {
            return Err(rejected!(
                "{} is an input, and inputs are never replaced. Choose another output",
                text::format_path(path)
            ));
        }
        Ok(())
    }

    /// Fails unless a file may be written at `path`.
    pub fn check_file(&self, path: &Path) -> Result<()> {
        self.reject_input(path)?;
        ensure!(
            !path.exists() || path.is_file(),
            "{} is not a regular file",
            text::format_path(path)
        );
        if path.symlink_metadata().is_ok() && !self.force {
            return Err(rejected!(
                "{} exists. Add --force to replace it",
                text::format_path(path)
            ));
        }
        Ok(())
    }

    /// Writes a temporary file, and renames it to `path` if `write` succeeds.
    pub fn write_file(
        &self,
        path: &Path,
        write: impl FnOnce(&mut FileWriter) -> Result<()>,
    ) -> Result<()> {
        self.check_file(path)?;
        let directory = get_parent_directory(path);
        let staged =
            create_staging_entry(directory, 0o666, |builder| builder.tempfile_in(directory))?;
        copy_permissions(path, staged.path())?;
        write_buffered(staged.as_file(), write).with_path(path)?;
        staged
            .persist(path)
            .map_err(|failure| failure.error)
            .with_path(path)?;
        Ok(())
    }

    /// Fails unless the locked `directory` may be written to. Only `replaced` will be removed.
    pub fn check_directory(&self, directory: &Path, replaced: &[PathBuf]) -> Result<()> {
        self.check_replaceable(replaced)?;
        if self.force {
            return Ok(());
        }
        for entry in fs::read_dir(directory).with_path(directory)? {
            if !is_staging_path(&entry?.path()) {
                return Err(rejected!(
                    "{} is not empty. Choose another directory, \
                     or add --force to replace the files that ipuscope writes",
                    text::format_path(directory)
                ));
            }
        }
        Ok(())
    }

    /// Creates, locks and checks an output directory.
    pub fn acquire_directory(
        &self,
        directory: &Path,
        replaced: &[PathBuf],
    ) -> Result<DirectoryLock> {
        let lock = lock_directory(directory)?;
        self.check_directory(directory, replaced)?;
        Ok(lock)
    }
}

/// Excludes other writers from a directory until it is dropped or the process ends.
#[must_use]
pub struct DirectoryLock {
    _handles: Vec<File>,
}

fn open_locked(directory: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File> {
    let handle = File::open(directory).with_path(directory)?;
    match try_lock(&handle) {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => Err(rejected!(
            "{} is locked: another process is writing to it. \
             Wait until that ends, or choose another output directory",
            text::format_path(directory)
        )),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", text::format_path(directory)))
        }
    }
}

/// Creates and locks `directory`, and removes the staging directories of killed writers.
pub fn lock_directory(directory: &Path) -> Result<DirectoryLock> {
    ensure!(
        !directory.exists() || directory.is_dir(),
        "{} is not a directory",
        text::format_path(directory)
    );
    let mut handles = Vec::new();
    // A numbered subdirectory is an iteration of any run that is writing to its parent.
    let resolved = directory.canonicalize().unwrap_or(directory.into());
    let is_numbered = text::format_file_name(&resolved).parse::<u64>().is_ok();
    if cfg!(unix) && is_numbered && get_parent_directory(&resolved).is_dir() {
        handles.push(open_locked(
            get_parent_directory(&resolved),
            File::try_lock_shared,
        )?);
    }
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", text::format_path(directory)))?;
    // Windows cannot lock a directory.
    if cfg!(unix) {
        handles.push(open_locked(directory, File::try_lock)?);
    }
    for entry in fs::read_dir(directory).with_path(directory)? {
        let path = entry?.path();
        if is_staging_path(&path) && path.is_dir() {
            let _ = fs::remove_dir_all(path);
        }
    }
    Ok(DirectoryLock { _handles: handles })
}

/// Returns the permissions that all existing `paths` grant, or `None` if none exists.
pub fn intersect_permissions(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Option<Permissions> {
    let all_permissions = paths
        .into_iter()
        .filter_map(|path| Some(fs::metadata(path).ok()?.permissions()));
    #[cfg(unix)]
    return {
        use std::os::unix::fs::PermissionsExt;
        let modes = all_permissions.map(|permissions| permissions.mode());
        modes
            .reduce(std::ops::BitAnd::bitand)
            .map(Permissions::from_mode)
    };
    #[cfg(not(unix))]
    all_permissions.max_by_key(Permissions::readonly)
}

/// Gives `staged` the permissions of the file that it replaces, if that exists.
fn copy_permissions(replaced: &Path, staged: &Path) -> Result<()> {
    if let Ok(metadata) = fs::metadata(replaced)
        && metadata.is_file()
    {
        fs::set_permissions(staged, metadata.permissions()).with_path(replaced)?;
    }
    Ok(())
}

/// Moves the files of `staged` into `directory`. The file `marker_name` is moved last, so that its
/// presence shows that the set is complete.
pub fn publish_directory(staged: TempDir, directory: &Path, marker_name: &str) -> Result<()> {
    let _commit = staging::begin_commit();
    if !directory.exists() {
        fs::rename(staged.path(), directory).with_path(directory)?;
        let _ = staged.keep();
        return Ok(());
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(staged.path())? {
        names.push(entry?.file_name());
    }
    names.sort_by_key(|name| name == marker_name);
    for name in &names {
        copy_permissions(&directory.join(name), &staged.path().join(name))?;
    }
    let _ = fs::remove_file(directory.join(marker_name));
    for name in &names {
        let destination = directory.join(name);
        fs::rename(staged.path().join(name), &destination).with_path(&destination)?;
    }
    Ok(())
}
