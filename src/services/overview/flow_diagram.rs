//! Lays a flow out as lines of text of a given width.

use super::flow::{Device, Endpoint, FindingCounts, Flow, Lane};
use crate::base::text::{self, measure_width};
use crate::workspace::check::Severity;

const MIN_NAME_WIDTH: usize = 6;
/// The device's box grows to this many rows to list its IPUs.
const MAX_IPU_ROW_COUNT: usize = 8;
/// The columns of an edge beside its label: line, spaces, junction and arrowhead.
const EDGE_MARGIN: usize = 6;
const DEVICE_ARROW: &str = "━▶";

/// The meaning of a piece of text, which selects its style.
#[derive(Clone, Copy, PartialEq)]
pub enum SegmentKind {
    Name,
    Connector,
    EdgeLabel,
    Program,
    Ipu(usize),
    Finding(Severity),
}

pub struct Segment {
    pub text: String,
    pub kind: SegmentKind,
}

#[derive(Default)]
pub struct DiagramLine {
    pub segments: Vec<Segment>,
    width: usize,
}

impl DiagramLine {
    fn push_text(&mut self, content: impl Into<String>, kind: SegmentKind) {
        let text = content.into();
        self.width += measure_width(&text);
        self.segments.push(Segment { text, kind });
    }

    fn push_connector(&mut self, content: &str) {
        self.push_text(content, SegmentKind::Connector);
    }

    /// Repeats `filler` until the line is `column` wide.
    fn fill_to(&mut self, column: usize, filler: &str) {
        self.push_connector(&filler.repeat(column.saturating_sub(self.width)));
    }

    fn push_findings(&mut self, counts: FindingCounts) {
        for (severity, count) in [
            (Severity::Error, counts.error_count),
            (Severity::Warning, counts.warning_count),
        ] {
            if count > 0 {
                let mark = format!(" {}{count}", severity.symbol());
                self.push_text(mark, SegmentKind::Finding(severity));
            }
        }
    }

    fn push_name(&mut self, endpoint: &Endpoint, max_width: usize) {
        let available_width = max_width.saturating_sub(measure_findings(endpoint.findings));
        let width = measure_width(&endpoint.name).min(available_width);
        self.push_text(text::fit_to_width(&endpoint.name, width), SegmentKind::Name);
        self.push_findings(endpoint.findings);
    }

    /// Draws a line up to `end_column`, with `label` centered in its last `edge_width` columns.
    fn push_edge(&mut self, label: &str, edge_width: usize, end_column: usize) {
        let has_padding = edge_width >= measure_width(label) + 4;
        let padding = if has_padding { " " } else { "" };
        let label = &format!("{padding}{label}{padding}");
        let label_start = end_column.saturating_sub((edge_width + measure_width(label)) / 2);
        self.fill_to(label_start, "─");
        self.push_text(label, SegmentKind::EdgeLabel);
        self.fill_to(end_column, "─");
    }

    pub fn format_plain(&self) -> String {
        let line = text::join(self.segments.iter().map(|segment| &segment.text), "");
        line.trim_end().into()
    }
}

fn measure_findings(counts: FindingCounts) -> usize {
    let mut line = DiagramLine::default();
    line.push_findings(counts);
    line.width
}

fn measure_name(endpoint: &Endpoint) -> usize {
    measure_width(&endpoint.name) + measure_findings(endpoint.findings)
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    Minimal,
    /// Adds the IPUs' op counts.
    Short,
    /// Adds the full names of programs.
    Medium,
    /// Adds the IPUs' weights.
    Long,
    /// Adds what each edge counts.
    Full,
}

fn format_edge_label(endpoint: &Endpoint, detail: Detail) -> String {
    let size = match endpoint.byte_count {
        Some(byte_count) => text::format_bytes(byte_count),
        None => "dynamic".into(),
    };
    match detail {
        _ if endpoint.noun == "file" => size,
        Detail::Full => format!(
            "{} · {size}",
            text::format_count(endpoint.count, endpoint.noun)
        ),
        Detail::Long | Detail::Medium => format!("{} · {size}", endpoint.count),
        Detail::Short | Detail::Minimal => format!("{}·{size}", endpoint.count),
    }
}

fn get_lane_name(lane: &Lane, detail: Detail) -> &str {
    if detail >= Detail::Medium {
        &lane.name
    } else {
        &lane.short_name
    }
}

fn list_device_rows(device: &Device, detail: Detail) -> Vec<Segment> {
    let mut rows = Vec::new();
    let is_folded = device.loads.len() > MAX_IPU_ROW_COUNT;
    let shown_count = device
        .loads
        .len()
        .min(MAX_IPU_ROW_COUNT - usize::from(is_folded));
    let loads = &device.loads[..shown_count];
    let op_width = measure_max(loads.iter().map(|load| load.op_count.to_string().len()));
    for (index, load) in loads.iter().enumerate() {
        let mut text = format!("IPU {index}");
        if detail >= Detail::Short {
            let noun = if load.op_count == 1 { "op " } else { "ops" };
            text += &format!("  {:>op_width$} {noun}", load.op_count);
        }
        if detail >= Detail::Long {
            text += &format!(" {:>8} weights", text::format_bytes(load.weight_byte_count));
        }
        let kind = SegmentKind::Ipu(index);
        rows.push(Segment { text, kind });
    }
    let mut notes = Vec::new();
    if is_folded {
        notes.push(format!("{} more", device.loads.len() - shown_count));
    }
    if device.replica_count > 1 {
        notes.push(text::format_count(device.replica_count, "replica"));
    }
    if device.loads.is_empty() {
        notes.push("no model".into());
    }
    let kind = SegmentKind::Connector;
    rows.extend(notes.into_iter().map(|text| Segment { text, kind }));
    rows
}

fn measure_max(widths: impl Iterator<Item = usize>) -> usize {
    widths.max().unwrap_or(0)
}

/// The widths of the columns, from left to right.
struct Layout<'a> {
    flow: &'a Flow,
    detail: Detail,
    source_width: usize,
    source_edge_width: usize,
    lane_width: usize,
    /// With the border and the arrow into it. 0 without a device.
    device_width: usize,
    result_edge_width: usize,
    result_width: usize,
    device_rows: Vec<Segment>,
}

impl<'a> Layout<'a> {
    fn new(flow: &'a Flow, detail: Detail) -> Self {
        let sources = || flow.lanes.iter().flat_map(|lane| &lane.sources);
        let results = || flow.lanes.iter().flat_map(|lane| &lane.results);
        let padding_width = if detail >= Detail::Medium { 4 } else { 0 };
        let measure_edge =
            |endpoint| measure_width(&format_edge_label(endpoint, detail)) + padding_width;
        let lane_names = flow.lanes.iter().map(|lane| get_lane_name(lane, detail));
        let mut layout = Self {
            flow,
            detail,
            source_width: measure_max(sources().map(measure_name)).max(flow.source_heading.len()),
            source_edge_width: measure_max(sources().map(measure_edge)) + EDGE_MARGIN,
            lane_width: measure_max(lane_names.map(measure_width)) + 1,
            device_width: 0,
            result_edge_width: measure_max(results().map(measure_edge)) + EDGE_MARGIN - 2,
            result_width: measure_max(results().map(measure_name)).max(flow.result_heading.len()),
            device_rows: Vec::new(),
        };
        if let Some(device) = &flow.device {
            layout.device_rows = list_device_rows(device, detail);
            let row_widths = layout
                .device_rows
                .iter()
                .map(|row| measure_width(&row.text));
            let title_width = format_device_title(device).len() + measure_findings(device.findings);
            layout.device_width = measure_max(row_widths).max(title_width) + 6;
        } else {
            layout.result_edge_width += 2;
        }
        layout
    }

    fn get_lane_column(&self) -> usize {
        self.source_width + self.source_edge_width
    }

    fn get_device_column(&self) -> usize {
        self.get_lane_column() + self.lane_width + measure_width(DEVICE_ARROW)
    }

    fn get_device_end(&self) -> usize {
        self.get_lane_column() + self.lane_width + self.device_width
    }

    fn get_result_column(&self) -> usize {
        self.get_device_end() + self.result_edge_width
    }

    fn get_width(&self) -> usize {
        self.get_result_column() + self.result_width
    }

    /// Lengthens the edges, or shortens the longer of the name columns.
    fn resize_to(&mut self, width: usize) {
        let unused_width = width.saturating_sub(self.get_width());
        self.source_edge_width += unused_width / 2;
        self.result_edge_width += unused_width - unused_width / 2;
        let excess_width = self.get_width().saturating_sub(width);
        let names_width = (self.source_width + self.result_width).saturating_sub(excess_width);
        let result_limit = names_width
            .saturating_sub(self.source_width)
            .max(names_width / 2);
        self.result_width = self.result_width.min(result_limit.max(MIN_NAME_WIDTH));
        self.source_width = names_width
            .saturating_sub(self.result_width)
            .max(MIN_NAME_WIDTH);
    }

    fn format_headings(&self) -> DiagramLine {
        let mut line = DiagramLine::default();
        line.push_connector(self.flow.source_heading);
        let overhang = self.flow.lane_heading.len().saturating_sub(self.lane_width);
        line.fill_to(self.get_lane_column().saturating_sub(overhang), " ");
        line.push_connector(self.flow.lane_heading);
        if let Some(device) = &self.flow.device {
            line.fill_to(self.get_device_column(), " ");
            line.push_connector("╭ ");
            line.push_text(format_device_title(device), SegmentKind::Program);
            line.push_findings(device.findings);
            line.push_connector(" ");
            line.fill_to(self.get_device_end() - 1, "─");
            line.push_connector("╮");
        }
        line.fill_to(self.get_result_column(), " ");
        line.push_connector(self.flow.result_heading);
        line
    }

    /// Formats row `index` of `lane`, up to the device.
    fn format_source(&self, lane: &Lane, index: usize) -> DiagramLine {
        let mut line = DiagramLine::default();
        if let Some(source) = lane.sources.get(index) {
            line.push_name(source, self.source_width);
            line.push_connector(" ");
            let label = format_edge_label(source, self.detail);
            line.push_edge(
                &label,
                self.source_edge_width - 4,
                self.get_lane_column() - 3,
            );
            line.push_connector(match (index == 0, index + 1 == lane.sources.len()) {
                (true, true) => "─▶",
                (true, false) => "┬▶",
                (false, false) => "┤",
                (false, true) => "╯",
            });
        }
        if index > 0 {
            return line;
        }
        line.fill_to(self.get_lane_column(), " ");
        let name = get_lane_name(lane, self.detail);
        if lane.is_disconnected {
            line.push_connector(name);
            return line;
        }
        line.push_text(format!("{name} "), SegmentKind::Program);
        if self.flow.device.is_some() {
            line.fill_to(self.get_lane_column() + self.lane_width, "━");
            line.push_connector(DEVICE_ARROW);
        }
        line
    }

    fn push_device_row(&self, line: &mut DiagramLine, row: Option<&Segment>, has_result: bool) {
        line.fill_to(self.get_device_column(), " ");
        line.push_connector("│ ");
        if let Some(row) = row {
            line.push_text(&*row.text, row.kind);
        }
        line.fill_to(self.get_device_end() - 1, " ");
        line.push_connector(if has_result { "├" } else { "│" });
    }

    fn push_result(&self, line: &mut DiagramLine, lane: &Lane, index: usize) {
        let Some(result) = lane.results.get(index) else {
            return;
        };
        if self.flow.device.is_none() {
            line.fill_to(self.get_device_end(), " ");
            line.push_connector(match (index == 0, index + 1 == lane.results.len()) {
                (true, true) => "──",
                (true, false) => "─┬",
                (false, false) => " ├",
                (false, true) => " ╰",
            });
        }
        let end_column = self.get_result_column() - 2;
        let edge_width = end_column.saturating_sub(line.width);
        line.push_edge(
            &format_edge_label(result, self.detail),
            edge_width,
            end_column,
        );
        line.push_connector("▶ ");
        line.push_name(result, self.result_width);
    }

    fn format_lines(&self, is_spaced: bool) -> Vec<DiagramLine> {
        let lanes = &self.flow.lanes;
        let connected_count = lanes.iter().filter(|lane| !lane.is_disconnected).count();
        let mut rows = list_lane_rows(&lanes[..connected_count], is_spaced);
        rows.resize(rows.len().max(self.device_rows.len()), None);
        let first_ipu_row = (rows.len() - self.device_rows.len()) / 2;

        let mut lines = vec![self.format_headings()];
        for (row_index, row) in rows.into_iter().enumerate() {
            let mut line = self.format_row_start(row);
            if self.flow.device.is_some() {
                let ipu_index = row_index.checked_sub(first_ipu_row);
                let device_row = ipu_index.and_then(|index| self.device_rows.get(index));
                let has_result = row.is_some_and(|row| row.index < row.lane.results.len());
                self.push_device_row(&mut line, device_row, has_result);
            }
            if let Some(row) = row {
                self.push_result(&mut line, row.lane, row.index);
            }
            lines.push(line);
        }
        if self.flow.device.is_some() {
            let mut rows = list_lane_rows(&lanes[connected_count..], false).into_iter();
            let mut line = self.format_row_start(rows.next().flatten());
            line.fill_to(self.get_device_column(), " ");
            line.push_connector("╰");
            line.fill_to(self.get_device_end() - 1, "─");
            line.push_connector("╯");
            lines.push(line);
            lines.extend(rows.map(|row| self.format_row_start(row)));
        }
        lines
    }

    fn format_row_start(&self, row: Option<LaneRow>) -> DiagramLine {
        row.map(|row| self.format_source(row.lane, row.index))
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
struct LaneRow<'a> {
    lane: &'a Lane,
    index: usize,
}

/// `None` is an empty row between two lanes.
fn list_lane_rows(lanes: &[Lane], is_spaced: bool) -> Vec<Option<LaneRow<'_>>> {
    let mut rows = Vec::new();
    for lane in lanes {
        if is_spaced && !rows.is_empty() {
            rows.push(None);
        }
        let row_count = lane.sources.len().max(lane.results.len());
        rows.extend((0..row_count).map(|index| Some(LaneRow { lane, index })));
    }
    rows
}

fn format_device_title(device: &Device) -> String {
    text::format_count(device.ipu_count, "IPU")
}

/// Uses the most detailed layout that cuts no name. `is_spaced` puts a row between lanes.
pub fn format_diagram(flow: &Flow, width: usize, is_spaced: bool) -> Vec<DiagramLine> {
    let mut layout = [Detail::Full, Detail::Long, Detail::Medium, Detail::Short]
        .into_iter()
        .map(|detail| Layout::new(flow, detail))
        .find(|layout| layout.get_width() <= width)
        .unwrap_or_else(|| Layout::new(flow, Detail::Minimal));
    layout.resize_to(width);
    layout.format_lines(is_spaced)
}
