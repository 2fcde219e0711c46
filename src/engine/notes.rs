//! The notes that tell the user what a run omits or assumes.

use super::instance::Engine;
use crate::base::text::{self, quote};
use crate::bundle::positions::BatchCountSource;
use crate::bundle::{StreamKind, StreamSource};

const MAX_LISTED_STREAM_COUNT: usize = 5;

impl Engine {
    /// `disabled_reason` is the reason why the workspace's model is not computed.
    pub(super) fn collect_notes(&self, disabled_reason: Option<String>) -> Vec<String> {
        let notes = [
            self.describe_disabled_model(disabled_reason),
            self.describe_unknown_outputs(),
            self.describe_missing_data(),
            self.describe_inferred_batch_count(),
            self.describe_unchanged_weights(),
        ];
        notes.into_iter().flatten().collect()
    }

    fn describe_disabled_model(&self, disabled_reason: Option<String>) -> Option<String> {
        if let Some(reason) = disabled_reason {
            return Some(format!("the model is not computed: {reason}"));
        }
        if self.is_computed {
            return None;
        }
        let note = "only transfers are simulated: outputs and weights are not computed, and not \
                    saved. --model M.onnx computes them";
        Some(note.into())
    }

    fn describe_unknown_outputs(&self) -> Option<String> {
        if self.update_dependents.is_empty() {
            return None;
        }
        let note = if self.workspace.is_resuming_with_initial_weights() {
            "the checkpoint lacks the trained weights, so outputs that depend on them are not \
             computed. --frozen-weights uses the initial weights"
        } else {
            "outputs that depend on the weights are not computed after the first batch. --resync \
             takes the weights from another run, and --frozen-weights keeps the initial ones"
        };
        Some(note.into())
    }

    fn describe_missing_data(&self) -> Option<String> {
        let bundle = self.bundle();
        let mut missing_names = Vec::new();
        for (stream, source) in bundle.streams.iter().zip(&bundle.stream_sources.sources) {
            if matches!(source, StreamSource::Missing) {
                missing_names.push(quote(&stream.name));
            }
        }
        if !self.settings.allow_missing || missing_names.is_empty() {
            return None;
        }
        let names = text::join_abbreviated(&missing_names, MAX_LISTED_STREAM_COUNT);
        Some(format!("zeros stand in for the missing {names}"))
    }

    fn describe_inferred_batch_count(&self) -> Option<String> {
        let batches = self.get_batches_per_step()?;
        if matches!(
            batches.basis,
            BatchCountSource::Given | BatchCountSource::Compiled
        ) {
            return None;
        }
        Some(format!(
            "batches per step: {}. The metadata does not hold it; --batches-per-step sets it",
            batches.describe()
        ))
    }

    fn describe_unchanged_weights(&self) -> Option<String> {
        let bound_model = self.bound_model()?;
        let mut weight_streams = self.bundle().iter_streams_of_kind(StreamKind::ParameterOut);
        let writes_weights_back = weight_streams.next().is_some();
        let has_updates = bound_model.plan.iter_updated_weights().next().is_some();
        if !writes_weights_back || !bound_model.covers_all_streams || has_updates {
            return None;
        }
        Some("the model does not train, so its weights are written back unchanged".into())
    }
}
