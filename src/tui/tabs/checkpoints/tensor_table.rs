//! A table of a checkpoint's tensors, or of their changes from another checkpoint.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Widget;

use crate::base::text;
use crate::bundle::run_directory::SavedIteration;
use crate::services::history::{CheckpointTensor, TensorChange, read_checkpoint_tensors};
use crate::tui::context::Context;
use crate::tui::jobs::Poll;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_name_cell, create_right_cell, create_span,
};

const MIN_NAME_WIDTH: usize = 6;
const NUMBER_WIDTH: usize = 9;
const CHANGE_WIDTH: usize = 3 * (NUMBER_WIDTH + 1);
const MIN_GAUGE_WIDTH: usize = 4;

/// Identifies the tensors of a table.
#[derive(Clone)]
pub struct TensorSelection {
    pub saved: SavedIteration,
    /// The checkpoint whose values are subtracted.
    pub base: Option<SavedIteration>,
    /// The revision of the timeline, since a directory may be written again.
    pub revision: u64,
}

impl TensorSelection {
    pub fn format_title(&self) -> String {
        let iteration = self.saved.iteration;
        match &self.base {
            Some(base) => format!("Checkpoint {iteration} minus {}", base.iteration),
            None => format!("Checkpoint {iteration}"),
        }
    }

    pub fn poll_table(&self, context: &mut Context) -> Poll<TensorTable> {
        let base_iteration = self.base.as_ref().map(|base| base.iteration);
        let key = (self.revision, self.saved.iteration, base_iteration);
        let Self { saved, base, .. } = self.clone();
        let serial_numbers = context.serial_numbers.clone();
        context.jobs.poll(key, move |progress| {
            let tensors = read_checkpoint_tensors(&saved, base.as_ref(), progress)?;
            let source_numbers = tensors.iter().map(|_| serial_numbers.allocate_number());
            Ok(TensorTable::new(
                source_numbers.collect(),
                tensors,
                base.is_some(),
            ))
        })
    }
}

#[derive(Default)]
pub struct TensorTable {
    pub tensors: Vec<CheckpointTensor>,
    /// A serial number for each tensor, which identifies it to the viewer.
    pub source_numbers: Vec<u64>,
    is_comparison: bool,
    changed_count: usize,
    max_relative_change: f64,
    name_width: usize,
    type_width: usize,
}

impl TensorTable {
    fn new(source_numbers: Vec<u64>, tensors: Vec<CheckpointTensor>, is_comparison: bool) -> Self {
        let mut table = Self {
            source_numbers,
            is_comparison,
            name_width: MIN_NAME_WIDTH,
            ..Self::default()
        };
        for tensor in &tensors {
            let name_width = text::measure_width(&text::escape(&tensor.name));
            table.name_width = table.name_width.max(name_width);
            table.type_width = table
                .type_width
                .max(text::measure_width(&tensor.type_label));
            let change = tensor.change.as_ref();
            if change.is_none_or(|change| change.changed_count > 0) {
                table.changed_count += 1;
            }
            let relative_change = change.and_then(|change| change.relative_change);
            table.max_relative_change = table
                .max_relative_change
                .max(relative_change.unwrap_or(0.0));
        }
        table.tensors = tensors;
        table
    }

    pub fn describe_contents(&self) -> String {
        let total = text::format_count(self.tensors.len(), "tensor");
        if self.is_comparison {
            format!("{} of {total} differ", self.changed_count)
        } else {
            total
        }
    }

    /// Returns the width of the rows with whole names and all numbers.
    pub fn measure_width(&self) -> usize {
        let detail_width = if self.is_comparison {
            CHANGE_WIDTH - 1
        } else {
            self.type_width
        };
        self.name_width + 1 + detail_width
    }

    /// Draws inside a pane's border. `focus` is `None` if no row is highlighted.
    pub fn draw(
        &self,
        area: Rect,
        buffer: &mut Buffer,
        theme: Theme,
        list: &mut List,
        focus: Option<Focus>,
    ) {
        let width = usize::from(area.width);
        let name_width = self.name_width.min(width.saturating_sub(NUMBER_WIDTH + 1));
        let unused_width = width.saturating_sub(self.measure_width() + 1);
        let has_type = !self.is_comparison || unused_width > self.type_width;
        let gauge_width = unused_width.saturating_sub(self.type_width + 1);
        let detail_width = width.saturating_sub(name_width);
        let number_count = (detail_width / (NUMBER_WIDTH + 1)).clamp(1, 3);

        let mut header = vec![create_cell("tensor", name_width, theme.dim())];
        if has_type {
            header.push(create_cell("type", self.type_width, theme.dim()));
        }
        if self.is_comparison {
            for title in &["relative", "max |Δ|", "changed"][..number_count] {
                header.push(create_right_cell(title, NUMBER_WIDTH, theme.dim()));
            }
        }
        let [header_area, rows_area] = split_top(area, 1);
        Line::from(header).render(header_area, buffer);
        list.draw(
            rows_area,
            buffer,
            theme,
            focus,
            self.tensors.len(),
            |index| {
                let tensor = &self.tensors[index];
                let mut spans = vec![create_name_cell(&tensor.name, name_width, PLAIN)];
                if has_type {
                    spans.push(create_cell(
                        &tensor.type_label,
                        self.type_width,
                        theme.dim(),
                    ));
                }
                if let Some(change) = &tensor.change {
                    let style = if change.changed_count == 0 {
                        theme.dim()
                    } else {
                        PLAIN
                    };
                    for label in &format_change(change)[..number_count] {
                        spans.push(create_right_cell(label, NUMBER_WIDTH, style));
                    }
                    if let Some(ratio) = change.relative_change
                        && gauge_width >= MIN_GAUGE_WIDTH
                    {
                        let fraction = ratio / self.max_relative_change;
                        spans.extend(create_gauge(theme, fraction, gauge_width, theme.accent()));
                    }
                } else if let Err(reason) = &tensor.values {
                    spans.push(create_span(text::escape(reason), theme.warning()));
                }
                Line::from(spans)
            },
        );
    }
}

fn format_change(change: &TensorChange) -> [String; 3] {
    let relative_change = match change.relative_change {
        Some(ratio) => text::format_significant(ratio, 3),
        None => "–".into(),
    };
    [
        relative_change,
        change
            .max_difference
            .map_or("–".into(), |value| text::format_significant(value, 3)),
        text::format_si_count(change.changed_count),
    ]
}
