//! A heat map of the bytes on each tile of one IPU.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::base::text;
use crate::tui::theme::{ColorMap, Theme};
use crate::tui::widgets::layout::split_bottom;
use crate::tui::widgets::pane::draw_lines;
use crate::tui::widgets::spans::create_span;

const SWATCH_COUNT: u8 = 10;
/// Without color, a lower level would be drawn as a blank, although the tile is in use.
const MIN_MONOCHROME_LEVEL: f64 = 0.2;

/// How the tiles are arranged in an area.
pub struct TileGrid {
    column_count: usize,
    /// The columns of the screen per cell.
    cell_width: usize,
    /// 2 if a character shows two cells, one above the other.
    cells_per_character: usize,
    tiles_per_cell: usize,
    /// The rows of the screen that the grid takes.
    pub height: usize,
}

impl TileGrid {
    /// Chooses the largest cells with which `tile_count` tiles fit.
    pub fn new(tile_count: usize, width: u16, max_height: usize, theme: Theme) -> Self {
        let width = usize::from(width).max(1);
        let max_height = max_height.max(1);
        let cell_width = width / tile_count.div_ceil(max_height).max(1);
        let cells_per_character = if theme.has_color && cell_width == 0 {
            2
        } else {
            1
        };
        let cell_width = cell_width.max(1);
        let column_count = width / cell_width;
        let cells_per_line = column_count * cells_per_character;
        let tiles_per_cell = tile_count.div_ceil(cells_per_line * max_height).max(1);
        Self {
            column_count,
            cell_width,
            cells_per_character,
            tiles_per_cell,
            height: tile_count.div_ceil(tiles_per_cell * cells_per_line),
        }
    }
}

/// Draws the tiles in row-major order, above a legend. If there are more tiles than cells, a cell
/// shows the maximum of its tiles.
pub fn draw_tile_map(area: Rect, buffer: &mut Buffer, theme: Theme, tile_loads: &[u64]) {
    let [map_area, legend_area] = split_bottom(area, 1);
    let grid = TileGrid::new(
        tile_loads.len(),
        map_area.width,
        map_area.height.into(),
        theme,
    );
    let tiles_per_cell = grid.tiles_per_cell;
    let max_load = find_max_load(tile_loads);
    let levels: Vec<f64> = tile_loads
        .chunks(tiles_per_cell)
        .map(|loads| find_max_load(loads) as f64 / max_load.max(1) as f64)
        .collect();

    for position in map_area.positions() {
        let line_index = usize::from(position.y - map_area.y);
        let x_offset = usize::from(position.x - map_area.x);
        let column_index = x_offset / grid.cell_width;
        let upper_index = line_index * grid.column_count * grid.cells_per_character + column_index;
        let lower_index = upper_index + (grid.cells_per_character - 1) * grid.column_count;
        let upper_level = levels.get(upper_index).copied();
        let lower_level = levels.get(lower_index).copied();
        // An unused tile has one dot, however wide its cell is.
        let is_padding = upper_level == Some(0.0) && x_offset % grid.cell_width > 0;
        if is_padding || column_index >= grid.column_count {
            continue;
        }
        let span = create_tile_span(upper_level, lower_level, theme);
        buffer[position]
            .set_symbol(&span.content)
            .set_style(span.style);
    }

    let mut legend = vec![create_span("0 ", theme.dim())];
    for swatch_index in 0..SWATCH_COUNT {
        let level = (f64::from(swatch_index) + 0.5) / f64::from(SWATCH_COUNT);
        legend.push(theme.create_heat_span(level, Some(level), ColorMap::Sequential));
    }
    let caption = format!(
        " {} per tile, · unused; tiles 0–{}, {tiles_per_cell} per cell",
        text::format_bytes(max_load),
        tile_loads.len() - 1
    );
    legend.push(create_span(caption, theme.dim()));
    draw_lines(legend_area, buffer, [Line::from(legend)]);
}

fn find_max_load(tile_loads: &[u64]) -> u64 {
    tile_loads.iter().copied().max().unwrap_or(0)
}

/// A level is in `0.0..=1.0`, or `None` beyond the last tile.
fn create_tile_span(upper: Option<f64>, lower: Option<f64>, theme: Theme) -> Span<'static> {
    let Some(upper) = upper else {
        return Span::raw(" ");
    };
    let is_unused = upper == 0.0 && lower.is_none_or(|level| level == 0.0);
    if is_unused {
        return create_span("·", theme.dim());
    }
    let min_level = if theme.has_color {
        0.0
    } else {
        MIN_MONOCHROME_LEVEL
    };
    let lower = lower.map(|level| level.max(min_level));
    theme.create_heat_span(upper.max(min_level), lower, ColorMap::Sequential)
}
