//! The finder's window: its query, its keys and its layout.

use std::sync::Arc;

use crossterm::event::KeyEvent;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Margin, Position, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Clear, Widget};

use super::actions::{ActionItem, Invocation};
use super::item::{Catalog, Item, ItemKind};
use super::matching::{self, Matches, Query};
use super::rows::{COLUMN_GAP, KIND_WIDTH, Row};
use crate::base::error::Error;
use crate::base::text;
use crate::tui::actions::{self, Action};
use crate::tui::context::{Context, Link};
use crate::tui::filter::NameMatcher;
use crate::tui::jobs::Poll;
use crate::tui::prompt::{Prompt, PromptKind};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::{List, RowClick};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::create_span;

const MIN_WINDOW_WIDTH: u16 = 80;
/// The borders and the padding.
const FRAME_WIDTH: usize = 4;
/// The borders, the query and the kinds.
const FRAME_HEIGHT: usize = 4;
/// Labels are truncated to keep this much of the details.
const MIN_DETAIL_WIDTH: usize = 12;

/// What the user chose.
pub enum Selection {
    Link(Link),
    Invocation(Invocation),
}

#[derive(PartialEq)]
pub enum FinderResponse {
    StayOpen,
    Close,
}

struct KindButton {
    area: Rect,
    kind: Option<ItemKind>,
}

pub struct Finder {
    pub prompt: Prompt,
    catalog: Catalog,
    /// Distinguishes this finder's jobs from those of one with other actions.
    serial_number: u64,
    kind: Option<ItemKind>,
    /// Those of an earlier query while `is_matching` is set.
    matches: Arc<Matches>,
    is_matching: bool,
    query_error: Option<Error>,
    /// Set by Enter, which takes effect as soon as the matches are those of the query.
    is_submitted: bool,
    list: List,
    /// That of the last frame. Its width never shrinks, so that typing does not move the window.
    window_area: Rect,
    kind_buttons: Vec<KindButton>,
}

impl Finder {
    pub fn new(actions: Vec<ActionItem>, context: &Context) -> Self {
        Self {
            prompt: Prompt::new(PromptKind::Find, String::new()),
            catalog: Catalog::new(context.workspace.clone(), Arc::new(actions)),
            serial_number: context.serial_numbers.allocate_number(),
            kind: None,
            matches: Arc::default(),
            is_matching: true,
            query_error: None,
            is_submitted: false,
            list: List::default(),
            window_area: Rect::ZERO,
            kind_buttons: Vec::new(),
        }
    }

    pub fn handle_key(&mut self, key: KeyEvent) -> FinderResponse {
        match actions::format_key(key).as_str() {
            "esc" | "ctrl-c" => return FinderResponse::Close,
            _ if self.is_submitted => {}
            "enter" => self.is_submitted = true,
            "↑" | "ctrl-p" => self.move_selection(Action::Up),
            "↓" | "ctrl-n" => self.move_selection(Action::Down),
            "pgup" => self.move_selection(Action::PageUp),
            "pgdn" => self.move_selection(Action::PageDown),
            "tab" => self.cycle_kind(1),
            "shift-tab" => self.cycle_kind(ItemKind::ALL.len()),
            _ => self.edit_query(|prompt| prompt.handle_key(key, &[], None)),
        }
        FinderResponse::StayOpen
    }

    pub fn paste_text(&mut self, pasted_text: &str) {
        self.edit_query(|prompt| prompt.paste_text(pasted_text));
    }

    fn edit_query(&mut self, edit: impl FnOnce(&mut Prompt)) {
        let previous_query = self.prompt.input.value().to_owned();
        edit(&mut self.prompt);
        if self.prompt.input.value() != previous_query {
            self.list.selected_index = 0;
        }
    }

    pub fn move_selection(&mut self, action: Action) {
        self.list.move_selection(action);
    }

    pub fn handle_click(&mut self, position: Position) -> FinderResponse {
        if !self.window_area.contains(position) {
            return FinderResponse::Close;
        }
        let mut buttons = self.kind_buttons.iter();
        if let Some(button) = buttons.find(|button| button.area.contains(position)) {
            self.select_kind(button.kind);
        } else if self.list.handle_click(position) == Some(RowClick::AlreadySelected) {
            self.is_submitted = true;
        }
        FinderResponse::StayOpen
    }

    /// Advances by `step_count` in the cycle of [`iter_kind_filters`].
    fn cycle_kind(&mut self, step_count: usize) {
        let mut filters = iter_kind_filters()
            .cycle()
            .skip_while(|&kind| kind != self.kind);
        let kind = filters.nth(step_count).flatten();
        self.select_kind(kind);
    }

    fn select_kind(&mut self, kind: Option<ItemKind>) {
        self.kind = kind;
        self.list.selected_index = 0;
    }

    /// Polls the job that matches the query. Returns the selection once it has been submitted.
    pub fn poll_selection(&mut self, context: &mut Context) -> Option<Selection> {
        if !Arc::ptr_eq(&self.catalog.workspace, &context.workspace) {
            // A reload has invalidated the ids in the matches.
            self.catalog = Catalog::new(context.workspace.clone(), self.catalog.actions.clone());
            self.matches = Arc::default();
        }
        let query = Query {
            text: self.prompt.input.value().into(),
            kind: self.kind,
        };
        let catalog = self.catalog.clone();
        let key = (self.serial_number, query.clone());
        let poll = context.jobs.poll(key, move |progress| {
            matching::find_matches(&catalog, query, progress)
        });
        self.is_matching = matches!(poll, Poll::Pending(_));
        self.query_error = None;
        match poll {
            Poll::Pending(_) => return None,
            Poll::Ready(matches) => self.matches = matches,
            Poll::Failed(error) => {
                self.matches = Arc::default();
                self.query_error = Some(error);
            }
        }
        if !std::mem::take(&mut self.is_submitted) {
            return None;
        }
        let items = &self.matches.items;
        Some(
            match *items.get(self.list.selected_index).or(items.last())? {
                Item::Stream(stream_id) => Selection::Link(Link::Stream(stream_id)),
                Item::Entry(entry_id) => Selection::Link(Link::Entry(entry_id)),
                Item::Op(op_id) => Selection::Link(Link::Op(op_id)),
                Item::Checkpoint { iteration } => Selection::Link(Link::Checkpoint { iteration }),
                Item::Action(index) => {
                    Selection::Invocation(self.catalog.actions[index].invocation)
                }
            },
        )
    }

    /// Returns the area in which the caller draws the prompt.
    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme) -> Rect {
        let match_count = self.matches.items.len();
        let top_margin = area.height / 12;
        let available_area = area.inner(Margin::new(0, top_margin));
        let [rows_area, _] = split_top(available_area, match_count.max(1) + FRAME_HEIGHT);
        let [_, provisional_list_area] = split_top(rows_area, FRAME_HEIGHT);
        let visible_range = self
            .list
            .update_visible_rows(provisional_list_area, match_count);
        let rows: Vec<Row> = self.matches.items[visible_range.clone()]
            .iter()
            .map(|&item| Row::new(&self.catalog, item))
            .collect();
        let label_width = measure_column(rows.iter().map(|row| &row.label.text));
        let detail_width = measure_column(rows.iter().map(|row| &row.detail));
        let fixed_width = FRAME_WIDTH + KIND_WIDTH + 1 + COLUMN_GAP;
        let content_width = (fixed_width + label_width + detail_width).min(area.width.into());
        let min_width = self.window_area.width.max(MIN_WINDOW_WIDTH);
        let width = min_width.max(content_width as u16);
        self.window_area = rows_area.centered_horizontally(Constraint::Length(width));

        Clear.render(self.window_area, buffer);
        let note = self.format_note();
        let inner = draw_pane(
            self.window_area,
            buffer,
            theme,
            Focus::Focused,
            "Find",
            &note,
        );
        let [prompt_area, lower_area] = split_top(inner, 1);
        let [kinds_area, list_area] = split_top(lower_area, 1);
        self.draw_kinds(kinds_area, buffer, theme);

        let reserved_width = fixed_width + detail_width.min(MIN_DETAIL_WIDTH);
        let max_label_width = usize::from(self.window_area.width).saturating_sub(reserved_width);
        let label_width = label_width.min(max_label_width);
        if let Ok(mut matcher) = NameMatcher::from_query(self.matches.query.text.trim()) {
            let create_row = |index: usize| match rows.get(index.wrapping_sub(visible_range.start))
            {
                Some(row) => row.format_line(&mut matcher, label_width, theme),
                None => Line::default(),
            };
            let focus = Some(Focus::Focused);
            self.list
                .draw(list_area, buffer, theme, focus, match_count, create_row);
        }
        if match_count == 0 {
            draw_lines(list_area, buffer, [self.describe_empty_list(theme)]);
        }
        prompt_area
    }

    fn format_note(&self) -> String {
        let total_count = self.matches.count_matches(self.matches.query.kind);
        let listed_count = self.matches.items.len();
        if self.is_matching {
            "matching…".into()
        } else if listed_count < total_count {
            format!("the first {listed_count} of {total_count} matches")
        } else {
            text::format_count(total_count, "match")
        }
    }

    fn describe_empty_list(&self, theme: Theme) -> Line<'static> {
        match &self.query_error {
            Some(error) => Line::styled(format!("✗ {error}"), theme.error()),
            None if self.is_matching => Line::default(),
            None => Line::styled("Nothing matches.", theme.dim()),
        }
    }

    fn draw_kinds(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme) {
        self.kind_buttons.clear();
        let mut line = Line::default();
        for kind in iter_kind_filters() {
            let title = match kind {
                Some(item_kind) if self.is_matching && self.matches.items.is_empty() => {
                    format!("… {}s", item_kind.name())
                }
                Some(item_kind) => {
                    text::format_count(self.matches.count_matches(kind), item_kind.name())
                }
                None => "all".into(),
            };
            let span = if kind == self.kind {
                create_span(format!("[{title}]"), theme.title())
            } else {
                create_span(format!(" {title} "), theme.dim())
            };
            let button_area = Rect {
                x: area.x + line.width() as u16,
                width: span.width() as u16,
                ..area
            };
            self.kind_buttons.push(KindButton {
                area: button_area,
                kind,
            });
            line.push_span(span);
        }
        draw_lines(area, buffer, [line]);
    }
}

/// Iterates over `None`, which lists every kind, and then over each kind.
fn iter_kind_filters() -> impl Iterator<Item = Option<ItemKind>> + Clone {
    std::iter::once(None).chain(ItemKind::ALL.map(Some))
}

fn measure_column<'a>(cells: impl Iterator<Item = &'a String>) -> usize {
    let widths = cells.map(|cell| text::measure_width(cell));
    widths.max().unwrap_or(0)
}
