//! Compiles a model into the objects of a bundle, in memory.

use std::collections::HashSet;

use super::compile_options::CompileOptions;
use super::stream_metadata::{self, INPUT_HANDLE_PREFIX};
use crate::base::error::{Context, Result, ensure, unsupported};
use crate::base::ids::TensorId;
use crate::base::progress::Progress;
use crate::base::text::quote;
use crate::compiler::dynamic_dims::build_graph;
use crate::compiler::options::{MAX_BATCHES, PlanOptions};
use crate::compiler::partition::assignment::copy_placement;
use crate::compiler::partition::search::create_plan;
use crate::compiler::passes::optimizer_state::is_optimizer_tensor_name;
use crate::compiler::plan::Plan;
use crate::formats::metadata::{MAX_REPLICAS, Metadata};
use crate::formats::{NamedTensor, Object, Role, container, payload};
use crate::ir::model::Model;
use crate::ir::tensor_def::{TensorDef, TensorOrigin};
use crate::tensor::{Dtype, Tensor, TensorType};

pub const EXECUTABLE_FILE: &str = "executable.bin";
const WEIGHTS_FILE: &str = "weights.bin";

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

pub struct CompiledBundle {
    pub plan: Plan,
    pub batches_per_step: usize,
    pub files: Vec<BundleFile>,
}

pub struct BundleFile {
    pub name: &'static str,
    pub objects: Vec<Object>,
}

/// Compiles `model` in memory. `batches_per_step` defaults to the minimum that can run.
pub fn build_bundle(
    model: &Model,
    options: PlanOptions,
    replica_count: usize,
    batches_per_step: Option<usize>,
) -> Result<CompiledBundle> {
    ensure!(
        (1..=MAX_REPLICAS).contains(&replica_count),
        "the number of replicas must be from 1 to {MAX_REPLICAS}"
    );
    let mut program = model.clone();
    program.graph.remove_unused_unreadable_initializers();
    let graph = build_graph(&program, &options.dims)?;
    let plan = create_plan(graph, &options, replica_count)?;
    let batches_per_step = batches_per_step.unwrap_or(plan.get_min_batch_count());
    plan.graph.check_runnable()?;
    for tensor in &plan.graph.tensors {
        if let Some(data) = tensor.get_stored_data() {
            data.check_available()
                .with_context(|| format!("tensor {}", quote(&tensor.name)))?;
        }
    }
    plan.create_schedule(batches_per_step)?;
    ensure!(
        batches_per_step.saturating_mul(plan.accumulation_factor) <= MAX_BATCHES,
        "--accumulate {} × --batches-per-step {batches_per_step} exceeds the limit of \
         {MAX_BATCHES} batches per step",
        plan.accumulation_factor
    );

    let metadata = create_bundle_metadata(&plan, replica_count)?;
    if options.auto_placement.is_some() {
        copy_placement(&plan.graph, &mut program);
    }
    let mut parameters = extract_parameters(&mut program)?;
    parameters.extend(list_added_parameters(&plan, model));
    parameters.extend(list_integer_variables(&plan));
    let weights_file = BundleFile {
        name: WEIGHTS_FILE,
        objects: parameters,
    };
    let compile_options = CompileOptions {
        options,
        batches_per_step,
    };
    let executable_file = create_executable_file(&program, &compile_options, &metadata)?;
    Ok(CompiledBundle {
        plan,
        batches_per_step,
        files: vec![weights_file, executable_file],
    })
}

/// A weight that no stream can transfer stays in the program, unless training updates it.
fn create_bundle_metadata(plan: &Plan, replica_count: usize) -> Result<Metadata> {
    let graph = &plan.graph;
    let updated: HashSet<TensorId> = plan.iter_updated_weights().collect();
    let mut weights: Vec<TensorId> = Vec::new();
    for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
        if updated.contains(&tensor_id) || (tensor.is_weight() && get_stream_type(tensor).is_ok()) {
            weights.push(tensor_id);
        }
    }
    stream_metadata::create_metadata(plan, &weights, replica_count, |tensor_id| {
        get_stream_type(&graph[tensor_id])
    })
}

fn get_stream_type(tensor: &TensorDef) -> Result<TensorType> {
    match &tensor.ty {
        Some(ty) if !ty.dtype.is_float() => Ok(TensorType::new(Dtype::S32, ty.shape.clone())),
        Some(ty) if container::DTYPES.contains(&ty.dtype) => Ok(ty.clone()),
        Some(ty) => Err(unsupported!(
            "{} is {}, and a stream holds only F32, F16 or S32. \
             Cast it in the model, or use `ipuscope test`",
            quote(&tensor.name),
            ty.dtype
        )),
        None => Err(unsupported!(
            "the shape of {} depends on the data, and a stream needs a fixed one. \
             Declare it in the model, or use `ipuscope test`",
            quote(&tensor.name)
        )),
    }
}

/// Moves the data of the float initializers that a container can store out of `program`.
fn extract_parameters(program: &mut Model) -> Result<Vec<Object>> {
    let mut parameters = Vec::new();
    for initializer in &mut program.graph.initializers {
        let dtype = initializer.ty.dtype;
        if !dtype.is_float() || !container::DTYPES.contains(&dtype) {
            continue;
        }
        let Some(data) = initializer.data.take() else {
            continue;
        };
        let stats = data
            .compute_range_stats(&Progress::default())
            .with_context(|| quote(&initializer.name))?;
        // The debugger uses the model's copy to distinguish a mask's infinities from a fault's.
        if stats.infinite_count > 0 {
            initializer.data = Some(data.clone());
        }
        parameters.push(create_parameter(&initializer.name, data));
    }
    Ok(parameters)
}

/// Returns the initial values of the optimizer's tensors that `model` lacks.
fn list_added_parameters(plan: &Plan, model: &Model) -> Vec<Object> {
    let initializers = model.graph.initializers.iter();
    let model_names: HashSet<&String> = initializers.map(|initializer| &initializer.name).collect();
    let mut parameters = Vec::new();
    for tensor in &plan.graph.tensors {
        if let TensorOrigin::Initializer(Some(data)) = &tensor.origin
            && is_optimizer_tensor_name(&tensor.name)
            && !model_names.contains(&tensor.name)
        {
            parameters.push(create_parameter(&tensor.name, data.clone()));
        }
    }
    parameters
}

/// Returns the initial values of the integer and bool initializers that a CopyVarUpdate writes.
fn list_integer_variables(plan: &Plan) -> Vec<Object> {
    let mut parameters = Vec::new();
    for tensor in plan.iter_updated_weights().map(|id| &plan.graph[id]) {
        if let Some(data) = tensor.get_stored_data()
            && !data.dtype.is_float()
            && !is_optimizer_tensor_name(&tensor.name)
        {
            parameters.push(create_parameter(
                &tensor.name,
                data.convert_to(Dtype::S32, true),
            ));
        }
    }
    parameters
}

fn create_parameter(name: &str, data: Tensor) -> Object {
    Object::Tensor(NamedTensor {
        handle: format!("{INPUT_HANDLE_PREFIX}{name}"),
        role: Role::Parameter,
        ..NamedTensor::new(name, data)
    })
}

fn create_executable_file(
    model: &Model,
    options: &CompileOptions,
    metadata: &Metadata,
) -> Result<BundleFile> {
    let json = metadata.to_json()?;
    let program = payload::encode_payload(options, model)?;
    // FNV-1a, so that a model gets the same name from every build of ipuscope.
    let mut hash = FNV_OFFSET_BASIS;
    for &byte in program.read_to_vec()?.iter().chain(&json.read_to_vec()?) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    }
    let name = format!("{hash:016x}");
    let metadata_object = Object::Metadata {
        name: name.clone(),
        json,
    };
    let executable_object = Object::Executable {
        name,
        is_verified: false,
        program,
    };
    Ok(BundleFile {
        name: EXECUTABLE_FILE,
        objects: vec![metadata_object, executable_object],
    })
}
