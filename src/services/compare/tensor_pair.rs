//! Computes the values of one op output on both sides again, since a comparison retains none.

use super::comparer::Comparer;
use super::lockstep::Observation;
use super::report::OpRow;
use crate::base::error::{Result, invalid};
use crate::base::progress::Progress;
use crate::base::text::quote;
use crate::tensor::analysis::compare::ErrorMetrics;
use crate::tensor::{Array, Scalar, Tensor};

pub struct TensorPair {
    pub actual: Tensor,
    pub expected: Tensor,
    pub batch: usize,
    /// The error in this batch.
    pub rel_l2: Scalar,
    /// The flat index of the first largest difference. `None` if there is none.
    pub max_error_index: Option<usize>,
}

impl Comparer {
    /// Returns the values of the first batch in which `row` diverges, or else of the first batch.
    pub fn recompute_tensors(&self, row: &OpRow, progress: &Progress) -> Result<TensorPair> {
        self.context.install(|| {
            let mut lockstep = self.start_lockstep(&self.actual)?;
            let op_count = lockstep.run.get_plan().graph.ops.len();
            progress.add_total_work(op_count as u64 * (row.sample_element as u64 + 1));
            while let Some(observations) = lockstep.run_step()? {
                progress.check_cancelled()?;
                progress.add_completed_work(1);
                for observed in observations {
                    if observed.subject == row.subject && observed.element == row.sample_element {
                        return Ok(create_pair(&observed));
                    }
                }
            }
            Err(invalid!("{} has no value", quote(&row.tensor)))
        })
    }
}

fn create_pair(observation: &Observation) -> TensorPair {
    let Observation {
        actual, expected, ..
    } = observation;
    let metrics = ErrorMetrics::from_arrays(actual, expected);
    TensorPair {
        actual: actual.to_tensor(),
        expected: expected.to_tensor(),
        batch: observation.batch,
        rel_l2: Scalar::Float(metrics.map_or(f64::INFINITY, |sums| sums.get_rel_l2())),
        max_error_index: metrics.and_then(|_| find_max_error_index(actual, expected)),
    }
}

/// A NaN on one side is the largest difference.
fn find_max_error_index(actual: &Array, expected: &Array) -> Option<usize> {
    let mut max_error = 0.0;
    let mut max_index = None;
    for index in 0..actual.ty.shape.len() {
        let actual = actual.get_scalar(index).to_f64();
        let expected = expected.get_scalar(index).to_f64();
        if actual.is_nan() != expected.is_nan() {
            return Some(index);
        }
        let error = (actual - expected).abs();
        if error > max_error {
            max_error = error;
            max_index = Some(index);
        }
    }
    max_index
}
