//! Measures text in terminal columns, and draws fixed-width text and bars.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Bars by their height, in eighths of a row.
pub const VERTICAL_BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Partial cells by their width, from one eighth to seven eighths of a column.
const HORIZONTAL_BARS: [char; 7] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉'];

pub fn measure_width(text: &str) -> usize {
    let is_printable_ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable_ascii {
        text.len()
    } else {
        text.width()
    }
}

/// Pads `text`, or truncates it with an ellipsis, to exactly `width` columns.
pub fn fit_to_width(text: &str, width: usize) -> String {
    let is_truncated = measure_width(text) > width;
    let mut output = String::new();
    let mut used_width = 0;
    for character in text.chars() {
        let next_width = used_width + character.width().unwrap_or(0);
        if next_width + usize::from(is_truncated) > width {
            break;
        }
        output.push(character);
        used_width = next_width;
    }
    if is_truncated && width > 0 {
        output.push('…');
        used_width += 1;
    }
    output + &" ".repeat(width - used_width)
}

/// Draws a bar of `width` columns. A positive `fraction` fills at least one of them.
pub fn format_gauge(fraction: f64, width: usize) -> String {
    let rounded_width = (fraction * width as f64).round() as usize;
    let filled_width = rounded_width.max(usize::from(fraction > 0.0)).min(width);
    "█".repeat(filled_width) + &"░".repeat(width - filled_width)
}

/// Draws `fraction` of `width` columns, to an eighth of a column. A positive `fraction` is visible.
pub fn format_bar(fraction: f64, width: usize) -> String {
    let rounded_eighths = (fraction * (8 * width) as f64).round() as usize;
    let eighths = rounded_eighths
        .max(usize::from(fraction > 0.0))
        .min(8 * width);
    let mut bar = "█".repeat(eighths / 8);
    if !eighths.is_multiple_of(8) {
        bar.push(HORIZONTAL_BARS[eighths % 8 - 1]);
    }
    bar
}

/// Draws one bar per count, scaled to the largest. Only a count of 0 is blank.
pub fn format_sparkline(counts: &[u64]) -> String {
    let max_count = counts.iter().copied().max().unwrap_or(0).max(1);
    let mut sparkline = String::new();
    for &count in counts {
        let height = (count as f64 / max_count as f64 * 8.0).ceil();
        sparkline.push(VERTICAL_BARS[height as usize]);
    }
    sparkline
}
