//! Ranks a bundle's tensors by size, and counts those with suspicious values.

use std::cmp::Reverse;

use crate::base::error::Result;
use crate::base::ids::EntryId;
use crate::base::progress::Progress;
use crate::bundle::Bundle;
use crate::bundle::run_directory::SavedIteration;
use crate::compiler::passes::optimizer_state::is_state_name;
use crate::formats::NamedTensor;
use crate::services::tensor_summaries::{TensorSummaries, TensorSummary};

const MAX_EXAMPLE_COUNT: usize = 8;

pub struct SizeRanking {
    /// The largest first.
    pub entry_ids: Vec<EntryId>,
    pub total_byte_count: u64,
}

pub fn rank_by_size(bundle: &Bundle) -> SizeRanking {
    let get_size = |entry_id: EntryId| bundle.entries[entry_id].data.count_stored_bytes();
    let mut entry_ids: Vec<EntryId> = bundle.iter_entry_ids().collect();
    entry_ids.sort_by_cached_key(|&entry_id| Reverse(get_size(entry_id)));
    SizeRanking {
        total_byte_count: bundle
            .iter_entry_ids()
            .map(get_size)
            .fold(0, u64::saturating_add),
        entry_ids,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueCondition {
    Nan,
    Infinity,
    AllZero,
    OutsideF16,
    Unreadable,
}

impl ValueCondition {
    const ALL: [Self; 5] = [
        Self::Nan,
        Self::Infinity,
        Self::AllZero,
        Self::OutsideF16,
        Self::Unreadable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nan => "NaN",
            Self::Infinity => "infinity",
            Self::AllZero => "all zero",
            Self::OutsideF16 => "outside F16",
            Self::Unreadable => "unreadable",
        }
    }

    fn is_met(self, name: &str, summary: &Result<TensorSummary>) -> bool {
        let Ok(summary) = summary else {
            return self == Self::Unreadable;
        };
        let stats = &summary.stats;
        match self {
            Self::Nan => stats.nan_count > 0,
            Self::Infinity => stats.infinite_count > 0,
            // Optimizer state starts at 0.
            Self::AllZero if is_state_name(name) => false,
            Self::AllZero => stats.count > 0 && stats.zero_count == stats.count,
            Self::OutsideF16 => summary.overflows_f16,
            Self::Unreadable => false,
        }
    }
}

pub struct ConditionCount {
    pub condition: ValueCondition,
    pub tensor_count: usize,
    /// The first few of those tensors.
    pub examples: Vec<EntryId>,
}

#[derive(Clone, Copy)]
pub struct Peak {
    pub magnitude: f64,
    pub entry_id: EntryId,
}

pub struct ValueHealth {
    /// The largest finite magnitude in the floating-point tensors.
    pub peak: Option<Peak>,
    pub value_count: u64,
    pub zero_count: u64,
    /// Includes `Unreadable` only if it occurs.
    pub counts: Vec<ConditionCount>,
    /// The tensors that the counts do not cover yet.
    pub pending_count: usize,
}

impl ValueHealth {
    fn record_summary(
        &mut self,
        entry_id: EntryId,
        data: &NamedTensor,
        result: &Result<TensorSummary>,
    ) {
        for count in self
            .counts
            .iter_mut()
            .filter(|count| count.condition.is_met(&data.name, result))
        {
            count.tensor_count += 1;
            if count.examples.len() < MAX_EXAMPLE_COUNT {
                count.examples.push(entry_id);
            }
        }
        let Ok(TensorSummary { stats, .. }) = result else {
            return;
        };
        self.value_count += stats.count;
        self.zero_count += stats.zero_count;
        let magnitude = stats.range_stats.get_max_magnitude();
        let is_peak = self.peak.is_none_or(|peak| magnitude > peak.magnitude);
        if data.tensor.dtype.is_float() && stats.range_stats.finite_count > 0 && is_peak {
            self.peak = Some(Peak {
                magnitude,
                entry_id,
            });
        }
    }
}

pub fn assess_value_health(bundle: &Bundle, summaries: &TensorSummaries) -> ValueHealth {
    let counts = ValueCondition::ALL.map(|condition| ConditionCount {
        condition,
        tensor_count: 0,
        examples: Vec::new(),
    });
    let mut health = ValueHealth {
        peak: None,
        value_count: 0,
        zero_count: 0,
        counts: counts.into(),
        pending_count: 0,
    };
    for (entry_id, entry) in bundle.entries.iter_enumerated() {
        match summaries.get_summary(entry_id) {
            Some(result) => health.record_summary(entry_id, &entry.data, result),
            None => health.pending_count += 1,
        }
    }
    health
        .counts
        .retain(|count| count.condition != ValueCondition::Unreadable || count.tensor_count > 0);
    health
}

/// The tensors of a run's last saved iteration.
pub struct LatestResults {
    pub iteration: u64,
    pub bundle: Bundle,
    pub summaries: TensorSummaries,
}

impl LatestResults {
    /// Reads headers only.
    pub fn open(saved: &SavedIteration) -> Result<Self> {
        let bundle = saved.open_results()?;
        Ok(Self {
            iteration: saved.iteration,
            summaries: TensorSummaries::new(&bundle),
            bundle,
        })
    }

    pub fn compute_summaries(&self, progress: &Progress) -> Result<()> {
        self.summaries.compute_pending(&self.bundle, progress)
    }
}
