//! Writes a demo bundle to the user's directory, or to a temporary one.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::assets::Demo;
use crate::base::error::{Context, Result};
use crate::base::progress::Progress;
use crate::base::staging;
use crate::engine::run::Observer;
use crate::engine::{Engine, EngineSettings};
use crate::formats::output::OverwritePolicy;
use crate::services::run::{self, RunOptions};
use crate::workspace::{Workspace, WorkspaceOptions};

const SAMPLE_RUN_ITERATION_COUNT: u64 = 13;
const SAMPLE_RUN_CHECKPOINT_FREQUENCY: u64 = 3;

/// A demo in a temporary directory, which is removed when this is dropped.
pub struct UnpackedDemo {
    pub workspace: Arc<Workspace>,
    bundle_directory: PathBuf,
    _directory: TempDir,
}

impl UnpackedDemo {
    /// Opens the bundle without the sample run, which only the UI accepts beside it.
    pub fn open_bundle(&self) -> Result<Arc<Workspace>> {
        open_workspace(vec![self.bundle_directory.clone()])
    }
}

struct NoopObserver;

impl Observer for NoopObserver {}

/// Writes the demo's bundle and model to `directory`.
pub fn save_demo(demo: Demo, directory: &Path, overwrite_policy: &OverwritePolicy) -> Result<()> {
    let _lock = overwrite_policy.acquire_directory(directory, &[])?;
    // A signal must not leave a partial bundle.
    let _commit = staging::begin_commit();
    for file in demo.get_files() {
        let path = directory.join(file.name);
        overwrite_policy.write_file(&path, |writer| Ok(writer.write_all(file.bytes)?))?;
    }
    Ok(())
}

/// Opens the demo together with a short run, so that the Checkpoints tab has a timeline.
pub fn open_demo(demo: Demo) -> Result<UnpackedDemo> {
    let directory =
        staging::create_tracked(tempfile::tempdir).with_context(|| "cannot unpack the demo")?;
    let bundle_directory = directory.path().join("demo");
    let run_directory = directory.path().join("run");
    save_demo(demo, &bundle_directory, &OverwritePolicy::default())?;
    record_sample_run(&bundle_directory, &run_directory)?;
    Ok(UnpackedDemo {
        workspace: open_workspace(vec![bundle_directory.clone(), run_directory])?,
        bundle_directory,
        _directory: directory,
    })
}

fn record_sample_run(bundle_directory: &Path, run_directory: &Path) -> Result<()> {
    let options = RunOptions {
        output_directory: Some(run_directory.into()),
        checkpoint_frequency: SAMPLE_RUN_CHECKPOINT_FREQUENCY,
        trace_path: None,
        observes_results: false,
        fails_on_nan: false,
        force: false,
    };
    let settings = options.configure_engine(EngineSettings {
        iteration_count: SAMPLE_RUN_ITERATION_COUNT,
        ..EngineSettings::default()
    });
    let engine = Engine::new(open_workspace(vec![bundle_directory.into()])?, settings)?;
    run::run_engine(&engine, &options, &mut NoopObserver, &Progress::default())?;
    Ok(())
}

fn open_workspace(paths: Vec<PathBuf>) -> Result<Arc<Workspace>> {
    let options = WorkspaceOptions {
        paths,
        ..WorkspaceOptions::default()
    };
    Workspace::open(options).map(Arc::new)
}
