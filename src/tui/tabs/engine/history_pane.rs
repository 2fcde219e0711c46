//! The chart of `history EXPR`, with a cursor that selects a batch to go to.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use crate::base::chart::Curve;
use crate::base::text;
use crate::debugger::command::{Command, GotoTarget};
use crate::debugger::value_history::{HistoryPoint, ValueHistory};
use crate::tui::actions::Action;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::line_chart::{ChartArea, draw_line_chart};
use crate::tui::widgets::list::RowClick;
use crate::tui::widgets::pane::draw_pane;

/// A page key moves the cursor by this fraction of the points.
const PAGE_COUNT: usize = 10;

pub struct HistoryPane {
    /// Has at least one point.
    history: Arc<ValueHistory>,
    /// Its x is the index of a point.
    curve: Curve,
    selected_index: usize,
    chart_area: ChartArea,
}

impl HistoryPane {
    /// Selects the first non-finite point, or else the maximum. Returns `None` without points.
    pub fn new(history: Arc<ValueHistory>) -> Option<Self> {
        let mut values = history.points.iter().map(|point| point.value.to_f64());
        let curve = Curve::from_values(values.clone());
        let non_finite_index = values.position(|value| !value.is_finite());
        Some(Self {
            selected_index: non_finite_index.or_else(|| find_point_index(&history, history.max))?,
            history,
            curve,
            chart_area: ChartArea::default(),
        })
    }

    pub fn create_goto_command(&self) -> Command {
        let point = &self.history.points[self.selected_index];
        Command::Goto(GotoTarget::Batch {
            iteration: point.iteration,
            batch: point.batch,
        })
    }

    /// Returns whether `action` is one that moves the cursor.
    pub fn move_cursor(&mut self, action: Action) -> bool {
        let history = &self.history;
        let current_index = self.selected_index;
        let page_length = history.points.len().div_ceil(PAGE_COUNT);
        let index = match action {
            Action::Left => current_index.saturating_sub(1),
            Action::Right => current_index + 1,
            Action::PageUp => current_index.saturating_sub(page_length),
            Action::PageDown => current_index + page_length,
            Action::First => 0,
            Action::Last => usize::MAX,
            Action::GoToMinimum => find_point_index(history, history.min).unwrap_or(current_index),
            Action::GoToMaximum => find_point_index(history, history.max).unwrap_or(current_index),
            _ => return false,
        };
        self.selected_index = index.min(history.points.len() - 1);
        true
    }

    pub fn handle_click(&mut self, position: Position) -> Option<RowClick> {
        let index = self.chart_area.find_clicked_x(&self.curve, position)? as usize;
        if index == self.selected_index {
            return Some(RowClick::AlreadySelected);
        }
        self.selected_index = index;
        Some(RowClick::NewlySelected)
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme) {
        let point = &self.history.points[self.selected_index];
        let mut title = format!("History of {}", text::escape(&self.history.expression));
        if let Some(scale_label) = self.curve.scale.get_label() {
            title += &format!(" · {scale_label}");
        }
        let note = format!(
            "{} at iteration {}, batch {}",
            point.value.format_significant(5),
            point.iteration,
            point.batch
        );
        let inner = draw_pane(area, buffer, theme, Focus::Focused, &title, &note);
        let cursor_x = Some(self.selected_index as u64);
        self.chart_area = draw_line_chart(inner, buffer, theme, &self.curve, cursor_x);
    }
}

fn find_point_index(history: &ValueHistory, point: Option<HistoryPoint>) -> Option<usize> {
    let get_location = |point: &HistoryPoint| (point.iteration, point.batch);
    history
        .points
        .binary_search_by_key(&get_location(&point?), get_location)
        .ok()
}
