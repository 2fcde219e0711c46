//! Writes checkpoints in the layout of the SDK's runner. Each appears atomically.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::destination::{Availability, Destination, Layout};
use super::instance::Engine;
use super::outfeed_buffer::OutfeedBuffer;
use super::state::State;
use crate::base::error::{Context, Result, rejected};
use crate::base::ids::StreamId;
use crate::base::text;
use crate::bundle::checkpoint::{self, COUNTS_FILE, POSITIONS_FILE, WEIGHTS_FILE};
use crate::bundle::positions::BatchCountSource;
use crate::bundle::run_directory::{self, RunDirectory};
use crate::bundle::{Direction, StreamKind};
use crate::formats::output::{self, FileWriter, OverwritePolicy};
use crate::formats::{NamedTensor, Object, container, json};

/// Fails if positions, counts or values to save depend on a guessed number of batches per step.
fn require_known_batch_count(engine: &Engine) -> Result<()> {
    let bundle = engine.bundle();
    let has_infeeds = engine.iter_feed_streams(Direction::In).next().is_some();
    let needs_exact_count =
        engine.is_computed && !bundle.feeds.is_empty() || !bundle.counted_feeds.is_empty();
    let cause = match engine.workspace.batches.basis {
        BatchCountSource::Assumed if has_infeeds || needs_exact_count => {
            "the metadata does not hold it"
        }
        // That is enough for the positions, but not for values or transfer counts.
        BatchCountSource::Positions if needs_exact_count => {
            "the checkpoints fix it only modulo the feed's length"
        }
        _ => return Ok(()),
    };
    Err(rejected!(
        "cannot save a checkpoint, because the number of batches per step is unknown: {cause}. \
         Set it with --batches-per-step N"
    ))
}

/// Fails if the batch count contradicts the checkpoints of the run in `directory`.
fn require_same_batch_count(engine: &Engine, directory: &Path) -> Result<()> {
    let bundle = engine.bundle();
    let Some(saved) = RunDirectory::find(directory).and_then(|run| run.infer_batches(bundle))
    else {
        return Ok(());
    };
    let requested = engine.workspace.batches;
    let replica_count = bundle.replica_count();
    let position_offset = requested.count.abs_diff(saved.count) * replica_count;
    let mut feed_lengths = engine
        .feed_streams
        .iter()
        .filter_map(|stream| stream.length);
    let matches_positions = feed_lengths.all(|length| position_offset.is_multiple_of(length));
    // The SDK's runner stores one outfeed element per batch, and not one per replica.
    let matches_outfeeds = saved.basis != BatchCountSource::Outfeed
        || requested.count == saved.count
        || requested.count == saved.count * replica_count;
    if matches_positions && matches_outfeeds {
        return Ok(());
    }
    Err(rejected!(
        "cannot continue the run in {}: its batches per step are {}, but this run's are {}. Use \
         the same number, or choose another output directory",
        text::format_path(directory),
        saved.describe(),
        requested.describe()
    ))
}

/// Returns when a run from the start computes the file of an output stream.
fn get_run_availability(engine: &Engine, stream_id: StreamId) -> Availability {
    if engine.is_always_computed(stream_id) {
        return Availability::Always;
    }
    // The supplied weights are valid for one batch, and a file needs a whole iteration.
    let is_first_iteration_known =
        engine.starts_with_valid_weights() && engine.tasks.batch_count == 1;
    if engine.get_bound_tensor(stream_id).is_some() && is_first_iteration_known {
        Availability::FirstIteration
    } else {
        Availability::Never
    }
}

/// Returns whether a checkpoint of `state` computes the file of an output stream.
fn get_state_availability(engine: &Engine, state: &State, stream_id: StreamId) -> Availability {
    let has_value = if engine.bundle().streams[stream_id].feed_index.is_some() {
        engine.get_feed_state(state, stream_id).elements.len()
            >= engine.count_elements_per_iteration()
    } else {
        state.outputs.contains_key(&stream_id)
    };
    if has_value || engine.is_always_computed(stream_id) {
        Availability::Always
    } else {
        Availability::Never
    }
}

/// Returns each file name of the bundle's checkpoints, and when the engine computes that file.
fn list_checkpoint_files(
    engine: &Engine,
    get_availability: impl Fn(StreamId) -> Availability,
) -> HashMap<String, Availability> {
    let mut files = HashMap::new();
    for (stream_id, name) in run_directory::assign_file_names(engine.bundle()) {
        files.insert(name, get_availability(stream_id));
    }
    files.insert(POSITIONS_FILE.into(), Availability::Always);
    let weights_availability = if engine.computes_weights() {
        Availability::Always
    } else {
        Availability::Never
    };
    files.insert(WEIGHTS_FILE.into(), weights_availability);
    if engine.bundle().is_verified {
        files.insert(COUNTS_FILE.into(), Availability::Always);
    }
    files
}

/// The staging directory of the next checkpoint. It is created on first use.
struct StagingArea {
    output_directory: PathBuf,
    directory: Option<TempDir>,
}

impl StagingArea {
    fn take_directory(&mut self) -> Result<TempDir> {
        match self.directory.take() {
            Some(directory) => Ok(directory),
            None => output::create_staging_directory(&self.output_directory),
        }
    }

    fn ensure_directory(&mut self) -> Result<&Path> {
        let directory = self.take_directory()?;
        Ok(self.directory.insert(directory).path())
    }

    fn flush_outfeed(&mut self, engine: &Engine, outfeed: &mut OutfeedBuffer) -> Result<()> {
        let result = outfeed.flush(engine, self.ensure_directory()?);
        result.with_path(&self.output_directory.join(&outfeed.file_name))
    }

    fn discard_outfeed(&mut self, outfeed: &mut OutfeedBuffer) -> Result<()> {
        if outfeed.has_file() {
            let path = self.ensure_directory()?.join(&outfeed.file_name);
            fs::remove_file(&path).with_path(&path)?;
        }
        outfeed.clear();
        Ok(())
    }
}

/// A checkpoint whose files are being written.
struct StagedCheckpoint {
    directory: TempDir,
    /// The final location, which error messages name.
    target: PathBuf,
}

impl StagedCheckpoint {
    fn write_file(
        &self,
        name: &str,
        write: impl FnOnce(&mut FileWriter) -> Result<()>,
    ) -> Result<()> {
        let staged_path = self.directory.path().join(name);
        output::write_staged_file(&staged_path, write).with_path(&self.target.join(name))
    }

    fn write_container(&self, name: &str, tensors: Vec<NamedTensor>) -> Result<()> {
        let objects: Vec<Object> = tensors.into_iter().map(Object::Tensor).collect();
        self.write_file(name, |sink| container::write_container(&objects, sink))
    }
}

/// Saves the checkpoints of one run to a locked output directory.
pub struct Recorder<'a> {
    engine: &'a Engine,
    stream_file_names: HashMap<StreamId, String>,
    /// The names of all files in a checkpoint.
    file_names: Vec<String>,
    outfeeds: Vec<OutfeedBuffer>,
    staging_area: StagingArea,
    /// Declared last, so that its lock outlives the staging directory.
    destination: Destination,
}

impl<'a> Recorder<'a> {
    /// For a run that saves every `checkpoint_interval` iterations. A run that resumes from
    /// `directory` continues in it.
    pub(super) fn for_run(
        engine: &'a Engine,
        directory: &Path,
        policy: &OverwritePolicy,
        checkpoint_interval: u64,
    ) -> Result<Self> {
        let start = engine.workspace.start_checkpoint();
        let layout = Layout {
            has_model: engine.workspace.model.is_some(),
            files: list_checkpoint_files(engine, |stream_id| {
                get_run_availability(engine, stream_id)
            }),
            resumed_from: start.map(|checkpoint| checkpoint.source.as_path()),
            iteration_count: engine.settings.iteration_count,
            checkpoint_interval,
        };
        let recorder = Self::new(engine, directory, policy, &layout)?;
        if recorder.iterations().start > 0 {
            require_same_batch_count(engine, directory)?;
        }
        Ok(recorder)
    }

    /// For one checkpoint in `directory` itself.
    pub fn for_checkpoint(
        engine: &'a Engine,
        state: &State,
        directory: &Path,
        policy: &OverwritePolicy,
    ) -> Result<Self> {
        let layout = Layout {
            has_model: engine.workspace.model.is_some(),
            files: list_checkpoint_files(engine, |stream_id| {
                get_state_availability(engine, state, stream_id)
            }),
            resumed_from: None,
            iteration_count: 1,
            checkpoint_interval: 1,
        };
        Self::new(engine, directory, policy, &layout)
    }

    fn new(
        engine: &'a Engine,
        directory: &Path,
        policy: &OverwritePolicy,
        layout: &Layout,
    ) -> Result<Self> {
        require_known_batch_count(engine)?;
        let destination = Destination::open(directory, layout, policy)?;
        let stream_file_names = run_directory::assign_file_names(engine.bundle());
        let mut outfeeds = Vec::new();
        for stream_id in engine.iter_feed_streams(Direction::Out) {
            if engine.get_bound_tensor(stream_id).is_some() {
                let file_name = stream_file_names[&stream_id].clone();
                outfeeds.push(OutfeedBuffer::new(stream_id, file_name));
            }
        }
        Ok(Self {
            engine,
            stream_file_names,
            file_names: layout.files.keys().cloned().collect(),
            outfeeds,
            staging_area: StagingArea {
                output_directory: directory.into(),
                directory: None,
            },
            destination,
        })
    }

    /// The numbers of the iterations to run.
    pub(super) fn iterations(&self) -> &Range<u64> {
        self.destination.iterations()
    }

    /// Returns the checkpoints that were removed since the previous call.
    pub fn take_removed_checkpoints(&mut self) -> Vec<PathBuf> {
        self.destination.take_removed_checkpoints()
    }

    /// Whether saving a checkpoint could write to `path`.
    pub(super) fn may_write(&self, path: &Path) -> bool {
        let destination = &self.destination;
        if destination.is_iteration_directory(path) {
            return true;
        }
        let file_name = text::format_file_name(path);
        self.file_names.contains(&file_name)
            && destination.is_checkpoint_location(output::get_parent_directory(path))
    }

    /// Buffers the outfeed elements of the latest iteration.
    pub fn record_outfeeds(&mut self, state: &State) -> Result<()> {
        let engine = self.engine;
        for outfeed in &mut self.outfeeds {
            // An outfeed's file covers all iterations since the last checkpoint, or is not written.
            if engine.is_result_unknown(state, outfeed.stream_id) {
                self.staging_area.discard_outfeed(outfeed)?;
                continue;
            }
            // Later commands infer the batches per step from an outfeed's length, so a partial
            // iteration is not saved.
            let elements = &engine.get_feed_state(state, outfeed.stream_id).elements;
            if elements.len() < engine.count_elements_per_iteration() {
                continue;
            }
            for element in elements {
                outfeed.push_element(element)?;
                if outfeed.is_full() {
                    self.staging_area.flush_outfeed(engine, outfeed)?;
                }
            }
        }
        Ok(())
    }

    /// Saves to the subdirectory of `iteration`, or else to the output directory itself. Returns
    /// that path. Only computed values are written.
    pub fn save_checkpoint(&mut self, state: &State, iteration: Option<u64>) -> Result<PathBuf> {
        let engine = self.engine;
        for outfeed in &mut self.outfeeds {
            if !outfeed.is_empty() {
                self.staging_area.flush_outfeed(engine, outfeed)?;
            }
            outfeed.clear();
        }
        let staged = StagedCheckpoint {
            directory: self.staging_area.take_directory()?,
            target: self.destination.get_target(iteration),
        };
        for stream_id in engine.bundle().iter_streams_of_kind(StreamKind::Output) {
            if let Some(array) = state.outputs.get(&stream_id) {
                let file_name = &self.stream_file_names[&stream_id];
                staged.write_file(file_name, |sink| {
                    json::write_tensor(&array.to_tensor(), sink)
                })?;
            }
        }
        if let Some(weights) = engine.collect_weights(state)? {
            staged.write_container(WEIGHTS_FILE, weights)?;
        }
        if !engine.bundle().counted_feeds.is_empty() {
            let counts = checkpoint::create_counts_tensor(&engine.count_transfers(state));
            staged.write_container(COUNTS_FILE, vec![counts])?;
        }
        let positions = encode_positions(engine, state);
        staged.write_file(POSITIONS_FILE, |sink| {
            Ok(sink.write_all(positions.as_bytes())?)
        })?;
        self.destination
            .publish_checkpoint(staged.directory, iteration)
    }
}

fn encode_positions(engine: &Engine, state: &State) -> String {
    let positions = engine.collect_positions(state);
    let entries = positions
        .iter()
        .map(|(handle, &index)| (handle.as_str(), index));
    checkpoint::format_positions_json(&entries.collect())
}
