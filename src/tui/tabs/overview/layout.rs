//! Distributes the panes between the flow and the findings over two columns.

use ratatui::layout::Rect;

use crate::tui::widgets::layout::{split_left, split_top};

const BORDER_HEIGHT: usize = 2;
const OPTIONAL_HEALTH_ROW_COUNT: usize = 2;
const MIN_DISTRIBUTION_HEIGHT: usize = 4;
/// A pane that cannot show all of its rows is omitted below this height.
const MIN_PARTIAL_HEIGHT: usize = 6;
/// A longer list scrolls, unless its column has unused rows.
const MAX_PREFERRED_ROW_COUNT: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Findings,
    Largest,
    Health,
    Facts,
    Files,
    Distribution,
}

/// The number of rows of each pane's content. A pane without rows is omitted.
pub struct RowCounts {
    pub tensors: usize,
    pub health: usize,
    pub facts: usize,
    pub files: usize,
}

pub struct PaneArea {
    pub pane: Pane,
    pub area: Rect,
}

#[derive(Default)]
struct Column {
    panes: Vec<Pane>,
    heights: Vec<usize>,
}

impl Column {
    fn get_height(&self) -> usize {
        self.heights.iter().sum()
    }

    fn add_pane(&mut self, pane: Pane, height: usize) {
        self.panes.push(pane);
        self.heights.push(height);
    }

    /// The last pane takes the rows that remain.
    fn place_panes(self, mut area: Rect, placed: &mut Vec<PaneArea>) {
        for (index, (&pane, &height)) in self.panes.iter().zip(&self.heights).enumerate() {
            let [top_area, remaining_area] = split_top(area, height);
            let is_last = index + 1 == self.panes.len();
            placed.push(PaneArea {
                pane,
                area: if is_last { area } else { top_area },
            });
            area = remaining_area;
        }
    }
}

/// `left_width` is the width of the column that starts with the largest tensors.
pub fn arrange_panes(mut area: Rect, left_width: usize, row_counts: &RowCounts) -> Vec<PaneArea> {
    let height = usize::from(area.height);
    let mut placed = Vec::new();
    if height <= BORDER_HEIGHT {
        return placed;
    }
    let mut left = Column::default();
    let mut right = Column::default();
    let has_tensors = row_counts.tensors > 0;
    if has_tensors {
        left.add_pane(
            Pane::Largest,
            height.min(row_counts.tensors + BORDER_HEIGHT),
        );
        right.add_pane(Pane::Health, height.min(row_counts.health + BORDER_HEIGHT));
    }
    for (pane, row_count) in [
        (Pane::Facts, row_counts.facts),
        (Pane::Files, row_counts.files),
    ] {
        let column = select_shorter(&mut left, &mut right);
        let free_height = height - column.get_height();
        let preferred_height = row_count.min(MAX_PREFERRED_ROW_COUNT) + BORDER_HEIGHT;
        if row_count > 0 && free_height >= preferred_height.min(MIN_PARTIAL_HEIGHT) {
            column.add_pane(pane, preferred_height.min(free_height));
        }
    }

    // The health pane has further rows for a column that is shorter than the other.
    let right_gap_height = left.get_height().saturating_sub(right.get_height());
    if has_tensors {
        right.heights[0] += right_gap_height.min(OPTIONAL_HEALTH_ROW_COUNT);
    }

    let used_height = left.get_height().max(right.get_height());
    let shorter = select_shorter(&mut left, &mut right);
    let gap_height = used_height - shorter.get_height();
    let unused_height = height - used_height;
    if has_tensors && unused_height >= MIN_DISTRIBUTION_HEIGHT {
        let [top_area, bottom_area] = split_top(area, used_height);
        area = top_area;
        placed.push(PaneArea {
            pane: Pane::Distribution,
            area: bottom_area,
        });
    } else if has_tensors && gap_height + unused_height >= MIN_DISTRIBUTION_HEIGHT {
        shorter.add_pane(Pane::Distribution, MIN_DISTRIBUTION_HEIGHT);
    }
    let left_width = if right.panes.is_empty() {
        area.width.into()
    } else {
        left_width
    };
    let [left_area, right_area] = split_left(area, left_width);
    left.place_panes(left_area, &mut placed);
    right.place_panes(right_area, &mut placed);
    placed
}

fn select_shorter<'a>(left: &'a mut Column, right: &'a mut Column) -> &'a mut Column {
    if left.get_height() <= right.get_height() {
        left
    } else {
        right
    }
}
