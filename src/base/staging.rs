//! Tracks the temporary paths of unfinished outputs, so that the process can remove them when
//! it is terminated.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

const MAX_REMOVAL_ATTEMPTS: usize = 100;

struct Registry {
    paths: Vec<PathBuf>,
    /// The number of live [`CommitGuard`]s.
    commit_count: usize,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    paths: Vec::new(),
    commit_count: 0,
});
static COMMIT_ENDED: Condvar = Condvar::new();

fn lock_registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `create`, and registers the temporary path that it returns for [`remove_all`].
pub fn create_tracked<T: AsRef<Path>>(create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut registry = lock_registry();
    registry.paths.retain(|path| path.exists());
    let temporary = create()?;
    registry.paths.push(temporary.as_ref().to_owned());
    Ok(temporary)
}

/// Delays [`remove_all`] until it is dropped, so that a signal cannot split a sequence of renames.
pub struct CommitGuard(());

pub fn begin_commit() -> CommitGuard {
    lock_registry().commit_count += 1;
    CommitGuard(())
}

impl Drop for CommitGuard {
    fn drop(&mut self) {
        lock_registry().commit_count -= 1;
        COMMIT_ENDED.notify_all();
    }
}

/// Blocks [`create_tracked`], [`begin_commit`] and [`remove_all`] on other threads. The caller must
/// hold it until the process exits.
pub struct ShutdownGuard(MutexGuard<'static, Registry>);

impl ShutdownGuard {
    /// Whether the process had started to write an output.
    pub fn has_staged_output(&self) -> bool {
        !self.0.paths.is_empty()
    }
}

/// Waits for the commits in progress, then removes every tracked path that still exists.
pub fn remove_all() -> ShutdownGuard {
    let registry = COMMIT_ENDED
        .wait_while(lock_registry(), |registry| registry.commit_count > 0)
        .unwrap_or_else(PoisonError::into_inner);
    for path in &registry.paths {
        if path.is_dir() {
            remove_directory(path);
        } else {
            let _ = fs::remove_file(path);
        }
    }
    ShutdownGuard(registry)
}

/// Retries, because the writer's thread may add a file while the directory is being emptied.
fn remove_directory(path: &Path) {
    for _ in 0..MAX_REMOVAL_ATTEMPTS {
        if fs::remove_dir_all(path).is_ok() {
            return;
        }
    }
}
