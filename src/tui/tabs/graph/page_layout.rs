//! Decides which pages of the Graph tab are visible beside the active one, and where.

use ratatui::layout::Rect;

use crate::tui::widgets::layout::{split_left, split_top};

const MIN_COLUMN_WIDTH: usize = 80;
const MIN_MEMORY_HEIGHT: usize = 12;
const MIN_OPS_HEIGHT: usize = 6;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Page {
    #[default]
    Ops,
    Schedule,
    Memory,
}

impl Page {
    pub const ALL: [Self; 3] = [Self::Ops, Self::Schedule, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ops => "ops",
            Self::Schedule => "schedule",
            Self::Memory => "memory",
        }
    }

    pub fn get_next(self) -> Self {
        match self {
            Self::Ops => Self::Schedule,
            Self::Schedule => Self::Memory,
            Self::Memory => Self::Ops,
        }
    }
}

/// The space that the pages need to show all their content.
pub struct ContentSizes {
    pub ops_width: usize,
    pub ops_height: usize,
    /// At the width that [`get_min_schedule_width`] returns.
    pub schedule_height: usize,
    /// Whether the memory page has an estimate to show.
    pub has_memory_estimate: bool,
}

/// The area of a hidden page is empty.
#[derive(Clone, Copy, Default)]
pub struct PageAreas {
    ops: Rect,
    schedule: Rect,
    memory: Rect,
}

impl PageAreas {
    pub fn new(area: Rect, active_page: Page, sizes: &ContentSizes) -> Self {
        let width = usize::from(area.width);
        let height = usize::from(area.height);
        let stacked_height = sizes.ops_height + sizes.schedule_height + MIN_MEMORY_HEIGHT;
        let fits_in_rows = stacked_height <= height;
        let fits_in_columns =
            width >= 2 * MIN_COLUMN_WIDTH && sizes.schedule_height + MIN_MEMORY_HEIGHT <= height;

        let mut areas = Self::default();
        if sizes.has_memory_estimate && (fits_in_rows || fits_in_columns) {
            let [ops_area, other_area] = if fits_in_rows {
                split_top(area, sizes.ops_height)
            } else {
                split_left(
                    area,
                    sizes
                        .ops_width
                        .clamp(MIN_COLUMN_WIDTH, width - MIN_COLUMN_WIDTH),
                )
            };
            areas.ops = ops_area;
            [areas.schedule, areas.memory] = split_top(other_area, sizes.schedule_height);
            return areas;
        }
        match active_page {
            Page::Ops => areas.ops = area,
            Page::Schedule if sizes.schedule_height + MIN_OPS_HEIGHT <= height => {
                [areas.schedule, areas.ops] = split_top(area, sizes.schedule_height)
            }
            Page::Schedule => areas.schedule = area,
            Page::Memory => areas.memory = area,
        }
        areas
    }

    pub fn get_area(&self, page: Page) -> Rect {
        match page {
            Page::Ops => self.ops,
            Page::Schedule => self.schedule,
            Page::Memory => self.memory,
        }
    }
}

/// Returns the width at which the schedule's caption is measured.
pub fn get_min_schedule_width(area: Rect) -> u16 {
    if usize::from(area.width) >= 2 * MIN_COLUMN_WIDTH {
        MIN_COLUMN_WIDTH as u16
    } else {
        area.width
    }
}
