//! Checks that a resumed run has the weights that belong to its checkpoint.

use std::collections::HashSet;
use std::path::Path;

use super::binding::{BoundModel, list_unbound_state};
use super::contents::Workspace;
use crate::base::error::{Result, rejected};
use crate::base::ids::StreamId;
use crate::base::text::{self, quote};
use crate::bundle::checkpoint::WEIGHTS_FILE;
use crate::bundle::{Bundle, CHECKPOINT_RANK, StreamKind};
use crate::compiler::passes::optimizer_state::BATCH_COUNT_NAME;
use crate::formats::{Role, output};

/// Finds the parameter streams whose data is from a checkpoint or an overriding path.
pub(super) fn find_restored_parameters(bundle: &Bundle) -> HashSet<StreamId> {
    let mut restored: HashSet<StreamId> = bundle
        .stream_sources
        .overridden
        .iter()
        .map(|overridden| overridden.stream)
        .collect();
    for stream in bundle.iter_streams_of_kind(StreamKind::Parameter) {
        if let Some(entry) = bundle.stream_sources.sources[stream].entry()
            && (bundle.get_entry_file(entry).rank == CHECKPOINT_RANK
                || bundle.entries[entry].data.role == Role::ParameterOut)
        {
            restored.insert(stream);
        }
    }
    restored
}

/// Fails if a weight that training updates has a stream that is not in `restored`.
pub fn check_trained_weights(
    bundle: &Bundle,
    bound_model: &BoundModel,
    restored: &HashSet<StreamId>,
    positions_file: &Path,
) -> Result<()> {
    let updated: HashSet<_> = bound_model.plan.iter_updated_weights().collect();
    check_state_has_streams(bound_model)?;
    let missing: Vec<String> = bundle
        .iter_streams_of_kind(StreamKind::Parameter)
        .filter(|stream| !restored.contains(stream))
        .filter(|&stream| {
            bound_model.stream_tensors[stream].is_some_and(|id| updated.contains(&id))
        })
        .map(|stream| quote(&bundle.streams[stream].name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(rejected!(
        "{} is missing or incomplete, so training cannot resume: there are no trained values for \
         {}. Use another checkpoint, or name a file with these weights after the bundle",
        text::format_path(&output::get_parent_directory(positions_file).join(WEIGHTS_FILE)),
        text::join_abbreviated(missing, 3)
    ))
}

/// Without the batch count, a resumed run only repeats dropout masks. Other state changes it.
fn check_state_has_streams(bound_model: &BoundModel) -> Result<()> {
    let names = list_unbound_state(&bound_model.plan, &bound_model.stream_tensors);
    match names.into_iter().find(|&name| name != BATCH_COUNT_NAME) {
        Some(name) => Err(rejected!(
            "training cannot resume: the bundle has no stream for {}, so no checkpoint holds it. \
             If it has another name there, add --bind",
            quote(name)
        )),
        None => Ok(()),
    }
}

/// Whether `restored` has every parameter stream that the bundle's program writes back.
pub fn has_all_weights(bundle: &Bundle, restored: &HashSet<StreamId>) -> bool {
    let get_name = |stream: StreamId| bundle.streams[stream].name.as_str();
    let written_back: HashSet<&str> = bundle
        .iter_streams_of_kind(StreamKind::ParameterOut)
        .map(get_name)
        .collect();
    let is_missing =
        |stream: StreamId| written_back.contains(get_name(stream)) && !restored.contains(&stream);
    !restored.is_empty()
        && !bundle
            .iter_streams_of_kind(StreamKind::Parameter)
            .any(is_missing)
}

impl Workspace {
    /// Whether the run resumes from a checkpoint's positions, but lacks that checkpoint's weights.
    pub fn is_resuming_with_initial_weights(&self) -> bool {
        self.options.checkpoint.is_some()
            && !has_all_weights(&self.bundle, &find_restored_parameters(&self.bundle))
    }
}
