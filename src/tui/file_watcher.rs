//! Polls a workspace's files, and reports those that were created, modified or removed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use crate::bundle::files;
use crate::tensor::storage::FileVersion;
use crate::workspace::Workspace;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A workspace's files and directories, and the last known version of each file in them.
pub struct WatchList {
    paths: Vec<PathBuf>,
    versions: BTreeMap<PathBuf, Option<FileVersion>>,
}

impl WatchList {
    pub fn from_workspace(workspace: &Workspace) -> Self {
        let paths = workspace.list_watched_paths();
        let versions = files::read_file_versions(&paths).into_iter().collect();
        Self { paths, versions }
    }

    /// Reads the versions again, and returns one of the files that changed since the last call.
    fn detect_change(&mut self) -> Option<PathBuf> {
        let current_versions = files::read_file_versions(&self.paths).into_iter().collect();
        let previous_versions = std::mem::replace(&mut self.versions, current_versions);
        for (path, version) in &self.versions {
            if previous_versions.get(path) != Some(version) {
                return Some(path.clone());
            }
        }
        previous_versions
            .into_keys()
            .find(|path| !self.versions.contains_key(path))
    }
}

/// The handle of a polling thread, which ends when the handle is dropped.
pub struct FileWatcher {
    _stop_sender: Sender<()>,
}

impl FileWatcher {
    pub fn start(mut watch_list: WatchList, on_change: impl Fn(PathBuf) + Send + 'static) -> Self {
        Self::start_polling(move || {
            if let Some(path) = watch_list.detect_change() {
                on_change(path);
            }
        })
    }

    /// Calls `poll` once per polling interval.
    pub fn start_polling(mut poll: impl FnMut() + Send + 'static) -> Self {
        let (stop_sender, stop_receiver) = mpsc::channel();
        thread::spawn(move || {
            while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                poll();
            }
        });
        Self {
            _stop_sender: stop_sender,
        }
    }
}
