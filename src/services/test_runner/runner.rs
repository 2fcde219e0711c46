//! The public [`TestRunner`].

use std::collections::HashMap;
use std::path::Path;

use super::anchor::{self, Anchor};
use super::batch_layout::BatchLayout;
use super::execution::PreparedPlan;
use super::inputs::{self, Inputs};
use super::settings::RunSettings;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::quote;
use crate::compiler::ipu::target::Target;
use crate::compiler::options::{MAX_BATCHES, Optimizer, PlacementOptions, Training};
use crate::compiler::outline::Outline;
use crate::compiler::partition::search;
use crate::compiler::passes::optimizer_state::is_state_name;
use crate::compiler::plan::Plan;
use crate::formats::metadata::MAX_REPLICAS;
use crate::ir::builder::Builder;
use crate::ir::graph::Graph;
use crate::ir::model::Model;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::{ExecutionContext, F16Overflow};
use crate::tensor::Array;
use crate::workspace;

/// Runs a model on the same engine as the `ipuscope` program does.
///
/// Each runner computes on its own threads, so any number of them can be called from parallel
/// iterators. Callbacks run on the caller's thread.
///
/// ```
/// use ipuscope::{Anchor, Array, Dtype, Loss, TestRunner, Training};
///
/// let mut runner = TestRunner::default();
/// let loss = Some(Loss::Identity);
/// runner.training = Some(Training { loss, lr: 0.5, ..Training::default() });
/// runner.batches_per_step = 2;
/// runner.anchors.push(("loss".into(), Anchor::Sum));
/// runner.build(|model| {
///     model.input("x", Dtype::F32, &[1])?;
///     model.initializer("w", &Array::from_f32(&[1], vec![4.0])?);
///     model.on_ipu(0);
///     model.op("product", "Mul", &["x", "w"]);
///     model.on_ipu(1);
///     model.op("y", "Relu", &["product"]);
///     Ok("y")
/// })?;
/// runner.check_graph(|graph| {
///     assert_eq!(graph.ipus, 2);
///     assert_eq!(graph.copy_ops[0].to_string(), "[ 0 ] --> [ 1 ]");
/// })?;
///
/// runner.run(&[("x", Array::from_f32(&[2, 1], vec![2.0, 1.0])?)], &["y", "loss"])?;
/// runner.check_first(|y| assert_eq!(y.to_f64(), [8.0, 3.0]))?;
/// runner.check_all(|results| assert_eq!(results[1].to_f64(), [11.0]))?;
/// assert_eq!(runner.weight("w")?.to_f64(), [2.5]);
/// # Ok::<(), ipuscope::Error>(())
/// ```
pub struct TestRunner {
    /// The loss and the optimizer. Without this the model runs for inference.
    pub training: Option<Training>,
    /// Whether the model's IPUs work as a pipeline.
    pub pipeline: bool,
    /// Splits the model over this many IPUs, as `--ipus` does.
    pub ipus: Option<usize>,
    /// The number of execution phases, as `--phases`.
    pub phases: Option<usize>,
    /// The IPU generation in whose memory a split over `ipus` must fit.
    pub target: Target,
    /// The number of replicas. Each reads its own part of a batch, and their gradients are reduced.
    pub replicas: usize,
    /// What an F16 result beyond ±65504 becomes.
    pub f16_overflow: F16Overflow,
    /// The batches, or accumulated groups of them, that one run takes.
    pub batches_per_step: usize,
    /// The kinds of the tensors that are returned. Any other is [`Anchor::All`].
    pub anchors: Vec<(String, Anchor)>,
    model: Option<Model>,
    trained_weights: HashMap<String, Array>,
    /// The optimizer whose state is among `trained_weights`.
    previous_optimizer: Option<Optimizer>,
    /// The plan of the last run, if that succeeded.
    prepared_plan: Option<PreparedPlan>,
    plan_count: usize,
    results: Vec<Array>,
    overflow_count: u64,
    execution_context: ExecutionContext,
}

impl Default for TestRunner {
    fn default() -> Self {
        Self {
            training: None,
            pipeline: false,
            ipus: None,
            phases: None,
            target: Target::default(),
            replicas: 1,
            f16_overflow: F16Overflow::default(),
            batches_per_step: 1,
            anchors: Vec::new(),
            model: None,
            trained_weights: HashMap::new(),
            previous_optimizer: None,
            prepared_plan: None,
            plan_count: 0,
            results: Vec::new(),
            overflow_count: 0,
            execution_context: ExecutionContext::default(),
        }
    }
}

impl TestRunner {
    /// Builds a model in a callback, which returns the name of its output. All earlier state is
    /// discarded.
    pub fn build<N: AsRef<str>>(
        &mut self,
        build: impl FnOnce(&mut Builder) -> Result<N>,
    ) -> Result<()> {
        let mut builder = Builder::default();
        let output_name = build(&mut builder)?;
        self.model = Some(builder.finish(&[output_name.as_ref()]));
        self.clear_run_state();
        Ok(())
    }

    /// Takes the model from an ONNX file. All earlier state is discarded.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        self.model = Some(self.install(|_| workspace::read_model(path))?);
        self.clear_run_state();
        Ok(())
    }

    /// Prepares the graph, and passes it to a callback. Trained weights and results are discarded.
    pub fn check_graph(&mut self, check: impl FnOnce(&Outline)) -> Result<()> {
        self.clear_run_state();
        let outline = self.install(|runner| runner.create_outline())?;
        check(&outline);
        Ok(())
    }

    /// Runs one step, and retains the named tensors for the checks. Repeated runs continue
    /// training. They share one plan while the settings, `outputs` and input types are the same.
    ///
    /// Each input has leading axes for the batches per step, the accumulation factor and the
    /// replicas, where these are above 1. A name that is neither an input nor an initializer of
    /// the model is an error.
    pub fn run(&mut self, inputs: &[(&str, Array)], outputs: &[&str]) -> Result<()> {
        self.install(|runner| {
            let tensors = inputs
                .iter()
                .map(|(name, array)| (*name, array.to_tensor()));
            runner.run_step(&tensors.collect(), outputs)
        })
    }

    /// Passes the first of the last run's outputs to a callback.
    pub fn check_first(&self, check: impl FnOnce(&Array)) -> Result<()> {
        self.check_all(|results| check(&results[0]))
    }

    /// Passes all of the last run's outputs to a callback, in the order in which they were named.
    pub fn check_all(&self, check: impl FnOnce(&[Array])) -> Result<()> {
        ensure!(
            !self.results.is_empty(),
            "there are no results: run the model first, and name an output"
        );
        check(&self.results);
        Ok(())
    }

    /// Returns the number of F16 results that overflowed in the last run, in any mode.
    pub fn count_overflows(&self) -> u64 {
        self.overflow_count
    }

    /// Returns how many plans the runs of this model have needed.
    pub fn count_plans(&self) -> usize {
        self.plan_count
    }

    /// Returns an initializer or the optimizer's state, such as `Accl1___w`, with the updates of
    /// the runs so far.
    pub fn weight(&self, name: &str) -> Result<Array> {
        if let Some(array) = self.trained_weights.get(name) {
            return Ok(array.clone());
        }
        self.execution_context.install(|| {
            let graph = self.create_graph()?;
            match graph[graph.require_tensor(name)?].get_stored_data() {
                Some(data) => data.load_array(),
                None => Err(invalid!("{} is not an initializer", quote(name))),
            }
        })
    }
}

/// The steps of the public methods. Loading, planning and running must happen inside `install`.
impl TestRunner {
    /// Runs `work` on this runner's threads. Parallel work on the caller's rayon pool would start
    /// that pool's pending jobs on top of the current stack frame, until the stack overflows.
    pub(crate) fn install<R: Send>(&mut self, work: impl FnOnce(&mut Self) -> R + Send) -> R {
        let execution_context = self.execution_context.clone();
        execution_context.install(|| work(self))
    }

    fn clear_run_state(&mut self) {
        self.trained_weights.clear();
        self.results.clear();
        self.prepared_plan = None;
        self.plan_count = 0;
        self.overflow_count = 0;
    }

    fn collect_settings(&self, output_names: &[&str]) -> Result<RunSettings> {
        ensure!(
            (1..=MAX_REPLICAS).contains(&self.replicas),
            "the number of replicas must be from 1 to {MAX_REPLICAS}, not {}",
            self.replicas
        );
        let mut anchor_names: Vec<_> = self.anchors.iter().map(|(name, _)| name.clone()).collect();
        anchor_names.extend(output_names.iter().map(|name| name.to_string()));
        let training = self.training.as_ref();
        Ok(RunSettings {
            anchor_names,
            pipeline: self.pipeline,
            training: self.training.clone(),
            placement: PlacementOptions {
                ipu_count: self.ipus,
                phase_count: self.phases,
                target: self.target,
            },
            layout: BatchLayout {
                batches_per_step: self.batches_per_step,
                accumulation_factor: training.map_or(1, |training| training.accumulate),
                replica_count: self.replicas,
            },
            f16_overflow: self.f16_overflow,
        })
    }

    /// The last entry of `anchors` for a name takes precedence.
    fn get_anchor(&self, name: &str) -> Anchor {
        match self
            .anchors
            .iter()
            .rfind(|(anchor_name, _)| anchor_name == name)
        {
            Some((_, anchor)) => *anchor,
            None => Anchor::All,
        }
    }

    /// Returns the model's graph, with the trained weights.
    pub(crate) fn create_graph(&self) -> Result<Graph> {
        let Some(model) = &self.model else {
            return Err(invalid!("there is no model yet: build or load one"));
        };
        let mut graph = Graph::from_model(model)?;
        for (name, array) in &self.trained_weights {
            if let Some(tensor_id) = graph.find_tensor(name) {
                graph[tensor_id].origin = TensorOrigin::Initializer(Some(array.to_tensor()));
            }
        }
        Ok(graph)
    }

    /// The state of one optimizer means something else to another.
    fn discard_foreign_state(&mut self) {
        let Some(training) = &self.training else {
            return;
        };
        let previous = self.previous_optimizer.replace(training.optimizer);
        if previous != Some(training.optimizer) {
            self.trained_weights.retain(|name, _| !is_state_name(name));
        }
    }

    /// Plans the model for the shapes of `inputs`, so that it also returns `output_names`.
    pub(crate) fn create_plan(&self, inputs: &Inputs, output_names: &[&str]) -> Result<Plan> {
        let settings = self.collect_settings(output_names)?;
        let mut graph = self.create_graph()?;
        inputs::apply_inputs(&mut graph, inputs, settings.layout)?;
        search::create_plan(graph, &settings.to_plan_options()?, self.replicas)
    }

    /// Returns the last run's plan with new feeds if it is reusable, and otherwise a new plan.
    fn take_prepared_plan(
        &mut self,
        settings: RunSettings,
        inputs: &Inputs,
        output_names: &[&str],
    ) -> Result<PreparedPlan> {
        if let Some(mut prepared) = self.prepared_plan.take()
            && prepared.is_reusable(&settings, inputs)
        {
            prepared.replace_feeds(inputs)?;
            return Ok(prepared);
        }
        let plan = self.create_plan(inputs, output_names)?;
        self.plan_count += 1;
        PreparedPlan::new(plan, settings, inputs, self.execution_context.clone())
    }

    fn create_outline(&self) -> Result<Outline> {
        let plan = self.create_plan(&Inputs::new(), &[])?;
        plan.create_schedule(self.batches_per_step)?;
        Ok(plan.to_outline())
    }

    pub(crate) fn run_step(&mut self, inputs: &Inputs, output_names: &[&str]) -> Result<()> {
        let settings = self.collect_settings(output_names)?;
        let layout = settings.layout;
        let batch_count = layout.count_batches();
        ensure!(
            (1..=MAX_BATCHES).contains(&batch_count),
            "the batches per step must be from 1 to {MAX_BATCHES}"
        );
        self.discard_foreign_state();
        let prepared = self.take_prepared_plan(settings, inputs, output_names)?;
        let state = prepared.run_step(inputs, &self.trained_weights)?;
        let mut results = Vec::new();
        for name in output_names {
            let elements = prepared.get_elements(&state, name)?;
            let anchor = self.get_anchor(name);
            let result = anchor::combine_batches(anchor, elements, layout, self.f16_overflow);
            results.push(result.with_context(|| quote(name))?);
        }
        self.results = results;
        self.overflow_count = state.overflow_count;
        self.trained_weights
            .extend(prepared.collect_updated_weights(&state));
        self.prepared_plan = Some(prepared);
        Ok(())
    }

    /// Returns the plan of the last run, if that succeeded.
    pub(crate) fn get_plan(&self) -> Option<&Plan> {
        self.prepared_plan.as_ref().map(PreparedPlan::get_plan)
    }

    /// The last run's outputs, in the order in which they were named.
    pub(crate) fn results(&self) -> &[Array] {
        &self.results
    }
}
