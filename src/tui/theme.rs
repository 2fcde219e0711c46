//! Colors and styles. They suit light and dark terminals, and no meaning depends on color alone.

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;

use crate::workspace::check::Severity;

// These are indices into the 256-color palette, which is the same in every terminal.
const BLUE: u8 = 32;
const DARK_BLUE: u8 = 25;
const GRAY: u8 = 244;
const DARK_GRAY: u8 = 241;
const GREEN: u8 = 35;
const RED: u8 = 167;
const ORANGE: u8 = 172;
const MAGENTA: u8 = 201;
const WHITE: u8 = 231;
const SERIES_COLORS: [u8; 6] = [BLUE, 134, GREEN, ORANGE, 168, 37];
const SEQUENTIAL_COLORS: [u8; 14] = [53, 54, 55, 61, 67, 31, 37, 36, 42, 78, 113, 149, 185, 226];
const DIVERGING_COLORS: [u8; 15] = [
    19, 26, 33, 75, 111, 153, 189, 255, 224, 217, 210, 203, 196, 160, 124,
];

/// The heat map's levels without color.
const SHADES: [&str; 5] = [" ", "░", "▒", "▓", "█"];

/// Whether a pane receives the keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Focused,
    Unfocused,
}

impl From<bool> for Focus {
    fn from(is_focused: bool) -> Self {
        if is_focused {
            Self::Focused
        } else {
            Self::Unfocused
        }
    }
}

/// Maps levels from 0 to 1 to colors.
#[derive(Clone, Copy)]
pub enum ColorMap {
    Sequential,
    /// Level 0.5 is neutral.
    Diverging,
}

impl ColorMap {
    fn get_color(self, level: f64) -> Color {
        Color::Indexed(match self {
            Self::Sequential => sample_levels(&SEQUENTIAL_COLORS, level),
            Self::Diverging => sample_levels(&DIVERGING_COLORS, level),
        })
    }

    fn measure_intensity(self, level: f64) -> f64 {
        match self {
            Self::Sequential => level,
            Self::Diverging => (level - 0.5).abs(),
        }
    }
}

fn sample_levels<T: Copy>(steps: &[T], level: f64) -> T {
    let index = (level * steps.len() as f64) as usize;
    steps[index.min(steps.len() - 1)]
}

#[derive(Clone, Copy)]
pub struct Theme {
    pub has_color: bool,
}

impl Theme {
    pub fn from_environment() -> Self {
        Self {
            has_color: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    fn create_style(self, foreground: u8) -> Style {
        if self.has_color {
            Style::new().fg(Color::Indexed(foreground))
        } else {
            Style::new()
        }
    }

    pub fn accent(self) -> Style {
        self.create_style(BLUE)
    }

    pub fn title(self) -> Style {
        self.accent().add_modifier(Modifier::BOLD)
    }

    pub fn dim(self) -> Style {
        self.create_style(GRAY)
    }

    pub fn success(self) -> Style {
        self.create_style(GREEN)
    }

    pub fn error(self) -> Style {
        self.create_style(RED).add_modifier(Modifier::BOLD)
    }

    pub fn warning(self) -> Style {
        self.create_style(ORANGE)
    }

    /// The style of a NaN or an infinity in a heat map.
    pub fn non_finite_marker(self) -> Style {
        if self.has_color {
            let style = self.create_style(WHITE).bg(Color::Indexed(MAGENTA));
            style.add_modifier(Modifier::BOLD)
        } else {
            Style::new().add_modifier(Modifier::REVERSED)
        }
    }

    pub fn get_severity_style(self, severity: Severity) -> Style {
        if severity == Severity::Error {
            self.error()
        } else {
            self.warning()
        }
    }

    /// Returns one of a few colors that distinguish IPUs or batches.
    pub fn get_series_style(self, index: usize) -> Style {
        self.create_style(SERIES_COLORS[index % SERIES_COLORS.len()])
    }

    pub fn get_selection_style(self, focus: Focus) -> Style {
        match focus {
            Focus::Focused if self.has_color => {
                self.create_style(WHITE).bg(Color::Indexed(DARK_BLUE))
            }
            Focus::Unfocused if self.has_color => {
                self.create_style(WHITE).bg(Color::Indexed(DARK_GRAY))
            }
            Focus::Focused => Style::new().add_modifier(Modifier::REVERSED),
            Focus::Unfocused => Style::new().add_modifier(Modifier::BOLD | Modifier::UNDERLINED),
        }
    }

    /// Returns one character for two heat-map cells, one above the other. Levels are from 0 to 1.
    pub fn create_heat_span(
        self,
        top_level: f64,
        bottom_level: Option<f64>,
        color_map: ColorMap,
    ) -> Span<'static> {
        if self.has_color {
            let mut style = Style::new().fg(color_map.get_color(top_level));
            if let Some(bottom_level) = bottom_level {
                style = style.bg(color_map.get_color(bottom_level));
            }
            return Span::styled("▀", style);
        }
        // One shade represents both cells, so the more intense level is shown.
        let mut level = top_level;
        if let Some(bottom_level) = bottom_level
            && color_map.measure_intensity(bottom_level) > color_map.measure_intensity(top_level)
        {
            level = bottom_level;
        }
        Span::raw(sample_levels(&SHADES, level))
    }
}
