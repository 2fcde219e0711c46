//! The top row: the workspace's title, the tabs, and the counts of findings.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::state::{App, Button};
use crate::base::text;
use crate::tui::actions::TAB_KEYS;
use crate::tui::finding_index::CheckStage;
use crate::tui::tabs::registry::TABS;
use crate::tui::theme::Focus;
use crate::tui::widgets::pane::draw_lines;
use crate::tui::widgets::spans::{PLAIN, create_span};

const PROGRAM_NAME: &str = " ipuscope ";
/// In a narrower header, inactive tabs show only their number.
const MIN_WIDTH_FOR_TITLES: u16 = 72;
/// In a narrower header, adjacent inactive tabs are separated by one space instead of two.
const MIN_WIDTH_FOR_PADDING: u16 = 100;

impl App {
    pub(super) fn draw_header(&mut self, area: Rect, buffer: &mut Buffer) {
        if let Some(title) = &self.standalone_title {
            let line = Line::from(vec![
                create_span(PROGRAM_NAME, self.context.theme.title()),
                create_span(format!(" {title}"), PLAIN.add_modifier(Modifier::BOLD)),
            ]);
            return draw_lines(area, buffer, [line]);
        }
        let summary = self.create_finding_summary();
        let tab_spans: Vec<Span> = (0..TABS.len())
            .map(|tab_index| self.create_tab_span(tab_index, area.width))
            .collect();
        let tabs_width: usize = tab_spans.iter().map(Span::width).sum();
        let reserved_width = tabs_width + summary.width().max(3) + 1;
        let title_width = usize::from(area.width).saturating_sub(reserved_width);

        let mut line = self.create_title_line(title_width);
        for (span, key_name) in tab_spans.into_iter().zip(TAB_KEYS) {
            let button_area = Rect {
                x: area.x + line.width() as u16,
                width: span.width() as u16,
                ..area
            };
            self.buttons.push(Button {
                area: button_area,
                key_name,
            });
            line.push_span(span);
        }
        draw_lines(area, buffer, [line]);
        summary.right_aligned().render(area, buffer);
    }

    /// The program's name is included only if the workspace's title fits beside it.
    fn create_title_line(&self, available_width: usize) -> Line<'static> {
        let title = self.context.workspace.format_title();
        let title_width = text::measure_width(&title);
        let has_space = available_width > PROGRAM_NAME.len() + title_width;
        let program_name = if has_space { PROGRAM_NAME } else { "" };
        let padded_width = (title_width + 2).min(available_width - program_name.len());
        let padded_title = text::fit_to_width(&format!(" {title} "), padded_width);
        Line::from(vec![
            create_span(program_name, self.context.theme.title()),
            create_span(padded_title, PLAIN.add_modifier(Modifier::BOLD)),
        ])
    }

    fn create_tab_span(&self, tab_index: usize, header_width: u16) -> Span<'static> {
        let theme = self.context.theme;
        let is_active = tab_index == self.active_tab_index;
        let mut label = TAB_KEYS[tab_index].to_owned();
        if is_active || header_width >= MIN_WIDTH_FOR_TITLES {
            label = format!("{label} {}", TABS[tab_index].title);
        }
        if is_active {
            let style = theme.get_selection_style(Focus::Focused);
            let padded_label = if theme.has_color {
                format!(" {label} ")
            } else {
                format!("[{label}]")
            };
            return create_span(padded_label, style.add_modifier(Modifier::BOLD));
        }
        let is_wide = header_width >= MIN_WIDTH_FOR_PADDING;
        let follows_bracket = !theme.has_color && tab_index == self.active_tab_index + 1;
        if is_wide || !follows_bracket {
            label.insert(0, ' ');
        }
        if is_wide || tab_index + 1 == self.active_tab_index {
            label.push(' ');
        }
        create_span(label, PLAIN)
    }

    fn create_finding_summary(&self) -> Line<'static> {
        let theme = self.context.theme;
        let index = &self.context.finding_index;
        let mut line = Line::default();
        if index.error_count > 0 {
            line.push_span(create_span(
                format!("✗ {} ", index.error_count),
                theme.error(),
            ));
        }
        if index.warning_count > 0 {
            line.push_span(create_span(
                format!("! {} ", index.warning_count),
                theme.warning(),
            ));
        }
        if self.is_reloading || index.stage != CheckStage::Values {
            line.push_span(create_span("… ", theme.dim()));
        } else if index.findings.is_empty() {
            line.push_span(create_span("✓ ", theme.success()));
        }
        line
    }
}
