//! An opened workspace, and its accessors.

use std::path::{Path, PathBuf};

use super::binding::BoundModel;
use super::options::WorkspaceOptions;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::bundle::checkpoint::{self, Checkpoint};
use crate::bundle::positions::{BatchCountSource, Batches};
use crate::bundle::run_directory::RunDirectory;
use crate::bundle::{Bundle, files};
use crate::compiler::plan::Plan;
use crate::formats::output::OverwritePolicy;
use crate::ops::F16Overflow;

pub struct Workspace {
    pub options: WorkspaceOptions,
    pub bundle: Bundle,
    /// The checkpoint at which a run starts, if not at the beginning.
    pub start_checkpoint: Option<Result<Checkpoint>>,
    /// The run directory that contains the checkpoint or one of the paths.
    pub run: Option<RunDirectory>,
    pub model: Option<Result<BoundModel>>,
    /// The external data files of `options.model`.
    pub external_files: Vec<PathBuf>,
    /// Whether ipuscope compiled the executable.
    pub is_compiled: bool,
    /// Why a model that was opened with data could not be compiled in memory.
    pub compile_error: Option<Error>,
    /// The batches in one MAIN_SEQUENCE, including accumulated ones.
    pub batches: Batches,
    pub notes: Vec<String>,
}

impl Workspace {
    pub fn in_memory(bundle: Bundle, bound_model: BoundModel, batch_count: usize) -> Self {
        Self {
            options: WorkspaceOptions::default(),
            bundle,
            start_checkpoint: None,
            run: None,
            model: Some(Ok(bound_model)),
            external_files: Vec::new(),
            is_compiled: true,
            compile_error: None,
            batches: Batches {
                count: batch_count,
                basis: BatchCountSource::Given,
            },
            notes: Vec::new(),
        }
    }

    pub fn bound_model(&self) -> Option<&BoundModel> {
        self.model.as_ref()?.as_ref().ok()
    }

    pub fn plan(&self) -> Option<&Plan> {
        Some(&self.bound_model()?.plan)
    }

    /// By default, an SDK bundle saturates as an IPU does, and any other model follows ONNX.
    pub fn get_f16_overflow(&self) -> F16Overflow {
        let default_mode = if self.is_compiled {
            F16Overflow::Infinity
        } else {
            F16Overflow::Saturate
        };
        self.options.f16_overflow.unwrap_or(default_mode)
    }

    pub fn start_checkpoint(&self) -> Option<&Checkpoint> {
        self.start_checkpoint.as_ref()?.as_ref().ok()
    }

    /// Returns the batches per step for the schedule of `plan`: the known count, or the minimum.
    pub fn get_batches_per_step(&self, plan: &Plan) -> usize {
        match self.batches.get_known_count() {
            Some(count) => count / plan.accumulation_factor,
            None => plan.get_min_batch_count(),
        }
    }

    /// Reads the requested checkpoint. Reads all checkpoints of the run if `whole_run` is set,
    /// if a run directory was requested, or if no checkpoint was.
    pub fn read_checkpoints(&self, whole_run: bool) -> Vec<Result<Checkpoint>> {
        match &self.options.checkpoint {
            Some(path) if !whole_run => {
                self.read_run_checkpoints(RunDirectory::find(path).as_ref())
            }
            _ => self.read_run_checkpoints(self.run.as_ref()),
        }
    }

    /// Reads the start checkpoint, unless `run` lists it, and then all checkpoints of `run`.
    pub fn read_run_checkpoints(&self, run: Option<&RunDirectory>) -> Vec<Result<Checkpoint>> {
        let mut checkpoints = Vec::new();
        if let Some(start) = &self.start_checkpoint {
            let is_counts_file = start
                .as_ref()
                .is_ok_and(|start| !checkpoint::is_positions_file(&start.source));
            let is_listed_by_run =
                self.options.checkpoint.is_some() && run.is_some() && !is_counts_file;
            if !is_listed_by_run {
                checkpoints.push(start.clone());
            }
        }
        if let Some(run) = run {
            checkpoints.extend(run.read_checkpoints(&self.bundle));
        }
        checkpoints
    }

    /// Protects every file that was opened, and all files of the resumed run and the reference run.
    pub fn create_overwrite_policy(&self, force: bool) -> OverwritePolicy {
        let mut policy = self.create_output_directory_policy(force);
        let run_paths = self
            .options
            .checkpoint
            .iter()
            .chain(&self.options.reference_run);
        for run in run_paths.filter_map(|path| RunDirectory::find_enclosing(path)) {
            for saved in &run.saved_iterations {
                for path in files::list_directory(&saved.directory).unwrap_or_default() {
                    policy.protect_input(&path);
                }
            }
        }
        policy
    }

    /// Protects only the files that were opened, so that a run can continue in its own directory.
    pub fn create_output_directory_policy(&self, force: bool) -> OverwritePolicy {
        let mut inputs: Vec<&Path> = self.bundle.iter_opened_paths().collect();
        inputs.extend(self.external_files.iter().map(PathBuf::as_path));
        if let Some(start) = self.start_checkpoint() {
            inputs.push(&start.source);
        }
        if let Some(model_path) = &self.options.model {
            inputs.push(model_path);
        }
        if let Some(script_path) = &self.options.script {
            inputs.push(script_path);
        }
        OverwritePolicy::new(force, inputs)
    }

    /// Lists the requested paths and their dependencies. A change in any requires a reload.
    pub fn list_watched_paths(&self) -> Vec<PathBuf> {
        let mut paths = self.options.paths.clone();
        if let Some(model_path) = &self.options.model {
            paths.push(model_path.clone());
        }
        paths.extend_from_slice(&self.external_files);
        for file in &self.bundle.files {
            paths.extend_from_slice(&file.dependencies);
        }
        paths
    }

    /// Returns the file name of the first path, escaped for a terminal.
    pub fn format_title(&self) -> String {
        let Some(path) = self.options.paths.first() else {
            return String::new();
        };
        // A symlink keeps its own name. Only a path such as `.` or `..` has to be resolved.
        let path = match path.file_name() {
            Some(_) => path.clone(),
            None => path.canonicalize().unwrap_or_else(|_| path.clone()),
        };
        text::escape(&text::format_file_name(&path)).into_owned()
    }
}
