//! The flow of data through a bundle: from files, through programs and IPUs, to results.

use std::cmp::Reverse;

use crate::workspace::check::Severity;

#[derive(Clone, Copy, Default)]
pub struct FindingCounts {
    pub error_count: usize,
    pub warning_count: usize,
}

impl FindingCounts {
    pub fn record(&mut self, severity: Severity) {
        match severity {
            Severity::Error => self.error_count += 1,
            Severity::Warning => self.warning_count += 1,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.error_count += other.error_count;
        self.warning_count += other.warning_count;
    }
}

/// A source or a result, and the edge that connects it.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// Escaped for a terminal.
    pub name: String,
    /// What `count` counts, in the singular.
    pub noun: &'static str,
    pub count: usize,
    /// `None` if it depends on a dynamic dimension.
    pub byte_count: Option<u64>,
    pub findings: FindingCounts,
}

impl Endpoint {
    pub fn new(name: String, noun: &'static str) -> Self {
        Self {
            name,
            noun,
            byte_count: Some(0),
            ..Self::default()
        }
    }

    pub fn add_items(&mut self, count: usize, byte_count: Option<u64>) {
        self.count += count;
        self.byte_count = (self.byte_count)
            .zip(byte_count)
            .map(|(total, added)| total.saturating_add(added));
    }
}

/// A program, or another use of files, with its sources and its results.
#[derive(Default)]
pub struct Lane {
    pub name: String,
    pub short_name: String,
    pub sources: Vec<Endpoint>,
    pub results: Vec<Endpoint>,
    /// Whether it ends before the device.
    pub is_disconnected: bool,
}

impl Lane {
    pub fn new(name: &str, short_name: &str) -> Self {
        Self {
            name: name.into(),
            short_name: short_name.into(),
            ..Self::default()
        }
    }

    /// Merges the smallest endpoints without findings, until each side has at most `max_count`.
    pub fn fold_endpoints(&mut self, max_count: usize) {
        for endpoints in [&mut self.sources, &mut self.results] {
            if endpoints.len() <= max_count {
                continue;
            }
            endpoints.sort_by_key(|endpoint| {
                let findings = endpoint.findings;
                Reverse((
                    findings.error_count,
                    findings.warning_count,
                    endpoint.byte_count,
                ))
            });
            let others = endpoints.split_off(max_count - 1);
            let mut merged = Endpoint::new(format!("{} more", others.len()), others[0].noun);
            for other in others {
                merged.add_items(other.count, other.byte_count);
                merged.findings.add(other.findings);
            }
            endpoints.push(merged);
        }
    }
}

/// What the model puts on one IPU.
#[derive(Clone, Default)]
pub struct IpuLoad {
    pub op_count: usize,
    pub weight_byte_count: u64,
}

pub struct Device {
    /// Of all replicas.
    pub ipu_count: usize,
    pub replica_count: usize,
    /// The IPUs of one replica. Empty if there is no model.
    pub loads: Vec<IpuLoad>,
    pub findings: FindingCounts,
}

pub struct Flow {
    pub source_heading: &'static str,
    pub lane_heading: &'static str,
    pub result_heading: &'static str,
    /// The disconnected lanes are last.
    pub lanes: Vec<Lane>,
    /// `None` for files that are only data.
    pub device: Option<Device>,
}
