//! Formats a row of the finder: the kind, the label with its matched characters, and the detail.

use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use super::item::{Catalog, Item, ItemKind, Label};
use crate::base::text;
use crate::tui::filter::NameMatcher;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_cell, create_span};

pub const KIND_WIDTH: usize = "checkpoint".len();
pub const COLUMN_GAP: usize = 2;

pub struct Row {
    kind: ItemKind,
    pub label: Label,
    pub detail: String,
}

impl Row {
    pub fn new(catalog: &Catalog, item: Item) -> Self {
        Self {
            kind: item.kind(),
            label: catalog.create_label(item),
            detail: text::escape(&catalog.format_detail(item)).into_owned(),
        }
    }

    pub fn format_line(
        &self,
        matcher: &mut NameMatcher,
        label_width: usize,
        theme: Theme,
    ) -> Line<'static> {
        let kind_style = theme.get_series_style(self.kind as usize);
        let mut line = Line::from(create_cell(self.kind.name(), KIND_WIDTH, kind_style));
        let characters = self.style_characters(matcher, theme);
        line.extend(truncate_middle(characters, label_width));
        let detail_column = KIND_WIDTH + 1 + label_width + COLUMN_GAP;
        let padding = " ".repeat(detail_column.saturating_sub(line.width()));
        line.push_span(create_span(padding + &self.detail, theme.dim()));
        line
    }

    /// Returns one span per character of the label.
    fn style_characters(&self, matcher: &mut NameMatcher, theme: Theme) -> Vec<Span<'static>> {
        let matched_indices = matcher.list_matched_indices(&self.label.text);
        let mut spans = Vec::new();
        for (index, (offset, character)) in self.label.text.char_indices().enumerate() {
            let style = if matched_indices.binary_search(&index).is_ok() {
                get_match_style(theme)
            } else if offset < self.label.name_length {
                PLAIN
            } else {
                theme.dim()
            };
            spans.push(create_span(character, style));
        }
        spans
    }
}

/// The underline remains visible in the selected row, and without color.
fn get_match_style(theme: Theme) -> Style {
    theme.title().add_modifier(Modifier::UNDERLINED)
}

/// Replaces the middle of `characters` with `…` if they are wider than `width`.
fn truncate_middle(mut characters: Vec<Span<'static>>, width: usize) -> Vec<Span<'static>> {
    if characters.iter().map(Span::width).sum::<usize>() <= width {
        return characters;
    }
    let suffix_width = width * 3 / 5;
    let prefix_width = (width - suffix_width).saturating_sub(1);
    let prefix_length = count_fitting_spans(characters.iter(), prefix_width);
    let suffix_length = count_fitting_spans(characters.iter().rev(), suffix_width);
    let removed_range = prefix_length..characters.len() - suffix_length;
    characters.splice(removed_range, [create_span("…", PLAIN)]);
    characters
}

fn count_fitting_spans<'a>(spans: impl Iterator<Item = &'a Span<'a>>, max_width: usize) -> usize {
    let mut width = 0;
    let mut count = 0;
    for span in spans {
        width += span.width();
        if width > max_width {
            break;
        }
        count += 1;
    }
    count
}
