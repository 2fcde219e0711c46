//! Runs the steps of one plan on the engine, through a bundle in memory.

use std::collections::HashMap;
use std::sync::Arc;

use super::inputs::{self, InputSignature, Inputs};
use super::settings::RunSettings;
use crate::base::error::{ErrorKind, Result};
use crate::compiler::plan::Plan;
use crate::engine::state::State;
use crate::engine::{Engine, EngineSettings};
use crate::ops::ExecutionContext;
use crate::services::planned_workspace::{create_bundle, create_workspace};
use crate::tensor::Array;
use crate::workspace::stream_metadata::ANCHOR_HANDLE_PREFIX;

/// A plan with its kernels and loaded weights. All calls must be inside
/// [`ExecutionContext::install`].
pub struct PreparedPlan {
    settings: RunSettings,
    signature: InputSignature,
    engine: Engine,
    initial_state: State,
}

impl PreparedPlan {
    /// `plan` must have been created for `settings` and `inputs`.
    pub fn new(
        plan: Plan,
        settings: RunSettings,
        inputs: &Inputs,
        execution_context: ExecutionContext,
    ) -> Result<Self> {
        inputs::validate_input_names(&plan.graph, inputs)?;
        // An unsupported op takes precedence over bad data, and bad data over other op errors.
        let graph_status = plan.graph.check_runnable();
        if let Err(error) = &graph_status
            && error.kind() == ErrorKind::Unsupported
        {
            return Err(error.clone());
        }
        let layout = settings.layout;
        let feeds = inputs::create_feeds(&plan.graph, inputs, layout)?;
        graph_status?;
        plan.create_schedule(layout.batches_per_step)?;

        let signature = InputSignature::new(&plan, inputs);
        let mut workspace =
            create_workspace(plan, feeds, layout.replica_count, layout.count_batches())?;
        workspace.options.f16_overflow = Some(settings.f16_overflow);
        let engine_settings = EngineSettings {
            retains_all_values: false,
            fuses_ops: true,
            execution_context,
            ..EngineSettings::default()
        };
        let engine = Engine::new(Arc::new(workspace), engine_settings)?;
        Ok(Self {
            settings,
            signature,
            initial_state: engine.create_initial_state()?,
            engine,
        })
    }

    pub fn get_plan(&self) -> &Plan {
        let plan = self.engine.workspace.plan();
        plan.expect("the workspace was created from a plan")
    }

    /// Whether planning again would give the same plan.
    pub fn is_reusable(&self, settings: &RunSettings, inputs: &Inputs) -> bool {
        let signature = InputSignature::new(self.get_plan(), inputs);
        self.settings == *settings && self.signature.is_identical(&signature)
    }

    /// Makes the next step read `inputs`, for which the plan must be reusable.
    pub fn replace_feeds(&mut self, inputs: &Inputs) -> Result<()> {
        let plan = self.get_plan();
        let layout = self.settings.layout;
        let feeds = inputs::create_feeds(&plan.graph, inputs, layout)?;
        let bundle = create_bundle(plan, feeds, layout.replica_count)?;
        self.engine.replace_feed_data(bundle);
        Ok(())
    }

    /// Runs one step. A weight or an optimizer tensor starts with its value in `inputs`, or else
    /// with that in `trained_weights`.
    pub fn run_step(
        &self,
        inputs: &Inputs,
        trained_weights: &HashMap<String, Array>,
    ) -> Result<State> {
        let plan = self.get_plan();
        let mut state = self.initial_state.clone();
        for tensor_id in inputs::list_variables(plan) {
            let tensor = &plan.graph[tensor_id];
            let name = tensor.name.as_str();
            let data = match (inputs.get(name), trained_weights.get(name)) {
                (Some(data), _) => data.clone(),
                (None, Some(array)) if Some(array.ty()) == tensor.ty.as_ref() => {
                    state.shared_values[tensor_id] = Some(array.clone());
                    continue;
                }
                (None, Some(array)) => array.to_tensor(),
                (None, None) => continue,
            };
            let data = inputs::convert_initializer_data(tensor, &data)?;
            state.shared_values[tensor_id] = Some(data.load_array()?);
        }
        while self.engine.step(&mut state)?.is_some() {}
        Ok(state)
    }

    /// Returns the values of the result `name`, by batch and then by replica.
    pub fn get_elements<'a>(&self, state: &'a State, name: &str) -> Result<&'a [Array]> {
        let handle = format!("{ANCHOR_HANDLE_PREFIX}{name}");
        let stream_id = self.engine.bundle().require_stream(&handle)?;
        Ok(&self.engine.get_feed_state(state, stream_id).elements)
    }

    /// Returns the weights that training updated, by name.
    pub fn collect_updated_weights(&self, state: &State) -> HashMap<String, Array> {
        let plan = self.get_plan();
        let mut weights = HashMap::new();
        for tensor_id in plan.iter_updated_weights() {
            if let Some(value) = &state.shared_values[tensor_id] {
                weights.insert(plan.graph[tensor_id].name.clone(), value.clone());
            }
        }
        weights
    }
}
