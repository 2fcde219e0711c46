//! The panes for a bundle without checkpoints: what one would contain, and how the feeds advance.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::text;
use crate::bundle::Bundle;
use crate::bundle::positions::Position;
use crate::services::history::{FeedForecast, PlannedTensor, RunForecast};
use crate::tui::context::{Context, Link, ViewerMode};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_left, split_top};
use crate::tui::widgets::line_chart::draw_line_chart;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_pane, get_result_or_draw_status};
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_name_cell, create_right_cell,
};
use crate::tui::widgets::viewer::{SourceId, TensorSource, Viewer};
use crate::workspace::Workspace;

const UNSAVED_LABEL: &str = "not saved";
const SIZE_WIDTH: usize = 9;
const MIN_GAUGE_WIDTH: usize = 4;
/// The two horizontal borders.
const FRAME_HEIGHT: usize = 2;
/// A shorter area below the table is too short for a chart.
const MIN_CHART_HEIGHT: u16 = 5;
const MIN_TWO_PANE_WIDTH: u16 = 110;

/// A forecast with the widths of its columns.
#[derive(Default)]
struct ForecastTable {
    tensors: Vec<PlannedTensor>,
    byte_count: Option<u64>,
    max_byte_count: u64,
    name_width: usize,
    type_width: usize,
    file_width: usize,
}

impl ForecastTable {
    fn new(workspace: &Workspace) -> Self {
        let forecast = RunForecast::new(workspace);
        let measure = |label: &str| text::measure_width(&text::escape(label));
        let mut table = Self::default();
        for tensor in &forecast.tensors {
            let stream = &workspace.bundle.streams[tensor.stream];
            let file_name = tensor.file_name.as_deref().unwrap_or(UNSAVED_LABEL);
            table.name_width = table.name_width.max(measure(&stream.name));
            table.type_width = table.type_width.max(measure(&stream.ty.to_string()));
            table.file_width = table.file_width.max(measure(file_name));
            table.max_byte_count = table.max_byte_count.max(tensor.byte_count.unwrap_or(0));
        }
        table.tensors = forecast.tensors;
        table.byte_count = forecast.byte_count;
        table
    }

    fn format_row(
        &self,
        index: usize,
        width: usize,
        bundle: &Bundle,
        theme: Theme,
    ) -> Line<'static> {
        let tensor = &self.tensors[index];
        let stream = &bundle.streams[tensor.stream];
        let name_width = self.name_width.min(width.saturating_sub(SIZE_WIDTH + 1));
        let mut unused_width = width.saturating_sub(name_width + SIZE_WIDTH + 1);
        let mut spans = vec![create_name_cell(&stream.name, name_width, PLAIN)];
        if unused_width > self.file_width + 1 {
            unused_width -= self.file_width + 2;
            let file_name = tensor.file_name.as_deref().unwrap_or(UNSAVED_LABEL);
            spans.push(create_cell(
                &format!(" {file_name}"),
                self.file_width + 1,
                theme.dim(),
            ));
        }
        if unused_width > self.type_width + 1 {
            unused_width -= self.type_width + 2;
            spans.push(create_cell(
                &format!(" {}", stream.ty),
                self.type_width + 1,
                theme.dim(),
            ));
        }
        let size = tensor.byte_count.map_or("?".into(), text::format_bytes);
        spans.push(create_right_cell(&size, SIZE_WIDTH, PLAIN));
        if let Some(byte_count) = tensor.byte_count
            && unused_width > MIN_GAUGE_WIDTH
        {
            let fraction = byte_count as f64 / self.max_byte_count as f64;
            spans.extend(create_gauge(
                theme,
                fraction,
                unused_width - 1,
                theme.accent(),
            ));
        }
        Line::from(spans)
    }
}

#[derive(Default)]
pub struct ForecastPanes {
    pub list: List,
    /// The stream of the selected row.
    pub selected_link: Option<Link>,
    viewer: Viewer,
}

impl ForecastPanes {
    /// `position` is the infeed whose next iterations are charted.
    pub fn draw(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        position: Option<&Position>,
        focus: Focus,
    ) {
        let theme = context.theme;
        let workspace = context.workspace.clone();
        let poll = context
            .jobs
            .poll((), move |_| Ok(ForecastTable::new(&workspace)));
        let Some(table) = get_result_or_draw_status(poll, area, buffer, theme) else {
            return;
        };
        let height = usize::from(area.height);
        let table_height = (table.tensors.len().max(1) + FRAME_HEIGHT).min(height * 3 / 5);
        let feed = position.and_then(FeedForecast::from_position);
        let workspace = context.workspace.clone();
        let selected = table.tensors.get(self.list.selected_index);
        self.selected_link = selected.map(|tensor| Link::Stream(tensor.stream));
        let source = selected.and_then(|tensor| create_initial_source(tensor, &workspace.bundle));
        let [mut table_area, lower_area] = split_top(area, table_height);
        if lower_area.height < MIN_CHART_HEIGHT || (feed.is_none() && source.is_none()) {
            table_area = area;
        } else {
            self.draw_details(lower_area, buffer, context, feed, source);
        }

        let note = match table.byte_count {
            Some(byte_count) => format!("{} per checkpoint", text::format_bytes(byte_count)),
            None => String::new(),
        };
        let inner = draw_pane(table_area, buffer, theme, focus, "What a run saves", &note);
        self.list.draw(
            inner,
            buffer,
            theme,
            Some(focus),
            table.tensors.len(),
            |index| table.format_row(index, inner.width.into(), &workspace.bundle, theme),
        );
    }

    fn draw_details(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        feed: Option<FeedForecast>,
        mut source: Option<TensorSource>,
    ) {
        let theme = context.theme;
        if feed.is_some() && area.width < MIN_TWO_PANE_WIDTH {
            source = None;
        }
        let chart_width = match (&feed, &source) {
            (None, _) => 0,
            (Some(_), Some(_)) => area.width / 2,
            (Some(_), None) => area.width,
        };
        let [chart_area, viewer_area] = split_left(area, chart_width.into());
        if let Some(feed) = feed {
            let title = format!(
                "{}: next element after each iteration",
                text::escape(&feed.handle)
            );
            let inner = draw_pane(
                chart_area,
                buffer,
                theme,
                Focus::Unfocused,
                &title,
                "forecast",
            );
            draw_line_chart(inner, buffer, theme, &feed.curve, None);
        }
        if let Some(source) = source {
            self.viewer.mode = ViewerMode::HeatMap;
            self.viewer.set_source(source);
            self.viewer
                .draw(viewer_area, buffer, context, Focus::Unfocused);
        }
    }
}

fn create_initial_source(tensor: &PlannedTensor, bundle: &Bundle) -> Option<TensorSource> {
    let entry_id = bundle.stream_sources.sources[tensor.initial_stream?].entry()?;
    let data = &bundle.entries[entry_id].data;
    data.encrypted.is_none().then(|| TensorSource {
        id: SourceId::Entry(entry_id),
        name: data.name.clone(),
        type_label: data.tensor.get_type().to_string(),
        tensor: Ok(data.tensor.clone()),
        is_feed: data.is_feed,
        note: "initial values".into(),
    })
}
