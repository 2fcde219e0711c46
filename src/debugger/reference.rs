//! Compares each step's results with another run's output directory, to find the first divergence.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::coverage::{ComparisonSummary, Coverage};
use super::outfeed_alignment::{ElementLocation, SavedOutfeed};
use super::saved_results::SavedResults;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::ids::{ReplicaId, StreamId};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::bundle::StreamKind;
use crate::bundle::checkpoint::{COUNTS_FILE, WEIGHTS_FILE};
use crate::bundle::run_directory::{self, RunDirectory};
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;
use crate::formats::NamedTensor;
use crate::tensor::analysis::compare::{self, Comparison, Tolerance};
use crate::tensor::{Dtype, Tensor};

#[derive(Clone, Serialize)]
pub struct Divergence {
    pub name: String,
    #[serde(rename = "expected_in")]
    pub reference_directory: String,
    #[serde(flatten)]
    pub comparison: Comparison,
    /// Actual minus expected.
    #[serde(skip)]
    pub difference: Tensor,
}

impl Divergence {
    pub(super) fn format_lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "{} differs from {} in {} of {}: largest error {}, relative {}",
            quote(&self.name),
            self.reference_directory,
            self.comparison.mismatch_count,
            text::format_count(self.difference.len(), "value"),
            self.comparison.max_absolute_error.format_significant(4),
            text::format_number(self.comparison.max_relative_error)
        )];
        lines.extend(self.comparison.format_mismatches(&self.name));
        lines
    }
}

#[derive(Clone, Copy, Default)]
pub struct ComparisonOptions {
    /// Without one, each dtype has its default tolerance.
    pub tolerance: Option<Tolerance>,
    /// Loads each saved iteration's weights and positions, so that rounding does not accumulate.
    pub resync: bool,
}

impl ComparisonOptions {
    fn get_tolerance(self, dtype: Dtype) -> Result<Tolerance> {
        match self.tolerance {
            Some(tolerance) => Ok(tolerance),
            None if dtype == Dtype::F16 => Tolerance::new(0.1, 1e-5, true),
            None => Tolerance::new(0.01, 1e-6, true),
        }
    }
}

/// A step to compare.
#[derive(Clone, Copy)]
struct Step<'a> {
    engine: &'a Engine,
    state: &'a State,
    event: &'a Event,
    /// The index of the first saved iteration that is not before the step.
    saved_index: usize,
}

struct CachedResults {
    saved_index: usize,
    results: Arc<SavedResults>,
}

/// The run given to `--against`.
pub(super) struct Reference {
    pub options: ComparisonOptions,
    run: RunDirectory,
    stream_file_names: HashMap<StreamId, String>,
    cache: Option<CachedResults>,
    coverage: Coverage,
}

impl Reference {
    pub fn open(engine: &Engine, directory: &Path, options: ComparisonOptions) -> Result<Self> {
        ensure!(
            engine.is_computed,
            "--against compares values, and none are computed. Name the model with --model"
        );
        let Some(run) = RunDirectory::find(directory) else {
            return Err(invalid!(
                "{}: it is not a run directory: it holds no ckpt.json, itself or in a numbered \
                 subdirectory",
                text::format_path(directory)
            ));
        };
        Ok(Self {
            options,
            run: run.renumber_after(engine.workspace.start_checkpoint()),
            stream_file_names: run_directory::assign_file_names(engine.bundle()),
            cache: None,
            coverage: Coverage::default(),
        })
    }

    /// Returns the `ckpt.json` that was saved after exactly this iteration.
    pub fn find_checkpoint_file(&self, iteration: u64) -> Option<&Path> {
        let all_saved = &self.run.saved_iterations;
        let saved_index = all_saved.binary_search_by_key(&iteration, |saved| saved.iteration);
        all_saved[saved_index.ok()?].positions_file.as_deref()
    }

    pub fn summarize_coverage(&self, state: &State) -> ComparisonSummary {
        let mut final_omission = None;
        if state.is_finished()
            && let Some(last_saved) = self.run.saved_iterations.last()
            && last_saved.iteration >= state.iteration_count
        {
            final_omission = Some(format!(
                "the other run continues to iteration {}, and this run has only {}, so its later \
                 iterations were not compared",
                last_saved.iteration,
                text::format_count(state.iteration_count, "iteration")
            ));
        }
        self.coverage
            .create_summary(state.is_finished(), final_omission)
    }

    pub fn replace_coverage(&mut self, coverage: Coverage) -> Coverage {
        std::mem::replace(&mut self.coverage, coverage)
    }

    pub fn discard_after(&mut self, step_count: u64) {
        self.coverage.discard_after(step_count);
    }

    /// Compares the results of the step `event`, which led to `state`.
    pub fn check_step(
        &mut self,
        engine: &Engine,
        state: &State,
        event: &Event,
    ) -> Result<Option<Divergence>> {
        let iteration = event.cursor.iteration;
        let saved_index = self
            .run
            .saved_iterations
            .partition_point(|saved| saved.iteration < iteration);
        let Some(saved) = self.run.saved_iterations.get(saved_index) else {
            let description = match self.run.saved_iterations.last() {
                Some(last) => format!(
                    "the other run ends at iteration {}, so later iterations were not compared",
                    last.iteration
                ),
                None => "the other run has no iteration after the resumed checkpoint".into(),
            };
            self.coverage.record_omission(state.step_count, description);
            return Ok(None);
        };
        let is_checkpoint =
            saved.iteration == iteration && engine.tasks.ends_iteration(event.cursor, state.cursor);
        let step = Step {
            engine,
            state,
            event,
            saved_index,
        };
        let mut divergence = None;
        if let Task::Transfer { stream, replica } = event.task {
            divergence = self.check_transfer(step, stream, replica)?;
        }
        if divergence.is_none() && is_checkpoint {
            divergence = self.check_checkpoint(step)?;
        }
        if divergence.is_some() {
            self.coverage.record_divergence(state.step_count);
        }
        Ok(divergence)
    }

    fn open_results(&mut self, saved_index: usize) -> Result<Arc<SavedResults>> {
        if let Some(cache) = &self.cache
            && cache.saved_index == saved_index
        {
            return Ok(cache.results.clone());
        }
        let results = Arc::new(SavedResults::open(&self.run.saved_iterations[saved_index])?);
        self.cache = Some(CachedResults {
            saved_index,
            results: results.clone(),
        });
        Ok(results)
    }

    /// Compares an output or an outfeed element.
    fn check_transfer(
        &mut self,
        step: Step,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Result<Option<Divergence>> {
        let Step {
            engine,
            state,
            event,
            saved_index,
        } = step;
        let stream = &engine.bundle().streams[stream_id];
        let is_saved = match stream.kind {
            StreamKind::Outfeed => true,
            StreamKind::Output => {
                self.run.saved_iterations[saved_index].iteration == event.cursor.iteration
            }
            _ => false,
        };
        if !is_saved {
            return Ok(None);
        }
        if engine.get_bound_tensor(stream_id).is_none() {
            self.coverage
                .record_not_computed(state.step_count, &stream.name);
            return Ok(None);
        }
        let Some(expected) = self.find_expected_output(step, stream_id, replica)? else {
            return Ok(None);
        };
        let target = InspectionTarget::Stream(stream_id);
        let Some(actual) = engine.inspect_value(state, target, replica)?.tensor else {
            self.coverage
                .record_not_computed(state.step_count, &stream.name);
            return Ok(None);
        };
        let divergence = self.compare_tensors(step, &stream.name, &actual, &expected)?;
        self.coverage.record_output(state.step_count);
        Ok(divergence)
    }

    /// Records an omission if the reference run should have the value and lacks it.
    fn find_expected_output(
        &mut self,
        step: Step,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Result<Option<Tensor>> {
        let results = self.open_results(step.saved_index)?;
        let file_name = &self.stream_file_names[&stream_id];
        let Some(data) = results.find_output(file_name) else {
            self.coverage
                .record_missing(step.state.step_count, file_name);
            return Ok(None);
        };
        if step.engine.bundle().streams[stream_id].kind != StreamKind::Outfeed {
            return Ok(Some(data.tensor.clone()));
        }
        let outfeed = SavedOutfeed {
            run: &self.run,
            saved_index: step.saved_index,
            feed: data,
        };
        match outfeed.locate_element(step.engine, step.event, replica)? {
            ElementLocation::Index(element_index) => {
                Ok(Some(data.tensor.index_first_axis(element_index)))
            }
            ElementLocation::NotSaved => Ok(None),
            ElementLocation::Omitted(reason) => {
                self.coverage.record_omission(step.state.step_count, reason);
                Ok(None)
            }
        }
    }

    /// Compares the weights at the end of a saved iteration.
    fn check_checkpoint(&mut self, step: Step) -> Result<Option<Divergence>> {
        let step_count = step.state.step_count;
        let weights = step.engine.collect_weights(step.state)?.unwrap_or_default();
        let results = self.open_results(step.saved_index)?;
        for weight in &weights {
            let Some(expected) = results.find_weight(&weight.name) else {
                self.coverage.record_missing(step_count, &weight.name);
                continue;
            };
            let divergence =
                self.compare_tensors(step, &weight.name, &weight.tensor, &expected.tensor)?;
            self.coverage.record_weight(step_count);
            if divergence.is_some() {
                return Ok(divergence);
            }
        }
        self.record_uncompared_results(step_count, &results, &weights);
        Ok(None)
    }

    /// Records the damaged files of a saved iteration, and its tensors that this run lacks.
    fn record_uncompared_results(
        &mut self,
        step_count: u64,
        results: &SavedResults,
        weights: &[NamedTensor],
    ) {
        for path in results.list_damaged_containers() {
            let description = format!("{path} is damaged, and was not compared in full");
            self.coverage.record_omission(step_count, description);
        }
        // With `--resync`, weights that this run does not compute are its inputs, not its results.
        let loads_weights = self.options.resync && weights.is_empty();
        let weight_names: HashSet<&str> = weights.iter().map(|weight| &*weight.name).collect();
        let stream_files: HashSet<&String> = self.stream_file_names.values().collect();
        for (file_name, tensor_name) in results.iter_names() {
            let is_matched = if file_name == WEIGHTS_FILE {
                loads_weights || weight_names.contains(tensor_name)
            } else {
                file_name == COUNTS_FILE || stream_files.contains(&file_name)
            };
            if !is_matched {
                self.coverage.record_not_computed(step_count, tensor_name);
            }
        }
    }

    fn compare_tensors(
        &self,
        step: Step,
        name: &str,
        actual: &Tensor,
        expected: &Tensor,
    ) -> Result<Option<Divergence>> {
        let tolerance = self.options.get_tolerance(actual.dtype)?;
        let reference_directory =
            text::format_path(&self.run.saved_iterations[step.saved_index].directory);
        let comparison =
            compare::compare_tensors(actual, expected, tolerance, &Progress::default())
                .with_context(|| format!("{} in {reference_directory}", quote(name)))?;
        if comparison.mismatch_count == 0 {
            return Ok(None);
        }
        Ok(Some(Divergence {
            name: name.into(),
            reference_directory,
            comparison,
            difference: compare::subtract_tensors(actual, expected),
        }))
    }
}
