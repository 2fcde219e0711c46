//! Builds the command line that resumes a run from a checkpoint.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::checkpoint::{self, Checkpoint, WEIGHTS_FILE};
use super::contents::{Bundle, CHECKPOINT_RANK};
use super::stream_sources::StreamSource;
use super::streams::StreamKind;
use crate::base::ids::{FileId, StreamId};
use crate::base::text;
use crate::formats::output::get_parent_directory;

/// The program that a command line calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    Ipuscope,
    Sdk,
}

/// Lists the files to pass to the runner, or their directory if the runner can read all of them.
fn list_runner_paths(bundle: &Bundle, runner: Runner) -> Vec<PathBuf> {
    let selected_file = bundle.executable().map(|executable| executable.file);
    let is_readable = |file_id: FileId| {
        let file = &bundle.files[file_id];
        let has_other_executable = Some(file_id) != selected_file
            && bundle
                .executables
                .iter()
                .any(|executable| executable.file == file_id);
        file.read_failure.is_none()
            && (runner == Runner::Ipuscope || !file.is_non_container())
            && !has_other_executable
    };
    let get_rank = |file_id: FileId| bundle.files[file_id].rank;
    let mut file_ids: Vec<FileId> = bundle.files.keys().collect();
    file_ids.retain(|&file_id| get_rank(file_id) != CHECKPOINT_RANK);
    let mut paths = Vec::new();
    for group in file_ids.chunk_by(|&left, &right| get_rank(left) == get_rank(right)) {
        if group.len() > 1 && group.iter().copied().all(is_readable) {
            paths.push(get_parent_directory(&bundle.files[group[0]].path).into());
            continue;
        }
        for &file_id in group {
            if is_readable(file_id) {
                paths.push(bundle.files[file_id].path.clone());
            }
        }
    }
    paths
}

/// Returns `--name=path` as one shell word.
pub fn format_path_flag(name: &str, path: &Path) -> Result<String, String> {
    let word = text::quote_path_for_shell(path)
        .ok_or_else(|| format!("--{name} cannot take a path that ends in a line feed"))?;
    Ok(format!("--{name}={word}"))
}

fn format_binaries_flag(paths: &[PathBuf]) -> Result<String, String> {
    let names: Vec<&OsStr> = paths.iter().map(|path| path.as_os_str()).collect();
    if names
        .iter()
        .any(|name| name.as_encoded_bytes().contains(&b','))
    {
        return Err("--binaries cannot take a path with a comma in it".into());
    }
    format_path_flag("binaries", Path::new(&names.join(OsStr::new(","))))
}

impl Bundle {
    /// Returns the `--binaries` flag that passes this bundle to `runner`.
    pub fn format_binaries_flag(&self, runner: Runner) -> Result<String, String> {
        format_binaries_flag(&list_runner_paths(self, runner))
    }
}

impl Checkpoint {
    /// Returns the start of the command line that resumes here, or the reason why there is none.
    pub fn format_resume_command(&self, bundle: &Bundle, runner: Runner) -> Result<String, String> {
        self.check_runner_support(bundle, runner)?;
        let mut paths = list_runner_paths(bundle, runner);
        // The SDK restores only positions, and uses the last of two objects with one name.
        if runner == Runner::Sdk
            && let Some(weights) = checkpoint::find_file(self.directory(), WEIGHTS_FILE)
        {
            paths.push(weights);
        }
        let program = match runner {
            Runner::Ipuscope => "ipuscope run",
            Runner::Sdk => "PoplarExecutableRunner",
        };
        Ok(format!(
            "{program} {} {}",
            format_binaries_flag(&paths)?,
            format_path_flag("ckpt", &self.source)?
        ))
    }

    fn check_runner_support(&self, bundle: &Bundle, runner: Runner) -> Result<(), String> {
        if runner == Runner::Ipuscope {
            return Ok(());
        }
        if bundle.is_verified {
            return Err("the SDK's command-line runner does not take verified bundles".into());
        }
        for entry_id in bundle
            .stream_sources
            .sources
            .iter()
            .filter_map(StreamSource::entry)
        {
            let file = bundle.get_entry_file(entry_id);
            if file.is_non_container() {
                return Err(format!(
                    "the SDK's runner cannot read {}: \
                     convert it with `ipuscope export --for` first",
                    file.format_label()
                ));
            }
        }
        let mut infeeds = bundle.iter_streams_of_kind(StreamKind::Infeed);
        if infeeds.any(|stream_id| self.is_at_feed_end(bundle, stream_id)) {
            let reason = "the SDK's runner rejects a position equal to the feed's length: \
                          change it to 0 first";
            return Err(reason.into());
        }
        Ok(())
    }

    fn is_at_feed_end(&self, bundle: &Bundle, stream_id: StreamId) -> bool {
        let position = self.positions.get(&*bundle.streams[stream_id].handle);
        let length = bundle.get_feed_length(stream_id);
        length.is_some_and(|length| length > 0 && position == Some(&(length as i64)))
    }
}
