//! Derives from the reference's gradients the loss scales at which F16 can represent them.

use std::collections::{BTreeMap, HashSet};

use super::f16_range::F16_MAX;
use crate::base::ids::TensorId;
use crate::compiler::plan::Plan;
use crate::ir::op::OpKind;
use crate::tensor::{Array, Dtype};

/// The binary exponent of the smallest F16 subnormal.
const F16_MIN_EXPONENT: i32 = -24;
/// The share of the non-zero gradient values that may underflow. Among millions of values, some
/// are arbitrarily close to zero.
const MAX_UNDERFLOW_FRACTION: f64 = 0.001;
const F32_EXPONENT_BIAS: i32 = 127;
const F32_MANTISSA_BITS: u32 = 23;

/// A range of loss scales, which are powers of two. It is empty if `min` exceeds `max`.
#[derive(serde::Serialize)]
pub struct LossScaling {
    /// The smallest scale at which at most 0.1% of the non-zero gradient values underflow.
    pub min: f64,
    /// The largest scale at which no gradient value overflows.
    pub max: f64,
    /// The share of the non-zero gradient values that underflow at the scale of this run.
    pub underflow_fraction: f64,
    /// The share that underflows at the scale `max`.
    pub underflow_fraction_at_max: f64,
}

/// The distribution of the magnitudes of all gradients that are F16 on the actual side.
pub struct GradientRange {
    tensor_ids: HashSet<TensorId>,
    /// The number of finite non-zero values by the floor of their binary logarithm.
    counts: BTreeMap<i32, u64>,
    max_magnitude: f64,
}

impl GradientRange {
    /// Selects the tensors that are proportional to the loss scale.
    pub fn new(plan: &Plan) -> Self {
        let graph = &plan.graph;
        let mut tensor_ids = HashSet::new();
        if plan.is_training() {
            let gradient_ids = graph.tensor_ids().filter_map(|id| plan.find_gradient(id));
            let is_scaled = graph.find_dependents(gradient_ids);
            for op in &graph.ops {
                if matches!(
                    op.kind,
                    OpKind::Gradient | OpKind::Accumulate | OpKind::AllReduce
                ) {
                    tensor_ids.extend(op.iter_outputs().filter(|&id| is_scaled[id]));
                }
            }
        }
        tensor_ids.retain(|&id| {
            graph[id]
                .ty
                .as_ref()
                .is_some_and(|ty| ty.dtype == Dtype::F16)
        });
        Self {
            tensor_ids,
            counts: BTreeMap::new(),
            max_magnitude: 0.0,
        }
    }

    /// Ignores a tensor that is not an F16 gradient.
    pub fn add_values(&mut self, tensor_id: TensorId, expected: &Array) {
        if !self.tensor_ids.contains(&tensor_id) {
            return;
        }
        let mut counts = [0; 1 << u8::BITS];
        for &value in expected.try_values::<f32>().unwrap_or_default() {
            if value.is_finite() && value != 0.0 {
                counts[usize::from((value.to_bits() >> F32_MANTISSA_BITS) as u8)] += 1;
                self.max_magnitude = self.max_magnitude.max(value.abs().into());
            }
        }
        for (exponent, count) in (-F32_EXPONENT_BIAS..).zip(counts) {
            if count > 0 {
                *self.counts.entry(exponent).or_default() += count;
            }
        }
    }

    /// Returns the share of values that are below the smallest F16 after scaling by 2^`shift`.
    fn get_underflow_fraction(&self, shift: i32) -> f64 {
        let small_counts = self.counts.range(..F16_MIN_EXPONENT - shift);
        let small_count: u64 = small_counts.map(|(_, count)| count).sum();
        small_count as f64 / self.counts.values().sum::<u64>() as f64
    }

    /// `current_scale` is the loss scale with which the reference ran. Returns `None` if there is
    /// no non-zero F16 gradient.
    pub fn to_loss_scaling(&self, current_scale: f64) -> Option<LossScaling> {
        let mut shifts = self
            .counts
            .keys()
            .rev()
            .map(|exponent| F16_MIN_EXPONENT - exponent);
        let min_shift =
            shifts.find(|&shift| self.get_underflow_fraction(shift) <= MAX_UNDERFLOW_FRACTION)?;
        let max_shift = (F16_MAX / self.max_magnitude).log2().floor() as i32;
        Some(LossScaling {
            min: current_scale * 2f64.powi(min_shift),
            max: current_scale * 2f64.powi(max_shift),
            underflow_fraction: self.get_underflow_fraction(0),
            underflow_fraction_at_max: self.get_underflow_fraction(max_shift),
        })
    }
}
