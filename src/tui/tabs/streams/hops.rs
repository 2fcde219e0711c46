//! Formats the hops of a path, and finds where each one leads.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::base::ids::{EntryId, OpId, StreamId};
use crate::base::text;
use crate::bundle::Stream;
use crate::services::stream_path::{Hop, HopTarget};
use crate::tui::context::{Context, Link};
use crate::tui::widgets::spans::{PLAIN, create_name_cell, create_span};
use crate::tui::widgets::stream_status::format_stream_status;

/// Details are dropped before a name is truncated to fewer columns.
const MIN_NAME_WIDTH: usize = 20;

/// A hop as a name and its details, the least important last.
pub struct HopText {
    name: String,
    name_style: Style,
    details: Vec<Span<'static>>,
}

impl HopText {
    pub fn new(hop: &Hop, context: &Context) -> Self {
        let formatter = HopFormatter { hop, context };
        let theme = context.theme;
        match &hop.target {
            &HopTarget::Data { stream, entry } => formatter.format_data(stream, entry),
            HopTarget::MissingData(_) => formatter.create_text("✗ no data", theme.error()),
            HopTarget::Runner => formatter.create_text("the runner", PLAIN),
            &HopTarget::Transfer(stream_id) => formatter.format_transfer(stream_id),
            &HopTarget::Op(op_id) => formatter.format_op(op_id),
            &HopTarget::Stream(stream_id) => formatter.format_stream(stream_id),
            HopTarget::ResultFile(name) => {
                let mut hop_text = formatter.create_text(name, PLAIN);
                hop_text
                    .details
                    .push(create_span("in each checkpoint", theme.dim()));
                hop_text
            }
        }
    }

    /// Formats the hop after `connector`, in `width` columns.
    pub fn format_line(mut self, connector: Span<'static>, width: usize) -> Line<'static> {
        let available_width = width.saturating_sub(connector.width());
        let name_width = text::measure_width(&text::escape(&self.name));
        let measure_details =
            |details: &[Span]| -> usize { details.iter().map(|detail| detail.width() + 2).sum() };
        while !self.details.is_empty()
            && measure_details(&self.details) + name_width.min(MIN_NAME_WIDTH) > available_width
        {
            self.details.pop();
        }
        let name_width = name_width.min(available_width - measure_details(&self.details));
        let mut name = create_name_cell(&self.name, name_width, self.name_style);
        name.content.to_mut().pop();
        let mut line = Line::from(vec![connector, name]);
        for detail in self.details {
            line.push_span("  ");
            line.push_span(detail);
        }
        line
    }
}

/// Returns where Enter on a hop leads. Missing data leads to the tensor that a finding suggests.
pub fn find_link(target: &HopTarget, context: &Context) -> Option<Link> {
    match *target {
        HopTarget::Data { entry, .. } => Some(Link::Entry(entry)),
        HopTarget::MissingData(stream_id) => {
            let mut findings = context.finding_index.iter_stream_findings(stream_id);
            findings.find_map(|finding| finding.entry).map(Link::Entry)
        }
        HopTarget::Runner => None,
        HopTarget::Transfer(stream_id) => Some(Link::Transfer(stream_id)),
        HopTarget::Op(op_id) => Some(Link::Op(op_id)),
        HopTarget::Stream(stream_id) => Some(Link::Stream(stream_id)),
        HopTarget::ResultFile(_) => Some(Link::Checkpoints),
    }
}

struct HopFormatter<'a> {
    hop: &'a Hop,
    context: &'a Context,
}

impl HopFormatter<'_> {
    fn is_merged(&self) -> bool {
        self.hop.count > 1
    }

    fn get_stream(&self, stream_id: StreamId) -> &Stream {
        &self.context.workspace.bundle.streams[stream_id]
    }

    fn create_detail(&self, content: impl Into<String>) -> Span<'static> {
        create_span(content, self.context.theme.dim())
    }

    /// The details are the totals of a merged hop.
    fn create_text(&self, name: &str, name_style: Style) -> HopText {
        let mut details = Vec::new();
        if self.is_merged() {
            details.push(self.create_detail(text::format_count(self.hop.count, "stream")));
            details.push(self.create_detail(text::format_bytes(self.hop.bytes)));
        }
        HopText {
            name: name.into(),
            name_style,
            details,
        }
    }

    fn format_data(&self, stream_id: StreamId, entry_id: EntryId) -> HopText {
        let bundle = &self.context.workspace.bundle;
        let mut hop_text = self.create_text(&bundle.get_entry_file(entry_id).format_name(), PLAIN);
        if self.is_merged() {
            return hop_text;
        }
        let data = &bundle.entries[entry_id].data;
        hop_text
            .details
            .push(create_span(data.format_type(), PLAIN));
        let status = format_stream_status(stream_id, self.context);
        if !status.content.starts_with('✓') {
            hop_text.details.push(status);
        }
        if data.encrypted.is_some() {
            hop_text.details.push(self.create_detail("encrypted"));
        }
        hop_text
    }

    fn format_transfer(&self, stream_id: StreamId) -> HopText {
        let stream = self.get_stream(stream_id);
        let mut hop_text = self.create_text(stream.program.name(), self.context.theme.title());
        if !self.is_merged() {
            hop_text.details = vec![
                create_span(stream.ty.to_string(), PLAIN),
                self.create_detail(text::format_bytes(self.hop.bytes)),
            ];
        }
        hop_text
    }

    fn format_op(&self, op_id: OpId) -> HopText {
        let plan = self.context.workspace.plan();
        let op = &plan.expect("a path with ops has a plan").graph.ops[op_id];
        let ipu_style = self.context.theme.get_series_style(op.ipu.0);
        let ipu = create_span(format!("IPU {}", op.ipu), ipu_style);
        let (name, details) = if self.is_merged() {
            let name = format!("{} × {}", self.hop.count, op.node.op_type);
            (name, vec![ipu])
        } else {
            let op_type = self.create_detail(text::escape(&op.node.op_type));
            (op.node.name.clone(), vec![op_type, ipu])
        };
        HopText {
            name,
            name_style: PLAIN,
            details,
        }
    }

    fn format_stream(&self, stream_id: StreamId) -> HopText {
        let stream = self.get_stream(stream_id);
        let name = if self.is_merged() {
            stream.get_role_name()
        } else {
            &stream.handle
        };
        let mut hop_text = self.create_text(name, PLAIN);
        hop_text
            .details
            .push(self.create_detail(stream.program.short_name()));
        hop_text
    }
}
