//! Shows the tensors of one checkpoint, or their differences from another, in the tensor viewer.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::tensor_table::{TensorSelection, TensorTable};
use crate::services::history::SeriesKind;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, Effect};
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::{split_left, split_top};
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_pane, get_result_or_draw_status};
use crate::tui::widgets::viewer::{Placeholder, SourceId, TensorSource, Viewer};

/// The borders and their padding.
const FRAME_WIDTH: usize = 4;
/// The borders and the header.
const FRAME_HEIGHT: usize = 3;

pub struct TensorBrowser {
    selection: TensorSelection,
    /// The tensor to select when the table has loaded.
    pending_name: Option<String>,
    list: List,
    pub viewer: Viewer,
    is_viewer_focused: bool,
}

impl TensorBrowser {
    pub fn new(selection: TensorSelection, selected_name: Option<String>) -> Self {
        Self {
            selection,
            pending_name: selected_name,
            list: List::default(),
            viewer: Viewer::default(),
            is_viewer_focused: false,
        }
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let theme = context.theme;
        let poll = self.selection.poll_table(context);
        let Some(table) = get_result_or_draw_status(poll, area, buffer, theme) else {
            return;
        };
        if let Some(name) = self.pending_name.take() {
            let index = table.tensors.iter().position(|tensor| tensor.name == name);
            self.list.selected_index = index.unwrap_or(0);
        }
        let table_height = table.tensors.len() + FRAME_HEIGHT;
        let [table_area, viewer_area] = if table_height <= usize::from(area.height) / 3 {
            split_top(area, table_height)
        } else {
            let table_width = table.measure_width() + FRAME_WIDTH;
            split_left(area, table_width.min(usize::from(area.width) / 2))
        };
        let focus = Focus::from(!self.is_viewer_focused);
        let title = self.selection.format_title();
        let inner = draw_pane(
            table_area,
            buffer,
            theme,
            focus,
            &title,
            &table.describe_contents(),
        );
        table.draw(inner, buffer, theme, &mut self.list, Some(focus));
        if let Some(source) = self.create_source(&table) {
            self.viewer.set_source(source);
        }
        self.viewer
            .draw(viewer_area, buffer, context, self.is_viewer_focused.into());
    }

    fn create_source(&self, table: &TensorTable) -> Option<TensorSource> {
        let index = self.list.selected_index;
        let tensor = table.tensors.get(index)?;
        Some(TensorSource {
            id: SourceId::Fixed(table.source_numbers[index]),
            name: tensor.name.clone(),
            type_label: tensor.type_label.clone(),
            tensor: tensor.values.clone().map_err(Placeholder::Notice),
            is_feed: tensor.kind == SeriesKind::Outfeed,
            note: self.selection.format_title().to_lowercase(),
        })
    }

    pub fn list_key_hints(&self) -> Vec<KeyHint> {
        let mut hints = vec![KeyHint::new(Action::Back, "back")];
        if !self.is_viewer_focused {
            hints.push(KeyHint::new(Action::Open, "values"));
        }
        hints.extend(self.viewer.list_key_hints(self.is_viewer_focused.into()));
        hints
    }

    pub fn handle_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        if self.is_viewer_focused && action == Action::Left && self.viewer.is_at_left_edge() {
            self.is_viewer_focused = false;
        } else if self.is_viewer_focused
            || Viewer::is_viewer_action(action)
            || action == Action::Copy
        {
            self.is_viewer_focused |= Viewer::moves_cursor(action);
            return self.viewer.handle_action(action, context);
        } else if matches!(action, Action::Right | Action::Open) {
            self.is_viewer_focused = true;
        } else {
            self.list.move_selection(action);
        }
        None
    }

    pub fn handle_click(&mut self, position: Position) {
        if self.list.handle_click(position).is_some() {
            self.is_viewer_focused = false;
        } else if self.viewer.handle_click(position) {
            self.is_viewer_focused = true;
        }
    }

    /// Returns `false` if only the browser itself is left to close.
    pub fn go_back(&mut self) -> bool {
        self.viewer.go_back() || std::mem::take(&mut self.is_viewer_focused)
    }
}
