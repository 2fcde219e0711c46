//! Builds the command lines that start a run of a workspace, or resume it from a checkpoint.

use std::path::{Path, PathBuf};

use super::contents::Workspace;
use super::training_flags::list_training_flags;
use crate::base::text;
use crate::bundle::checkpoint::{self, Checkpoint};
use crate::bundle::positions::BatchCountSource;
use crate::bundle::resume_command::{Runner, format_path_flag};
use crate::bundle::run_directory::RunDirectory;
use crate::bundle::{Bundle, StreamSource};
use crate::compiler::ipu::target::Target;
use crate::compiler::passes::loss::LOSS;

const NEW_RUN_FLAGS: &str = "--iterations=100 --ckpt_frequency=10";

/// The parts of the resume command that all checkpoints of a run share.
pub struct ResumeCommandBuilder<'a> {
    bundle: &'a Bundle,
    runner: Runner,
    /// The error names the data that is missing.
    flags: Result<Vec<String>, String>,
    /// Whether the model is neither compiled nor given with training flags.
    may_lack_training_flags: bool,
    run_root: Option<PathBuf>,
    /// The canonical directory of the run's last iteration.
    last_directory: Option<PathBuf>,
}

impl<'a> ResumeCommandBuilder<'a> {
    pub fn new(workspace: &'a Workspace, run: Option<&RunDirectory>) -> Self {
        let runner = workspace.select_runner();
        let flags = workspace.require_data().and_then(|()| match runner {
            Runner::Ipuscope => workspace.list_model_flags(run),
            Runner::Sdk => Ok(Vec::new()),
        });
        let has_model_file = workspace
            .bundle
            .executable()
            .is_some_and(|executable| workspace.bundle.files[executable.file].has_model);
        let whole_run = run.map(RunDirectory::get_enclosing_run).unwrap_or_default();
        let last_saved = whole_run.saved_iterations.last();
        Self {
            bundle: &workspace.bundle,
            runner,
            flags,
            may_lack_training_flags: has_model_file && workspace.options.training.is_none(),
            run_root: whole_run.get_root().map(Path::to_owned),
            last_directory: last_saved.and_then(|saved| saved.directory.canonicalize().ok()),
        }
    }

    /// Returns the command line that resumes `checkpoint`, or what prevents one.
    pub fn format_command(&self, checkpoint: &Checkpoint) -> Result<String, String> {
        if !self.bundle.has_metadata() {
            return Err(
                "name the bundle and its data before the run, to get the resume command".into(),
            );
        }
        if self.may_lack_training_flags && has_saved_loss(checkpoint) {
            let reason = "the run trained the model, and its flags are not stored: give them to \
                          `ipuscope checkpoints` too, to get the resume command";
            return Err(reason.into());
        }
        let mut words = vec![checkpoint.format_resume_command(self.bundle, self.runner)?];
        words.extend(self.flags.clone()?);
        let directory = self.choose_output_directory(checkpoint);
        words.push(format_path_flag("output_folder", &directory)?);
        Ok(words.join(" "))
    }

    /// ipuscope continues a run in place from its last iteration. Any other resumed run numbers
    /// its iterations from 0, so it gets a new directory beside the run.
    fn choose_output_directory(&self, checkpoint: &Checkpoint) -> PathBuf {
        let Some(root) = &self.run_root else {
            return find_unused_path(Path::new("resumed"));
        };
        let is_last = checkpoint.directory().canonicalize().ok() == self.last_directory;
        if is_last && self.runner == Runner::Ipuscope {
            return root.clone();
        }
        let mut path: PathBuf = match root.file_name() {
            Some(_) => root.components().collect(),
            None => root.canonicalize().unwrap_or_else(|_| root.clone()),
        };
        let suffix = format!("-from-{}", checkpoint.iteration.unwrap_or(0));
        path.as_mut_os_string().push(suffix);
        find_unused_path(&path)
    }
}

impl Workspace {
    /// Returns the command line of a new run that saves checkpoints, or what prevents one.
    pub fn format_start_command(&self) -> Result<String, String> {
        self.require_data()?;
        let mut words = vec!["ipuscope run".to_owned()];
        words.push(self.bundle.format_binaries_flag(Runner::Ipuscope)?);
        words.extend(self.list_model_flags(None)?);
        words.push(NEW_RUN_FLAGS.into());
        let directory = find_unused_path(Path::new("run"));
        words.push(format_path_flag("output_folder", &directory)?);
        Ok(words.join(" "))
    }

    /// Only ipuscope can run a bundle that it compiled, or compute with a separate model.
    fn select_runner(&self) -> Runner {
        if self.is_compiled || self.options.model.is_some() {
            Runner::Ipuscope
        } else {
            Runner::Sdk
        }
    }

    fn require_data(&self) -> Result<(), String> {
        let mut names = Vec::new();
        for (stream, source) in
            std::iter::zip(&self.bundle.streams, &self.bundle.stream_sources.sources)
        {
            if matches!(source, StreamSource::Missing) {
                names.push(text::quote(&stream.name));
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        Err(format!(
            "name the data for {} after the bundle, to get the command",
            text::join_abbreviated(names, 3)
        ))
    }

    fn list_model_flags(&self, run: Option<&RunDirectory>) -> Result<Vec<String>, String> {
        let options = &self.options;
        let mut flags = Vec::new();
        if let Some(name) = &options.executable {
            flags.push(format_flag("executable", name));
        }
        if let Some(dtype) = options.read_as {
            flags.push(format_flag("as", &dtype.to_string()));
        }
        if let Some(path) = &options.model {
            flags.push(format_path_flag("model", path)?);
        }
        for (name, handle) in &options.explicit_bindings {
            flags.push(format_flag("bind", &format!("{name}={handle}")));
        }
        for (name, size) in &options.dims {
            flags.push(format_flag("dim", &format!("{name}={size}")));
        }
        if options.pipeline {
            flags.push("--pipeline".into());
        }
        if let Some(training) = &options.training {
            flags.extend(list_training_flags(training));
        }
        if let Some(mode) = options.f16_overflow {
            flags.push(format!("--f16-overflow={mode}"));
        }
        let placement = options.placement;
        if let Some(count) = placement.ipu_count {
            flags.push(format!("--ipus={count}"));
            if placement.target != Target::default() {
                flags.push(format_flag("target", placement.target.name));
            }
        }
        if let Some(count) = placement.phase_count {
            flags.push(format!("--phases={count}"));
        }
        if let Some(count) = self.find_batches_per_step(run) {
            flags.push(format!("--batches-per-step={count}"));
        }
        Ok(flags)
    }

    /// The count that `run` used takes precedence over the compiled one.
    fn find_batches_per_step(&self, run: Option<&RunDirectory>) -> Option<usize> {
        if self.options.batches_per_step.is_some() {
            return self.options.batches_per_step;
        }
        let accumulation_factor = self.plan().map_or(1, |plan| plan.accumulation_factor);
        let measured = run
            .and_then(|run| run.infer_batches(&self.bundle))
            .filter(|batches| batches.basis == BatchCountSource::Outfeed);
        let count = measured.unwrap_or(self.batches).get_known_count()?;
        count
            .is_multiple_of(accumulation_factor)
            .then_some(count / accumulation_factor)
    }
}

fn has_saved_loss(checkpoint: &Checkpoint) -> bool {
    checkpoint::find_file(checkpoint.directory(), &format!("{LOSS}.bin")).is_some()
}

fn format_flag(name: &str, value: &str) -> String {
    format!("--{name}={}", text::quote_for_shell(value))
}

/// Returns `path`, with a numeric suffix if it exists.
fn find_unused_path(path: &Path) -> PathBuf {
    let mut candidate = path.to_owned();
    let mut number = 1;
    while candidate.symlink_metadata().is_ok() {
        number += 1;
        candidate = path.to_owned();
        candidate.as_mut_os_string().push(format!("-{number}"));
    }
    candidate
}
