//! The columns of the memory page's tensors: name, kind, type, size, tiles, layout and a bar.

use ratatui::text::Line;

use super::columns::measure_column;
use super::memory_chart::get_kind_style;
use crate::base::text;
use crate::compiler::ipu::allocation::TensorAllocation;
use crate::compiler::ipu::timeline::TensorKind;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_name_cell, create_right_cell, create_span,
};

const MARKER: &str = "=";
const SIZE_WIDTH: usize = 8;
const MIN_NAME_WIDTH: usize = 10;
const MIN_GAUGE_WIDTH: usize = 6;

pub struct AllocationColumns {
    name_width: usize,
    kind_width: usize,
    type_width: usize,
    tiles_width: usize,
    layout_width: usize,
    gauge_width: usize,
    /// The size that fills the gauge.
    max_byte_count: u64,
}

impl AllocationColumns {
    /// Sizes the columns to `allocations`. The gauge takes what they leave of `width`.
    pub fn new(allocations: &[&TensorAllocation], max_byte_count: u64, width: usize) -> Self {
        let rows = allocations.iter().copied();
        let name_width = measure_column(rows.clone().map(|row| &row.name)) + MARKER.len();
        let kind_width = measure_column(rows.clone().map(get_kind_name));
        let type_width = measure_column(rows.clone().map(|row| row.ty.to_string()));
        let mut tiles_width = measure_column(rows.clone().map(format_tile_count));
        let layout_width = measure_column(rows.map(format_layout));
        // One space follows each column but the last.
        let mut fixed_width = kind_width + type_width + SIZE_WIDTH + tiles_width + layout_width + 5;
        if fixed_width + name_width > width {
            fixed_width -= std::mem::take(&mut tiles_width) + 1;
        }
        let available_width = width.saturating_sub(fixed_width).max(MIN_NAME_WIDTH);
        Self {
            name_width: name_width.min(available_width),
            kind_width,
            type_width,
            tiles_width,
            layout_width,
            gauge_width: available_width.saturating_sub(name_width + 1),
            max_byte_count,
        }
    }

    pub fn format_row(
        &self,
        allocation: &TensorAllocation,
        is_marked: bool,
        theme: Theme,
    ) -> Line<'static> {
        let size = match allocation.instance_count {
            0 => "freed".into(),
            _ => text::format_bytes(allocation.count_bytes()),
        };
        let kind_style = allocation
            .kind
            .map_or(theme.accent(), |kind| get_kind_style(kind, theme));
        let marker = if is_marked { MARKER } else { "" };
        let mut spans = vec![
            create_span(marker, theme.title()),
            create_name_cell(&allocation.name, self.name_width - marker.len(), PLAIN),
            create_cell(get_kind_name(allocation), self.kind_width, kind_style),
            create_cell(&allocation.ty.to_string(), self.type_width, theme.dim()),
            create_right_cell(&size, SIZE_WIDTH, PLAIN),
        ];
        if self.tiles_width > 0 {
            spans.push(create_right_cell(
                &format_tile_count(allocation),
                self.tiles_width,
                theme.dim(),
            ));
        }
        spans.push(create_cell(
            &format_layout(allocation),
            self.layout_width,
            theme.dim(),
        ));
        if self.gauge_width >= MIN_GAUGE_WIDTH {
            let fraction = allocation.count_bytes() as f64 / self.max_byte_count.max(1) as f64;
            spans.extend(create_gauge(theme, fraction, self.gauge_width, kind_style));
        }
        Line::from(spans)
    }
}

fn get_kind_name(allocation: &TensorAllocation) -> &'static str {
    allocation.kind.map_or("", TensorKind::get_plural_name)
}

fn format_tile_count(allocation: &TensorAllocation) -> String {
    text::format_count(allocation.layout.mapping.count_used_tiles(), "tile")
}

fn format_layout(allocation: &TensorAllocation) -> String {
    let name = allocation.layout.short_name;
    match allocation.instance_count {
        0 | 1 => name.into(),
        instance_count => format!("×{instance_count} {name}"),
    }
}
