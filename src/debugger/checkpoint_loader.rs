//! Reads a checkpoint's positions and weights, for `load` and `--resync`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::history::{Edit, ValueEdit};
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::ids::{ReplicaId, StreamId};
use crate::base::text::quote;
use crate::bundle::checkpoint::{self, Checkpoint, WEIGHTS_FILE};
use crate::bundle::{Bundle, StreamKind, run_directory, stream_sources};
use crate::engine::inspect::InspectionTarget;
use crate::formats::NamedTensor;
use crate::tensor::Array;
use crate::workspace::{check, resume};

pub struct LoadedCheckpoint {
    pub checkpoint: Checkpoint,
    pub weights: HashMap<StreamId, Array>,
}

impl LoadedCheckpoint {
    /// `path` is a checkpoint's file, its directory, or a run directory.
    pub fn read(bundle: &Bundle, path: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::read(&run_directory::resolve_checkpoint_file(path)?, bundle)?;
        let findings = check::checkpoint::check_positions(bundle, &checkpoint);
        ensure!(
            findings.is_empty(),
            "the checkpoint does not fit:\n{}",
            check::format_report(&findings).trim_end()
        );
        let weights = match checkpoint::find_file(checkpoint.directory(), WEIGHTS_FILE) {
            Some(weights_path) => read_weights(bundle, weights_path)?,
            None => HashMap::new(),
        };
        Ok(Self {
            checkpoint,
            weights,
        })
    }

    pub fn collect_restored_streams(&self) -> HashSet<StreamId> {
        self.weights.keys().copied().collect()
    }

    pub fn into_edit(self, bundle: &Bundle) -> Edit {
        let has_all_weights = resume::has_all_weights(bundle, &self.collect_restored_streams());
        let mut weights = Vec::new();
        for stream_id in bundle.iter_streams_of_kind(StreamKind::Parameter) {
            if let Some(array) = self.weights.get(&stream_id) {
                weights.push(ValueEdit {
                    target: InspectionTarget::Stream(stream_id),
                    replica: ReplicaId::default(),
                    array: array.clone(),
                });
            }
        }
        Edit::Load {
            checkpoint: self.checkpoint,
            weights,
            has_all_weights,
        }
    }
}

/// Reads the tensors that have the name of a parameter stream.
fn read_weights(bundle: &Bundle, path: PathBuf) -> Result<HashMap<StreamId, Array>> {
    let contents = Bundle::open(std::slice::from_ref(&path), None)?;
    ensure!(
        contents.describe_read_failures().is_empty(),
        "{}",
        contents.describe_read_failures().join("\n")
    );
    let mut tensors_by_name: HashMap<&str, &NamedTensor> = HashMap::new();
    for entry in &contents.entries {
        tensors_by_name.insert(&entry.data.name, &entry.data);
    }
    let mut weights = HashMap::new();
    for stream_id in bundle.iter_streams_of_kind(StreamKind::Parameter) {
        let stream = &bundle.streams[stream_id];
        if let Some(data) = tensors_by_name.get(stream.name.as_str())
            && let Some(file) = contents.files.first()
        {
            let Ok(tensor) = stream_sources::adapt_to_stream(data, file.format, stream) else {
                let error = invalid!(
                    "{} is the {} {}, but {} needs {}",
                    quote(&data.name),
                    data.role,
                    data.format_type(),
                    stream.format_label(),
                    stream.ty
                );
                return Err(error).with_path(&path);
            };
            weights.insert(stream_id, tensor.load_array().with_path(&path)?);
        }
    }
    Ok(weights)
}
