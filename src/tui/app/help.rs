//! The window that lists the keys or the debugger's commands.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Clear, Widget};

use super::help_layout::{Block, Definition, arrange_blocks};
use crate::debugger::command::COMMANDS;
use crate::tui::actions::{self, Action, Binding, GLOBAL_SECTION, KeyHint};
use crate::tui::tabs::registry::TABS;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::draw_pane;
use crate::tui::widgets::viewer::Viewer;

/// The section of the keys that only `compare --ui` has.
const COMPARE_SECTION: &str = "Compare";

/// The borders and the padding.
const FRAME_WIDTH: usize = 4;

enum Topic {
    Keys,
    /// The keys that work in `compare --ui`.
    ComparisonKeys,
    Commands,
}

/// The order of the sections of keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SectionRank {
    ActiveView,
    Global,
    OtherView,
}

pub struct HelpWindow {
    topic: Topic,
    list: List,
}

impl HelpWindow {
    pub fn for_keys() -> Self {
        Self {
            topic: Topic::Keys,
            list: List::default(),
        }
    }

    pub fn for_comparison() -> Self {
        Self {
            topic: Topic::ComparisonKeys,
            list: List::default(),
        }
    }

    pub fn for_commands() -> Self {
        Self {
            topic: Topic::Commands,
            list: List::default(),
        }
    }

    pub fn scroll(&mut self, action: Action) {
        self.list.scroll(action);
    }

    /// `hints` are those of the active view, whose keys are listed first.
    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, theme: Theme, hints: &[KeyHint]) {
        let (title, blocks) = match self.topic {
            Topic::Keys => (
                "Keys",
                list_key_blocks(hints, |binding| binding.section != COMPARE_SECTION),
            ),
            Topic::ComparisonKeys => ("Keys", list_key_blocks(hints, is_comparison_key)),
            Topic::Commands => ("Commands", list_command_blocks()),
        };
        let max_width = usize::from(area.width).saturating_sub(FRAME_WIDTH);
        let max_height = usize::from(area.height).saturating_sub(2);
        let lines = arrange_blocks(&blocks, max_width, max_height, theme);
        let content_width = lines.iter().map(Line::width).max().unwrap_or(0);
        // A margin narrower than the frame would only show fragments of the borders behind it.
        let width = if content_width + 2 * FRAME_WIDTH > max_width {
            area.width
        } else {
            (content_width + FRAME_WIDTH) as u16
        };
        let height = lines.len() as u16 + 2;
        let window_area = area.centered(Constraint::Length(width), Constraint::Length(height));
        Clear.render(window_area, buffer);
        let note = "the mouse clicks and scrolls";
        let list_area = draw_pane(window_area, buffer, theme, Focus::Focused, title, note);
        self.list
            .draw(list_area, buffer, theme, None, lines.len(), |index| {
                lines[index].clone()
            });
    }
}

fn is_comparison_key(binding: &Binding) -> bool {
    match binding.action {
        Action::SelectTab | Action::NextTab | Action::PreviousTab => false,
        Action::Find | Action::Compare => false,
        action if Viewer::is_viewer_action(action) => true,
        _ => [GLOBAL_SECTION, COMPARE_SECTION].contains(&binding.section),
    }
}

fn list_key_blocks(hints: &[KeyHint], is_listed: fn(&Binding) -> bool) -> Vec<Block> {
    let mut sections: Vec<_> = actions::iter_sections().collect();
    sections.retain(|bindings| bindings.iter().any(is_listed));
    sections.sort_by_key(|bindings| rank_section(bindings[0].section, hints));
    let mut blocks = Vec::new();
    for bindings in sections {
        let definitions = bindings
            .iter()
            .filter(|binding| is_listed(binding))
            .map(|binding| Definition {
                term: binding.format_keys(TABS.len()),
                description: binding.help,
            });
        blocks.push(Block {
            heading: bindings[0].section.into(),
            definitions: definitions.collect(),
            is_section: true,
        });
    }
    blocks
}

fn rank_section(section: &str, hints: &[KeyHint]) -> SectionRank {
    if section == GLOBAL_SECTION {
        SectionRank::Global
    } else if hints
        .iter()
        .any(|hint| hint.action.get_binding().section == section)
    {
        SectionRank::ActiveView
    } else {
        SectionRank::OtherView
    }
}

fn list_command_blocks() -> Vec<Block> {
    let mut blocks = Vec::new();
    for spec in COMMANDS {
        let definition = Definition {
            term: String::new(),
            description: spec.help,
        };
        blocks.push(Block {
            heading: format!("{} {}", spec.name, spec.syntax),
            definitions: vec![definition],
            is_section: false,
        });
    }
    blocks
}
