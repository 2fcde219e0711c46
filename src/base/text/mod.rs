//! Formats names, sizes and numbers as text that is safe to print.

mod columns;
mod escaping;
mod numbers;
mod phrases;

pub use columns::{
    VERTICAL_BARS, fit_to_width, format_bar, format_gauge, format_sparkline, measure_width,
};
pub use escaping::{
    decode_name, decode_text, escape, format_file_name, format_path, is_terminal_control, quote,
    quote_for_shell, quote_path_for_shell, to_json,
};
pub use numbers::{
    format_bytes, format_duration, format_number, format_si_count, format_significant,
};
pub use phrases::{format_count, format_suggestion, join, join_abbreviated};
