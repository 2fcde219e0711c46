//! The result of binding a model to a bundle.

use std::collections::HashMap;

use crate::base::ids::{IdVec, StreamId, TensorId};
use crate::base::progress::Progress;
use crate::compiler::plan::Plan;
use crate::tensor::Tensor;
use crate::tensor::analysis::stats::RangeStats;

/// One way in which the model does not fit the bundle.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub subject: String,
    pub stream: Option<StreamId>,
    pub message: String,
}

/// A plan, and the tensor that is bound to each stream.
pub struct BoundModel {
    pub plan: Plan,
    pub stream_tensors: IdVec<StreamId, Option<TensorId>>,
    /// The model's embedded values of the initializers that the bundle overrides.
    pub embedded_values: HashMap<TensorId, Tensor>,
    /// Whether weights that the plan does not update are constant: every stream is bound, or the
    /// training options state what the program updates.
    pub covers_all_streams: bool,
    /// Whether results keep their computed type instead of their stream's type.
    pub keeps_computed_types: bool,
    pub mismatches: Vec<Mismatch>,
    pub notes: Vec<String>,
}

impl BoundModel {
    /// Whether the only non-finite values in `stats` are infinities that the model's embedded copy
    /// of the stream's tensor has too, as an attention mask does.
    pub fn is_embedded_mask(&self, stream_id: StreamId, stats: &RangeStats) -> bool {
        let Some(tensor_id) = self.stream_tensors[stream_id] else {
            return false;
        };
        let Some(embedded) = self.embedded_values.get(&tensor_id) else {
            return false;
        };
        let embedded_stats = embedded.compute_range_stats(&Progress::default());
        stats.nan_count == 0
            && embedded_stats.is_ok_and(|embedded| embedded.infinite_count >= stats.infinite_count)
    }
}
