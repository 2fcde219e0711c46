//! The pane that says what is wrong with the selected checkpoint, and how to resume it.

use ratatui::text::Line;

use super::timeline::get_health_style;
use crate::base::error::Result;
use crate::services::checkpoints::{CheckpointDetails, CheckpointEntry, CheckpointKind};
use crate::services::history::CheckpointRecord;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_finding_lines, wrap_text};

const MAX_FINDING_COUNT: usize = 5;

pub struct ResumePane<'a> {
    pub entry: &'a CheckpointEntry,
    /// `None` while the details are loading.
    pub details: Option<Result<&'a CheckpointDetails>>,
    pub record: Option<&'a CheckpointRecord>,
    pub has_run: bool,
    pub theme: Theme,
}

impl ResumePane<'_> {
    pub fn get_title(&self) -> &'static str {
        if !self.entry.findings.is_empty() || self.entry.checkpoint.is_err() {
            "Cannot resume"
        } else if self.entry.kind != CheckpointKind::Initial {
            "Resume with"
        } else if self.has_run {
            "Start a new run with"
        } else {
            "No checkpoint yet. Save some with"
        }
    }

    pub fn create_lines(&self, width: u16) -> Vec<Line<'static>> {
        let theme = self.theme;
        let mut lines = Vec::new();
        if let Some(record) = self.record
            && let Some(problem) = &record.problem
            && self.entry.checkpoint.is_ok()
        {
            let message = format!("{}: {problem}", record.health.get_label());
            lines.extend(wrap_text(
                &message,
                width,
                get_health_style(record.health, theme),
            ));
        }
        for finding in self.entry.findings.iter().take(MAX_FINDING_COUNT) {
            lines.extend(create_finding_lines(theme, finding, width));
        }
        if !self.entry.findings.is_empty() {
            return lines;
        }
        match &self.details {
            None => lines.push(Line::styled("reading…", theme.dim())),
            Some(Err(error)) => {
                lines.extend(wrap_text(&format!("✗ {error}"), width, theme.error()))
            }
            Some(Ok(details)) => match &details.command {
                Ok(command) => lines.extend(wrap_text(command, width, PLAIN)),
                Err(reason) => lines.extend(wrap_text(reason, width, theme.dim())),
            },
        }
        lines
    }
}
