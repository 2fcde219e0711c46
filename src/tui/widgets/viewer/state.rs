//! The viewer's state.

use std::path::PathBuf;

use super::cursor::{Cursor, SliceExtent};
use super::distribution::HistogramScale;
use super::heat_map::HeatMapOptions;
use super::search::Search;
use super::source::TensorSource;
use crate::tensor::Tensor;
use crate::tui::context::ViewerMode;

#[derive(Default)]
pub struct Viewer {
    /// A flat index that the cursor moves to when the next source is set.
    pub pending_index: Option<usize>,
    pub mode: ViewerMode,
    /// Whether the distribution replaces the values.
    pub shows_distribution: bool,
    pub(super) source: Option<TensorSource>,
    /// What the last frame showed: `source`, or its difference from `reference_path`.
    pub(super) displayed_source: Option<TensorSource>,
    pub(super) reference_path: Option<PathBuf>,
    pub(super) cursor: Cursor,
    /// The cursor as laid out in the heat map, if the last frame showed one beside the grid.
    pub(super) heat_map_cursor: Option<Cursor>,
    pub(super) search: Search,
    pub(super) histogram_scale: HistogramScale,
    pub(super) heat_map_options: HeatMapOptions,
}

impl Viewer {
    /// The cursor and the zoom are preserved if the name and the shape are unchanged.
    pub fn set_source(&mut self, source: TensorSource) {
        let is_same_tensor = self.source.as_ref().is_some_and(|previous| {
            previous.name == source.name && previous.get_shape() == source.get_shape()
        });
        if !is_same_tensor {
            self.cursor = Cursor::from_source(&source);
            self.search = Search::Idle;
            let slice_extent = if source.is_feed {
                SliceExtent::AtCursor
            } else {
                SliceExtent::All
            };
            self.heat_map_options = HeatMapOptions {
                zoom_level: 0,
                slice_extent,
            };
        }
        if let Some(index) = self.pending_index.take() {
            self.cursor.move_to_index(index);
        }
        self.source = Some(source);
    }

    /// Takes the cursor and the display options of `other`, whose tensor has the same shape.
    pub fn follow_viewer(&mut self, other: &Self) {
        self.cursor = other.cursor.clone();
        self.mode = other.mode;
        self.shows_distribution = other.shows_distribution;
        self.histogram_scale = other.histogram_scale;
        self.heat_map_options = other.heat_map_options;
    }

    /// Returns the flat index of the value at the cursor.
    pub fn get_cursor_index(&self) -> usize {
        self.cursor.get_flat_index()
    }

    pub fn is_at_left_edge(&self) -> bool {
        self.get_displayed_tensor().is_none() || self.cursor.get_plane_position().column == 0
    }

    /// Returns `None` if the last frame showed no values.
    pub(super) fn get_displayed_tensor(&self) -> Option<&Tensor> {
        let tensor = self.displayed_source.as_ref()?.tensor.as_ref().ok()?;
        (tensor.len() > 0).then_some(tensor)
    }

    pub(super) fn is_feed(&self) -> bool {
        self.displayed_source
            .as_ref()
            .is_some_and(|source| source.is_feed)
    }

    pub(super) fn is_heat_map(&self) -> bool {
        self.mode == ViewerMode::HeatMap
    }

    pub(super) fn get_slice_extent(&self) -> SliceExtent {
        match self.mode {
            ViewerMode::Grid => SliceExtent::AtCursor,
            ViewerMode::HeatMap => self.heat_map_options.slice_extent,
        }
    }
}
