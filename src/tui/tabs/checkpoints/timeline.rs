//! The timeline pane: one row per checkpoint, with its health and the position of the first infeed.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::follower::{MeasuredHistory, Timeline};
use crate::base::text;
use crate::bundle::{Bundle, StreamKind};
use crate::services::checkpoints::{CheckpointEntry, CheckpointKind};
use crate::services::history::{CheckpointRecord, Health};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_right_cell, create_span,
};
use crate::workspace::Workspace;

const MARKER_WIDTH: usize = 1;
const ITERATION_WIDTH: usize = 9;
const NUMBER_WIDTH: usize = 9;
const MIN_HEALTH_WIDTH: usize = 7;
const MISMATCH_LABEL: &str = "✗ wrong";
const POSITION_WIDTH: usize = 12;
const MIN_GAUGE_WIDTH: usize = 4;
/// The borders and their padding.
const FRAME_WIDTH: usize = 4;

pub fn format_entry_label(entry: &CheckpointEntry) -> String {
    match (entry.kind, entry.iteration, &entry.checkpoint) {
        (CheckpointKind::Initial, ..) => "the beginning".into(),
        (_, Some(iteration), _) => format!("after iteration {iteration}"),
        (_, None, Ok(checkpoint)) => text::format_file_name(&checkpoint.source),
        (_, None, Err(_)) => "unreadable".into(),
    }
}

pub fn get_health_style(health: Health, theme: Theme) -> Style {
    match health {
        Health::Ok => theme.success(),
        Health::PartlyRead => theme.dim(),
        Health::NonFiniteResults | Health::Unfinished => theme.warning(),
        Health::NonFiniteWeights | Health::Damaged => theme.error(),
    }
}

/// The infeed whose position the gauges show.
struct GaugedFeed<'a> {
    handle: &'a str,
    length: usize,
}

fn find_gauged_feed(bundle: &Bundle) -> Option<GaugedFeed<'_>> {
    let stream_id = bundle.iter_streams_of_kind(StreamKind::Infeed).next()?;
    Some(GaugedFeed {
        handle: &bundle.streams[stream_id].handle,
        length: bundle.get_feed_length(stream_id)?,
    })
}

/// The optional columns that fit.
struct Columns {
    has_change: bool,
    has_size: bool,
    /// 0 if there is no column of positions.
    position_width: usize,
}

pub struct TimelinePane<'a> {
    pub workspace: &'a Workspace,
    pub timeline: &'a Timeline,
    pub measured: &'a MeasuredHistory,
    /// The iteration with which the selected one is compared.
    pub base_iteration: Option<u64>,
    pub theme: Theme,
}

impl TimelinePane<'_> {
    fn get_health_width(&self) -> usize {
        self.measured.health_width.max(MIN_HEALTH_WIDTH)
    }

    /// Returns the pane's width with only the marker, the iteration and the health.
    pub fn measure_min_width(&self) -> usize {
        FRAME_WIDTH + MARKER_WIDTH + ITERATION_WIDTH + self.get_health_width() + 2
    }

    /// Returns the pane's width with all columns.
    pub fn measure_full_width(&self) -> usize {
        let number_count = 1 + usize::from(self.measured.has_weight_changes);
        let mut width = self.measure_min_width() + number_count * (NUMBER_WIDTH + 1);
        if self.has_positions() {
            width += POSITION_WIDTH + 2;
        }
        if find_gauged_feed(&self.workspace.bundle).is_some() {
            width += POSITION_WIDTH;
        }
        width
    }

    fn has_positions(&self) -> bool {
        let mut checkpoints = self
            .timeline
            .entries
            .iter()
            .flat_map(|entry| &entry.checkpoint);
        checkpoints
            .next()
            .is_some_and(|checkpoint| !checkpoint.positions.is_empty())
    }

    fn choose_columns(&self, pane_width: usize) -> Columns {
        let mut unused_width = pane_width.saturating_sub(self.measure_min_width());
        let mut reserve = |is_useful: bool, width: usize| {
            let fits = is_useful && unused_width > width;
            if fits {
                unused_width -= width + 1;
            }
            fits
        };
        let has_change = reserve(self.measured.has_weight_changes, NUMBER_WIDTH);
        let has_position = reserve(self.has_positions(), POSITION_WIDTH + 1);
        let has_size = reserve(self.timeline.run.is_some(), NUMBER_WIDTH);
        Columns {
            has_change,
            has_size,
            position_width: if has_position {
                POSITION_WIDTH + unused_width
            } else {
                0
            },
        }
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer, list: &mut List, focus: Focus) {
        let theme = self.theme;
        let note = match &self.timeline.run {
            Some(run) => format!("{} saved", run.saved_iterations.len()),
            None => String::new(),
        };
        let inner = draw_pane(area, buffer, theme, focus, "Checkpoints", &note);
        let columns = self.choose_columns(area.width.into());
        let [header_area, rows_area] = split_top(inner, 1);
        draw_lines(header_area, buffer, [self.format_header(&columns)]);
        let entries = &self.timeline.entries;
        list.draw(
            rows_area,
            buffer,
            theme,
            Some(focus),
            entries.len(),
            |index| self.format_row(&entries[index], &columns),
        );
    }

    fn format_header(&self, columns: &Columns) -> Line<'static> {
        let health_width = self.get_health_width();
        let mut header = format!(
            " {:>ITERATION_WIDTH$}  {:health_width$} ",
            "iteration", "health"
        );
        if columns.has_change {
            header += &format!("{:>NUMBER_WIDTH$} ", "max Δw/w");
        }
        if columns.has_size {
            header += &format!("{:>NUMBER_WIDTH$} ", "size");
        }
        if columns.position_width > 0 {
            header += " next element";
        }
        Line::styled(header.trim_end().to_owned(), self.theme.dim())
    }

    fn format_row(&self, entry: &CheckpointEntry, columns: &Columns) -> Line<'static> {
        let history = &self.measured.history;
        let record = entry
            .iteration
            .and_then(|iteration| history.find_checkpoint(iteration));
        let label = match (entry.kind, entry.iteration) {
            (CheckpointKind::Initial, _) => "start".into(),
            (_, Some(iteration)) => iteration.to_string(),
            (_, None) => "given".into(),
        };
        let mut spans = vec![
            self.format_marker(entry),
            create_right_cell(&label, ITERATION_WIDTH, PLAIN),
            create_span(" ", PLAIN),
            self.format_health(entry, record),
        ];
        if columns.has_change {
            let change = record.and_then(|record| record.max_relative_change);
            let label = change.map(|change| text::format_significant(change, 3));
            spans.push(create_right_cell(
                &label.unwrap_or_default(),
                NUMBER_WIDTH,
                PLAIN,
            ));
        }
        if columns.has_size {
            let label = record.map(|record| text::format_bytes(record.byte_count));
            spans.push(create_right_cell(
                &label.unwrap_or_default(),
                NUMBER_WIDTH,
                self.theme.dim(),
            ));
        }
        if columns.position_width > 0 {
            spans.push(create_span(" ", PLAIN));
            spans.extend(self.format_position(entry, columns.position_width));
        }
        Line::from(spans)
    }

    fn format_marker(&self, entry: &CheckpointEntry) -> Span<'static> {
        if entry.iteration.is_some() && entry.iteration == self.base_iteration {
            create_span("◆", self.theme.warning())
        } else if self.workspace.bundle.has_metadata() && entry.is_engine_start(self.workspace) {
            create_span("▶", self.theme.success())
        } else {
            create_span(" ", PLAIN)
        }
    }

    fn format_health(
        &self,
        entry: &CheckpointEntry,
        record: Option<&CheckpointRecord>,
    ) -> Span<'static> {
        let theme = self.theme;
        let is_mismatched = !entry.findings.is_empty() || entry.checkpoint.is_err();
        let width = self.get_health_width();
        match record {
            Some(record) if !is_mismatched || record.health >= Health::NonFiniteWeights => {
                create_cell(
                    record.health.get_label(),
                    width,
                    get_health_style(record.health, theme),
                )
            }
            None if entry.iteration.is_some() => create_cell("…", width, theme.dim()),
            _ if is_mismatched => create_cell(MISMATCH_LABEL, width, theme.error()),
            _ => create_cell("", width, PLAIN),
        }
    }

    /// Formats the position in the first infeed, or else lists the first positions as numbers.
    fn format_position(&self, entry: &CheckpointEntry, width: usize) -> Vec<Span<'static>> {
        let Ok(checkpoint) = &entry.checkpoint else {
            return Vec::new();
        };
        let Some(feed) = find_gauged_feed(&self.workspace.bundle) else {
            let positions = text::join_abbreviated(checkpoint.positions.values(), 4);
            return vec![create_span(positions, PLAIN)];
        };
        let Some(&position) = checkpoint.positions.get(feed.handle) else {
            return Vec::new();
        };
        let label_width = 2 * feed.length.to_string().len() + 1;
        let label = format!("{position}/{}", feed.length);
        let mut spans = vec![create_right_cell(&label, label_width, PLAIN)];
        let gauge_width = width.saturating_sub(label_width + 1);
        if gauge_width >= MIN_GAUGE_WIDTH {
            let fraction = position as f64 / feed.length as f64;
            spans.extend(create_gauge(
                self.theme,
                fraction,
                gauge_width,
                self.theme.accent(),
            ));
        }
        spans
    }
}
