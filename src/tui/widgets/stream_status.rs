//! The status of a stream, as the Streams and Engine tabs show it.

use ratatui::text::Span;

use super::spans::create_span;
use crate::base::ids::StreamId;
use crate::tui::context::Context;

/// Formats why a stream has no data, or else its most severe finding, or else its data source.
pub fn format_stream_status(stream_id: StreamId, context: &Context) -> Span<'static> {
    let theme = context.theme;
    let bundle = &context.workspace.bundle;
    let source = match bundle.describe_source(stream_id) {
        Ok(source) => source,
        Err(reason) => return create_span(format!("✗ {reason}"), theme.error()),
    };
    if let Some(finding) = context.finding_index.iter_stream_findings(stream_id).next() {
        let label = format!("{} {}", finding.severity.symbol(), finding.code.name());
        create_span(label, theme.get_severity_style(finding.severity))
    } else if bundle.streams[stream_id].needs_data() {
        create_span(format!("✓ {source}"), theme.success())
    } else {
        Span::default()
    }
}
