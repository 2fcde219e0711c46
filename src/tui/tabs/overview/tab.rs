//! Lays out the panes of the Overview tab, and handles its keys.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::facts::draw_facts;
use super::files::draw_files;
use super::findings::{draw_findings, estimate_findings_height};
use super::flow::draw_flow;
use super::health::draw_health;
use super::largest::{draw_distribution, draw_largest};
use super::layout::{Pane, PaneArea, RowCounts, arrange_panes};
use super::tensor_source::TensorSource;
use crate::base::ids::{EntryId, FileId};
use crate::base::text;
use crate::bundle::Bundle;
use crate::services::overview::flow::Flow;
use crate::services::overview::tensors::{SizeRanking, ValueHealth};
use crate::services::overview::{self, flow_diagram};
use crate::tui::actions::{Action, KeyHint, create_hints};
use crate::tui::context::{Context, Effect, FixedTensor, InspectRequest, Link, View, ViewerMode};
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::{split_bottom, split_top};
use crate::tui::widgets::list::{List, RowClick};
use crate::tui::widgets::pane::get_result_or_draw_status;
use crate::workspace::check::Finding;
use crate::workspace::overview::Overview;

/// The order in which Right moves the focus.
const FOCUS_ORDER: [Pane; 4] = [Pane::Findings, Pane::Largest, Pane::Health, Pane::Files];
/// From this height, the flow has a row between its lanes.
const MIN_SPACED_HEIGHT: u16 = 40;
/// The flow may list one more endpoint per lane for each this many rows of the screen.
const ROWS_PER_ENDPOINT: u16 = 8;
/// The findings pane takes the rows of the panes above it if fewer than these remain.
const MIN_PANE_HEIGHT: usize = 3;

/// The latest result of each job, which is shown until its successor is ready.
#[derive(Default)]
struct Contents {
    source: Option<TensorSource>,
    flow: Option<Arc<Flow>>,
    ranking: Option<Arc<SizeRanking>>,
    health: Option<Arc<ValueHealth>>,
}

#[derive(Default)]
pub struct OverviewTab {
    finding_list: List,
    tensor_list: List,
    health_list: List,
    file_list: List,
    contents: Contents,
    /// The panes of the last frame that have a selection, in the order of the focus.
    focusable_panes: Vec<Pane>,
    preferred_pane: Option<Pane>,
}

impl Contents {
    fn update(&mut self, context: &mut Context, max_endpoint_count: usize) {
        let source = TensorSource::poll(context);
        let iteration = source.get_iteration();
        if self.source.as_ref().map(TensorSource::get_iteration) != Some(iteration) {
            *self = Self::default();
        }
        let workspace = context.workspace.clone();
        let finding_index = context.finding_index.clone();
        let flow_source = source.clone();
        let key = (iteration, finding_index.stage, max_endpoint_count);
        let poll = context.jobs.poll(key, move |_| {
            Ok(match flow_source {
                TensorSource::Run(results) => {
                    Flow::from_data_files(&results.bundle, &[], max_endpoint_count)
                }
                TensorSource::Workspace { .. } => {
                    overview::build_flow(&workspace, &finding_index.findings, max_endpoint_count)
                }
            })
        });
        self.flow = poll.into_ready().or(self.flow.take());
        self.ranking = source.poll_ranking(context);
        self.health = source.poll_health(context).or(self.health.take());
        self.source = Some(source);
    }

    fn format_flow_note(&self, overview: &Overview, context: &Context) -> String {
        if let Some(iteration) = self.source.as_ref().and_then(TensorSource::get_iteration) {
            return format!("saved after iteration {iteration}");
        }
        let mut notes = Vec::from_iter(overview.find_mode().map(str::to_owned));
        if !context.workspace.bundle.streams.is_empty() {
            notes.push("streams · bytes per transfer".into());
        }
        text::join(notes, " │ ")
    }
}

impl OverviewTab {
    fn get_focused_pane(&self) -> Option<Pane> {
        let preferred = self
            .preferred_pane
            .filter(|pane| self.focusable_panes.contains(pane));
        preferred.or(self.focusable_panes.first().copied())
    }

    fn get_list(&mut self, pane: Pane) -> Option<&mut List> {
        match pane {
            Pane::Findings => Some(&mut self.finding_list),
            Pane::Largest => Some(&mut self.tensor_list),
            Pane::Health => Some(&mut self.health_list),
            Pane::Files => Some(&mut self.file_list),
            Pane::Facts | Pane::Distribution => None,
        }
    }

    fn move_focus(&mut self, action: Action) -> Option<()> {
        let panes = &self.focusable_panes;
        let focused_pane = self.get_focused_pane()?;
        let index = panes.iter().position(|&pane| pane == focused_pane)?;
        let offset = if action == Action::Right {
            1
        } else {
            panes.len() - 1
        };
        self.preferred_pane = Some(panes[(index + offset) % panes.len()]);
        Some(())
    }

    /// Returns the first finding of the selected group.
    fn get_selected_finding<'a>(&self, context: &'a Context) -> Option<&'a Finding> {
        let finding_index = &context.finding_index;
        let group = finding_index.groups.get(self.finding_list.selected_index)?;
        Some(&finding_index.findings[group[0]])
    }

    /// Returns the first tensor of the selected condition, or else the selected one by size.
    fn get_selected_entry(&self) -> Option<EntryId> {
        if self.get_focused_pane() == Some(Pane::Health) {
            let count = self
                .contents
                .health
                .as_ref()?
                .counts
                .get(self.health_list.selected_index)?;
            return count.examples.first().copied();
        }
        self.get_ranked_entry()
    }

    fn get_ranked_entry(&self) -> Option<EntryId> {
        let ranking = self.contents.ranking.as_ref()?;
        ranking
            .entry_ids
            .get(self.tensor_list.selected_index)
            .copied()
    }

    fn open_entry(&self, entry_id: EntryId) -> Option<Effect> {
        let TensorSource::Run(results) = self.contents.source.as_ref()? else {
            return Some(Effect::FollowLink(Link::Entry(entry_id)));
        };
        let data = &results.bundle.entries[entry_id].data;
        Some(Effect::Inspect(InspectRequest::Fixed(FixedTensor {
            name: text::escape(&data.name).into_owned(),
            tensor: data.tensor.clone(),
            note: format!("iteration {}", results.iteration),
            cursor_index: None,
            mode: ViewerMode::Grid,
        })))
    }

    fn open_selection(&self, context: &Context) -> Option<Effect> {
        match self.get_focused_pane()? {
            Pane::Findings => {
                get_finding_link(self.get_selected_finding(context)?).map(Effect::FollowLink)
            }
            Pane::Files => {
                let file_id = FileId::new(self.file_list.selected_index);
                find_file_link(&context.workspace.bundle, file_id).map(Effect::FollowLink)
            }
            _ => self.open_entry(self.get_selected_entry()?),
        }
    }

    fn get_open_label(&self, context: &Context) -> Option<&'static str> {
        match self.get_focused_pane()? {
            Pane::Findings => match get_finding_link(self.get_selected_finding(context)?)? {
                Link::Stream(_) => Some("its stream"),
                _ => Some("its tensor"),
            },
            Pane::Files => Some("what it holds"),
            _ => self.get_selected_entry().map(|_| "values"),
        }
    }

    fn get_copied_text(&self, context: &Context) -> Option<String> {
        match self.get_focused_pane()? {
            Pane::Findings => {
                let finding = self.get_selected_finding(context)?;
                Some(
                    finding
                        .fix_command
                        .as_ref()
                        .unwrap_or(&finding.message)
                        .clone(),
                )
            }
            Pane::Files => {
                let file_id = FileId::new(self.file_list.selected_index);
                Some(text::format_path(
                    &context.workspace.bundle.files.get(file_id)?.path,
                ))
            }
            _ => {
                let entries = &self.contents.source.as_ref()?.bundle().entries;
                Some(text::escape(&entries[self.get_selected_entry()?].data.name).into_owned())
            }
        }
    }

    /// Draws the flow at the top of `area`, and returns the remainder.
    fn draw_flow(
        &self,
        area: Rect,
        buffer: &mut Buffer,
        context: &Context,
        overview: &Overview,
        is_spaced: bool,
    ) -> Rect {
        let Some(flow) = &self.contents.flow else {
            return area;
        };
        let inner_width = usize::from(area.width).saturating_sub(4);
        let diagram = flow_diagram::format_diagram(flow, inner_width, is_spaced);
        let [flow_area, remaining_area] = split_top(area, diagram.len() + 2);
        let note = self.contents.format_flow_note(overview, context);
        draw_flow(flow_area, buffer, context.theme, diagram, &note);
        remaining_area
    }

    fn draw_pane(
        &mut self,
        placed: &PaneArea,
        buffer: &mut Buffer,
        context: &Context,
        overview: &Overview,
    ) -> Option<()> {
        let area = placed.area;
        let theme = context.theme;
        let focus = Focus::from(self.get_focused_pane() == Some(placed.pane));
        let source = self.contents.source.as_ref()?;
        match placed.pane {
            Pane::Findings => draw_findings(area, buffer, context, &mut self.finding_list, focus),
            Pane::Facts => draw_facts(area, buffer, theme, &overview.facts),
            Pane::Files => draw_files(area, buffer, context, overview, &mut self.file_list, focus),
            Pane::Largest => {
                let ranking = self.contents.ranking.as_ref()?;
                draw_largest(
                    area,
                    buffer,
                    theme,
                    source,
                    ranking,
                    &mut self.tensor_list,
                    focus,
                );
            }
            Pane::Health => {
                let health = self.contents.health.as_ref()?;
                draw_health(
                    area,
                    buffer,
                    theme,
                    source.bundle(),
                    health,
                    &mut self.health_list,
                    focus,
                );
            }
            Pane::Distribution => {
                let entry_id = self.get_selected_entry().or(self.get_ranked_entry())?;
                draw_distribution(area, buffer, theme, source, entry_id);
            }
        }
        Some(())
    }

    fn count_rows(&self, overview: &Overview) -> RowCounts {
        let contents = &self.contents;
        RowCounts {
            tensors: contents
                .source
                .as_ref()
                .map_or(0, |source| source.bundle().entries.len()),
            health: contents
                .health
                .as_ref()
                .map_or(0, |health| health.counts.len()),
            facts: overview.facts.len(),
            files: overview.files.len(),
        }
    }
}

fn get_finding_link(finding: &Finding) -> Option<Link> {
    match finding.stream {
        Some(stream_id) => Some(Link::Stream(stream_id)),
        None => finding.entry.map(Link::Entry),
    }
}

/// Links a file to its first entry. A file without entries links to the bundle's first stream.
fn find_file_link(bundle: &Bundle, file_id: FileId) -> Option<Link> {
    match bundle.entries.position(|entry| entry.file == file_id) {
        Some(entry_id) => Some(Link::Entry(entry_id)),
        None => bundle.streams.first_key().map(Link::Stream),
    }
}

impl View for OverviewTab {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let workspace = context.workspace.clone();
        let poll = context
            .jobs
            .poll((), move |_| Ok(workspace.build_overview()));
        let max_endpoint_count = (area.height / ROWS_PER_ENDPOINT).max(2);
        self.contents.update(context, max_endpoint_count.into());
        let Some(overview) = get_result_or_draw_status(poll, area, buffer, context.theme) else {
            return;
        };

        // On a small screen the findings have priority, and then the flow.
        let mut findings_height = estimate_findings_height(context, area);
        let [upper_area, _] = split_bottom(area, findings_height);
        let is_spaced = area.height >= MIN_SPACED_HEIGHT;
        let middle_area = self.draw_flow(upper_area, buffer, context, &overview, is_spaced);
        if usize::from(middle_area.height) < MIN_PANE_HEIGHT {
            findings_height += usize::from(middle_area.height);
        }
        let left_width = usize::from(area.width) * 11 / 20;
        let mut placed_panes = arrange_panes(middle_area, left_width, &self.count_rows(&overview));
        placed_panes.push(PaneArea {
            pane: Pane::Findings,
            area: split_bottom(area, findings_height)[1],
        });

        let has_findings = !context.finding_index.groups.is_empty();
        self.focusable_panes = FOCUS_ORDER.into();
        self.focusable_panes.retain(|&pane| {
            let is_visible = placed_panes.iter().any(|placed| placed.pane == pane);
            is_visible && (pane != Pane::Findings || has_findings)
        });
        for placed in &placed_panes {
            self.draw_pane(placed, buffer, context, &overview);
        }
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        let mut hints = Vec::new();
        if let Some(label) = self.get_open_label(context) {
            hints.push(KeyHint::new(Action::Open, label));
        }
        let has_fix = self.get_focused_pane() == Some(Pane::Findings)
            && self
                .get_selected_finding(context)
                .is_some_and(|finding| finding.fix_command.is_some());
        if self.get_copied_text(context).is_some() {
            hints.push(KeyHint::new(
                Action::Copy,
                if has_fix { "copy fix" } else { "copy" },
            ));
        }
        if self.focusable_panes.len() > 1 {
            hints.push(KeyHint::new(Action::Right, "next pane"));
        }
        hints.extend(create_hints(&[Action::Reload]));
        hints.push(KeyHint::new(Action::NextTab, "next tab"));
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        match action {
            Action::Left | Action::Right => self.move_focus(action)?,
            Action::Open => return self.open_selection(context),
            Action::Copy => return self.get_copied_text(context).map(Effect::CopyToClipboard),
            _ => self
                .get_list(self.get_focused_pane()?)?
                .move_selection(action),
        }
        None
    }

    fn handle_click(&mut self, position: Position) -> bool {
        let focused_pane = self.get_focused_pane();
        for pane in self.focusable_panes.clone() {
            if let Some(row_click) = self
                .get_list(pane)
                .and_then(|list| list.handle_click(position))
            {
                self.preferred_pane = Some(pane);
                return focused_pane == Some(pane) && row_click == RowClick::AlreadySelected;
            }
        }
        false
    }

    fn reset(&mut self) {
        self.contents = Contents::default();
    }
}
