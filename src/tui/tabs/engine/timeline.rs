//! The timeline: the position in the run, with its checkpoints, stops and feed wraps.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use crate::debugger::StopReason;
use crate::debugger::command::GotoTarget;
use crate::engine::state::Event;
use crate::engine::task_sequence::RunPhase;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::draw_pane;

/// From this height of the tab on, the marks have a row of their own.
const MIN_TAB_HEIGHT_FOR_MARK_ROW: u16 = 30;
const MIN_TICK_DISTANCE: u64 = 8;

/// In ascending order of precedence within one column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Wrap,
    Checkpoint,
    Stop,
    Nan,
}

impl Mark {
    fn get_symbol(self) -> &'static str {
        match self {
            Self::Wrap => "↻",
            Self::Checkpoint => "▪",
            Self::Stop => "◆",
            Self::Nan => "✗",
        }
    }

    fn get_label(self) -> &'static str {
        match self {
            Self::Wrap => "wrap",
            Self::Checkpoint => "checkpoint",
            Self::Stop => "stop",
            Self::Nan => "NaN",
        }
    }

    fn get_style(self, theme: Theme) -> Style {
        match self {
            Self::Wrap => theme.dim(),
            Self::Checkpoint => theme.success(),
            Self::Stop => theme.warning(),
            Self::Nan => theme.error(),
        }
    }
}

/// Maps the batches of a run to columns.
#[derive(Clone, Copy)]
struct Scale {
    iteration_count: u64,
    batch_count: usize,
    width: u16,
}

impl Scale {
    fn count_batches(self) -> u128 {
        (u128::from(self.iteration_count) * self.batch_count as u128).max(1)
    }

    /// Returns the column in which the first `batch_count` batches of `iteration` end.
    fn find_column(self, iteration: u64, batch_count: usize) -> usize {
        let completed = u128::from(iteration) * self.batch_count as u128 + batch_count as u128;
        let end = (completed * u128::from(self.width)).div_ceil(self.count_batches());
        (end.min(self.width.into()) as usize).saturating_sub(1)
    }

    fn find_iteration_column(self, iteration: u64) -> usize {
        self.find_column(iteration, self.batch_count)
    }

    fn find_event_column(self, event: &Event) -> usize {
        let batch_count = match event.batch {
            Some(batch) => batch + 1,
            None if event.cursor.phase < RunPhase::Batches => 0,
            None => self.batch_count,
        };
        self.find_column(event.cursor.iteration, batch_count)
    }

    /// Returns the iterations that end in `column`.
    fn list_iterations(self, column: usize) -> Range<u64> {
        let count_ended = |column_count: usize| {
            let product = column_count as u128 * u128::from(self.iteration_count);
            (product / u128::from(self.width)) as u64
        };
        count_ended(column)..count_ended(column + 1)
    }

    /// Returns the last iteration that ends in `column`, or else the batch that covers it.
    fn find_target(self, column: usize) -> GotoTarget {
        if let Some(iteration) = self.list_iterations(column).next_back() {
            return GotoTarget::Iteration(iteration);
        }
        let batch_index = column as u128 * self.count_batches() / u128::from(self.width);
        let iteration = (batch_index / self.batch_count as u128) as u64;
        let batch = (batch_index % self.batch_count as u128) as usize;
        GotoTarget::Batch { iteration, batch }
    }
}

#[derive(Clone, Copy)]
struct Column {
    mark: Option<Mark>,
    target: GotoTarget,
}

/// Remembers the last frame, to resolve clicks.
#[derive(Default)]
pub struct TimelinePane {
    area: Rect,
    columns: Vec<Column>,
}

impl TimelinePane {
    /// Includes the border.
    pub fn get_height(tab_area: Rect) -> usize {
        4 + usize::from(tab_area.height >= MIN_TAB_HEIGHT_FOR_MARK_ROW)
    }

    pub fn find_clicked_target(&self, position: Position) -> Option<GotoTarget> {
        if !self.area.contains(position) {
            return None;
        }
        let column = self.columns.get(usize::from(position.x - self.area.x))?;
        Some(column.target)
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme, snapshot: &Snapshot) {
        let scale = Scale {
            iteration_count: snapshot.state.iteration_count,
            batch_count: snapshot.engine.tasks.batch_count.max(1),
            width: area.width.saturating_sub(4),
        };
        self.columns = create_columns(scale, snapshot);
        let legend = self.format_legend();
        self.area = draw_pane(area, buffer, theme, Focus::Unfocused, "Timeline", &legend);
        if self.area.height < 2 || self.area.width == 0 {
            return;
        }
        self.draw_track(buffer, theme, scale, snapshot);
        self.draw_axis(buffer, theme, scale);
    }

    fn format_legend(&self) -> String {
        let mut entries = Vec::new();
        for mark in [Mark::Nan, Mark::Stop, Mark::Checkpoint, Mark::Wrap] {
            if self.columns.iter().any(|column| column.mark == Some(mark)) {
                entries.push(format!("{} {}", mark.get_symbol(), mark.get_label()));
            }
        }
        if entries.is_empty() {
            return "click to go there".into();
        }
        entries.join("  ")
    }

    fn draw_track(&self, buffer: &mut Buffer, theme: Theme, scale: Scale, snapshot: &Snapshot) {
        let last_event = snapshot.state.last_event;
        let current_index = last_event.map_or(0, |event| scale.find_event_column(&event));
        let visited_index = scale.find_column(snapshot.timeline.visited_iteration_count, 0);
        let track_y = self.area.bottom() - 2;
        let columns = self.columns.iter().zip(self.area.left()..self.area.right());
        for (index, (column, x)) in columns.enumerate() {
            if index < current_index {
                buffer.set_string(x, track_y, "━", theme.accent());
            } else if index <= visited_index {
                buffer.set_string(x, track_y, "─", theme.accent());
            } else {
                buffer.set_string(x, track_y, "┄", theme.dim());
            }
            if let Some(mark) = column.mark {
                buffer.set_string(x, self.area.y, mark.get_symbol(), mark.get_style(theme));
            }
            if index == current_index {
                buffer.set_string(x, track_y, "●", theme.title());
            }
        }
    }

    /// Labels the ends of evenly spaced iterations.
    fn draw_axis(&self, buffer: &mut Buffer, theme: Theme, scale: Scale) {
        let label_width = scale.iteration_count.to_string().len() as u64;
        let max_tick_count = u64::from(self.area.width) / MIN_TICK_DISTANCE.max(label_width + 3);
        let interval = round_up_interval(scale.iteration_count.div_ceil(max_tick_count.max(1)));
        for tick_index in 0..scale.iteration_count.div_ceil(interval) {
            let iteration = tick_index * interval;
            let label = iteration.to_string();
            let start = (scale.find_iteration_column(iteration) + 1).saturating_sub(label.len());
            let x = self.area.x + start as u16;
            let max_width = self.area.right().saturating_sub(x).into();
            buffer.set_stringn(x, self.area.bottom() - 1, label, max_width, theme.dim());
        }
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_up_interval(interval: u64) -> u64 {
    let power = 10u64.pow(interval.max(1).ilog10());
    let mut candidates = [1, 2, 5]
        .into_iter()
        .map(|factor| power.saturating_mul(factor));
    let rounded = candidates.find(|&candidate| candidate >= interval);
    rounded.unwrap_or(power.saturating_mul(10))
}

fn create_columns(scale: Scale, snapshot: &Snapshot) -> Vec<Column> {
    let timeline = &snapshot.timeline;
    let mut columns = Vec::new();
    for index in 0..usize::from(scale.width) {
        let iterations = scale.list_iterations(index);
        let mut column = Column {
            mark: None,
            target: scale.find_target(index),
        };
        for (mark, marked_iterations) in [
            (Mark::Wrap, &timeline.wrap_iterations),
            (Mark::Checkpoint, &timeline.checkpoint_iterations),
        ] {
            let first_index =
                marked_iterations.partition_point(|&marked| marked < iterations.start);
            if let Some(&iteration) = marked_iterations.get(first_index)
                && iterations.contains(&iteration)
            {
                column.mark = Some(mark);
                column.target = GotoTarget::Iteration(iteration);
            }
        }
        columns.push(column);
    }
    for stop in &timeline.stops {
        let mark = match stop.reason {
            StopReason::Nan => Some(Mark::Nan),
            _ => Some(Mark::Stop),
        };
        if let Some(column) = columns.get_mut(scale.find_event_column(&stop.event))
            && column.mark < mark
        {
            column.mark = mark;
            column.target = GotoTarget::Cursor(stop.cursor);
        }
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_click_goes_to_a_point_in_or_just_after_its_column() {
        for (iteration_count, batch_count) in [(1, 1), (3, 6), (12, 6), (100_000, 1)] {
            let scale = Scale {
                iteration_count,
                batch_count,
                width: 50,
            };
            for column in 0..50 {
                let target_column = match scale.find_target(column) {
                    GotoTarget::Iteration(iteration) => scale.find_iteration_column(iteration),
                    GotoTarget::Batch { iteration, batch } => {
                        scale.find_column(iteration, batch + 1)
                    }
                    GotoTarget::Cursor(_) => unreachable!(),
                };
                let batch_width = 50usize.div_ceil(iteration_count as usize * batch_count);
                assert!((column..=column + batch_width).contains(&target_column));
            }
        }
    }
}
