//! The results of a comparison.

use serde::Serialize;

use super::lockstep::Subject;
use super::loss_scaling::LossScaling;
use crate::ir::diff::{Change, ChangeKind};
use crate::ops::F16Overflow;
use crate::tensor::{Scalar, TensorType};

/// The error of a tensor over all batches. A `Scalar` may be infinite, in JSON too.
#[derive(Serialize)]
pub struct TensorError {
    pub rel_l2: Scalar,
    pub cosine: Option<f64>,
    pub max_abs: Scalar,
    /// The number of NaN values on the actual side.
    pub nan: u64,
    /// The number of infinite values on the actual side.
    pub inf: u64,
    /// 65504 over the reference's largest finite magnitude. `None` for integers and for zeros.
    pub f16_headroom: Option<f64>,
    pub diverges: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape_mismatch: Option<String>,
}

/// One output of an op of the actual side.
#[derive(Serialize)]
pub struct OpRow {
    pub name: String,
    pub op_type: String,
    pub tensor: String,
    /// `None` if the op cannot run on the reference's input values.
    pub local_rel_l2: Option<Scalar>,
    #[serde(flatten)]
    pub error: TensorError,
    /// The number of values that the op's precision makes overflow. `None` without F16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overflow: Option<u64>,
    /// The number of non-zero values that the op's precision makes zero. `None` without F16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub underflow: Option<u64>,
    /// Whether an error of the op exceeds the tolerance, but reaches no output that diverges.
    #[serde(rename = "absorbed")]
    pub is_absorbed: bool,
    /// The first batch whose own error exceeds the tolerance.
    #[serde(skip)]
    pub first_divergent_batch: Option<usize>,
    #[serde(skip)]
    pub tensor_type: TensorType,
    /// Whether the op has further outputs.
    #[serde(skip)]
    pub is_one_of_several: bool,
    /// The structural changes of this op.
    #[serde(skip)]
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub(super) subject: Subject,
    #[serde(skip)]
    pub(super) sample_element: usize,
}

/// An output of the model, or the loss.
#[derive(Serialize)]
pub struct OutputRow {
    pub name: String,
    #[serde(flatten)]
    pub error: TensorError,
}

/// The names of what only one side has.
#[derive(Default, Serialize)]
pub struct Unmatched {
    pub ops_only_a: Vec<String>,
    /// If B is a file of tensors, the names of those that A lacks.
    pub ops_only_b: Vec<String>,
    /// These include the outputs for which B has values in only some batches.
    pub outputs_only_a: Vec<String>,
    pub outputs_only_b: Vec<String>,
}

pub struct CompareReport {
    pub tolerance: f64,
    /// Whether a tensor of either side is F16 or BF16.
    pub involves_f16: bool,
    /// The F16 overflow mode of A, and of B unless it is a file of tensors.
    pub f16_overflow: F16Overflow,
    pub expected_f16_overflow: Option<F16Overflow>,
    pub batch_count: usize,
    pub has_random_inputs: bool,
    /// Whether B is a file of tensors.
    pub is_against_dump: bool,
    /// In execution order.
    pub ops: Vec<OpRow>,
    pub outputs: Vec<OutputRow>,
    pub unmatched: Unmatched,
    /// The differences between the graphs as they are run.
    pub changes: Vec<Change>,
    pub loss_scaling: Option<LossScaling>,
}

impl OpRow {
    /// Returns the error that the op adds, or else the accumulated one.
    pub fn estimate_own_error(&self) -> f64 {
        self.local_rel_l2.unwrap_or(self.error.rel_l2).to_f64()
    }
}

impl CompareReport {
    /// Whether every output of both sides was compared, and is within the tolerance.
    pub fn is_equal(&self) -> bool {
        !self.outputs.is_empty() && self.covers_outputs() && self.count_divergent_outputs() == 0
    }

    fn covers_outputs(&self) -> bool {
        self.unmatched.outputs_only_a.is_empty() && self.unmatched.outputs_only_b.is_empty()
    }

    pub(super) fn count_divergent_outputs(&self) -> usize {
        self.outputs.iter().filter(|row| row.error.diverges).count()
    }

    /// Returns the index in `ops` of the divergent op that diverged first.
    pub fn find_first_divergence(&self) -> Option<usize> {
        self.find_earliest_op(|row| row.error.diverges)
    }

    /// As `find_first_divergence`, among the ops whose error is not absorbed.
    pub fn find_first_effective_divergence(&self) -> Option<usize> {
        self.find_earliest_op(|row| row.error.diverges && !row.is_absorbed)
    }

    fn find_earliest_op(&self, is_selected: impl Fn(&OpRow) -> bool) -> Option<usize> {
        let indices = (0..self.ops.len()).filter(|&index| is_selected(&self.ops[index]));
        indices.min_by_key(|&index| self.ops[index].first_divergent_batch.unwrap_or(usize::MAX))
    }

    /// Whether the error that the op itself adds exceeds the tolerance.
    pub fn is_cause(&self, row: &OpRow) -> bool {
        row.local_rel_l2
            .is_some_and(|error| error.to_f64() > self.tolerance)
    }

    /// Whether the op is a cause, overflows, or has a change that can affect its values.
    pub fn is_suspect(&self, row: &OpRow) -> bool {
        let mut changes = row.changes.iter();
        self.is_cause(row)
            || row.overflow > Some(0)
            || changes.any(|change| change.kind != ChangeKind::Placement)
    }

    /// Returns the indices of the ops that add an error, the largest first. Causes that are not
    /// absorbed precede all others.
    pub fn rank_by_own_error(&self) -> Vec<usize> {
        let get_error = |index: usize| self.ops[index].estimate_own_error();
        let mut indices: Vec<usize> = (0..self.ops.len()).collect();
        indices.retain(|&index| get_error(index) > 0.0);
        indices.sort_by(|&left, &right| get_error(right).total_cmp(&get_error(left)));
        indices
            .sort_by_key(|&index| self.ops[index].is_absorbed || !self.is_cause(&self.ops[index]));
        indices
    }
}
