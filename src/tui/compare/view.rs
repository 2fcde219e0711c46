//! The state of the screen, its layout and its keys.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::analysis::Analysis;
use super::chart::{ErrorChart, ReportDisplay};
use super::op_table::draw_op_table;
use super::summary::{FRAME_HEIGHT, Summary};
use super::tensor_panes::TensorPanes;
use crate::base::error::Result;
use crate::base::text;
use crate::services::compare::{Comparer, Suggestion};
use crate::tui::actions::{self, Action, KeyHint};
use crate::tui::context::{Context, Effect, View};
use crate::tui::filter::NameMatcher;
use crate::tui::jobs::Poll;
use crate::tui::prompt::PromptKind;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_bottom, split_left, split_top};
use crate::tui::widgets::list::{List, RowClick};
use crate::tui::widgets::pane::{draw_notice, draw_pane, format_filtered_title};

const MIN_WIDTH_FOR_SIDEBAR: u16 = 120;
const MIN_CHART_HEIGHT: usize = 7;

pub struct CompareView {
    comparer: Arc<Comparer>,
    wants_suggestion: bool,
    /// Incremented by each reload, which makes the keys of the jobs new.
    generation: u64,
    analysis: Option<Arc<Analysis>>,
    suggestion: Option<Poll<Suggestion>>,
    chart: ErrorChart,
    /// The indices in the report of the listed ops.
    op_indices: Vec<usize>,
    list: List,
    filter: String,
    is_sorted_by_error: bool,
    lists_only_suspects: bool,
    /// The op whose tensors replace the list.
    opened_index: Option<usize>,
    /// `None` until those tensors are computed.
    tensor_panes: Option<TensorPanes>,
}

impl CompareView {
    pub fn new(comparer: Comparer, wants_suggestion: bool) -> Self {
        Self {
            comparer: Arc::new(comparer),
            wants_suggestion,
            generation: 0,
            analysis: None,
            suggestion: None,
            chart: ErrorChart::default(),
            op_indices: Vec::new(),
            list: List::default(),
            filter: String::new(),
            is_sorted_by_error: false,
            lists_only_suspects: false,
            opened_index: None,
            tensor_panes: None,
        }
    }

    fn get_selected_index(&self) -> Option<usize> {
        self.op_indices.get(self.list.selected_index).copied()
    }

    fn select_op(&mut self, op_index: Option<usize>) {
        let position = self
            .op_indices
            .iter()
            .position(|&index| Some(index) == op_index);
        self.list.selected_index = position.unwrap_or(0);
    }

    /// Applies the filters and the order. The selected op stays selected if it is listed.
    fn update_rows(&mut self) -> Result<()> {
        let Some(analysis) = self.analysis.clone() else {
            return Ok(());
        };
        let rows = &analysis.report.ops;
        let selected_index = self.get_selected_index();
        let mut matcher = NameMatcher::from_query(&self.filter)?;
        self.op_indices = (0..rows.len()).collect();
        self.op_indices.retain(|&index| {
            let row = &rows[index];
            let mut names = [&row.name, &row.op_type, &row.tensor].into_iter();
            (!self.lists_only_suspects || analysis.report.is_suspect(row))
                && names.any(|name| matcher.score_name(name).is_some())
        });
        if self.is_sorted_by_error {
            let get_error = |index: usize| rows[index].estimate_own_error();
            self.op_indices
                .sort_by(|&left, &right| get_error(right).total_cmp(&get_error(left)));
        }
        self.select_op(selected_index);
        Ok(())
    }

    /// Selects the nearest suspect op after the selected one, or before it. The search wraps.
    fn select_suspect(&mut self, is_forward: bool) -> Option<Effect> {
        let analysis = self.analysis.as_ref()?;
        let row_count = self.op_indices.len();
        for distance in 1..=row_count {
            let offset = if is_forward {
                distance
            } else {
                row_count - distance
            };
            let position = (self.list.selected_index + offset) % row_count;
            if analysis
                .report
                .is_suspect(&analysis.report.ops[self.op_indices[position]])
            {
                self.list.selected_index = position;
                return None;
            }
        }
        let message = "no listed op is changed, or adds an error beyond the tolerance";
        Some(Effect::ShowStatus(Ok(message.into())))
    }

    /// Returns the finished analysis, or else draws its progress or its error.
    fn poll_analysis(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
    ) -> Option<Arc<Analysis>> {
        if self.analysis.is_none() {
            let mut comparer = self.comparer.clone();
            let is_reload = self.generation > 0;
            let poll = context.jobs.poll(self.generation, move |progress| {
                if is_reload {
                    comparer = Arc::new(Comparer::open(comparer.options.clone())?);
                }
                Analysis::compute(comparer, progress)
            });
            let analysis = get_result_or_draw_progress(poll, area, buffer, context.theme)?;
            self.analysis = Some(analysis.clone());
            self.update_rows().ok()?;
            let effective_index = analysis.report.find_first_effective_divergence();
            self.select_op(effective_index.or(analysis.report.find_first_divergence()));
        }
        let analysis = self.analysis.clone()?;
        if self.wants_suggestion && matches!(self.suggestion, None | Some(Poll::Pending(_))) {
            let analysis = analysis.clone();
            self.suggestion = Some(context.jobs.poll(self.generation, move |progress| {
                analysis
                    .comparer
                    .suggest_f32_ops(&analysis.report, progress)
            }));
        }
        Some(analysis)
    }

    fn draw_tensors(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        analysis: &Arc<Analysis>,
        op_index: usize,
    ) {
        if self.tensor_panes.is_none() {
            let job_analysis = analysis.clone();
            let poll = context
                .jobs
                .poll((self.generation, op_index), move |progress| {
                    let row = &job_analysis.report.ops[op_index];
                    job_analysis.comparer.recompute_tensors(row, progress)
                });
            let pair = get_result_or_draw_progress(poll, area, buffer, context.theme);
            let row = &analysis.report.ops[op_index];
            self.tensor_panes = pair.map(|pair| TensorPanes::new(row, &pair, context));
        }
        if let Some(panes) = &mut self.tensor_panes {
            panes.draw(area, buffer, context);
        }
    }

    fn draw_report(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme, analysis: &Analysis) {
        let report = &analysis.report;
        let display = ReportDisplay {
            report,
            scale: analysis.scale,
            theme,
        };
        let table_height = report.ops.len().max(1) + 1 + FRAME_HEIGHT;
        let summary = Summary {
            analysis,
            suggestion: self.suggestion.as_ref(),
            selected_row: self.get_selected_index().map(|index| &report.ops[index]),
            theme,
        };
        let width = usize::from(area.width);
        let height = usize::from(area.height);
        let main_area = if area.width >= MIN_WIDTH_FOR_SIDEBAR {
            let [main_area, sidebar_area] = split_left(area, width * 7 / 10);
            summary.draw_sidebar(sidebar_area, buffer);
            main_area
        } else {
            let spare_height = height.saturating_sub(table_height + MIN_CHART_HEIGHT);
            let result_height = spare_height.min(height / 2).max(height / 4 + 1);
            let [main_area, result_area] = split_bottom(area, result_height);
            summary.draw_compact(result_area, buffer);
            main_area
        };
        let main_height = usize::from(main_area.height);
        let min_chart_height = MIN_CHART_HEIGHT.max(main_height / 3).min(main_height / 2);
        let chart_height = main_height
            .saturating_sub(table_height)
            .max(min_chart_height);
        let [chart_area, table_area] = split_top(main_area, chart_height);

        let title = format_filtered_title("Ops", &self.filter);
        let order = if self.is_sorted_by_error {
            "by local error"
        } else {
            "in execution order"
        };
        let note = format!("{} of {}, {order}", self.op_indices.len(), report.ops.len());
        let inner_area = draw_pane(table_area, buffer, theme, Focus::Focused, &title, &note);
        draw_op_table(
            inner_area,
            buffer,
            display,
            analysis.widths,
            &self.op_indices,
            &mut self.list,
        );
        let selected_index = self.get_selected_index();
        self.chart.draw(chart_area, buffer, display, selected_index);
    }
}

fn get_result_or_draw_progress<T>(
    poll: Poll<T>,
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
) -> Option<Arc<T>> {
    match poll {
        Poll::Ready(value) => return Some(value),
        Poll::Failed(error) => draw_notice(area, buffer, theme.error(), &format!("✗ {error}")),
        Poll::Pending(fraction) => {
            let gauge = text::format_gauge(fraction.min(1.0), 20);
            draw_notice(
                area,
                buffer,
                theme.dim(),
                &format!("running both sides… {gauge}"),
            );
        }
    }
    None
}

impl View for CompareView {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let Some(analysis) = self.poll_analysis(area, buffer, context) else {
            return;
        };
        match self.opened_index {
            Some(op_index) => self.draw_tensors(area, buffer, context, &analysis, op_index),
            None => self.draw_report(area, buffer, context.theme, &analysis),
        }
    }

    fn list_key_hints(&self, _: &Context) -> Vec<KeyHint> {
        if self.analysis.is_none() {
            return actions::create_hints(&[Action::Reload]);
        }
        if self.opened_index.is_some() {
            let mut hints = actions::create_hints(&[Action::Back]);
            if let Some(panes) = &self.tensor_panes {
                hints.extend(actions::create_hints(&[Action::FocusNextTensor]));
                hints.extend(panes.get_viewer().list_key_hints(Focus::Focused));
                hints.retain(|hint| hint.action != Action::Compare);
            }
            return hints;
        }
        let mut hints = vec![KeyHint::new(Action::Open, "tensors")];
        hints.extend(actions::create_hints(&[
            Action::NextCause,
            Action::ToggleErrorOrder,
            Action::ToggleCausesOnly,
            Action::Filter,
            Action::Copy,
            Action::Reload,
        ]));
        hints.extend(actions::create_hidden_hints(&[Action::PreviousCause]));
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        if self.opened_index.is_some() {
            let panes = self.tensor_panes.as_mut()?;
            if action != Action::FocusNextTensor {
                return panes.get_viewer_mut().handle_action(action, context);
            }
            panes.focus_next();
            return None;
        }
        match action {
            Action::Open => self.opened_index = self.get_selected_index(),
            Action::NextCause => return self.select_suspect(true),
            Action::PreviousCause => return self.select_suspect(false),
            Action::ToggleErrorOrder => {
                self.is_sorted_by_error = !self.is_sorted_by_error;
                self.update_rows().ok()?;
                if self.is_sorted_by_error {
                    self.list.selected_index = 0;
                }
            }
            Action::ToggleCausesOnly => {
                self.lists_only_suspects = !self.lists_only_suspects;
                self.update_rows().ok()?;
            }
            Action::Filter => {
                return Some(Effect::OpenPrompt(PromptKind::Filter, self.filter.clone()));
            }
            Action::Copy => {
                let row = &self.analysis.as_ref()?.report.ops[self.get_selected_index()?];
                return Some(Effect::CopyToClipboard(row.name.clone()));
            }
            _ => self.list.move_selection(action),
        }
        None
    }

    fn handle_click(&mut self, position: Position) -> bool {
        if let Some(panes) = &mut self.tensor_panes {
            panes.handle_click(position);
        }
        let (Some(analysis), None) = (&self.analysis, self.opened_index) else {
            return false;
        };
        let op_index = self.chart.find_op(position, &analysis.report);
        if op_index.is_some_and(|index| self.op_indices.contains(&index)) {
            self.select_op(op_index);
        }
        self.list.handle_click(position) == Some(RowClick::AlreadySelected)
    }

    fn reset(&mut self) {
        self.generation += 1;
        self.analysis = None;
        self.suggestion = None;
        self.chart = ErrorChart::default();
        self.op_indices.clear();
        self.opened_index = None;
        self.tensor_panes = None;
    }

    fn go_back(&mut self) -> bool {
        if let Some(panes) = &mut self.tensor_panes
            && panes.get_viewer_mut().go_back()
        {
            return true;
        }
        self.tensor_panes = None;
        if self.opened_index.take().is_none() {
            self.filter.clear();
            self.lists_only_suspects = false;
        }
        self.update_rows().is_ok()
    }

    fn submit_prompt(
        &mut self,
        kind: PromptKind,
        text: &str,
        context: &mut Context,
    ) -> Option<Effect> {
        if let Some(panes) = &mut self.tensor_panes {
            return panes.get_viewer_mut().submit_prompt(kind, text, context);
        }
        let previous_filter = std::mem::replace(&mut self.filter, text.into());
        let error = self.update_rows().err()?;
        self.filter = previous_filter;
        Some(Effect::ShowStatus(Err(error)))
    }
}
