//! Sizes the panes of the Streams tab to their content.

use ratatui::layout::Rect;

use super::path_pane::PathLimits;
use crate::tui::widgets::layout::{split_bottom, split_left, split_top};

/// From this width on, the path is beside the tree instead of below it.
const MIN_SIDE_BY_SIDE_WIDTH: u16 = 110;
const MIN_PATH_WIDTH: usize = 52;
const MAX_PATH_WIDTH: usize = 90;
pub const BORDER_HEIGHT: usize = 2;
/// The border and the padding.
const BORDER_WIDTH: u16 = 4;
/// The border and the header.
const TREE_OVERHEAD: usize = 3;
const MIN_TREE_HEIGHT: usize = TREE_OVERHEAD + 4;
/// The usual height of the path below the tree.
const STACKED_PATH_HEIGHT: usize = 9;
pub const MIN_VALUES_HEIGHT: usize = 5;
/// With this many unused rows below the tree, the values take the whole width.
const MIN_WIDE_VALUES_HEIGHT: usize = 12;
const ROWS_PER_LISTED_HOP: usize = 8;

/// The number of lines in each pane.
pub struct LineCounts {
    pub tree: usize,
    pub path: usize,
    pub programs: usize,
}

/// A hidden pane has an empty area.
#[derive(Default)]
pub struct PaneAreas {
    pub tree: Rect,
    pub path: Rect,
    pub values: Rect,
    pub programs: Rect,
    /// For the largest streams of the bundle.
    pub largest: Rect,
}

/// Returns the number of rows to which the tree unfolds by itself.
pub fn get_row_capacity(area: Rect) -> usize {
    let mut height = usize::from(area.height);
    if area.width < MIN_SIDE_BY_SIDE_WIDTH {
        height = height.saturating_sub(STACKED_PATH_HEIGHT);
    }
    height.saturating_sub(TREE_OVERHEAD)
}

pub struct TabLayout {
    area: Rect,
    /// `None` if the path is below the tree.
    tree_width: Option<usize>,
}

impl TabLayout {
    pub fn new(area: Rect, tree_content_width: usize) -> Self {
        let width = usize::from(area.width);
        let tree_width = (area.width >= MIN_SIDE_BY_SIDE_WIDTH).then(|| {
            let min_width = width.saturating_sub(MAX_PATH_WIDTH).max(width / 2);
            let max_width = width - MIN_PATH_WIDTH.max(width / 3);
            (tree_content_width + usize::from(BORDER_WIDTH))
                .max(min_width)
                .min(max_width)
        });
        Self { area, tree_width }
    }

    pub fn get_path_limits(&self) -> PathLimits {
        let [_, path_area] = split_left(self.area, self.tree_width.unwrap_or(0));
        PathLimits {
            width: path_area.width.saturating_sub(BORDER_WIDTH),
            hops_per_stage: (usize::from(self.area.height) / ROWS_PER_LISTED_HOP).max(3),
        }
    }

    pub fn arrange_panes(&self, counts: &LineCounts) -> PaneAreas {
        match self.tree_width {
            Some(tree_width) => self.arrange_columns(tree_width, counts),
            None => self.arrange_rows(counts),
        }
    }

    fn arrange_rows(&self, counts: &LineCounts) -> PaneAreas {
        let height = usize::from(self.area.height);
        let tree_height = counts.tree.max(1) + TREE_OVERHEAD;
        let max_path_height = height.saturating_sub(tree_height.min(MIN_TREE_HEIGHT));
        let path_height = (counts.path + BORDER_HEIGHT).min(max_path_height);
        let mut areas = PaneAreas::default();
        let mut upper_area = self.area;
        let unused_height = height.saturating_sub(tree_height + path_height);
        if unused_height >= MIN_VALUES_HEIGHT {
            [upper_area, areas.values] = split_bottom(self.area, unused_height);
        }
        [areas.tree, areas.path] = split_bottom(upper_area, path_height);
        areas
    }

    fn arrange_columns(&self, tree_width: usize, counts: &LineCounts) -> PaneAreas {
        let tree_height = counts.tree.max(1) + TREE_OVERHEAD;
        let path_height = counts.path + BORDER_HEIGHT;
        let programs_height = counts.programs + BORDER_HEIGHT;
        let height = usize::from(self.area.height);
        let mut areas = PaneAreas::default();
        let upper_height = tree_height.max(path_height + programs_height);
        if height >= upper_height + MIN_WIDE_VALUES_HEIGHT {
            let upper_area;
            [upper_area, areas.values] = split_top(self.area, upper_height);
            let right_area;
            [areas.tree, right_area] = split_left(upper_area, tree_width);
            [areas.path, areas.programs] = split_bottom(right_area, programs_height);
            if usize::from(areas.path.height) >= path_height + MIN_VALUES_HEIGHT {
                [areas.path, areas.largest] = split_top(areas.path, path_height);
            }
            return areas;
        }
        [areas.tree, areas.path] = split_left(self.area, tree_width);
        if height >= tree_height + programs_height {
            [areas.tree, areas.programs] = split_bottom(areas.tree, programs_height);
        }
        if usize::from(areas.tree.height) >= tree_height + MIN_VALUES_HEIGHT {
            [areas.tree, areas.largest] = split_top(areas.tree, tree_height);
        }
        if height >= path_height + MIN_VALUES_HEIGHT {
            [areas.path, areas.values] = split_top(areas.path, path_height);
        }
        areas
    }
}
