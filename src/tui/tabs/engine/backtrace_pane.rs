//! Lists the frames of a backtrace, and opens the selected one in the viewer.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::text;
use crate::debugger::backtrace::{Backtrace, Frame, Origin};
use crate::tui::context::{Context, FixedTensor, InspectRequest, ViewerMode};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::draw_pane;
use crate::tui::widgets::spans::{PLAIN, create_name_cell, create_right_cell, create_span};
use crate::tui::widgets::viewer::{SourceId, TensorSource, Viewer};

/// The columns that long element names leave for the op or note.
const MIN_SOURCE_WIDTH: usize = 16;

pub struct BacktracePane {
    backtrace: Arc<Backtrace>,
    pub list: List,
    element_width: usize,
    value_width: usize,
    source_width: usize,
    viewer: Viewer,
    /// The frame that `viewer` shows.
    viewed_index: Option<usize>,
}

impl BacktracePane {
    /// Selects the last frame, which is the cause.
    pub fn new(backtrace: Arc<Backtrace>) -> Self {
        let measure_column = |format_cell: fn(&Frame) -> String| {
            let cells = backtrace.frames.iter().map(format_cell);
            cells
                .map(|cell| text::measure_width(&cell))
                .max()
                .unwrap_or(0)
        };
        let mut list = List::default();
        list.selected_index = backtrace.frames.len() - 1;
        Self {
            list,
            element_width: measure_column(Frame::format_element),
            value_width: measure_column(Frame::format_value),
            source_width: measure_column(Frame::format_source),
            backtrace,
            viewer: Viewer::default(),
            viewed_index: None,
        }
    }

    fn get_selected_frame(&self) -> &Frame {
        let frames = &self.backtrace.frames;
        &frames[self.list.selected_index.min(frames.len() - 1)]
    }

    /// Returns the selected frame's tensor as it was then, with the cursor at the element.
    fn create_selected_tensor(&self) -> FixedTensor {
        let frame = self.get_selected_frame();
        FixedTensor {
            name: frame.tensor.clone(),
            tensor: frame.array.to_tensor(),
            note: self.backtrace.format_location(frame).unwrap_or_default(),
            cursor_index: Some(frame.element_index),
            mode: ViewerMode::Grid,
        }
    }

    pub fn create_inspect_request(&self) -> InspectRequest {
        InspectRequest::Fixed(self.create_selected_tensor())
    }

    /// Draws the frames, and below them the selected frame's tensor.
    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let max_list_height = usize::from(area.height) * 3 / 5;
        let list_height = max_list_height.min(self.backtrace.frames.len() + 2);
        let [list_area, viewer_area] = split_top(area, list_height);
        self.draw_frames(list_area, buffer, context.theme);
        if self.viewed_index != Some(self.list.selected_index) {
            self.viewed_index = Some(self.list.selected_index);
            let fixed = self.create_selected_tensor();
            let source_id = SourceId::Fixed(context.serial_numbers.allocate_number());
            self.viewer.pending_index = fixed.cursor_index;
            self.viewer
                .set_source(TensorSource::from_fixed(source_id, fixed));
        }
        // Only a focused viewer marks its cursor.
        self.viewer
            .draw(viewer_area, buffer, context, Focus::Focused);
    }

    fn draw_frames(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme) {
        let backtrace = &self.backtrace;
        let frames = &backtrace.frames;
        let note = backtrace.format_location(self.get_selected_frame());
        let inner = draw_pane(
            area,
            buffer,
            theme,
            Focus::Focused,
            "Backtrace",
            &note.unwrap_or_default(),
        );
        let number_width = frames.len().to_string().len() + 1;
        let fixed_width = number_width + self.value_width + 4 + MIN_SOURCE_WIDTH;
        let available_width = usize::from(inner.width).saturating_sub(fixed_width);
        let element_width = self.element_width.min(available_width.max(8));
        let create_row = |index: usize| {
            let frame = &frames[index];
            let value_style = if frame.value.to_f64().is_finite() {
                PLAIN
            } else {
                theme.error()
            };
            let source_style = match backtrace.origin {
                _ if index + 1 < frames.len() => theme.dim(),
                Origin::Unknown => theme.warning(),
                _ => theme.accent(),
            };
            let mut spans = vec![
                create_right_cell(&format!("#{index}"), number_width, theme.dim()),
                create_name_cell(&frame.format_element(), element_width, PLAIN),
                create_right_cell(&frame.format_value(), self.value_width + 1, value_style),
            ];
            let source = frame.format_source();
            let location = backtrace.format_location(frame);
            let is_new_location =
                index == 0 || location != backtrace.format_location(&frames[index - 1]);
            let padding = self.source_width - text::measure_width(&source) + 2;
            spans.push(create_span(source, source_style));
            let used_width: usize = spans.iter().map(|span| span.width()).sum();
            if let Some(location) = location.filter(|_| is_new_location)
                && used_width + padding + location.len() <= inner.width.into()
            {
                spans.push(create_span(" ".repeat(padding) + &location, theme.dim()));
            }
            Line::from(spans)
        };
        self.list.draw(
            inner,
            buffer,
            theme,
            Some(Focus::Focused),
            frames.len(),
            create_row,
        );
    }
}
