//! Lays out the panes of the Tensors tab, and handles its keys.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::name_list::NameList;
use super::rows::{Row, RowCache, RowFilter, SortOrder};
use super::table::TensorTable;
use crate::base::ids::{EntryId, OpId};
use crate::base::text;
use crate::bundle::Bundle;
use crate::services::cross_references::find_consumer_of_entry;
use crate::tui::actions::{Action, KeyHint, create_hidden_hints};
use crate::tui::context::{Context, Effect, Link, View};
use crate::tui::jobs::Poll;
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::{split_left, split_top};
use crate::tui::widgets::list::{List, RowClick};
use crate::tui::widgets::pane::{
    draw_notice, draw_pane, format_filtered_title, get_result_or_draw_status,
};
use crate::tui::widgets::viewer::{Placeholder, SourceId, TensorSource, Viewer};

/// Below this width, the focused viewer covers the list.
const MIN_SIDE_BY_SIDE_WIDTH: usize = 120;
/// The height that a table must leave for a preview of its selected tensor.
const MIN_PREVIEW_HEIGHT: usize = 7;
/// The position of the filter and sort hints in the footer.
const LIST_HINT_INDEX: usize = 3;

#[derive(Default)]
pub struct TensorsTab {
    list: List,
    row_filter: RowFilter,
    row_cache: Arc<RowCache>,
    rows: Arc<Vec<Row>>,
    /// The entry to select as soon as the rows are available.
    pending_selection: Option<EntryId>,
    viewer: Viewer,
    is_viewer_focused: bool,
    /// Replaces the viewer while the root or a group is selected.
    table: TensorTable,
    is_table_focused: bool,
    /// Shows the table's selected tensor in the rows that the table leaves free.
    preview: Viewer,
}

impl TensorsTab {
    fn get_selected_row(&self) -> Option<Row> {
        self.rows.get(self.list.selected_index).copied()
    }

    fn get_selected_entry(&self) -> Option<EntryId> {
        self.get_selected_row()?.get_entry_id()
    }

    fn shows_table(&self) -> bool {
        self.get_selected_row()
            .and_then(Row::get_table_scope)
            .is_some()
    }

    fn find_selected_consumer(&self, context: &Context) -> Option<OpId> {
        find_consumer_of_entry(&context.workspace, self.get_selected_entry()?)
    }

    fn poll_rows(&self, context: &mut Context) -> Poll<Vec<Row>> {
        let row_filter = self.row_filter.clone();
        let row_cache = self.row_cache.clone();
        let workspace = context.workspace.clone();
        let summaries = context.tensor_summaries.clone();
        context.jobs.poll(&self.row_filter, move |progress| {
            row_filter.build_rows(&workspace.bundle, &row_cache, &summaries, progress)
        })
    }

    /// Selects the pending entry, if there is one.
    fn set_rows(&mut self, rows: Arc<Vec<Row>>) {
        let row_index = if let Some(entry_id) = self.pending_selection.take() {
            rows.iter()
                .position(|row| row.get_entry_id() == Some(entry_id))
        } else {
            None
        };
        let last_index = rows.len().saturating_sub(1);
        self.list.selected_index = row_index
            .unwrap_or(self.list.selected_index)
            .min(last_index);
        self.rows = rows;
    }

    fn compute_list_width(&self, total_width: usize) -> usize {
        match self.rows.first() {
            None => total_width,
            Some(_) if self.is_viewer_focused && total_width < MIN_SIDE_BY_SIDE_WIDTH => 0,
            Some(_) if self.is_table_focused => 0,
            Some(Row::Flat { .. }) => (total_width * 2 / 5).min(60) + 2,
            Some(_) => {
                let content_width = self.row_cache.get_tree_width() + 3;
                content_width.min(total_width / 3).max(20)
            }
        }
    }

    fn draw_list_pane(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &Context,
        poll: Poll<Vec<Row>>,
    ) {
        let theme = context.theme;
        let bundle = &context.workspace.bundle;
        let subject = match self.row_filter.sort_order {
            SortOrder::Name => "Tensors",
            SortOrder::Size => "By size",
            SortOrder::Range => "By range",
            SortOrder::NanCount => "By NaN count",
        };
        let title = format_filtered_title(subject, &self.row_filter.query);
        let note = match poll {
            Poll::Pending(fraction) => format!("… {:.0}%", 100.0 * fraction),
            _ if self.row_filter.query.is_empty() => bundle.entries.len().to_string(),
            _ => format!("{} of {}", self.rows.len(), bundle.entries.len()),
        };
        let focus = Focus::from(!self.is_viewer_focused);
        let inner = draw_pane(area, buffer, theme, focus, &title, &note);
        // The previous rows stay visible while a job computes the next ones.
        if !self.rows.is_empty() && !matches!(poll, Poll::Failed(_)) {
            let name_list = NameList {
                rows: &self.rows,
                tree: self.row_cache.get_tree(),
                sort_order: self.row_filter.sort_order,
                context,
            };
            name_list.draw(inner, buffer, &mut self.list, focus);
        } else if get_result_or_draw_status(poll, inner, buffer, theme).is_some() {
            draw_notice(inner, buffer, theme.dim(), describe_empty_list(bundle));
        }
    }

    /// Draws the list and the table, and in the rows that they leave free, the preview.
    fn draw_table_layout(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        poll: Poll<Vec<Row>>,
    ) {
        let list_width = self.compute_list_width(area.width.into());
        let list_height = if list_width == 0 {
            0
        } else {
            self.rows.len() + 2
        };
        let table_height = self.table.measure_height();
        let max_height = usize::from(area.height).saturating_sub(MIN_PREVIEW_HEIGHT);
        let previewed_entry = self
            .table
            .get_selected_entry()
            .filter(|_| table_height <= max_height);

        let [mut list_area, mut table_area] = split_left(area, list_width);
        if let Some(entry_id) = previewed_entry {
            let preview_area;
            if list_height <= max_height {
                let top_area;
                [top_area, preview_area] = split_top(area, table_height.max(list_height));
                [list_area, table_area] = split_left(top_area, list_width);
            } else {
                [table_area, preview_area] = split_top(table_area, table_height);
            }
            self.preview
                .set_source(create_tensor_source(&context.workspace.bundle, entry_id));
            self.preview
                .draw(preview_area, buffer, context, Focus::Unfocused);
        }
        self.draw_list_pane(list_area, buffer, context, poll);
        self.table.draw(
            table_area,
            buffer,
            context,
            Focus::from(self.is_table_focused),
        );
    }

    fn handle_table_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        match action {
            Action::Left => self.is_table_focused = false,
            Action::Open => self.reveal_link(Link::Entry(self.table.get_selected_entry()?)),
            Action::Copy => {
                let entry = &context.workspace.bundle.entries[self.table.get_selected_entry()?];
                return Some(Effect::CopyToClipboard(entry.data.name.clone()));
            }
            _ => self.table.list.move_selection(action),
        }
        None
    }

    fn list_entry_hints(&self, context: &Context) -> Vec<KeyHint> {
        let has_consumer = self.find_selected_consumer(context).is_some();
        let consumer_hint = KeyHint::new(Action::Open, "its ops");
        let viewer_hints = self
            .viewer
            .list_key_hints(Focus::from(self.is_viewer_focused));
        let mut hints = Vec::new();
        if self.is_viewer_focused {
            hints.push(KeyHint::new(Action::Back, "list"));
        } else if has_consumer {
            hints.push(KeyHint::new(Action::Right, "values"));
            hints.push(consumer_hint);
        } else {
            hints.push(KeyHint::new(Action::Open, "values"));
        }
        hints.extend(viewer_hints);
        if self.is_viewer_focused && has_consumer {
            hints.push(consumer_hint);
        }
        hints
    }

    /// Selects the group that contains the selected tree row, or else the root.
    fn select_parent_group(&mut self) {
        let Some(selected_node) = self.get_selected_row().and_then(Row::get_node_index) else {
            return;
        };
        let tree = self.row_cache.get_tree();
        for (row_index, row) in self.rows[..self.list.selected_index]
            .iter()
            .enumerate()
            .rev()
        {
            if let Some(node_index) = row.get_node_index()
                && tree[node_index].depth < tree[selected_node].depth
            {
                self.list.selected_index = row_index;
                return;
            }
        }
        self.list.selected_index = 0;
    }

    fn handle_list_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        if let Some(Row::Group {
            node_index,
            is_unfolded,
        }) = self.get_selected_row()
        {
            let toggling_arrow = if is_unfolded {
                Action::Left
            } else {
                Action::Right
            };
            if matches!(action, Action::Open | Action::ToggleFold) || action == toggling_arrow {
                self.row_filter.toggle_group(node_index);
                return None;
            }
        }
        match action {
            Action::Open | Action::Right if self.shows_table() => self.is_table_focused = true,
            Action::CycleSortOrder => {
                self.row_filter.sort_order = self.row_filter.sort_order.get_next();
                self.list.selected_index = 0;
            }
            Action::ToggleFoldAll => {
                self.row_filter.toggle_all_groups();
                self.list.selected_index = 0;
            }
            Action::Open | Action::Right => {
                self.is_viewer_focused = self.get_selected_entry().is_some()
            }
            Action::Left | Action::ToggleFold => self.select_parent_group(),
            Action::Copy => {
                let entry = &context.workspace.bundle.entries[self.get_selected_entry()?];
                return Some(Effect::CopyToClipboard(entry.data.name.clone()));
            }
            _ => self.list.move_selection(action),
        }
        None
    }
}

fn describe_empty_list(bundle: &Bundle) -> &'static str {
    if bundle.files.is_empty() {
        "This is a run directory. Name one of its iterations to see its tensors."
    } else if bundle.entries.is_empty() {
        "These files hold no tensors."
    } else {
        "No tensor matches. Esc shows them all."
    }
}

fn create_tensor_source(bundle: &Bundle, entry_id: EntryId) -> TensorSource {
    let data = &bundle.entries[entry_id].data;
    let tensor = if data.encrypted.is_some() {
        Err(Placeholder::Notice(format!(
            "The values are encrypted and signed, so only the device can read them. They take {}.",
            text::format_bytes(data.count_stored_bytes())
        )))
    } else {
        Ok(data.tensor.clone())
    };
    let mut note = bundle.get_entry_file(entry_id).format_label();
    if data.is_recovered {
        note += ", recovered";
    }
    TensorSource {
        id: SourceId::Entry(entry_id),
        name: data.name.clone(),
        type_label: data.format_type(),
        tensor,
        is_feed: data.is_feed,
        note,
    }
}

impl View for TensorsTab {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let poll = self.poll_rows(context);
        if let Poll::Ready(rows) = &poll {
            self.set_rows(rows.clone());
        }
        if self.get_selected_entry().is_none() {
            self.is_viewer_focused = false;
        }
        if let Some(scope) = self.get_selected_row().and_then(Row::get_table_scope) {
            self.table.poll_rows(scope, self.row_cache.clone(), context);
            return self.draw_table_layout(area, buffer, context, poll);
        }
        self.is_table_focused = false;
        let list_width = self.compute_list_width(area.width.into());
        let [list_area, viewer_area] = split_left(area, list_width);
        self.draw_list_pane(list_area, buffer, context, poll);
        if let Some(entry_id) = self.get_selected_entry() {
            self.viewer
                .set_source(create_tensor_source(&context.workspace.bundle, entry_id));
            let focus = Focus::from(self.is_viewer_focused);
            self.viewer.draw(viewer_area, buffer, context, focus);
        }
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        let mut hints = match self.get_selected_row() {
            Some(_) if self.is_table_focused => vec![
                KeyHint::new(Action::Open, "open"),
                KeyHint::new(Action::Left, "tree"),
                KeyHint::new(Action::Copy, "copy"),
            ],
            Some(Row::Root) => vec![
                KeyHint::new(Action::Open, "table"),
                KeyHint::new(Action::ToggleFoldAll, "fold all"),
            ],
            Some(Row::Group {
                is_unfolded: true, ..
            }) => vec![
                KeyHint::new(Action::Open, "fold"),
                KeyHint::new(Action::Right, "table"),
                KeyHint::new(Action::ToggleFoldAll, "fold all"),
            ],
            Some(Row::Group { .. }) => vec![
                KeyHint::new(Action::Open, "unfold"),
                KeyHint::new(Action::ToggleFoldAll, "fold all"),
            ],
            Some(_) => self.list_entry_hints(context),
            None => Vec::new(),
        };
        if self.is_viewer_focused || context.workspace.bundle.entries.is_empty() {
            return hints;
        }
        let filter_hint = if self.row_filter.query.is_empty() {
            KeyHint::new(Action::Filter, "filter")
        } else {
            KeyHint::new(Action::Back, "clear")
        };
        let hint_index = hints.len().min(LIST_HINT_INDEX);
        hints.insert(hint_index, filter_hint);
        hints.insert(hint_index + 1, KeyHint::new(Action::CycleSortOrder, "sort"));
        if self.shows_table() {
            hints.push(KeyHint::new(Action::ReverseSortOrder, "reverse"));
        }
        hints.extend(create_hidden_hints(&[
            Action::ToggleFold,
            Action::ToggleFoldAll,
        ]));
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        match action {
            Action::Filter => {
                self.is_table_focused = false;
                self.is_viewer_focused = false;
                Some(Effect::OpenPrompt(
                    PromptKind::Filter,
                    self.row_filter.query.clone(),
                ))
            }
            Action::CycleSortOrder if self.shows_table() => {
                self.table.cycle_sort_column();
                None
            }
            Action::ReverseSortOrder => {
                self.table.reverse_order();
                None
            }
            _ if self.is_table_focused => self.handle_table_action(action, context),
            Action::Open if let Some(op_id) = self.find_selected_consumer(context) => {
                Some(Effect::FollowLink(Link::Op(op_id)))
            }
            Action::Left if self.is_viewer_focused && self.viewer.is_at_left_edge() => {
                self.is_viewer_focused = false;
                None
            }
            _ if self.is_viewer_focused || Viewer::is_viewer_action(action) => {
                if Viewer::moves_cursor(action) {
                    self.is_viewer_focused = true;
                }
                self.viewer.handle_action(action, context)
            }
            _ => self.handle_list_action(action, context),
        }
    }

    fn handle_click(&mut self, position: Position) -> bool {
        // The focused table covers the list.
        let row_click = if self.is_table_focused {
            None
        } else {
            self.list.handle_click(position)
        };
        if row_click.is_some() {
            self.is_viewer_focused = false;
        } else if self.shows_table() {
            self.table.handle_header_click(position);
            if let Some(table_click) = self.table.list.handle_click(position) {
                let was_focused = std::mem::replace(&mut self.is_table_focused, true);
                return was_focused && table_click == RowClick::AlreadySelected;
            }
        } else if self.viewer.handle_click(position) {
            self.is_viewer_focused = true;
        }
        row_click == Some(RowClick::AlreadySelected)
    }

    fn reset(&mut self) {
        self.row_filter.toggled_groups.clear();
        *self = Self {
            list: self.list,
            row_filter: self.row_filter.clone(),
            ..Self::default()
        };
    }

    fn go_back(&mut self) -> bool {
        if self.is_table_focused {
            self.is_table_focused = false;
            return true;
        }
        if self.viewer.go_back() {
            return true;
        }
        if self.is_viewer_focused {
            self.is_viewer_focused = false;
            return true;
        }
        if self.row_filter.query.is_empty() {
            return false;
        }
        self.pending_selection = self.get_selected_entry();
        self.row_filter.query.clear();
        true
    }

    fn submit_prompt(
        &mut self,
        kind: PromptKind,
        input: &str,
        context: &mut Context,
    ) -> Option<Effect> {
        if kind != PromptKind::Filter {
            return self.viewer.submit_prompt(kind, input, context);
        }
        if self.row_filter.query != input {
            self.row_filter.query = input.into();
            self.list.selected_index = 0;
        }
        None
    }

    fn reveal_link(&mut self, link: Link) {
        if let Link::Entry(entry_id) = link {
            self.pending_selection = Some(entry_id);
            self.row_filter = RowFilter::default();
            self.is_table_focused = false;
            self.is_viewer_focused = false;
        }
    }
}
