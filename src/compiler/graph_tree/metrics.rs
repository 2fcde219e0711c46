//! The costs that are summed over a tree's groups, and by which its ops can be sorted.

use std::ops::{Index, IndexMut};

use crate::base::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    Flops,
    /// The size of the inputs and outputs.
    Bytes,
    /// The size of the weights, each counted at the first op that reads it.
    WeightBytes,
    /// The nanoseconds per iteration that were measured on the host.
    HostTime,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Flops, Self::Bytes, Self::WeightBytes, Self::HostTime];

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Flops => "FLOPs",
            Self::Bytes => "bytes",
            Self::WeightBytes => "weights",
            Self::HostTime => "host time",
        }
    }

    pub fn format_amount(self, amount: Amount) -> String {
        let value = match self {
            Self::Flops => text::format_si_count(amount.value),
            Self::Bytes | Self::WeightBytes => text::format_bytes(amount.value),
            Self::HostTime => text::format_duration(amount.value as f64 / 1e9),
        };
        match (amount.is_partial, amount.value) {
            (false, _) => value,
            (true, 0) => "?".into(),
            (true, _) => format!("≥{value}"),
        }
    }
}

/// Returns text such as `2.9 GFLOPs`.
pub fn format_flops(amount: Amount) -> String {
    let count = Metric::Flops.format_amount(amount);
    let separator = if count.contains(' ') { "" } else { " " };
    format!("{count}{separator}FLOPs")
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub value: u64,
    /// Whether `value` omits an op whose cost is unknown.
    pub is_partial: bool,
}

impl From<Option<u64>> for Amount {
    fn from(value: Option<u64>) -> Self {
        Self {
            value: value.unwrap_or(0),
            is_partial: value.is_none(),
        }
    }
}

/// An amount for each metric.
#[derive(Clone, Copy, Default)]
pub struct Cost([Amount; Metric::ALL.len()]);

impl Index<Metric> for Cost {
    type Output = Amount;

    fn index(&self, metric: Metric) -> &Amount {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Cost {
    fn index_mut(&mut self, metric: Metric) -> &mut Amount {
        &mut self.0[metric as usize]
    }
}

impl Cost {
    pub fn add_cost(&mut self, other: Self) {
        for (amount, addend) in self.0.iter_mut().zip(other.0) {
            amount.value = amount.value.saturating_add(addend.value);
            amount.is_partial |= addend.is_partial;
        }
    }
}
