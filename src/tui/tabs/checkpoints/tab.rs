//! Lays out the panes of the Checkpoints tab, and handles its keys.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::browser::TensorBrowser;
use super::charts::draw_series_charts;
use super::feeds::{ROWS_PER_FEED, draw_feed_positions};
use super::follower::{RunFollower, Timeline};
use super::forecast::ForecastPanes;
use super::resume::ResumePane;
use super::series_list::{SeriesPane, measure_series_width};
use super::tensor_table::TensorSelection;
use super::timeline::{TimelinePane, format_entry_label};
use crate::base::error::Result;
use crate::base::text;
use crate::services::checkpoints::{CheckpointDetails, CheckpointEntry};
use crate::services::history::Series;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, Effect, Link, View};
use crate::tui::jobs::Poll;
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::{split_bottom, split_left, split_top};
use crate::tui::widgets::line_chart::ChartArea;
use crate::tui::widgets::list::{List, RowClick};
use crate::tui::widgets::pane::{draw_lines, draw_notice, draw_pane, get_result_or_draw_status};

const EMPTY_NOTICE: &str =
    "There is no bundle or checkpoint here. Name a run directory too, or add --ckpt.";
/// The two horizontal borders of a pane.
const BORDER_HEIGHT: usize = 2;
/// The borders of a pane, with their padding.
const FRAME_WIDTH: u16 = 4;

#[derive(Clone, Copy, Default, PartialEq)]
enum Pane {
    #[default]
    Timeline,
    Series,
    Feeds,
}

#[derive(Default)]
pub struct CheckpointsTab {
    follower: RunFollower,
    /// The timeline of the last frame, to which the selection refers.
    timeline: Arc<Timeline>,
    /// The selected entry's details, once they are loaded.
    details: Option<Result<Arc<CheckpointDetails>>>,
    focused_pane: Pane,
    timeline_list: List,
    series_list: List,
    feed_list: List,
    comparison_list: List,
    are_feeds_scrollable: bool,
    chart_areas: Vec<ChartArea>,
    /// The iteration of the chart's cursor, if it is not that of the selected checkpoint.
    cursor_iteration: Option<u64>,
    /// The checkpoint with which the selected one is compared.
    base_iteration: Option<u64>,
    /// The checkpoint to select when the timeline has loaded.
    pending_iteration: Option<u64>,
    forecast: ForecastPanes,
    /// Replaces all panes.
    browser: Option<TensorBrowser>,
}

impl CheckpointsTab {
    fn get_selected_entry(&self) -> Option<&CheckpointEntry> {
        self.timeline.entries.get(self.timeline_list.selected_index)
    }

    fn get_selected_series(&self) -> Option<&Series> {
        let all_series = &self.follower.measured.history.series;
        all_series.get(self.series_list.selected_index)
    }

    fn get_cursor_iteration(&self) -> Option<u64> {
        self.cursor_iteration
            .or_else(|| self.get_selected_entry()?.iteration)
    }

    fn get_details(&self) -> Option<&Arc<CheckpointDetails>> {
        self.details.as_ref()?.as_ref().ok()
    }

    fn get_command(&self) -> Option<&String> {
        let has_findings = !self.get_selected_entry()?.findings.is_empty();
        self.get_details()?
            .command
            .as_ref()
            .ok()
            .filter(|_| !has_findings)
    }

    fn get_focus(&self, pane: Pane) -> Focus {
        Focus::from(self.focused_pane == pane)
    }

    /// Selects the engine's checkpoint, or else the last one. A selection of the last one then
    /// follows a growing run.
    fn set_timeline(&mut self, timeline: Arc<Timeline>, context: &Context) {
        let workspace = &context.workspace;
        let last_index = timeline.entries.len().saturating_sub(1);
        let is_following = self.timeline_list.selected_index + 1 >= self.timeline.entries.len()
            && self.cursor_iteration.is_none()
            && self.base_iteration.is_none();
        if self.timeline.entries.is_empty() && workspace.start_checkpoint().is_some() {
            let mut entries = timeline.entries.iter();
            let start_index = entries.position(|entry| entry.is_engine_start(workspace));
            self.timeline_list.selected_index = start_index.unwrap_or(last_index);
        } else if is_following {
            self.timeline_list.selected_index = last_index;
        } else if let Some(iteration) = self.get_selected_entry().and_then(|entry| entry.iteration)
        {
            self.timeline_list.selected_index = timeline.find_entry_index(iteration);
        }
        self.timeline_list.selected_index = self.timeline_list.selected_index.min(last_index);
        self.timeline = timeline;
    }

    /// Also selects the checkpoint that covers `iteration`.
    fn move_cursor(&mut self, iteration: u64) {
        self.cursor_iteration = Some(iteration);
        self.timeline_list.selected_index = self.timeline.find_entry_index(iteration);
    }

    fn step_cursor(&mut self, offset: isize) -> Option<()> {
        let series = self.get_selected_series()?;
        let index = series.find_point_index(self.get_cursor_iteration().unwrap_or(0));
        let point = series.points.get(index.checked_add_signed(offset)?)?;
        self.move_cursor(point.iterations.latest);
        Some(())
    }

    fn select_first_non_finite(&mut self) -> Option<Effect> {
        let history = &self.follower.measured.history;
        let description = history.describe_first_non_finite()?;
        let (series_index, point) = history.find_first_non_finite()?;
        self.series_list.selected_index = series_index;
        self.move_cursor(point.iterations.latest);
        Some(Effect::ShowStatus(Ok(description)))
    }

    /// While the base itself is selected, it is compared with an adjacent checkpoint.
    fn get_tensor_selection(&self) -> Option<TensorSelection> {
        let iteration = self.get_selected_entry()?.iteration?;
        let mut base = self
            .base_iteration
            .and_then(|base| self.timeline.find_saved(base));
        if self.base_iteration == Some(iteration) {
            let index = self.timeline.find_saved_index(iteration)?;
            let saved_iterations = &self.timeline.run.as_ref()?.saved_iterations;
            base = saved_iterations.get(index.checked_sub(1).unwrap_or(1));
        }
        Some(TensorSelection {
            saved: self.timeline.find_saved(iteration)?.clone(),
            base: base.cloned(),
            revision: self.timeline.revision,
        })
    }

    fn open_browser(&mut self) {
        let series = self.get_selected_series();
        let name = series
            .filter(|_| self.focused_pane == Pane::Series)
            .map(|series| series.name.clone());
        let selection = self.get_tensor_selection();
        self.browser = selection.map(|selection| TensorBrowser::new(selection, name));
    }

    fn poll_details(&mut self, context: &mut Context) {
        let entry_index = self.timeline_list.selected_index;
        let timeline = self.timeline.clone();
        let workspace = context.workspace.clone();
        let poll = context
            .jobs
            .poll((timeline.revision, entry_index), move |_| {
                timeline.entries[entry_index].load_details(&workspace, timeline.run.as_ref())
            });
        self.details = match poll {
            Poll::Ready(details) => Some(Ok(details)),
            Poll::Failed(error) => Some(Err(error)),
            Poll::Pending(_) => None,
        };
    }

    /// Draws the feeds and the command at the bottom of `area`, and returns the remainder.
    fn draw_details(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) -> Rect {
        let theme = context.theme;
        let entry = &self.timeline.entries[self.timeline_list.selected_index];
        let history = &self.follower.measured.history;
        let resume_pane = ResumePane {
            entry,
            details: self
                .details
                .as_ref()
                .map(|details| details.as_deref().map_err(Clone::clone)),
            record: entry
                .iteration
                .and_then(|iteration| history.find_checkpoint(iteration)),
            has_run: self.timeline.run.is_some(),
            theme,
        };
        let feed_count = entry
            .checkpoint
            .as_ref()
            .map_or(0, |checkpoint| checkpoint.positions.len());
        let feeds_width = if feed_count == 0 {
            0
        } else {
            area.width * 9 / 20
        };
        let lines =
            resume_pane.create_lines((area.width - feeds_width).saturating_sub(FRAME_WIDTH));
        let height = usize::from(area.height);
        let feed_row_count = ROWS_PER_FEED * feed_count;
        let row_count = lines
            .len()
            .min(height / 3)
            .max(feed_row_count.min(height / 5));
        self.are_feeds_scrollable = feed_row_count > row_count;
        let [remainder, details_area] = split_bottom(area, row_count + BORDER_HEIGHT);
        let [feeds_area, resume_area] = split_left(details_area, feeds_width.into());

        let inner = draw_pane(
            resume_area,
            buffer,
            theme,
            Focus::Unfocused,
            resume_pane.get_title(),
            "",
        );
        draw_lines(inner, buffer, lines);
        if feed_count > 0 {
            let title = format!("Feeds, {}", text::escape(&format_entry_label(entry)));
            let focus = self.get_focus(Pane::Feeds);
            let inner = draw_pane(feeds_area, buffer, theme, focus, &title, "");
            if let Some(details) = self.get_details().cloned() {
                let highlight = (focus == Focus::Focused).then_some(focus);
                draw_feed_positions(
                    inner,
                    buffer,
                    theme,
                    &details.positions,
                    &mut self.feed_list,
                    highlight,
                );
            }
        }
        remainder
    }

    fn draw_run(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let theme = context.theme;
        let measured = self.follower.measured.clone();
        let row_count = self
            .timeline
            .entries
            .len()
            .max(measured.history.series.len());
        let list_height = (row_count + 1 + BORDER_HEIGHT).min(usize::from(area.height) / 2);
        let [lists_area, chart_area] = split_top(area, list_height);

        let timeline_focus = self.get_focus(Pane::Timeline);
        let series_focus = self.get_focus(Pane::Series);
        let timeline_pane = TimelinePane {
            workspace: &context.workspace,
            timeline: &self.timeline,
            measured: &measured,
            base_iteration: self.base_iteration,
            theme,
        };
        let width = usize::from(area.width);
        let timeline_width = timeline_pane
            .measure_full_width()
            .min(width / 2)
            .min(width.saturating_sub(measure_series_width(&measured)))
            .max(timeline_pane.measure_min_width());
        let [timeline_area, series_area] = split_left(lists_area, timeline_width);
        timeline_pane.draw(
            timeline_area,
            buffer,
            &mut self.timeline_list,
            timeline_focus,
        );
        let series_pane = SeriesPane {
            follower: &self.follower,
            iteration: self.get_cursor_iteration(),
            theme,
        };
        series_pane.draw(series_area, buffer, &mut self.series_list, series_focus);

        self.chart_areas.clear();
        if let Some(selection) = self.get_tensor_selection()
            && selection.base.is_some()
        {
            self.draw_comparison(chart_area, buffer, context, &selection);
        } else if let Some(series) = self.get_selected_series() {
            let cursor_iteration = self.get_cursor_iteration();
            self.chart_areas =
                draw_series_charts(chart_area, buffer, theme, series, cursor_iteration);
        } else {
            let inner = draw_pane(chart_area, buffer, theme, Focus::Unfocused, "History", "");
            draw_notice(
                inner,
                buffer,
                theme.dim(),
                &self.follower.describe_absence(),
            );
        }
    }

    fn draw_comparison(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        selection: &TensorSelection,
    ) {
        let theme = context.theme;
        let title = selection.format_title();
        let inner = draw_pane(area, buffer, theme, Focus::Unfocused, &title, "");
        let poll = selection.poll_table(context);
        if let Some(table) = get_result_or_draw_status(poll, inner, buffer, theme) {
            draw_pane(
                area,
                buffer,
                theme,
                Focus::Unfocused,
                &title,
                &table.describe_contents(),
            );
            table.draw(inner, buffer, theme, &mut self.comparison_list, None);
        }
    }

    fn draw_forecast(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let details = self.get_details().cloned();
        let feed_index = self.feed_list.selected_index / ROWS_PER_FEED;
        let position = details
            .as_ref()
            .and_then(|details| details.positions.get(feed_index));
        let focus = Focus::from(self.focused_pane != Pane::Feeds);
        self.forecast.draw(area, buffer, context, position, focus);
    }

    /// Returns the pane that `Action::Left` or `Action::Right` focuses, if there is one.
    fn find_adjacent_pane(&self, action: Action) -> Option<Pane> {
        let mut panes = vec![Pane::Timeline];
        if self.timeline.run.is_some() {
            panes.push(Pane::Series);
        }
        if self.are_feeds_scrollable || self.focused_pane == Pane::Feeds {
            panes.push(Pane::Feeds);
        }
        let index = panes
            .iter()
            .position(|&pane| pane == self.focused_pane)
            .unwrap_or(0);
        let offset = if action == Action::Left { -1 } else { 1 };
        panes.get(index.checked_add_signed(offset)?).copied()
    }

    fn move_selection(&mut self, action: Action) {
        match self.focused_pane {
            Pane::Feeds => self.feed_list.move_selection(action),
            _ if self.timeline.run.is_none() => self.forecast.list.move_selection(action),
            Pane::Series => self.series_list.move_selection(action),
            Pane::Timeline => {
                self.cursor_iteration = None;
                self.timeline_list.move_selection(action);
            }
        }
    }

    fn find_clicked_iteration(&self, position: Position) -> Option<u64> {
        let charts = &self.get_selected_series()?.charts;
        std::iter::zip(&self.chart_areas, charts)
            .find_map(|(area, chart)| area.find_clicked_x(&chart.curve, position))
    }
}

impl View for CheckpointsTab {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let theme = context.theme;
        self.follower.update(context);
        let Some(timeline) = self.follower.timeline.clone() else {
            return draw_notice(area, buffer, theme.dim(), &self.follower.describe_absence());
        };
        if !Arc::ptr_eq(&timeline, &self.timeline) {
            self.set_timeline(timeline, context);
        }
        if let Some(iteration) = self.pending_iteration.take() {
            self.timeline_list.selected_index = self.timeline.find_entry_index(iteration);
        }
        if let Some(browser) = &mut self.browser {
            return browser.draw(area, buffer, context);
        }
        if self.timeline.entries.is_empty() {
            let inner = draw_pane(area, buffer, theme, Focus::Focused, "Checkpoints", "");
            return draw_notice(inner, buffer, theme.dim(), EMPTY_NOTICE);
        }
        self.poll_details(context);
        let upper_area = self.draw_details(area, buffer, context);
        if self.timeline.run.is_some() {
            self.draw_run(upper_area, buffer, context);
        } else {
            self.draw_forecast(upper_area, buffer, context);
        }
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        if let Some(browser) = &self.browser {
            return browser.list_key_hints();
        }
        let Some(entry) = self.get_selected_entry() else {
            return Vec::new();
        };
        let mut hints = Vec::new();
        let saved_count = self
            .timeline
            .run
            .as_ref()
            .map_or(0, |run| run.saved_iterations.len());
        if self.base_iteration.is_some() {
            hints.push(KeyHint::new(Action::Open, "differences"));
            hints.push(KeyHint::new(Action::Back, "end comparison"));
            hints.push(KeyHint::new(Action::CompareCheckpoints, ""));
        } else if entry.iteration.is_some() {
            hints.push(KeyHint::new(Action::Open, "tensors"));
            if saved_count > 1 {
                hints.push(KeyHint::new(Action::CompareCheckpoints, "compare"));
            }
        } else if saved_count == 0 && self.forecast.selected_link.is_some() {
            hints.push(KeyHint::new(Action::Open, "stream"));
        }
        let adjacent_action = match self.focused_pane {
            Pane::Timeline => Action::Right,
            Pane::Series | Pane::Feeds => Action::Left,
        };
        if self.find_adjacent_pane(adjacent_action).is_some() {
            hints.push(KeyHint::new(adjacent_action, "pane"));
        }
        if self
            .follower
            .measured
            .history
            .find_first_non_finite()
            .is_some()
        {
            hints.push(KeyHint::new(Action::GoToFirstNonFinite, "first NaN"));
        }
        if self.get_command().is_some() {
            hints.push(KeyHint::new(Action::Copy, "copy command"));
        }
        if context.workspace.bundle.has_metadata() && entry.checkpoint.is_ok() {
            hints.push(KeyHint::new(Action::StartEngine, "start the engine here"));
        }
        if !self.chart_areas.is_empty() {
            hints.push(KeyHint::new(Action::PreviousPoint, "earlier"));
            hints.push(KeyHint::new(Action::NextPoint, "later"));
        }
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        if let Some(browser) = &mut self.browser {
            return browser.handle_action(action, context);
        }
        match action {
            Action::Left | Action::Right => self.focused_pane = self.find_adjacent_pane(action)?,
            Action::Copy => return Some(Effect::CopyToClipboard(self.get_command()?.clone())),
            Action::Open if self.timeline.run.is_none() => {
                return self.forecast.selected_link.map(Effect::FollowLink);
            }
            Action::CompareCheckpoints if self.base_iteration.is_none() => {
                self.base_iteration = self.get_selected_entry()?.iteration;
                self.focused_pane = Pane::Timeline;
                let advice = "select the checkpoint to compare with ◆; enter shows the differences";
                return Some(Effect::ShowStatus(Ok(advice.into())));
            }
            Action::Open | Action::CompareCheckpoints => self.open_browser(),
            Action::StartEngine => {
                let run = self.timeline.run.as_ref();
                let options = self
                    .get_selected_entry()?
                    .create_start_options(&context.workspace, run)?;
                return Some(Effect::ReopenInEngine(Box::new(options)));
            }
            Action::PreviousPoint => self.step_cursor(-1)?,
            Action::NextPoint => self.step_cursor(1)?,
            Action::GoToFirstNonFinite => return self.select_first_non_finite(),
            _ => self.move_selection(action),
        }
        None
    }

    fn handle_click(&mut self, position: Position) -> bool {
        if let Some(browser) = &mut self.browser {
            browser.handle_click(position);
            return false;
        }
        if let Some(iteration) = self.find_clicked_iteration(position) {
            self.move_cursor(iteration);
            return false;
        }
        let main_list = match self.timeline.run {
            Some(_) => &mut self.timeline_list,
            None => &mut self.forecast.list,
        };
        let lists = [
            (Pane::Timeline, main_list),
            (Pane::Series, &mut self.series_list),
            (Pane::Feeds, &mut self.feed_list),
        ];
        for (pane, list) in lists {
            if let Some(click) = list.handle_click(position) {
                self.focused_pane = pane;
                if pane == Pane::Timeline {
                    self.cursor_iteration = None;
                }
                return click == RowClick::AlreadySelected && pane != Pane::Feeds;
            }
        }
        false
    }

    fn reset(&mut self) {
        *self = Self::default();
    }

    fn reveal_link(&mut self, link: Link) {
        if let Link::Checkpoint { iteration } = link {
            self.pending_iteration = iteration;
            self.cursor_iteration = None;
            self.focused_pane = Pane::Timeline;
            self.browser = None;
        }
    }

    fn go_back(&mut self) -> bool {
        if let Some(browser) = &mut self.browser {
            if !browser.go_back() {
                self.browser = None;
            }
            return true;
        }
        self.base_iteration.take().is_some()
    }

    fn submit_prompt(
        &mut self,
        kind: PromptKind,
        text: &str,
        context: &mut Context,
    ) -> Option<Effect> {
        self.browser
            .as_mut()?
            .viewer
            .submit_prompt(kind, text, context)
    }
}
