//! Lays out the viewer's pane, and draws its title and the line that describes the cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::search::Search;
use super::source::{Placeholder, TensorSource, VisibleTensor};
use super::state::Viewer;
use super::{difference, distribution, grid, heat_map};
use crate::tui::context::Context;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_bottom, split_left};
use crate::tui::widgets::pane::{draw_lines, draw_notice, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_name_cell, create_span};

/// The inner size from which the distribution is drawn beside the values.
const MIN_WIDTH_FOR_SIDEBAR: u16 = 110;
const MIN_HEIGHT_FOR_SIDEBAR: u16 = 24;
const SIDEBAR_WIDTH: usize = 42;
const SIDEBAR_MARGIN: usize = 3;
const MIN_NAME_WIDTH: usize = 12;

impl Viewer {
    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context, focus: Focus) {
        self.heat_map_cursor = None;
        let Some(source) = &self.source else {
            return;
        };
        let source = match &self.reference_path {
            Some(path) => difference::poll_difference(&mut context.jobs, source, path),
            None => source.clone(),
        };
        let theme = context.theme;
        let title = format_title(&source, area.width);
        let inner_area = draw_pane(area, buffer, theme, focus, &title, &source.note);
        match &source.tensor {
            Ok(tensor) if tensor.len() == 0 => {
                let message = "This tensor is empty: one of its dims is 0.";
                draw_notice(inner_area, buffer, theme.dim(), message);
            }
            Ok(tensor) if let Err(error) = tensor.check_available() => {
                draw_notice(inner_area, buffer, theme.error(), &format!("✗ {error}"))
            }
            Ok(tensor) => {
                let visible = VisibleTensor {
                    id: &source.id,
                    tensor,
                    focus,
                };
                self.search
                    .poll_result(&mut context.jobs, visible, &mut self.cursor);
                self.draw_tensor(inner_area, buffer, context, visible);
            }
            Err(Placeholder::Notice(message)) => {
                draw_notice(inner_area, buffer, theme.dim(), message)
            }
            Err(Placeholder::Error(message)) => {
                draw_notice(inner_area, buffer, theme.error(), &format!("✗ {message}"))
            }
        }
        self.displayed_source = Some(source);
    }

    fn draw_tensor(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        visible: VisibleTensor,
    ) {
        let scale = self.histogram_scale;
        self.cursor.integer_width = grid::poll_integer_width(context, visible);
        if self.shows_distribution {
            distribution::draw_distribution(area, buffer, context, visible, scale);
        } else if visible.tensor.len() == 1 {
            grid::draw_grid(area, buffer, context, visible, &mut self.cursor);
        } else if self.fits_combined_view(area) {
            self.draw_combined_view(area, buffer, context, visible);
        } else if area.width >= MIN_WIDTH_FOR_SIDEBAR && area.height >= MIN_HEIGHT_FOR_SIDEBAR {
            let values_width = usize::from(area.width) - SIDEBAR_WIDTH;
            let [values_area, right_area] = split_left(area, values_width);
            let [_, sidebar_area] = split_left(right_area, SIDEBAR_MARGIN);
            self.draw_values(values_area, buffer, context, visible);
            distribution::draw_distribution(sidebar_area, buffer, context, visible, scale);
        } else {
            let summary_height = match area.height {
                0..6 => 0,
                6..12 => 1,
                12.. => 3,
            };
            let [values_area, summary_area] = split_bottom(area, summary_height);
            self.draw_values(values_area, buffer, context, visible);
            distribution::draw_summary(summary_area, buffer, context, visible);
        }
    }

    pub(super) fn draw_values(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        visible: VisibleTensor,
    ) {
        let has_cursor_line = visible.is_focused() || self.cursor.has_slices();
        let [values_area, line_area] = split_bottom(area, usize::from(has_cursor_line));
        if self.is_heat_map() {
            let options = self.heat_map_options;
            let cursor = &mut self.cursor;
            heat_map::draw_heat_map(values_area, buffer, context, visible, cursor, options);
        } else {
            grid::draw_grid(values_area, buffer, context, visible, &mut self.cursor);
        }
        let cursor_line = Line::from(vec![
            create_span(
                self.format_cursor_value(context, visible),
                context.theme.title(),
            ),
            self.create_status_span(context.theme),
        ]);
        draw_lines(line_area, buffer, [cursor_line]);
    }

    /// Returns an empty string until the value has been read, and in an unfocused viewer.
    fn format_cursor_value(&self, context: &mut Context, visible: VisibleTensor) -> String {
        let index = self.cursor.get_flat_index();
        let tensor = visible.tensor.clone();
        let poll = context
            .jobs
            .poll((visible.id, index), move |_| tensor.read_scalar(index));
        match poll.into_ready() {
            Some(value) if visible.is_focused() => {
                let coordinates = visible.tensor.shape.format_element("", index);
                format!(
                    "{coordinates} = {}  ",
                    value.format_shortest(visible.tensor.dtype)
                )
            }
            _ => String::new(),
        }
    }

    /// Describes the search if there is one, and otherwise the visible slice.
    fn create_status_span(&self, theme: Theme) -> Span<'static> {
        match self.search {
            Search::Running(_) => create_span("searching…", theme.dim()),
            Search::NotFound(target) => create_span(target.describe_absence(), theme.warning()),
            Search::Idle => create_span(
                self.cursor.describe_slice(self.get_slice_extent()),
                theme.dim(),
            ),
        }
    }
}

fn format_title(source: &TensorSource, pane_width: u16) -> String {
    // The border and the spaces take six columns.
    let available_width = usize::from(pane_width).saturating_sub(source.type_label.len() + 6);
    let name = create_name_cell(&source.name, available_width.max(MIN_NAME_WIDTH), PLAIN);
    format!("{}  {}", name.content.trim_end(), source.type_label)
}
