//! The columns of the table of tensors: their titles, sort keys, cells and widths.

use ratatui::text::Span;

use crate::base::text;
use crate::services::tensor_summaries::TensorSummary;
use crate::tensor::Scalar;
use crate::tensor::analysis::stats::Stats;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_cell, create_right_cell};
use crate::tui::widgets::viewer::format_value;

/// Columns are omitted before a name is truncated to less than this.
const MIN_NAME_WIDTH: usize = 16;
const NUMBER_WIDTH: usize = 7;
const MAX_TYPE_WIDTH: usize = 32;
/// Each divides the number of bins in a summary.
const SPARKLINE_WIDTHS: [usize; 3] = [8, 12, 24];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Column {
    Name,
    Type,
    Bytes,
    Min,
    Max,
    Mean,
    Std,
    NanCount,
    InfinityCount,
    Zeros,
    Sparkline,
}

impl Column {
    /// The columns beside the name. A narrow table omits the last ones.
    const BY_PRIORITY: [Self; 10] = [
        Self::Bytes,
        Self::Min,
        Self::Max,
        Self::NanCount,
        Self::InfinityCount,
        Self::Type,
        Self::Sparkline,
        Self::Mean,
        Self::Std,
        Self::Zeros,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Type => "type",
            Self::Bytes => "bytes",
            Self::Min => "min",
            Self::Max => "max",
            Self::Mean => "mean",
            Self::Std => "std",
            Self::NanCount => "NaN",
            Self::InfinityCount => "inf",
            Self::Zeros => "zeros",
            Self::Sparkline => "values",
        }
    }

    pub fn get_next_sort_column(self, has_infinity: bool) -> Self {
        match self {
            Self::Name => Self::Bytes,
            Self::Bytes => Self::Min,
            Self::Min => Self::Max,
            Self::Max => Self::Mean,
            Self::Mean => Self::Std,
            Self::Std => Self::NanCount,
            Self::NanCount if has_infinity => Self::InfinityCount,
            Self::NanCount | Self::InfinityCount => Self::Zeros,
            Self::Zeros => Self::Type,
            Self::Type | Self::Sparkline => Self::Name,
        }
    }

    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::Name | Self::Type | Self::Sparkline)
    }

    /// Returns `None` if the column is no statistic, or if the tensor has no value for it.
    pub fn get_statistic(self, stats: &Stats) -> Option<Scalar> {
        match self {
            Self::Min => stats.min,
            Self::Max => stats.max,
            Self::Mean => stats.mean,
            Self::Std => stats.std.map(Scalar::Float),
            Self::NanCount => Some(Scalar::Int(stats.nan_count.into())),
            Self::InfinityCount => Some(Scalar::Int(stats.infinite_count.into())),
            Self::Zeros if stats.count > 0 => {
                let percentage = 100.0 * stats.zero_count as f64 / stats.count as f64;
                Some(Scalar::Float(percentage))
            }
            Self::Zeros | Self::Name | Self::Type | Self::Bytes | Self::Sparkline => None,
        }
    }

    pub fn create_summary_cell(
        self,
        summary: &TensorSummary,
        width: usize,
        theme: Theme,
    ) -> Span<'static> {
        if self == Self::Sparkline {
            let bins_per_bar = summary.bin_counts.len().div_ceil(width).max(1);
            let bars = summary.bin_counts.chunks(bins_per_bar);
            let counts: Vec<u64> = bars.map(|bins| bins.iter().sum()).collect();
            // Full blocks would join the sparklines of adjacent rows.
            let sparkline = text::format_sparkline(&counts).replace('█', "▇");
            return create_cell(&sparkline, width, theme.accent());
        }
        let Some(value) = self.get_statistic(&summary.stats) else {
            return create_right_cell("-", width, theme.dim());
        };
        let number = value.to_f64();
        match self {
            _ if number == 0.0 => create_right_cell("0", width, theme.dim()),
            Self::NanCount | Self::InfinityCount => {
                create_right_cell(&text::format_si_count(number as u64), width, theme.error())
            }
            Self::Zeros => create_right_cell(&format_percentage(number), width, PLAIN),
            _ => create_right_cell(&format_value(value, width), width, PLAIN),
        }
    }

    fn get_min_width(self) -> usize {
        match self {
            Self::Name => MIN_NAME_WIDTH,
            Self::Type => 5,
            Self::Bytes => 8,
            Self::Min | Self::Max | Self::Mean | Self::Std => NUMBER_WIDTH,
            Self::NanCount | Self::InfinityCount | Self::Zeros => 6,
            Self::Sparkline => SPARKLINE_WIDTHS[0],
        }
    }
}

/// Formats a positive percentage, which is never rounded to 0% or up to 100%.
fn format_percentage(percentage: f64) -> String {
    match percentage {
        100.0 => "100%".into(),
        ..0.1 => "<0.1%".into(),
        99.9.. => ">99.9%".into(),
        _ => format!("{percentage:.1}%"),
    }
}

#[derive(Clone, Copy)]
pub struct SizedColumn {
    pub column: Column,
    /// Without the space that follows each cell.
    pub width: usize,
}

/// The properties of all rows that determine the layout.
#[derive(Clone, Copy, Default)]
pub struct ContentSize {
    pub name_width: usize,
    pub type_width: usize,
    pub has_infinity: bool,
}

/// Selects the columns that fit in `total_width`, which always include the name and `sort_column`.
pub fn lay_out_columns(
    total_width: usize,
    content: ContentSize,
    sort_column: Column,
) -> Vec<SizedColumn> {
    let name_width = content.name_width.clamp(5, MIN_NAME_WIDTH);
    let mut columns = vec![SizedColumn {
        column: Column::Name,
        width: name_width,
    }];
    let mut candidates = Column::BY_PRIORITY;
    candidates.sort_by_key(|&column| column != sort_column);
    let mut free_width = total_width.saturating_sub(name_width);
    for column in candidates {
        let width = column.get_min_width();
        let is_relevant = column != Column::InfinityCount || content.has_infinity;
        if column == sort_column || (is_relevant && width < free_width) {
            columns.push(SizedColumn { column, width });
            free_width = free_width.saturating_sub(width + 1);
        }
    }
    columns.sort_by_key(|sized| sized.column);

    let name_width = content.name_width.min(name_width + free_width);
    let expansions = [
        (Column::Name, name_width),
        (Column::Type, content.type_width.min(MAX_TYPE_WIDTH)),
        (Column::Min, NUMBER_WIDTH + 2),
        (Column::Max, NUMBER_WIDTH + 2),
        (Column::Mean, NUMBER_WIDTH + 2),
        (Column::Std, NUMBER_WIDTH + 2),
        (Column::Sparkline, SPARKLINE_WIDTHS[1]),
        (Column::Sparkline, SPARKLINE_WIDTHS[2]),
    ];
    for (column, width) in expansions {
        if let Some(sized) = columns.iter_mut().find(|sized| sized.column == column)
            && (sized.width..=sized.width + free_width).contains(&width)
        {
            free_width -= width - sized.width;
            sized.width = width;
        }
    }
    columns[0].width += free_width;
    columns
}
