//! The findings pane: one row per group of findings, and the selected group's message.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::text;
use crate::tui::context::Context;
use crate::tui::finding_index::{CheckStage, FindingIndex};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_left, split_top};
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_span, wrap_text};
use crate::workspace::check::{self, Finding};

const MESSAGE_INDENT: u16 = 2;
/// One more group is listed for each this many rows of the tab.
const ROWS_PER_LISTED_GROUP: usize = 7;
/// The pane's height is estimated from this many groups, and this many findings of each.
const MEASURED_GROUP_COUNT: usize = 8;
const MEASURED_FINDING_COUNT: usize = 5;

/// Returns the height, with the border, that fits some rows and a message in the tab's `area`.
pub fn estimate_findings_height(context: &Context, area: Rect) -> usize {
    let finding_index = &context.finding_index;
    let inner_width = area.width.saturating_sub(4);
    let max_row_count = usize::from(area.height) / ROWS_PER_LISTED_GROUP;
    if finding_index.groups.is_empty() {
        let line_count = describe_no_findings(context, inner_width).len();
        return line_count.clamp(1, max_row_count.max(1)) + 2;
    }
    let mut message_height = 0;
    for group in finding_index.groups.iter().take(MEASURED_GROUP_COUNT) {
        let sample = &group[..group.len().min(MEASURED_FINDING_COUNT)];
        let message = wrap_message(&finding_index.findings, sample, inner_width, context.theme);
        message_height = message_height.max(message.len());
    }
    finding_index.groups.len().min(max_row_count.max(1)) + message_height + 2
}

pub fn draw_findings(
    area: Rect,
    buffer: &mut Buffer,
    context: &Context,
    list: &mut List,
    focus: Focus,
) {
    let theme = context.theme;
    let findings = &context.finding_index.findings;
    let groups = &context.finding_index.groups;
    let note = format_counts(&context.finding_index);
    let inner = draw_pane(area, buffer, theme, focus, "Findings", &note);
    let Some(selected_group) = groups.get(list.selected_index).or(groups.last()) else {
        draw_lines(inner, buffer, describe_no_findings(context, inner.width));
        return;
    };

    let message = wrap_message(findings, selected_group, inner.width, theme);
    let max_list_height = usize::from(inner.height)
        .saturating_sub(message.len())
        .max(1);
    let [list_area, lower_area] = split_top(inner, groups.len().min(max_list_height));
    list.draw(
        list_area,
        buffer,
        theme,
        Some(focus),
        groups.len(),
        |row_index| format_group(findings, &groups[row_index], theme),
    );

    let gap_height = usize::from(usize::from(lower_area.height) > message.len());
    let [_, unindented_area] = split_top(lower_area, gap_height);
    let [_, message_area] = split_left(unindented_area, MESSAGE_INDENT.into());
    draw_lines(message_area, buffer, message);
}

fn format_counts(finding_index: &FindingIndex) -> String {
    if finding_index.stage < CheckStage::Values {
        return "reading the values…".into();
    }
    if finding_index.findings.is_empty() {
        return String::new();
    }
    let errors = text::format_count(finding_index.error_count, "error");
    let warnings = text::format_count(finding_index.warning_count, "warning");
    format!("{errors}, {warnings}")
}

fn format_group(findings: &[Finding], group: &[usize], theme: Theme) -> Line<'static> {
    let first = &findings[group[0]];
    let label = format!("{} {}", first.severity.symbol(), first.code.name());
    let subject = check::describe_group(findings, group).0;
    Line::from(vec![
        create_cell(&label, 27, theme.get_severity_style(first.severity)),
        create_span(subject, PLAIN),
    ])
}

fn wrap_message(
    findings: &[Finding],
    group: &[usize],
    inner_width: u16,
    theme: Theme,
) -> Vec<Line<'static>> {
    let width = inner_width.saturating_sub(MESSAGE_INDENT);
    let mut lines = wrap_text(&check::describe_group(findings, group).1, width, PLAIN);
    if let Some(command) = &findings[group[0]].fix_command {
        lines.extend(wrap_text(&format!("fix: {command}"), width, theme.accent()));
    }
    lines
}

fn describe_no_findings(context: &Context, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if context.finding_index.stage != CheckStage::Unchecked {
        let verdict = if context.workspace.bundle.has_metadata() {
            "✓ No findings: every stream has the data that it needs."
        } else {
            "✓ No findings. There is no executable here, so nothing is wired."
        };
        lines.push(Line::styled(verdict, context.theme.success()));
    }
    for note in &context.workspace.notes {
        lines.extend(wrap_text(&format!("Note: {note}"), width, PLAIN));
    }
    lines
}
