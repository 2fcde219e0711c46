//! Opens one side of a comparison: a model or a bundle to run, or a file of tensors.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::options::{CompareOptions, SideOptions};
use super::tensor_dump::TensorDump;
use crate::base::error::{Context, Result, ensure, invalid, rejected};
use crate::base::text::quote;
use crate::bundle::{Bundle, StreamKind};
use crate::compiler::dynamic_dims::build_graph;
use crate::compiler::options::PlanOptions;
use crate::compiler::plan::Plan;
use crate::formats::NamedTensor;
use crate::formats::payload::decode_payload;
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Model, ValueInfo};
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::F16Overflow;
use crate::services::open::{BundleOptions, open_bundle};
use crate::tensor::{Tensor, TensorType};
use crate::workspace::binding::BoundModel;
use crate::workspace::compile_options::CompileOptions;
use crate::workspace::{self, Workspace, WorkspaceOptions};

/// The values of an input, with one element per batch and replica.
#[derive(Clone)]
pub struct InputFeed {
    pub elements: Tensor,
    /// The index of the element that the first batch reads.
    pub start_index: usize,
}

/// A model with its weights, and all else that determines its results.
#[derive(Clone)]
pub struct Program {
    pub model: Model,
    pub options: PlanOptions,
    pub f16_overflow: F16Overflow,
    pub replica_count: usize,
    /// The batches in one iteration, after which a pipeline is flushed.
    pub iteration_batch_count: usize,
    /// The model's inputs, and after [`Self::add_loss_inputs`] those of the loss.
    pub inputs: Vec<ValueInfo>,
    /// The data for `inputs`, by name.
    pub feeds: HashMap<String, InputFeed>,
    /// The values of the parameters that the passes add to the model.
    generated_parameters: HashMap<String, Tensor>,
    /// The tensors in the files beside an uncompiled model.
    pub adjacent_data: Vec<NamedTensor>,
    pub notes: Vec<String>,
}

pub enum OpenedSide {
    Program(Box<Program>),
    Dump(TensorDump),
}

/// Reads the headers of `paths`. Fails if a file cannot be read.
pub fn open_files(paths: &[PathBuf]) -> Result<Bundle> {
    let report = open_bundle(&BundleOptions {
        paths: paths.to_vec(),
        executable: None,
        read_as: None,
    })?;
    let bundle = report.bundle?;
    let failures = bundle.describe_read_failures();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(bundle)
}

/// Returns the tensors of the files that are not models.
pub fn list_data(bundle: &Bundle) -> Vec<NamedTensor> {
    let mut tensors = Vec::new();
    for entry in &bundle.entries {
        if !bundle.files[entry.file].has_model {
            tensors.push(entry.data.clone());
        }
    }
    tensors
}

pub fn open_side(side: &SideOptions, options: &CompareOptions) -> Result<OpenedSide> {
    let mut bundle = open_files(std::slice::from_ref(&side.path))?;
    if !bundle.executables.is_empty() {
        let program = Program::from_bundle(&bundle, side, options);
        return Ok(OpenedSide::Program(Box::new(
            program.with_path(&side.path)?,
        )));
    }
    if side.checkpoint.is_some() {
        return Err(invalid!("a checkpoint needs a bundle with an executable"))
            .with_path(&side.path);
    }
    let data = list_data(&bundle);
    let Some(model_file) = bundle.model.take() else {
        return Ok(OpenedSide::Dump(TensorDump::new(data)));
    };
    if bundle.files.iter().filter(|file| file.has_model).count() > 1 {
        return Err(invalid!(
            "there are several models. Name the one to compare"
        ))
        .with_path(&side.path);
    }
    let mut program = Program::from_model(model_file.model, data).with_path(&side.path)?;
    program.options.training.clone_from(&options.training);
    program.f16_overflow = options.f16_overflow.unwrap_or_default();
    program.iteration_batch_count = program.get_accumulation_factor();
    Ok(OpenedSide::Program(Box::new(program)))
}

impl Program {
    fn from_model(model: Model, adjacent_data: Vec<NamedTensor>) -> Result<Self> {
        let graph = Graph::from_model(&model)?;
        let input_ids = graph.inputs.iter();
        Ok(Self {
            inputs: input_ids
                .filter_map(|&id| graph[id].declared.clone())
                .collect(),
            model,
            options: PlanOptions::default(),
            f16_overflow: F16Overflow::default(),
            replica_count: 1,
            iteration_batch_count: 1,
            feeds: HashMap::new(),
            generated_parameters: HashMap::new(),
            adjacent_data,
            notes: Vec::new(),
        })
    }

    fn from_bundle(bundle: &Bundle, side: &SideOptions, options: &CompareOptions) -> Result<Self> {
        bundle.require_single_executable()?;
        let payload = bundle
            .executable()
            .and_then(|executable| executable.program.as_ref());
        let decoded = payload
            .map(decode_payload::<CompileOptions>)
            .transpose()?
            .flatten();
        let (compile_options, compiled_model) = decoded.unzip();
        let model_path = options
            .model_path
            .as_deref()
            .filter(|_| compiled_model.is_none());
        let named_model = model_path.map(workspace::read_model).transpose()?;
        let Some(model) = compiled_model.or(named_model) else {
            return Err(invalid!(
                "the bundle cannot be computed without its model. Name it with --model"
            ));
        };
        let workspace = Workspace::open(WorkspaceOptions {
            paths: vec![side.path.clone()],
            checkpoint: side.checkpoint.clone(),
            f16_overflow: options.f16_overflow,
            model: model_path.map(Path::to_owned),
            ..WorkspaceOptions::default()
        })?;
        if let Some(Err(error)) = &workspace.start_checkpoint {
            return Err(error.clone());
        }
        let bound_model = require_bound_model(&workspace)?;
        let graph = &bound_model.plan.graph;
        let mut inputs = Vec::new();
        for &tensor_id in &graph.inputs {
            let tensor = &graph[tensor_id];
            let known_type = tensor.ty.as_ref();
            let info = known_type.map(|ty| ValueInfo::from_type(&tensor.name, ty));
            inputs.extend(info.or_else(|| tensor.declared.clone()));
        }
        inputs.retain(|input| {
            model
                .graph
                .inputs
                .iter()
                .any(|other| other.name == input.name)
        });
        let mut program = Self {
            model,
            options: compile_options
                .map(|compiled| compiled.options)
                .unwrap_or_default(),
            f16_overflow: workspace.get_f16_overflow(),
            replica_count: workspace.bundle.replica_count(),
            iteration_batch_count: workspace.batches.count,
            inputs,
            feeds: HashMap::new(),
            generated_parameters: HashMap::new(),
            adjacent_data: Vec::new(),
            notes: bound_model.notes.clone(),
        };
        program.read_streams(&workspace, bound_model)?;
        program.embed_parameters();
        Ok(program)
    }

    /// Takes the bundle's data for each stream that is bound to a tensor.
    fn read_streams(&mut self, workspace: &Workspace, bound_model: &BoundModel) -> Result<()> {
        let bundle = &workspace.bundle;
        for (stream_id, stream) in bundle.streams.iter_enumerated() {
            let Some(tensor_id) = bound_model.stream_tensors[stream_id] else {
                continue;
            };
            let name = bound_model.plan.graph[tensor_id].name.clone();
            let data = bundle.stream_sources.sources[stream_id].tensor();
            match (stream.kind, data) {
                (StreamKind::Parameter, Some(data)) => {
                    self.generated_parameters.insert(name, data.clone());
                }
                (StreamKind::Parameter, None) => {
                    return Err(rejected!(
                        "the parameter {} has no usable data. `ipuscope check` gives the cause",
                        quote(&stream.name)
                    ));
                }
                (StreamKind::Input, Some(data)) => {
                    let feed = InputFeed {
                        elements: data.view_range(0, data.shape.prepend_axis(1)?),
                        start_index: 0,
                    };
                    self.feeds.insert(name, feed);
                }
                (StreamKind::Infeed, Some(data)) => {
                    let checkpoint = workspace.start_checkpoint();
                    let position =
                        checkpoint.and_then(|start| start.positions.get(&*stream.handle));
                    let start_index = position.and_then(|&index| usize::try_from(index).ok());
                    let feed = InputFeed {
                        elements: data.clone(),
                        start_index: start_index.unwrap_or(0),
                    };
                    self.feeds.insert(name, feed);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Moves the parameters that the model defines into the model.
    fn embed_parameters(&mut self) {
        for initializer in &mut self.model.graph.initializers {
            if let Some(data) = self.generated_parameters.remove(&initializer.name) {
                initializer.data = Some(data.convert_to(initializer.ty.dtype, true));
            }
        }
        for node in &mut self.model.graph.nodes {
            if let Some(constant) = node.get_constant_value()
                && let Some(name) = node.outputs.first()
                && let Some(data) = self.generated_parameters.remove(name)
            {
                let value = Attribute::Tensor(data.convert_to(constant.dtype, true));
                node.attributes = vec![("value".into(), value)];
            }
        }
    }

    /// Plans the model for the shapes in `inputs`. Fails if an op cannot run.
    pub fn create_plan(&self) -> Result<Plan> {
        let mut graph = build_graph(&self.model, &self.options.dims)?;
        for input in &self.inputs {
            if let Some(tensor_id) = graph.find_tensor(&input.name)
                && let Some(ty) = input.to_static_type()
            {
                let declared = graph[tensor_id].declared.as_ref();
                let dtype = declared.and_then(|info| info.dtype).unwrap_or(ty.dtype);
                graph[tensor_id].ty = Some(TensorType::new(dtype, ty.shape));
            }
        }
        let mut plan = Plan::new(graph, &self.options, self.replica_count)?;
        plan.graph.check_runnable()?;
        for tensor in &mut plan.graph.tensors {
            if let Some(data) = self.generated_parameters.get(&tensor.name)
                && let Some(ty) = &tensor.ty
            {
                tensor.origin = TensorOrigin::Initializer(Some(data.convert_to(ty.dtype, false)));
                tensor.constant_value = None;
            }
        }
        Ok(plan)
    }

    /// Appends the labels or targets of the loss. The inputs must have their types.
    pub fn add_loss_inputs(&mut self) -> Result<()> {
        if self.options.training.is_none() {
            return Ok(());
        }
        let graph = self.create_plan()?.graph;
        for tensor in graph.inputs.iter().map(|&tensor_id| &graph[tensor_id]) {
            if let Some(ty) = &tensor.ty
                && self.inputs.iter().all(|input| input.name != tensor.name)
            {
                self.inputs.push(ValueInfo::from_type(&tensor.name, ty));
            }
        }
        Ok(())
    }

    /// Returns the number of batches whose gradients one weight update sums.
    pub fn get_accumulation_factor(&self) -> usize {
        let training = self.options.training.as_ref();
        training.map_or(1, |training| training.accumulate)
    }
}

fn require_bound_model(workspace: &Workspace) -> Result<&BoundModel> {
    let bound_model = match &workspace.model {
        Some(Ok(bound_model)) => bound_model,
        Some(Err(error)) => return Err(error.clone()),
        None => {
            return Err(invalid!(
                "the bundle has no metadata that describes its streams"
            ));
        }
    };
    match bound_model.mismatches.first() {
        Some(mismatch) => Err(rejected!("{}", mismatch.message)),
        None => Ok(bound_model),
    }
}
