//! Shows an op's output on both sides, and their difference, in viewers that share one cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use crate::base::text;
use crate::services::compare::{OpRow, TensorPair, format_error};
use crate::tensor::Tensor;
use crate::tensor::analysis::compare::subtract_tensors;
use crate::tui::context::{Context, FixedTensor, ViewerMode};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_left, split_top};
use crate::tui::widgets::pane::draw_lines;
use crate::tui::widgets::spans::{PLAIN, create_span};
use crate::tui::widgets::viewer::{SourceId, TensorSource, Viewer};

const LABELS: [&str; 3] = ["A", "B", "A − B"];

struct TensorPane {
    viewer: Viewer,
    tensor: Tensor,
    area: Rect,
}

pub struct TensorPanes {
    title: String,
    /// In the order of `LABELS`. Tensors of different shapes have no difference.
    panes: Vec<TensorPane>,
    focused_index: usize,
}

impl TensorPanes {
    pub fn new(row: &OpRow, pair: &TensorPair, context: &Context) -> Self {
        let mut tensors = vec![pair.actual.clone(), pair.expected.clone()];
        if pair.actual.shape == pair.expected.shape {
            tensors.push(subtract_tensors(&pair.actual, &pair.expected));
        }
        let notes = [
            String::new(),
            String::new(),
            format!("rel_l2 {}", format_error(pair.rel_l2)),
        ];
        let mut panes = Vec::new();
        for ((tensor, label), note) in tensors.into_iter().zip(LABELS).zip(notes) {
            let fixed = FixedTensor {
                name: label.into(),
                tensor: tensor.clone(),
                note,
                cursor_index: None,
                mode: ViewerMode::Grid,
            };
            let id = SourceId::Fixed(context.serial_numbers.allocate_number());
            let mut viewer = Viewer::default();
            viewer.pending_index = pair.max_error_index;
            viewer.set_source(TensorSource::from_fixed(id, fixed));
            panes.push(TensorPane {
                viewer,
                tensor,
                area: Rect::default(),
            });
        }
        Self {
            title: format!(" {}, batch {}", text::escape(&row.tensor), pair.batch),
            focused_index: panes.len() - 1,
            panes,
        }
    }

    pub fn get_viewer(&self) -> &Viewer {
        &self.panes[self.focused_index].viewer
    }

    pub fn get_viewer_mut(&mut self) -> &mut Viewer {
        &mut self.panes[self.focused_index].viewer
    }

    pub fn focus_next(&mut self) {
        self.focused_index = (self.focused_index + 1) % self.panes.len();
    }

    pub fn handle_click(&mut self, position: Position) {
        if let Some(index) = self
            .panes
            .iter()
            .position(|pane| pane.area.contains(position))
        {
            self.focused_index = index;
            self.get_viewer_mut().handle_click(position);
        }
    }

    fn has_difference(&self) -> bool {
        self.panes.len() == LABELS.len()
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let [title_area, panes_area] = split_top(area, 1);
        let row_count = if self.has_difference() { 2 } else { 1 };
        let top_height = usize::from(panes_area.height) / row_count;
        let [top_area, bottom_area] = split_top(panes_area, top_height);
        let [left_area, right_area] = split_left(top_area, usize::from(top_area.width) / 2);
        for (pane, area) in self
            .panes
            .iter_mut()
            .zip([left_area, right_area, bottom_area])
        {
            pane.area = area;
        }

        // The focused viewer is drawn first, since a search moves its cursor while it draws.
        let has_common_shape = self.has_difference();
        let mut focused = self.panes.remove(self.focused_index);
        focused
            .viewer
            .draw(focused.area, buffer, context, Focus::Focused);
        for pane in &mut self.panes {
            if has_common_shape {
                pane.viewer.follow_viewer(&focused.viewer);
            }
            pane.viewer
                .draw(pane.area, buffer, context, Focus::Unfocused);
        }
        self.panes.insert(self.focused_index, focused);
        draw_lines(
            title_area,
            buffer,
            [self.create_title(context.theme, area.width)],
        );
    }

    /// Includes the three values at the cursor, which are in memory.
    fn create_title(&self, theme: Theme, width: u16) -> Line<'static> {
        let index = self.get_viewer().get_cursor_index();
        let mut line = Line::default();
        for (pane, label) in self.panes.iter().zip(LABELS) {
            if self.has_difference()
                && index < pane.tensor.len()
                && let Ok(value) = pane.tensor.read_scalar(index)
            {
                line.push_span(create_span(format!("  {label} "), theme.dim()));
                line.push_span(create_span(value.format_significant(6), PLAIN));
            }
        }
        let title_width = usize::from(width).saturating_sub(line.width() + 1);
        let title = text::fit_to_width(&self.title, title_width);
        line.spans.insert(0, create_span(title, theme.title()));
        line
    }
}
