//! The pane with the path of the selected stream or group, and its findings.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::hops::{HopText, find_link};
use super::rows::Subject;
use crate::base::ids::StreamId;
use crate::base::text;
use crate::bundle::prefix_tree::PrefixTree;
use crate::services::stream_path::{Stages, trace_path};
use crate::tui::context::{Context, Link};
use crate::tui::jobs::Poll;
use crate::tui::theme::Focus;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::draw_pane;
use crate::tui::widgets::spans::{
    PLAIN, create_field_line, create_finding_lines, create_span, wrap_text,
};

const MAX_FINDING_COUNT: usize = 3;
/// Bounds the work per frame for an expanded stage.
const MAX_EXPANDED_HOP_COUNT: usize = 500;
const LABEL_WIDTH: usize = 5;
const INDENT_WIDTH: usize = 2;

/// What Enter does on a line.
#[derive(Clone, Copy)]
pub enum LineAction {
    FollowLink(Link),
    /// Lists the hops that a stage omits.
    ExpandStages,
}

struct PathLine {
    line: Line<'static>,
    action: Option<LineAction>,
}

/// The result of the job that traces a subject.
struct Trace {
    stages: Stages,
    /// Indices into the findings of the workspace, the most severe first.
    finding_indices: Vec<usize>,
}

/// The space in which the lines are laid out.
#[derive(Clone, Copy)]
pub struct PathLimits {
    pub width: u16,
    pub hops_per_stage: usize,
}

#[derive(Default)]
pub struct PathPane {
    pub list: List,
    pub is_expanded: bool,
    subject: Option<Subject>,
    title: String,
    note: String,
    lines: Vec<PathLine>,
    /// The command of the first listed finding that has one.
    pub fix_command: Option<String>,
}

fn poll_trace(subject: Subject, tree: &Arc<PrefixTree>, context: &mut Context) -> Poll<Trace> {
    let tree = tree.clone();
    let workspace = context.workspace.clone();
    let findings = context.finding_index.clone();
    context.jobs.poll((subject, findings.stage), move |_| {
        let stream_ids = subject.get_streams(&tree);
        let mut finding_indices = Vec::new();
        for &stream_id in stream_ids {
            finding_indices.extend(findings.get_stream_finding_indices(stream_id));
        }
        finding_indices.sort_unstable();
        Ok(Trace {
            stages: trace_path(&workspace, stream_ids),
            finding_indices,
        })
    })
}

impl PathPane {
    pub fn count_lines(&self) -> usize {
        self.lines.len()
    }

    pub fn get_selected_action(&self) -> Option<LineAction> {
        self.lines.get(self.list.selected_index)?.action
    }

    /// Builds the lines of `subject`. `summary` goes between the hops and the findings.
    pub fn update_lines(
        &mut self,
        subject: Subject,
        tree: &Arc<PrefixTree>,
        limits: PathLimits,
        summary: Option<Line<'static>>,
        context: &mut Context,
    ) {
        if self.subject != Some(subject) {
            *self = Self::default();
            self.subject = Some(subject);
        }
        self.lines.clear();
        self.fix_command = None;
        self.set_title(subject, tree, context);
        let Some(trace) = poll_trace(subject, tree, context).into_ready() else {
            return self.add_text([Line::styled("reading…", context.theme.dim())]);
        };
        self.add_stages(&trace.stages, limits, context);
        self.add_text(summary);
        self.add_findings(&trace.finding_indices, limits.width, context);
        match subject {
            Subject::Stream(stream_id) => self.add_stream_fields(stream_id, context),
            Subject::Group(group_id) => {
                let group = &tree.groups[group_id];
                if group.prefix != group.short_prefix {
                    self.add_text(wrap_text(&text::escape(&group.prefix), limits.width, PLAIN));
                }
            }
        }
    }

    fn set_title(&mut self, subject: Subject, tree: &PrefixTree, context: &Context) {
        match subject {
            Subject::Stream(stream_id) => {
                let stream = &context.workspace.bundle.streams[stream_id];
                self.title = stream.handle.to_string();
                self.note = stream.get_role_name().into();
            }
            Subject::Group(group_id) => {
                let group = &tree.groups[group_id];
                self.title = text::escape(&group.short_prefix).into_owned();
                self.note = text::format_count(group.count_streams(), "stream");
            }
        }
    }

    fn add_text(&mut self, lines: impl IntoIterator<Item = Line<'static>>) {
        for line in lines {
            self.lines.push(PathLine { line, action: None });
        }
    }

    fn add_stages(&mut self, stages: &Stages, limits: PathLimits, context: &Context) {
        let style = context.theme.dim();
        for (stage_index, hops) in stages.iter().enumerate() {
            let create_connector = |is_last: bool| {
                if stage_index == 0 {
                    return create_span("", style);
                }
                let indent = " ".repeat(INDENT_WIDTH * (stage_index - 1));
                let branch = if is_last { '└' } else { '├' };
                create_span(format!("{indent}{branch}▶ "), style)
            };
            let listed_count = if self.is_expanded {
                hops.len().min(MAX_EXPANDED_HOP_COUNT)
            } else if hops.len() > limits.hops_per_stage {
                limits.hops_per_stage - 1
            } else {
                hops.len()
            };
            for (hop_index, hop) in hops[..listed_count].iter().enumerate() {
                let connector = create_connector(hop_index + 1 == hops.len());
                self.lines.push(PathLine {
                    line: HopText::new(hop, context).format_line(connector, limits.width.into()),
                    action: find_link(&hop.target, context).map(LineAction::FollowLink),
                });
            }
            if listed_count < hops.len() {
                let omitted_count: usize = hops[listed_count..].iter().map(|hop| hop.count).sum();
                let remainder = create_span(format!("{omitted_count} more"), style);
                self.lines.push(PathLine {
                    line: Line::from(vec![create_connector(true), remainder]),
                    action: (!self.is_expanded).then_some(LineAction::ExpandStages),
                });
            }
        }
    }

    fn add_findings(&mut self, finding_indices: &[usize], width: u16, context: &Context) {
        let theme = context.theme;
        let is_group = matches!(self.subject, Some(Subject::Group(_)));
        for &index in finding_indices.iter().take(MAX_FINDING_COUNT) {
            let finding = &context.finding_index.findings[index];
            let link = if is_group {
                finding.stream.map(Link::Stream)
            } else {
                finding.entry.map(Link::Entry)
            };
            for line in create_finding_lines(theme, finding, width) {
                let action = link.map(LineAction::FollowLink);
                self.lines.push(PathLine { line, action });
            }
            if let Some(fix_command) = &finding.fix_command {
                self.add_text(wrap_text(
                    &format!("fix: {fix_command}"),
                    width,
                    theme.accent(),
                ));
            }
            if self.fix_command.is_none() {
                self.fix_command = finding.fix_command.clone();
            }
        }
        if finding_indices.len() > MAX_FINDING_COUNT {
            let omitted_count = finding_indices.len() - MAX_FINDING_COUNT;
            let remainder = text::format_count(omitted_count, "more finding");
            self.add_text([Line::styled(remainder, theme.dim())]);
        }
    }

    /// Adds the properties that neither the handle nor the hops show.
    fn add_stream_fields(&mut self, stream_id: StreamId, context: &Context) {
        let bundle = &context.workspace.bundle;
        let stream = &bundle.streams[stream_id];
        let mut add_field = |label: &str, value: &str| {
            let value = text::escape(value);
            self.add_text([create_field_line(context.theme, label, LABEL_WIDTH, value)]);
        };
        if !stream.handle.contains(&stream.name) {
            add_field("name", &stream.name);
        }
        if let Some(feed_index) = stream.feed_index {
            add_field("feed", &bundle.feeds[feed_index].name);
        }
        if let Some(key) = stream.key {
            add_field("key", &format!("{}, id {}", key.key, key.id));
        }
        if let Some(bound_model) = context.workspace.bound_model()
            && let Some(tensor_id) = bound_model.stream_tensors[stream_id]
            && bound_model.plan.graph[tensor_id].name != stream.name
        {
            add_field("model", &bound_model.plan.graph[tensor_id].name);
        }
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, focus: Focus, context: &Context) {
        let theme = context.theme;
        let inner = draw_pane(area, buffer, theme, focus, &self.title, &self.note);
        let selection_focus = (focus == Focus::Focused).then_some(focus);
        let get_line = |index: usize| self.lines[index].line.clone();
        self.list.draw(
            inner,
            buffer,
            theme,
            selection_focus,
            self.lines.len(),
            get_line,
        );
    }
}
