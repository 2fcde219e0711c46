//! Composes the panes of the Streams tab, and routes its keys.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::hops::find_link;
use super::layout::{self, LineCounts, TabLayout};
use super::path_pane::{LineAction, PathPane};
use super::rows::Subject;
use super::tree_pane::TreePane;
use super::{programs, values};
use crate::base::ids::StreamId;
use crate::services::cross_references::find_producer_of_stream;
use crate::services::stream_path::HopTarget;
use crate::tui::actions::{Action, KeyHint, create_hidden_hints};
use crate::tui::context::{Context, Effect, Link, View};
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;
use crate::tui::widgets::list::RowClick;
use crate::tui::widgets::pane::{draw_notice, draw_pane};

const NO_STREAMS_NOTICE: &str = "Streams are listed in an executable's metadata, and these files \
    have none. Press 3 for the tensors.";

#[derive(Default)]
pub struct StreamsTab {
    tree_pane: TreePane,
    path_pane: PathPane,
    is_path_focused: bool,
}

/// Links a stream to its data, or else to an entry that a finding names, or else to its producer.
fn find_stream_link(stream_id: StreamId, context: &Context) -> Option<Link> {
    let workspace = &context.workspace;
    if let Some(entry_id) = workspace.bundle.stream_sources.sources[stream_id].entry() {
        return Some(Link::Entry(entry_id));
    }
    find_link(&HopTarget::MissingData(stream_id), context)
        .or_else(|| find_producer_of_stream(workspace, stream_id).map(Link::Op))
}

fn get_link_label(link: Link) -> &'static str {
    match link {
        Link::Stream(_) => "its stream",
        Link::Entry(_) => "its tensor",
        Link::Op(_) => "its op",
        Link::Transfer(_) => "engine",
        _ => "checkpoints",
    }
}

impl StreamsTab {
    fn get_subject(&self) -> Option<Subject> {
        Some(self.tree_pane.get_selected_row()?.subject)
    }

    /// Whether Right moves to the path, because the selected row has nothing to unfold.
    fn can_focus_path(&self) -> bool {
        let row = self.tree_pane.get_selected_row();
        row.is_some_and(|row| row.is_unfolded || matches!(row.subject, Subject::Stream(_)))
    }

    /// Returns the handle or the prefix of the selected row.
    fn get_selected_name(&self, context: &Context) -> Option<String> {
        Some(match self.get_subject()? {
            Subject::Stream(id) => context.workspace.bundle.streams[id].handle.0.clone(),
            Subject::Group(id) => self.tree_pane.get_tree()?.groups[id].prefix.clone(),
        })
    }

    fn focus_tree(&mut self) {
        self.is_path_focused = false;
        self.path_pane.list.selected_index = 0;
    }

    fn handle_tree_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        match (action, self.get_subject()?) {
            (Action::Right, _) if self.can_focus_path() => self.is_path_focused = true,
            (Action::Open, Subject::Stream(stream_id)) => {
                match find_stream_link(stream_id, context) {
                    Some(link) => return Some(Effect::FollowLink(link)),
                    None => self.is_path_focused = true,
                }
            }
            _ => self.tree_pane.handle_action(action),
        }
        None
    }

    fn handle_path_action(&mut self, action: Action) -> Option<Effect> {
        match action {
            Action::Left => self.focus_tree(),
            Action::Open => match self.path_pane.get_selected_action()? {
                LineAction::FollowLink(link) => return Some(Effect::FollowLink(link)),
                LineAction::ExpandStages => self.path_pane.is_expanded = true,
            },
            _ => self.path_pane.list.move_selection(action),
        }
        None
    }

    fn list_tree_hints(&self, context: &Context) -> Vec<KeyHint> {
        let mut hints = Vec::new();
        if let Some(row) = self.tree_pane.get_selected_row() {
            let label = match row.subject {
                Subject::Group(_) if row.is_unfolded => "fold",
                Subject::Group(_) => "unfold",
                Subject::Stream(id) => find_stream_link(id, context).map_or("", get_link_label),
            };
            hints.push(KeyHint::new(Action::Open, label));
        }
        if self.can_focus_path() {
            hints.push(KeyHint::new(Action::Right, "path"));
        }
        let row_filter = self.tree_pane.get_filter();
        hints.push(KeyHint::new(Action::Filter, "filter"));
        if row_filter.shows_findings_only {
            hints.push(KeyHint::new(Action::ToggleFindingsOnly, "all streams"));
        } else {
            hints.push(KeyHint::new(Action::ToggleFindingsOnly, "faults only"));
        }
        if row_filter.is_filtering() {
            hints.push(KeyHint::new(Action::Back, "clear"));
        } else if self.tree_pane.has_folded_group() {
            hints.push(KeyHint::new(Action::ToggleFoldAll, "unfold all"));
        } else {
            hints.push(KeyHint::new(Action::ToggleFoldAll, "fold all"));
        }
        hints.extend(create_hidden_hints(&[Action::ToggleFold]));
        hints
    }

    fn list_path_hints(&self) -> Vec<KeyHint> {
        let mut hints = Vec::new();
        if let Some(line_action) = self.path_pane.get_selected_action() {
            let label = match line_action {
                LineAction::FollowLink(link) => get_link_label(link),
                LineAction::ExpandStages => "list all",
            };
            hints.push(KeyHint::new(Action::Open, label));
        }
        hints.push(KeyHint::new(Action::Left, "tree"));
        hints
    }

    /// A stream's fix takes precedence over its handle. A group's does so only in the path.
    fn get_copied_fix(&self) -> Option<&String> {
        let is_stream = matches!(self.get_subject()?, Subject::Stream(_));
        let fix_command = self.path_pane.fix_command.as_ref();
        fix_command.filter(|_| is_stream || self.is_path_focused)
    }
}

impl View for StreamsTab {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let theme = context.theme;
        if context.workspace.bundle.streams.is_empty() {
            let inner = draw_pane(area, buffer, theme, Focus::Focused, "Streams", "");
            return draw_notice(inner, buffer, theme.dim(), NO_STREAMS_NOTICE);
        }
        self.tree_pane
            .update_rows(layout::get_row_capacity(area), context);
        let (Some(subject), Some(tree)) = (self.get_subject(), self.tree_pane.get_tree().cloned())
        else {
            self.path_pane = PathPane::default();
            self.is_path_focused = false;
            return self.tree_pane.draw(area, buffer, Focus::Focused, context);
        };
        let layout = TabLayout::new(area, self.tree_pane.measure_width(context));
        let summary = match subject {
            Subject::Stream(stream_id) => values::format_value_summary(stream_id, context),
            Subject::Group(_) => None,
        };
        self.path_pane
            .update_lines(subject, &tree, layout.get_path_limits(), summary, context);
        let transfer_totals = programs::poll_transfer_totals(context);
        let areas = layout.arrange_panes(&LineCounts {
            tree: self.tree_pane.count_rows(),
            path: self.path_pane.count_lines(),
            programs: transfer_totals.len(),
        });
        self.tree_pane.draw(
            areas.tree,
            buffer,
            Focus::from(!self.is_path_focused),
            context,
        );
        self.path_pane.draw(
            areas.path,
            buffer,
            Focus::from(self.is_path_focused),
            context,
        );
        if !areas.programs.is_empty() {
            programs::draw_programs(areas.programs, buffer, &transfer_totals, theme);
        }
        if !areas.values.is_empty() {
            values::draw_values(areas.values, buffer, subject, &tree, context);
        }
        if !areas.largest.is_empty() {
            values::draw_largest_streams(areas.largest, buffer, None, &tree, context);
        }
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        if context.workspace.bundle.streams.is_empty() {
            return Vec::new();
        }
        let mut hints = if self.is_path_focused {
            self.list_path_hints()
        } else {
            self.list_tree_hints(context)
        };
        match self.get_copied_fix() {
            Some(_) => hints.insert(1, KeyHint::new(Action::Copy, "copy fix")),
            None => hints.push(KeyHint::new(Action::Copy, "copy")),
        }
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        match action {
            Action::Filter => {
                self.focus_tree();
                let query = self.tree_pane.get_filter().query.clone();
                Some(Effect::OpenPrompt(PromptKind::Filter, query))
            }
            Action::ToggleFindingsOnly => {
                self.tree_pane.toggle_findings_only();
                None
            }
            Action::Copy => {
                let fix_command = self.get_copied_fix().cloned();
                let copied_text = fix_command.or_else(|| self.get_selected_name(context));
                copied_text.map(Effect::CopyToClipboard)
            }
            _ if self.is_path_focused => self.handle_path_action(action),
            _ => self.handle_tree_action(action, context),
        }
    }

    fn handle_click(&mut self, position: Position) -> bool {
        let was_path_focused = self.is_path_focused;
        let click = if let Some(click) = self.tree_pane.list.handle_click(position) {
            self.focus_tree();
            click
        } else if let Some(click) = self.path_pane.list.handle_click(position) {
            self.is_path_focused = true;
            click
        } else {
            return false;
        };
        click == RowClick::AlreadySelected && was_path_focused == self.is_path_focused
    }

    fn reset(&mut self) {
        self.tree_pane.reset();
        self.path_pane = PathPane::default();
        self.is_path_focused = false;
    }

    fn go_back(&mut self) -> bool {
        if self.is_path_focused {
            self.focus_tree();
        } else if self.tree_pane.get_filter().is_filtering() {
            self.tree_pane.clear_filter();
        } else {
            return false;
        }
        true
    }

    fn submit_prompt(&mut self, _: PromptKind, input: &str, _: &mut Context) -> Option<Effect> {
        self.tree_pane.set_query(input);
        None
    }

    fn reveal_link(&mut self, link: Link) {
        if let Link::Stream(stream_id) = link {
            self.focus_tree();
            self.tree_pane.reveal_stream(stream_id);
        }
    }
}
