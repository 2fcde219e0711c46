//! The edges of the op list, drawn as `git log --graph` draws them.
//!
//! A row's result occupies a lane down to the last row that reads it.

use std::collections::BTreeSet;

use ratatui::text::Span;

use crate::tui::theme::Theme;
use crate::tui::widgets::spans::create_span;

/// Further lanes share the last bit of a [`LaneSet`].
const LAST_LANE: usize = 63;

/// A bit per lane.
#[derive(Clone, Copy, Default)]
struct LaneSet(u64);

impl LaneSet {
    fn insert(&mut self, lane: usize) {
        self.0 |= 1 << lane.min(LAST_LANE);
    }

    /// `last_lane` stands for itself and for all later lanes.
    fn contains(self, lane: usize, last_lane: usize) -> bool {
        let bits = self.0 >> lane;
        if lane == last_lane {
            bits != 0
        } else {
            bits & 1 != 0
        }
    }

    fn count_lanes(self) -> usize {
        self.0.bit_width() as usize
    }
}

/// The lanes at one row.
#[derive(Clone, Copy, Default)]
pub struct RowLanes {
    /// `None` for the heading of an unfolded group.
    node_lane: Option<usize>,
    /// The lanes that come from above and continue below.
    passing: LaneSet,
    /// The lanes that the row reads.
    inputs: LaneSet,
}

/// The results of the rows are numbered like the rows. Higher numbers are the model's inputs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowEdge {
    pub consumer_row: usize,
    pub source: usize,
}

#[derive(Default)]
struct LaneAllocator {
    lane_count: usize,
    free_lanes: BTreeSet<usize>,
    used: LaneSet,
    /// The number of used lanes from `LAST_LANE`.
    overflow_count: usize,
}

impl LaneAllocator {
    /// Returns the lowest free lane other than `excluded_lane`.
    fn find_free_lane(&mut self, excluded_lane: Option<usize>) -> usize {
        loop {
            let mut lanes = self.free_lanes.iter().copied();
            if let Some(lane) = lanes.find(|&lane| Some(lane) != excluded_lane) {
                return lane;
            }
            self.free_lanes.insert(self.lane_count);
            self.lane_count += 1;
        }
    }

    fn occupy_lane(&mut self, lane: usize) {
        self.free_lanes.remove(&lane);
        self.used.insert(lane);
        self.overflow_count += usize::from(lane >= LAST_LANE);
    }

    fn release_lane(&mut self, lane: usize) {
        self.free_lanes.insert(lane);
        self.overflow_count -= usize::from(lane >= LAST_LANE);
        if lane < LAST_LANE || self.overflow_count == 0 {
            self.used.0 &= !(1 << lane.min(LAST_LANE));
        }
    }
}

/// Lays out `edges`, which point downwards. `has_node` has an element per row.
pub fn assign_lanes(
    has_node: &[bool],
    input_count: usize,
    mut edges: Vec<RowEdge>,
) -> Vec<RowLanes> {
    edges.sort_unstable();
    edges.dedup();
    let source_count = has_node.len() + input_count;
    let mut last_rows = vec![None; source_count];
    for edge in &edges {
        last_rows[edge.source] = Some(edge.consumer_row);
    }
    let mut allocator = LaneAllocator::default();
    let mut source_lanes = vec![0; source_count];
    for source in (has_node.len()..source_count).filter(|&source| last_rows[source].is_some()) {
        source_lanes[source] = allocator.find_free_lane(None);
        allocator.occupy_lane(source_lanes[source]);
    }

    let mut edges = edges.into_iter().peekable();
    let mut rows: Vec<RowLanes> = Vec::new();
    for (row_index, &has_node) in has_node.iter().enumerate() {
        let mut row = RowLanes::default();
        let mut ending_lanes = Vec::new();
        while let Some(edge) = edges.next_if(|edge| edge.consumer_row == row_index) {
            let lane = source_lanes[edge.source];
            row.inputs.insert(lane);
            if last_rows[edge.source] == Some(row_index) {
                allocator.release_lane(lane);
                ending_lanes.push(lane);
            }
        }
        row.passing = allocator.used;
        if has_node {
            // A node directly below another would seem to read it.
            let lane_above = rows.last().and_then(|previous| previous.node_lane);
            let excluded_lane = lane_above.filter(|_| row.inputs.count_lanes() > 0);
            let lane = match ending_lanes.into_iter().min() {
                Some(lane) => lane,
                None => allocator.find_free_lane(excluded_lane),
            };
            row.node_lane = Some(lane);
            source_lanes[row_index] = lane;
            if last_rows[row_index].is_some() {
                allocator.occupy_lane(lane);
            }
        }
        rows.push(row);
    }
    rows
}

impl RowLanes {
    pub fn count_lanes(self) -> usize {
        let node_count = self.node_lane.map_or(0, |lane| lane.min(LAST_LANE) + 1);
        node_count
            .max(self.passing.count_lanes())
            .max(self.inputs.count_lanes())
    }

    pub fn has_inputs(self) -> bool {
        self.inputs.count_lanes() > 0
    }

    /// Draws `lane_count` lanes of two columns. The last also stands for those that do not fit.
    pub fn format_lanes(
        self,
        lane_count: usize,
        node: &Span<'static>,
        theme: Theme,
    ) -> Vec<Span<'static>> {
        let last_lane = lane_count.saturating_sub(1);
        let node_lane = self.node_lane.map(|lane| lane.min(last_lane));
        let is_linked =
            |&lane: &usize| Some(lane) == node_lane || self.inputs.contains(lane, last_lane);
        let left = (0..lane_count).find(is_linked).unwrap_or(lane_count);
        let right = (0..lane_count).rfind(is_linked).unwrap_or(0);

        let mut spans = Vec::new();
        for lane in 0..lane_count {
            let is_passing = self.passing.contains(lane, last_lane);
            let has_line_to_right = (left..right).contains(&lane);
            let symbol = match (self.inputs.contains(lane, last_lane), is_passing) {
                (true, true) if lane == left => "├",
                (true, true) if lane == right => "┤",
                (true, true) => "┼",
                (true, false) if lane == left => "╰",
                (true, false) if lane == right => "╯",
                (true, false) => "┴",
                (false, true) if lane == last_lane && self.passing.count_lanes() > lane_count => {
                    "║"
                }
                (false, true) => "│",
                (false, false) if has_line_to_right => "─",
                (false, false) => " ",
            };
            spans.push(if Some(lane) == node_lane {
                node.clone()
            } else {
                create_span(symbol, theme.dim())
            });
            let spacer = if has_line_to_right { "─" } else { " " };
            spans.push(create_span(spacer, theme.dim()));
        }
        spans
    }
}
