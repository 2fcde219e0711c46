//! Reads consecutive checkpoints, and reduces each tensor in them to points.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::Bundle;
use crate::bundle::checkpoint::{COUNTS_TENSOR, Checkpoint};
use crate::bundle::onset::{FeedRates, IterationRange};
use crate::bundle::run_directory::{NameAllocator, RunDirectory, SavedIteration};
use crate::compiler::passes::optimizer_state::is_optimizer_tensor_name;
use crate::formats::{NamedTensor, Role};
use crate::services::name_pattern::{NamePattern, is_selected};
use crate::tensor::Tensor;
use crate::tensor::analysis::norms::{NormStats, summarize_parts, summarize_versions};
use crate::tensor::storage::FileVersion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SeriesKind {
    Outfeed,
    Output,
    Weight,
    /// A parameter that holds an optimizer's state or one of its settings.
    Optimizer,
}

impl SeriesKind {
    fn from_tensor(data: &NamedTensor) -> Self {
        if data.is_feed {
            Self::Outfeed
        } else if !matches!(data.role, Role::Parameter | Role::ParameterOut) {
            Self::Output
        } else if is_optimizer_tensor_name(&data.name) {
            Self::Optimizer
        } else {
            Self::Weight
        }
    }

    /// Whether a checkpoint has one version of the tensor, from which training resumes.
    pub fn is_parameter(self) -> bool {
        matches!(self, Self::Weight | Self::Optimizer)
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Outfeed => "outfeed",
            Self::Output => "output",
            Self::Weight => "weight",
            Self::Optimizer => "optimizer",
        }
    }
}

/// Identifies a tensor across the checkpoints of a run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SeriesKey {
    pub kind: SeriesKind,
    pub name: String,
}

/// Lists the tensors of one checkpoint. A repeated name gets a numeric suffix.
pub(super) fn list_keyed_tensors(results: Bundle) -> Vec<(SeriesKey, NamedTensor)> {
    let mut allocators: HashMap<SeriesKind, NameAllocator> = HashMap::new();
    let mut tensors = Vec::new();
    for entry in results.entries {
        if entry.data.name == COUNTS_TENSOR {
            continue;
        }
        let kind = SeriesKind::from_tensor(&entry.data);
        let allocator = allocators.entry(kind).or_default();
        let name = allocator.allocate_name(&entry.data.name, "");
        tensors.push((SeriesKey { kind, name }, entry.data));
    }
    tensors
}

#[derive(Clone, Copy)]
pub struct Point {
    /// A range only for outfeed elements whose iterations the files do not determine.
    pub iterations: IterationRange,
    pub stats: NormStats,
    /// For a weight: its change since the previous checkpoint, relative to its norm there.
    pub relative_change: Option<f64>,
}

/// The state of a checkpoint, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Some tensors are encrypted or were not selected, and the others are finite.
    PartlyRead,
    NonFiniteResults,
    NonFiniteWeights,
    Damaged,
    Unfinished,
}

impl Health {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Ok => "✓ ok",
            Self::PartlyRead => "· partly read",
            Self::NonFiniteResults => "! non-finite results",
            Self::NonFiniteWeights => "✗ non-finite weights",
            Self::Damaged => "✗ damaged",
            Self::Unfinished => "! unfinished",
        }
    }
}

pub struct CheckpointRecord {
    pub saved: SavedIteration,
    pub health: Health,
    /// The first cause of `health`, unless that is `Ok` or `PartlyRead`.
    pub problem: Option<String>,
    pub byte_count: u64,
    /// The next element of each infeed, by handle.
    pub positions: BTreeMap<String, i64>,
    /// The largest relative change of any weight since the previous checkpoint.
    pub max_relative_change: Option<f64>,
    pub(super) points: Vec<(SeriesKey, Vec<Point>)>,
    versions: [Option<FileVersion>; 2],
}

fn read_versions(saved: &SavedIteration) -> [Option<FileVersion>; 2] {
    let positions_file = saved.positions_file.as_deref();
    [
        FileVersion::from_path(&saved.directory),
        positions_file.and_then(FileVersion::from_path),
    ]
}

impl CheckpointRecord {
    fn new(saved: &SavedIteration) -> Self {
        Self {
            saved: saved.clone(),
            health: Health::Ok,
            problem: None,
            byte_count: 0,
            positions: BTreeMap::new(),
            max_relative_change: None,
            points: Vec::new(),
            versions: read_versions(saved),
        }
    }

    /// Whether this record still describes `saved`. A damaged one may have been half written.
    pub(super) fn is_current(&self, saved: &SavedIteration) -> bool {
        let is_complete = self.health < Health::Damaged || self.count_bytes() == self.byte_count;
        self.saved.directory == saved.directory
            && self.versions == read_versions(saved)
            && is_complete
    }

    fn count_bytes(&self) -> u64 {
        let results = self.saved.open_results().unwrap_or_default();
        results.files.iter().map(|file| file.size).sum()
    }

    fn report_problem(&mut self, health: Health, problem: impl ToString) {
        if health > self.health {
            self.health = health;
            self.problem = Some(problem.to_string());
        }
    }

    fn add_points(&mut self, key: SeriesKey, points: Vec<Point>) {
        if let Some(point) = points.iter().find(|point| !point.stats.is_finite()) {
            let name = text::quote(&key.name);
            let counts = point.stats.range.format_non_finite_counts();
            if key.kind.is_parameter() {
                self.report_problem(Health::NonFiniteWeights, format!("{name} has {counts}"));
            } else {
                let problem = format!("{name} has {counts} in {}", point.iterations);
                self.report_problem(Health::NonFiniteResults, problem);
            }
        }
        if key.kind == SeriesKind::Weight {
            for change in points.iter().filter_map(|point| point.relative_change) {
                let maximum = self.max_relative_change.unwrap_or(0.0);
                self.max_relative_change = Some(change.max(maximum));
            }
        }
        self.points.push((key, points));
    }
}

/// A weight in the checkpoint at `record_index` of a batch.
struct WeightVersion {
    record_index: usize,
    tensor: Tensor,
}

pub(super) struct RecordReader<'a> {
    /// The run that determines which iterations each checkpoint covers.
    pub enclosing_run: RunDirectory,
    pub feed_rates: FeedRates,
    pub pattern: Option<&'a NamePattern>,
    /// Only cancels the reads. Their sizes are unknown in advance, so they report no progress.
    pub cancellation: Progress,
}

impl RecordReader<'_> {
    /// Reads `batch`. The weights of its first checkpoint are compared with those of `previous`.
    pub fn read_batch(
        &self,
        previous: Option<&SavedIteration>,
        batch: &[SavedIteration],
    ) -> Result<Vec<CheckpointRecord>> {
        let mut records = Vec::new();
        let mut weight_keys = Vec::new();
        let mut versions_by_key: HashMap<SeriesKey, Vec<WeightVersion>> = HashMap::new();
        for (record_index, saved) in previous.into_iter().chain(batch).enumerate() {
            let is_baseline = previous.is_some() && record_index == 0;
            let mut record = CheckpointRecord::new(saved);
            for (key, data) in self.open_tensors(&mut record) {
                if key.kind.is_parameter() {
                    let versions = versions_by_key.entry(key.clone()).or_default();
                    if versions.is_empty() {
                        weight_keys.push(key);
                    }
                    versions.push(WeightVersion {
                        record_index,
                        tensor: data.tensor,
                    });
                } else if !is_baseline {
                    match self.read_result_points(saved.iteration, &data) {
                        Ok(points) => record.add_points(key, points),
                        Err(error) => record.report_problem(Health::Damaged, error),
                    }
                }
            }
            records.push(record);
        }
        for key in weight_keys {
            let sequences = versions_by_key[&key].chunk_by(|left, right| {
                left.record_index + 1 == right.record_index
                    && left.tensor.shape == right.tensor.shape
            });
            for versions in sequences {
                self.read_weight_points(&key, versions, &mut records);
            }
        }
        self.cancellation.check_cancelled()?;
        records.drain(..usize::from(previous.is_some()));
        Ok(records)
    }

    /// Returns the selected tensors that can be read, and reports the others in `record`.
    fn open_tensors(&self, record: &mut CheckpointRecord) -> Vec<(SeriesKey, NamedTensor)> {
        let results = record.saved.open_results().unwrap_or_else(|error| {
            record.report_problem(Health::Damaged, error);
            Bundle::default()
        });
        record.byte_count = results.files.iter().map(|file| file.size).sum();
        let Some(positions_file) = &record.saved.positions_file else {
            record.report_problem(Health::Unfinished, record.saved.describe_interruption());
            return Vec::new();
        };
        match Checkpoint::read(positions_file, &Bundle::default()) {
            Ok(checkpoint) => record.positions = checkpoint.positions,
            Err(error) => record.report_problem(Health::Damaged, error),
        }
        for failure in results.describe_read_failures() {
            record.report_problem(Health::Damaged, failure);
        }
        let mut tensors = list_keyed_tensors(results);
        let tensor_count = tensors.len();
        tensors
            .retain(|(key, data)| data.encrypted.is_none() && is_selected(self.pattern, &key.name));
        if tensors.len() < tensor_count && record.health == Health::Ok {
            record.health = Health::PartlyRead;
        }
        tensors
    }

    /// Returns a point per iteration if the files determine them, and otherwise a single point.
    fn read_result_points(&self, iteration: u64, data: &NamedTensor) -> Result<Vec<Point>> {
        let mut interval = IterationRange::from_iteration(iteration);
        let mut part_count = 1;
        if let Some(element_count) = data.count_feed_elements() {
            if data.tensor.len() == 0 {
                return Ok(Vec::new());
            }
            interval = self.enclosing_run.get_interval(iteration);
            if let Some(rate) = self.feed_rates.find_verified_rate(interval, data) {
                part_count = element_count / rate as usize;
            }
        }
        let parts = summarize_parts(&data.tensor, part_count, &self.cancellation)?;
        let mut points = Vec::with_capacity(part_count);
        for (part_index, stats) in parts.into_iter().enumerate() {
            let iterations = match part_count {
                1 => interval,
                _ => IterationRange::from_iteration(interval.earliest + part_index as u64),
            };
            points.push(Point {
                iterations,
                stats,
                relative_change: None,
            });
        }
        Ok(points)
    }

    fn read_weight_points(
        &self,
        key: &SeriesKey,
        versions: &[WeightVersion],
        records: &mut [CheckpointRecord],
    ) {
        let tensors: Vec<&Tensor> = versions.iter().map(|version| &version.tensor).collect();
        match summarize_versions(&tensors, &self.cancellation) {
            Ok(summaries) => {
                for (version, summary) in versions.iter().zip(summaries) {
                    let record = &mut records[version.record_index];
                    let point = Point {
                        iterations: IterationRange::from_iteration(record.saved.iteration),
                        stats: summary.stats,
                        relative_change: summary.relative_change,
                    };
                    record.add_points(key.clone(), vec![point]);
                }
            }
            Err(error) if versions.len() == 1 => {
                records[versions[0].record_index].report_problem(Health::Damaged, error);
            }
            // Separate reads show which of the checkpoints is damaged.
            Err(_) => {
                for version in versions.chunks(1) {
                    self.read_weight_points(key, version, records);
                }
            }
        }
    }
}
