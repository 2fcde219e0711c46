//! The one interpreter of ops. The engine, If and Loop all run their graphs through it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::execution_context::ExecutionContext;
use super::fusion::{FusedGroup, find_fused_groups};
use super::kernel::{Kernel, Operand};
use super::overflow::{OverflowLog, RoundedArray, create_probe_inputs, may_overflow_internally};
use super::preparation::{KernelFactory, Preparation, check_output_count};
use super::primitives::cache::DerivedCache;
use super::printout::has_printout;
use crate::base::error::{Context, Result, invalid};
use crate::base::ids::{IdVec, OpId, TensorId};
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::op::{Op, OpKind};
use crate::ir::tensor_def::TensorDef;
use crate::tensor::Array;

/// Which values stay in the store after their last use.
pub enum Retention {
    /// Every value, for inspection.
    All,
    /// Only these tensors.
    Outputs(Vec<TensorId>),
}

/// The values of a graph's tensors during one execution.
pub trait ValueStore {
    fn get_value(&self, tensor_id: TensorId) -> Option<&Array>;

    /// `None` releases the value.
    fn set_value(&mut self, tensor_id: TensorId, value: Option<Array>);
}

impl ValueStore for IdVec<TensorId, Option<Array>> {
    fn get_value(&self, tensor_id: TensorId) -> Option<&Array> {
        self[tensor_id].as_ref()
    }

    fn set_value(&mut self, tensor_id: TensorId, value: Option<Array>) {
        self[tensor_id] = value;
    }
}

impl ValueStore for HashMap<TensorId, Array> {
    fn get_value(&self, tensor_id: TensorId) -> Option<&Array> {
        self.get(&tensor_id)
    }

    fn set_value(&mut self, tensor_id: TensorId, value: Option<Array>) {
        match value {
            Some(value) => self.insert(tensor_id, value),
            None => self.remove(&tensor_id),
        };
    }
}

#[derive(Clone)]
struct CachedOutputs {
    outputs: Vec<Array>,
    /// They count at each execution, so that the total does not depend on the cache.
    overflows: Option<OverflowLog>,
}

#[derive(Default)]
struct Step {
    /// Prepared for the inputs of the op's first execution.
    kernel: OnceLock<Kernel>,
    /// The tensors whose last use is this op.
    releases: Vec<TensorId>,
    /// Present if the op depends on no input of the graph, as the transpose of a weight does.
    output_cache: Option<Box<DerivedCache<CachedOutputs>>>,
    group: Option<Arc<FusedGroup>>,
}

/// The kernels of a graph's ops, and the point at which each value is released.
pub struct ExecutionPlan {
    factory: &'static dyn KernelFactory,
    steps: IdVec<OpId, Step>,
}

impl ExecutionPlan {
    pub fn new(graph: &Graph, retention: Retention, factory: &'static dyn KernelFactory) -> Self {
        let mut steps: IdVec<OpId, Step> = graph.ops.iter().map(|_| Step::default()).collect();
        for op_id in find_invariant_ops(graph) {
            steps[op_id].output_cache = Some(Box::default());
        }
        if let Retention::Outputs(mut retained) = retention {
            retained.sort_unstable();
            let liveness = graph.analyze_liveness();
            for tensor_id in graph.tensor_ids() {
                if retained.binary_search(&tensor_id).is_err()
                    && let Some(op_id) = liveness.find_last_use(tensor_id)
                {
                    steps[op_id].releases.push(tensor_id);
                }
            }
        }
        Self { factory, steps }
    }

    /// Makes [`Self::evaluate_or_defer_step`] compute groups of ops together.
    pub fn fuse_ops(&mut self, graph: &Graph) {
        let releases = self.steps.iter().flat_map(|step| &step.releases);
        let released_ids: HashSet<TensorId> = releases.copied().collect();
        let groups = find_fused_groups(
            graph,
            self.factory,
            |op_id| self.steps[op_id].output_cache.is_none(),
            |tensor_id| released_ids.contains(&tensor_id),
        );
        for group in groups {
            let group = Arc::new(group);
            // The group reads its inputs at its last op, so they must live until then.
            let mut delayed_releases = Vec::new();
            for step in &mut self.steps[group.op_ids.clone()] {
                let is_external = |tensor_id: &mut TensorId| group.external_ids.contains(tensor_id);
                delayed_releases.extend(step.releases.extract_if(.., is_external));
                step.group = Some(group.clone());
            }
            self.steps[*group.op_ids.end()]
                .releases
                .extend(delayed_releases);
        }
    }

    /// Returns the tensors that are released once the op has run.
    pub fn get_releases(&self, op_id: OpId) -> &[TensorId] {
        &self.steps[op_id].releases
    }

    /// Runs one op of `graph`, which must be the graph of this plan. A failed op changes nothing.
    pub fn execute_step(
        &self,
        graph: &Graph,
        op_id: OpId,
        store: &mut impl ValueStore,
        context: &ExecutionContext,
    ) -> Result<()> {
        let outputs = self.evaluate_step(graph, op_id, store, context)?;
        self.commit_step(graph, op_id, outputs, store);
        Ok(())
    }

    /// The first half of [`Self::execute_step`]: returns the outputs, rounded to their dtypes.
    pub fn evaluate_step(
        &self,
        graph: &Graph,
        op_id: OpId,
        store: &impl ValueStore,
        context: &ExecutionContext,
    ) -> Result<Vec<Array>> {
        let op = &graph.ops[op_id];
        let mut inputs = Vec::with_capacity(op.inputs.len());
        for input in &op.inputs {
            inputs.push(
                input
                    .map(|tensor_id| require_value(graph, store, tensor_id))
                    .transpose()?,
            );
        }
        let compute_outputs = |context: &ExecutionContext| {
            self.compute_rounded_outputs(graph, op_id, &inputs, context)
                .with_context(|| op.format_label())
        };
        let Some(cache) = &self.steps[op_id].output_cache else {
            return compute_outputs(context);
        };
        let sources: Vec<&Array> = inputs.iter().flatten().copied().collect();
        let cached = cache.get_or_derive(&sources, || {
            let op_context = context.with_overflow_log();
            Ok(CachedOutputs {
                outputs: compute_outputs(&op_context)?,
                overflows: op_context.take_overflows(),
            })
        })?;
        context.record_overflows(cached.overflows);
        Ok(cached.outputs)
    }

    /// As [`Self::evaluate_step`], but of a fused group, only the last op returns its output.
    pub fn evaluate_or_defer_step(
        &self,
        graph: &Graph,
        op_id: OpId,
        store: &impl ValueStore,
        context: &ExecutionContext,
    ) -> Result<Vec<Array>> {
        let Some(group) = &self.steps[op_id].group else {
            return self.evaluate_step(graph, op_id, store, context);
        };
        if op_id != *group.op_ids.end() {
            return Ok(Vec::new());
        }
        let mut externals = Vec::with_capacity(group.external_ids.len());
        for &tensor_id in &group.external_ids {
            externals.push(require_value(graph, store, tensor_id)?);
        }
        let first_op_id = *group.op_ids.start();
        if group.accepts_externals(graph, &externals) {
            let output = group.compute_output(&externals, context);
            if let Some(output) = output.with_context(|| graph.ops[first_op_id].format_label())? {
                return Ok(vec![output]);
            }
        }
        let external_ids = group.external_ids.iter().copied();
        let mut values: HashMap<_, _> = external_ids.zip(externals.into_iter().cloned()).collect();
        for index in first_op_id.index()..op_id.index() {
            self.execute_step(graph, index.into(), &mut values, context)?;
        }
        self.evaluate_step(graph, op_id, &values, context)
    }

    /// The second half of [`Self::execute_step`]: stores `outputs`, and releases dead values.
    pub fn commit_step(
        &self,
        graph: &Graph,
        op_id: OpId,
        outputs: Vec<Array>,
        store: &mut impl ValueStore,
    ) {
        for (output, value) in graph.ops[op_id].outputs.iter().zip(outputs) {
            if let Some(tensor_id) = *output {
                store.set_value(tensor_id, Some(value));
            }
        }
        for &tensor_id in self.get_releases(op_id) {
            store.set_value(tensor_id, None);
        }
    }

    /// Runs the kernel, rounds its outputs, and records their F16 overflows in `context`.
    fn compute_rounded_outputs(
        &self,
        graph: &Graph,
        op_id: OpId,
        inputs: &[Option<&Array>],
        context: &ExecutionContext,
    ) -> Result<Vec<Array>> {
        let op = &graph.ops[op_id];
        let first_input = inputs.first().copied().flatten();
        let input_dtype = first_input.map(|input| input.ty.dtype);
        let round_output = |(index, output): (usize, Array)| {
            if output.ty.shape.is_container() || is_rounded(&output, inputs) {
                return Ok(output);
            }
            let mut rounded = RoundedArray::new(output, context.f16_overflow);
            if rounded.had_infinity() && may_overflow_internally(&op.node, input_dtype) {
                let probe_inputs = create_probe_inputs(&op.node, inputs);
                let probe_inputs: Vec<_> = probe_inputs.iter().map(Option::as_ref).collect();
                let probes = evaluate_op(op, &probe_inputs, self.factory, context)?;
                rounded.apply_internal_overflows(&probes[index]);
            }
            if let Some(&Some(tensor_id)) = op.outputs.get(index) {
                context.record_overflows(rounded.create_log(&op.node, &graph[tensor_id].name));
            }
            Ok(rounded.array)
        };
        let outputs = self.run_step(op_id, op, inputs, context)?;
        outputs.into_iter().enumerate().map(round_output).collect()
    }

    fn run_step(
        &self,
        op_id: OpId,
        op: &Op,
        inputs: &[Option<&Array>],
        context: &ExecutionContext,
    ) -> Result<Vec<Array>> {
        let cached_kernel = &self.steps[op_id].kernel;
        match cached_kernel.get() {
            Some(kernel) if kernel.accepts_inputs(inputs) => {
                run_kernel(kernel, op, inputs, context)
            }
            Some(_) => evaluate_op(op, inputs, self.factory, context),
            None => {
                let kernel = prepare_kernel(op, inputs, self.factory)?;
                run_kernel(cached_kernel.get_or_init(|| kernel), op, inputs, context)
            }
        }
    }
}

/// Lists the ops that read only constants, weights without an update, and outputs of such ops.
fn find_invariant_ops(graph: &Graph) -> Vec<OpId> {
    let mut is_invariant: IdVec<TensorId, bool> =
        graph.tensors.iter().map(TensorDef::is_persistent).collect();
    for op in &graph.ops {
        if let OpKind::Update(weight_id) = op.kind {
            is_invariant[weight_id] = false;
        }
    }
    let mut op_ids = Vec::new();
    for (op_id, op) in graph.ops.iter_enumerated() {
        if op.iter_inputs().all(|tensor_id| is_invariant[tensor_id]) && !has_printout(&op.node) {
            op_ids.push(op_id);
            for tensor_id in op.iter_outputs() {
                is_invariant[tensor_id] = true;
            }
        }
    }
    op_ids
}

/// An output that shares the values of an input of its dtype is rounded already.
fn is_rounded(output: &Array, inputs: &[Option<&Array>]) -> bool {
    inputs.iter().flatten().any(|input| {
        input.get_data_address() == output.get_data_address() && input.ty.dtype == output.ty.dtype
    })
}

/// Returns the value of a tensor that an op reads.
pub fn require_value<'a>(
    graph: &Graph,
    store: &'a impl ValueStore,
    tensor_id: TensorId,
) -> Result<&'a Array> {
    let value = store.get_value(tensor_id);
    value.ok_or_else(|| invalid!("tensor {} has no value", quote(&graph[tensor_id].name)))
}

/// Prepares and runs `op` once. The outputs are not yet rounded to their dtypes.
pub fn evaluate_op(
    op: &Op,
    inputs: &[Option<&Array>],
    factory: &dyn KernelFactory,
    context: &ExecutionContext,
) -> Result<Vec<Array>> {
    run_kernel(&prepare_kernel(op, inputs, factory)?, op, inputs, context)
}

fn prepare_kernel(
    op: &Op,
    inputs: &[Option<&Array>],
    factory: &dyn KernelFactory,
) -> Result<Kernel> {
    let operands: Vec<_> = inputs
        .iter()
        .map(|input| input.map(Operand::from_value))
        .collect();
    match factory.prepare(&op.node, op.opset, &operands)? {
        Preparation::Ready(kernel) => Ok(kernel),
        Preparation::Deferred => unreachable!("every input has a value"),
    }
}

fn run_kernel(
    kernel: &Kernel,
    op: &Op,
    inputs: &[Option<&Array>],
    context: &ExecutionContext,
) -> Result<Vec<Array>> {
    let outputs = kernel.run(inputs, context)?;
    // Preparation has checked this, unless the kernel's output types are dynamic.
    check_output_count(&op.node, outputs.len())?;
    Ok(outputs)
}
