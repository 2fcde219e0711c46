//! A lower bound on the time of copies between IPUs, in PopLibs' model of a ladder of IPU pairs.

use std::collections::BTreeMap;
use std::fmt;

use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::compiler::plan::Plan;
use crate::ir::copy::Ipu;
use crate::ir::op::{Op, OpKind};

const LINK_BITS_PER_SECOND: f64 = 128.0 * (1u64 << 30) as f64 * 0.85;
const SYNC_SECONDS_PER_HOP: f64 = 30e-9;

/// A group of links that leave one IPU, whose bandwidth the flows through them share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkGroup {
    /// To the other IPU of the pair, as the destination.
    Pair(usize),
    /// To the other IPU of the pair, on the way to another pair.
    Cross(usize),
    Up(usize),
    Down(usize),
}

impl LinkGroup {
    pub fn get_bits_per_second(self) -> f64 {
        let link_count = if let Self::Pair(_) = self { 4.0 } else { 2.0 };
        LINK_BITS_PER_SECOND * link_count
    }
}

impl fmt::Display for LinkGroup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pair(ipu) => write!(formatter, "pair({ipu})"),
            Self::Cross(ipu) => write!(formatter, "cross({ipu})"),
            Self::Up(ipu) => write!(formatter, "up({ipu})"),
            Self::Down(ipu) => write!(formatter, "down({ipu})"),
        }
    }
}

/// Data that moves from one IPU to another.
#[derive(Clone, Copy)]
pub struct Flow {
    pub source: Ipu,
    pub destination: Ipu,
    pub byte_count: u64,
}

/// A flow first crosses to the destination's side of the ladder, and then moves along that side.
pub fn find_route(Ipu(source): Ipu, Ipu(destination): Ipu) -> Vec<LinkGroup> {
    if source == destination {
        return Vec::new();
    }
    if source / 2 == destination / 2 {
        return vec![LinkGroup::Pair(source)];
    }
    let mut route = Vec::new();
    let mut current = source / 2 * 2 + destination % 2;
    if current != source {
        route.push(LinkGroup::Cross(source));
    }
    while current < destination {
        route.push(LinkGroup::Up(current));
        current += 2;
    }
    while current > destination {
        route.push(LinkGroup::Down(current));
        current -= 2;
    }
    route
}

pub fn count_sync_cycles(ipu_count: usize, clock_hz: f64) -> u64 {
    let hop_count = 1 + ipu_count / 4;
    (SYNC_SECONDS_PER_HOP * hop_count as f64 * clock_hz).ceil() as u64
}

/// A lower bound on the duration of an exchange.
#[derive(Clone, Copy, Debug)]
pub struct TimeBound {
    pub seconds: f64,
    /// The links that take the longest.
    pub bottleneck: Option<LinkGroup>,
}

impl fmt::Display for TimeBound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = match self.seconds {
            ..1e-6 => (1e9, "ns"),
            ..1e-3 => (1e6, "µs"),
            _ => (1e3, "ms"),
        };
        let duration = text::format_significant(self.seconds * scale, 3);
        write!(formatter, "≥ {duration} {unit}")
    }
}

/// Computes the bound for `flows` that share one exchange. `ipu_count` must be 1 or even.
pub fn compute_time_bound(ipu_count: usize, clock_hz: f64, flows: &[Flow]) -> Result<TimeBound> {
    ensure!(
        ipu_count == 1 || ipu_count > 0 && ipu_count.is_multiple_of(2),
        "the exchange model takes one IPU or an even number, not {ipu_count}"
    );
    let mut seconds_by_links: BTreeMap<LinkGroup, f64> = BTreeMap::new();
    for flow in flows {
        for links in find_route(flow.source, flow.destination) {
            let seconds = 8.0 * flow.byte_count as f64 / links.get_bits_per_second();
            *seconds_by_links.entry(links).or_default() += seconds;
        }
    }
    let mut bottleneck = None;
    let mut transfer_seconds = 0.0;
    for (links, seconds) in seconds_by_links {
        if bottleneck.is_none() || seconds > transfer_seconds {
            bottleneck = Some(links);
            transfer_seconds = seconds;
        }
    }
    let sync_seconds = count_sync_cycles(ipu_count, clock_hz) as f64 / clock_hz;
    Ok(TimeBound {
        seconds: sync_seconds + transfer_seconds,
        bottleneck,
    })
}

/// The size of a copy op, and a lower bound on its duration.
pub struct CopyCost {
    pub byte_count: u64,
    pub time: TimeBound,
}

impl Plan {
    /// Returns `None` unless `op` is a copy whose shapes are known.
    pub fn estimate_copy_cost(&self, op: &Op, clock_hz: f64) -> Option<CopyCost> {
        let OpKind::Copy(copy) = &op.kind else {
            return None;
        };
        let mut flows = Vec::new();
        let mut total_byte_count: u64 = 0;
        for input in op.iter_inputs() {
            let byte_count = self.graph[input].ty.as_ref()?.count_bytes();
            total_byte_count = total_byte_count.saturating_add(byte_count);
            let source = self.owner_ipus[input]?;
            flows.push(Flow {
                source,
                destination: copy.destination,
                byte_count,
            });
        }
        let time = compute_time_bound(self.ipu_count.next_power_of_two(), clock_hz, &flows).ok()?;
        Some(CopyCost {
            byte_count: total_byte_count,
            time,
        })
    }
}
