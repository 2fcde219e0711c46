//! Switches between the pages of the Graph tab, and handles the keys that they share.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};

use super::memory_page::MemoryPage;
use super::ops_page::{OpsPage, measure_ops_height};
use super::page_layout::{ContentSizes, Page, PageAreas, get_min_schedule_width};
use super::schedule_page::{SchedulePage, measure_schedule_height};
use crate::compiler::ipu::target::{TARGETS, Target};
use crate::compiler::plan::Plan;
use crate::tui::actions::{Action, KeyHint, create_hidden_hints};
use crate::tui::context::{Context, Effect, Link, View};
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_span, wrap_text};
use crate::workspace::WorkspaceOptions;

const NO_MODEL_NOTICE: &str = "A Poplar executable is closed, so the ops and the schedule come \
    from the ONNX model. Start ipuscope with --model M.onnx.";

#[derive(Default)]
pub struct GraphTab {
    /// The page that receives the keys, if there is a plan.
    page: Page,
    ops_page: OpsPage,
    schedule_page: SchedulePage,
    memory_page: MemoryPage,
    /// The clickable area of each title in [`Page::ALL`].
    title_areas: [Rect; 3],
    page_areas: PageAreas,
}

impl GraphTab {
    fn get_page_view(&mut self, page: Page) -> &mut dyn View {
        match page {
            Page::Ops => &mut self.ops_page,
            Page::Schedule => &mut self.schedule_page,
            Page::Memory => &mut self.memory_page,
        }
    }

    fn get_active_view(&mut self) -> &mut dyn View {
        self.get_page_view(self.page)
    }

    fn draw_pages(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context, plan: &Plan) {
        let schedule_width = get_min_schedule_width(area);
        self.ops_page.update_rows(area.height, context);
        let sizes = ContentSizes {
            ops_width: self.ops_page.measure_width(plan, context),
            ops_height: measure_ops_height(plan),
            schedule_height: measure_schedule_height(plan, schedule_width, context),
            has_memory_estimate: !has_dynamic_inputs(plan),
        };
        self.page_areas = PageAreas::new(area, self.page, &sizes);
        self.ops_page.is_active = self.page == Page::Ops;
        self.schedule_page.is_active = self.page == Page::Schedule;
        self.memory_page.is_active = self.page == Page::Memory;
        for page in Page::ALL {
            let page_area = self.page_areas.get_area(page);
            if !page_area.is_empty() {
                self.get_page_view(page).draw(page_area, buffer, context);
            }
        }
    }

    /// Draws the reason why there is no plan, above the memory of the streams if there are any.
    fn draw_without_plan(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let theme = context.theme;
        let notice = describe_missing_plan(context);
        let lines = wrap_text(&notice.content, area.width.saturating_sub(4), notice.style);
        let [notice_area, memory_area] = split_top(area, lines.len() + 2);
        let target_name = context.settings.target.name;
        let inner = draw_pane(
            notice_area,
            buffer,
            theme,
            Focus::Unfocused,
            "Graph",
            target_name,
        );
        draw_lines(inner, buffer, lines);
        self.title_areas = Default::default();
        self.page_areas = PageAreas::default();
        if context.workspace.bundle.has_metadata() {
            self.page = Page::Memory;
            self.memory_page.is_active = true;
            self.memory_page.draw(memory_area, buffer, context);
        }
    }

    fn draw_page_titles(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) {
        let theme = context.theme;
        let mut spans = Vec::new();
        let mut x = area.x;
        for (page, title_area) in Page::ALL.into_iter().zip(&mut self.title_areas) {
            let title = if self.page == page {
                create_span(format!(" ● {} ", page.name()), theme.title())
            } else {
                create_span(format!(" ○ {} ", page.name()), theme.dim())
            };
            let width = title.width() as u16;
            *title_area = Rect { x, width, ..area };
            x += width;
            spans.push(title);
        }
        spans.push(create_span(
            format!("  {}", context.settings.target.name),
            PLAIN,
        ));
        if context.workspace.plan().is_some_and(has_dynamic_inputs) {
            let warning = "  ! dynamic dimensions: --dim NAME=N sets them";
            spans.push(create_span(warning, theme.warning()));
        }
        draw_lines(area, buffer, [Line::from(spans)]);
    }
}

fn has_dynamic_inputs(plan: &Plan) -> bool {
    let graph = &plan.graph;
    graph.inputs.iter().any(|&input| graph[input].ty.is_none())
}

fn describe_missing_plan(context: &Context) -> Span<'static> {
    let Some(Err(error)) = &context.workspace.model else {
        return create_span(NO_MODEL_NOTICE, PLAIN);
    };
    let message = match error.get_placement_rule() {
        Some(rule) => format!("✗ {}: {error}", rule.code()),
        None => format!("✗ {error}"),
    };
    create_span(message, context.theme.error())
}

fn get_next_target(current: Target) -> Target {
    let index = TARGETS.iter().position(|target| *target == current);
    TARGETS[(index.unwrap_or(0) + 1) % TARGETS.len()]
}

impl View for GraphTab {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let workspace = context.workspace.clone();
        let Some(plan) = workspace.plan() else {
            return self.draw_without_plan(area, buffer, context);
        };
        let [title_area, page_area] = split_top(area, 1);
        self.draw_page_titles(title_area, buffer, context);
        self.draw_pages(page_area, buffer, context, plan);
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        let workspace = &context.workspace;
        let page = self.page;
        let mut hints = Vec::new();
        if workspace.plan().is_some() {
            hints.push(KeyHint::new(Action::CycleGraphView, page.get_next().name()));
        }
        if workspace.plan().is_some() || workspace.bundle.has_metadata() {
            hints.extend(match page {
                Page::Ops => self.ops_page.list_key_hints(context),
                Page::Schedule => self.schedule_page.list_key_hints(context),
                Page::Memory => self.memory_page.list_key_hints(context),
            });
        }
        let can_pipeline = workspace
            .plan()
            .is_some_and(|plan| plan.ipu_count > 1 && plan.phases.is_none());
        if workspace.options.pipeline {
            hints.push(KeyHint::new(Action::TogglePipeline, "no pipeline"));
        } else if can_pipeline && !workspace.is_compiled {
            hints.push(KeyHint::new(Action::TogglePipeline, "pipeline"));
        }
        if page == Page::Schedule {
            hints.extend(create_hidden_hints(&[Action::CycleTarget]));
        } else {
            hints.push(KeyHint::new(Action::CycleTarget, "target"));
        }
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        match action {
            Action::CycleGraphView => self.page = self.page.get_next(),
            Action::CycleTarget => {
                context.settings.target = get_next_target(context.settings.target)
            }
            Action::TogglePipeline => {
                let options = WorkspaceOptions {
                    pipeline: !context.workspace.options.pipeline,
                    ..context.workspace.options.clone()
                };
                return Some(Effect::Reopen(Box::new(options)));
            }
            _ => return self.get_active_view().handle_action(action, context),
        }
        None
    }

    fn handle_click(&mut self, position: Position) -> bool {
        for (page, title_area) in Page::ALL.into_iter().zip(self.title_areas) {
            let is_on_page = self.page_areas.get_area(page).contains(position);
            if title_area.contains(position) {
                self.page = page;
                return false;
            }
            if is_on_page && page != self.page {
                self.page = page;
                self.get_active_view().handle_click(position);
                return false;
            }
        }
        self.get_active_view().handle_click(position)
    }

    fn reset(&mut self) {
        self.ops_page.reset();
        self.schedule_page.reset();
        self.memory_page.reset();
    }

    fn go_back(&mut self) -> bool {
        self.get_active_view().go_back()
    }

    fn submit_prompt(
        &mut self,
        kind: PromptKind,
        input: &str,
        context: &mut Context,
    ) -> Option<Effect> {
        self.get_active_view().submit_prompt(kind, input, context)
    }

    fn reveal_link(&mut self, link: Link) {
        self.page = Page::Ops;
        self.ops_page.reveal_link(link);
    }
}
