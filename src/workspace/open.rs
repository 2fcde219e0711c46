//! Opens a workspace: reads the bundle and its checkpoint, and binds the model.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::binding::{self, BoundModel};
use super::compile_options::CompileOptions;
use super::contents::Workspace;
use super::in_memory_program::compile_opened_model;
use super::options::WorkspaceOptions;
use super::resume;
use crate::base::error::{Context, ErrorKind, Result, ensure, invalid};
use crate::base::text;
use crate::bundle::checkpoint::{self, Checkpoint, WEIGHTS_FILE};
use crate::bundle::positions::{BatchCountSource, Batches};
use crate::bundle::run_directory::{self, RunDirectory};
use crate::bundle::{Bundle, StreamKind};
use crate::compiler::options::{MAX_BATCHES, PlanOptions};
use crate::compiler::passes::option_checks::check_training_options;
use crate::formats::{onnx, output, payload};
use crate::ir::model::Model;
use crate::tensor::storage::InputFile;

#[derive(Default)]
struct LoadedModel {
    compile_options: Option<CompileOptions>,
    bound_model: Option<Result<BoundModel>>,
}

impl Workspace {
    pub fn open(options: WorkspaceOptions) -> Result<Self> {
        if let Some(training) = &options.training {
            check_training_options(training)?;
        }
        let start_file = options
            .checkpoint
            .as_deref()
            .map(run_directory::resolve_checkpoint_file)
            .transpose()?;
        let start_file = start_file.as_deref();
        let mut bundle = open_bundle(&options, start_file)?;
        let run = find_run(&options, start_file);
        // An index without its shards is reported as a finding.
        let has_shard_index = bundle.files.iter().any(|file| !file.shards.is_empty());
        if run.is_none() && start_file.is_none() && !has_shard_index {
            bundle = bundle.require_readable()?;
        }
        if let Some(dtype) = options.read_as {
            bundle.reinterpret_byte_tensors(dtype)?;
        }
        let compile_error = compile_opened_model(&mut bundle, &options).err();
        let start = match start_file {
            Some(file) => Some(Checkpoint::read(file, &bundle)),
            None => Checkpoint::from_counts_tensor(&bundle, &bundle).transpose(),
        };
        let named_model = options.model.as_deref().map(read_model).transpose()?;
        let loaded = load_model(&bundle, &options, named_model.as_ref())?;
        let batches = resolve_batches(
            &options,
            loaded.compile_options.as_ref(),
            run.as_ref(),
            &bundle,
        );
        ensure!(
            (1..=MAX_BATCHES).contains(&batches.count),
            "the batches per step must be from 1 to {MAX_BATCHES}, not {}",
            batches.count
        );
        let mut workspace = Self {
            notes: bundle.describe_overrides(),
            is_compiled: loaded.compile_options.is_some(),
            compile_error,
            model: loaded.bound_model,
            external_files: named_model
                .map(|model| model.external_files)
                .unwrap_or_default(),
            options,
            bundle,
            start_checkpoint: start,
            run,
            batches,
        };
        if let Some(start_file) = start_file {
            workspace.validate_start_weights(start_file);
        }
        if let Some(Ok(bound_model)) = &workspace.model {
            workspace.notes.extend_from_slice(&bound_model.plan.notes);
            workspace.notes.extend_from_slice(&bound_model.notes);
        }
        Ok(workspace)
    }

    /// Missing weights invalidate the start checkpoint of a training run; otherwise add a note.
    fn validate_start_weights(&mut self, start_file: &Path) {
        let restored = resume::find_restored_parameters(&self.bundle);
        if self.start_checkpoint().is_some()
            && let Some(bound_model) = self.bound_model()
            && let Err(error) =
                resume::check_trained_weights(&self.bundle, bound_model, &restored, start_file)
        {
            self.start_checkpoint = Some(Err(error));
            return;
        }
        let writes_weights = self
            .bundle
            .iter_streams_of_kind(StreamKind::ParameterOut)
            .next()
            .is_some();
        if writes_weights && find_weights_file(start_file).is_none() {
            self.notes.push(format!(
                "there is no {WEIGHTS_FILE} beside {}, so only the positions are resumed",
                text::format_path(start_file)
            ));
        }
    }
}

fn find_weights_file(start_file: &Path) -> Option<PathBuf> {
    checkpoint::find_file(output::get_parent_directory(start_file), WEIGHTS_FILE)
}

fn open_bundle(options: &WorkspaceOptions, start_file: Option<&Path>) -> Result<Bundle> {
    let executable_name = options.executable.as_deref();
    match start_file.and_then(find_weights_file) {
        Some(weights_file) => {
            Bundle::open_with_checkpoint(&options.paths, weights_file, executable_name)
        }
        None => Bundle::open(&options.paths, executable_name),
    }
}

fn find_run(options: &WorkspaceOptions, start_file: Option<&Path>) -> Option<RunDirectory> {
    let candidates = [
        options.reference_run.as_deref(),
        start_file,
        options.run.as_deref(),
    ];
    if let Some(run) = candidates
        .into_iter()
        .flatten()
        .find_map(RunDirectory::find_enclosing)
    {
        return Some(run);
    }
    options
        .paths
        .iter()
        .rev()
        .find_map(|path| RunDirectory::find(path))
}

/// Binds `named_model`, or else the compiled model, or else one opened without an executable.
fn load_model(
    bundle: &Bundle,
    options: &WorkspaceOptions,
    named_model: Option<&Model>,
) -> Result<LoadedModel> {
    let (compile_options, compiled_model) = match read_compiled_program(bundle) {
        Ok(program) => program.unzip(),
        Err(error) => {
            return Ok(LoadedModel {
                compile_options: None,
                bound_model: Some(Err(error)),
            });
        }
    };
    let standalone_model = match &bundle.model {
        Some(file) if bundle.executables.is_empty() => Some(&file.model),
        _ => None,
    };
    let Some(model) = named_model.or(compiled_model.as_ref()).or(standalone_model) else {
        ensure!(
            options.explicit_bindings.is_empty() && options.dims.is_empty() && !options.pipeline,
            "--bind, --dim and --pipeline need a model. Name it with --model"
        );
        ensure!(
            options.training.is_none(),
            "--train needs the bundle's forward model. Name it with --model"
        );
        ensure!(
            options.placement.ipu_count.is_none() && options.placement.phase_count.is_none(),
            "--ipus and --phases need a model. Name it with --model"
        );
        return Ok(LoadedModel::default());
    };
    let mut plan_options = match &compile_options {
        Some(compile_options) => compile_options.options.clone(),
        None => PlanOptions::default(),
    };
    plan_options.dims.extend(options.dims.clone());
    plan_options.pipeline |= options.pipeline;
    plan_options.apply_placement(options.placement)?;
    if options.training.is_some() {
        ensure!(
            named_model.is_some() || bundle.model.is_some(),
            "--train needs --model: this bundle has the options that it was compiled with"
        );
        plan_options.training.clone_from(&options.training);
    }
    let bound_model = binding::bind_model(bundle, model, &plan_options, &options.explicit_bindings);
    if let Err(error) = &bound_model
        && error.kind() == ErrorKind::InvalidInput
        && let Some(model_path) = &options.model
    {
        return Err(error.clone()).with_path(model_path);
    }
    Ok(LoadedModel {
        compile_options,
        bound_model: Some(bound_model),
    })
}

/// Returns `None` unless ipuscope compiled the bundle's executable.
fn read_compiled_program(bundle: &Bundle) -> Result<Option<(CompileOptions, Model)>> {
    match bundle
        .executable()
        .and_then(|executable| executable.program.as_ref())
    {
        Some(program) if bundle.has_metadata() => payload::decode_payload(program),
        _ => Ok(None),
    }
}

fn resolve_batches(
    options: &WorkspaceOptions,
    compile_options: Option<&CompileOptions>,
    run: Option<&RunDirectory>,
    bundle: &Bundle,
) -> Batches {
    let compiled_training = compile_options.and_then(|compiled| compiled.options.training.as_ref());
    let training = options.training.as_ref().or(compiled_training);
    let accumulation_factor = training.map_or(1, |training| training.accumulate);
    if let Some(count) = options.batches_per_step {
        return Batches {
            count: count.saturating_mul(accumulation_factor),
            basis: BatchCountSource::Given,
        };
    }
    if let Some(compiled) = compile_options {
        return Batches {
            count: compiled
                .batches_per_step
                .saturating_mul(accumulation_factor),
            basis: BatchCountSource::Compiled,
        };
    }
    let inferred = run.and_then(|run| run.infer_batches(bundle));
    let whole_updates =
        inferred.filter(|batches| batches.count.is_multiple_of(accumulation_factor));
    whole_updates.unwrap_or(Batches {
        count: accumulation_factor,
        basis: BatchCountSource::Assumed,
    })
}

/// Fails unless the files of a compiled bundle open, and its program matches its streams.
pub fn validate_compiled(paths: Vec<PathBuf>) -> Result<()> {
    let workspace = Workspace::open(WorkspaceOptions {
        paths,
        ..WorkspaceOptions::default()
    })?;
    let read_failures = workspace.bundle.describe_read_failures();
    ensure!(read_failures.is_empty(), "{}", read_failures.join("\n"));
    let mut handles = HashSet::new();
    for stream in &workspace.bundle.streams {
        let is_unique = handles.insert(&*stream.handle);
        ensure!(
            is_unique,
            "two streams have the handle {}. Rename the tensor in the model",
            text::quote(&stream.handle)
        );
    }
    let Some(bound_model) = workspace.model else {
        return Err(invalid!("the bundle's program cannot be read"));
    };
    match bound_model?.mismatches.first() {
        Some(mismatch) => Err(invalid!("{}", mismatch.message)),
        None => Ok(()),
    }
}

pub fn read_model(path: &Path) -> Result<Model> {
    onnx::read_model(&InputFile::open(path)?).with_path(path)
}
