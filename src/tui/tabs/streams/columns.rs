//! Distributes the width of the tree pane among its columns.

const MIN_SHARE_WIDTH: usize = 6;
const MAX_SHARE_WIDTH: usize = 30;

/// The width that the content of each column needs.
#[derive(Clone, Copy, Default)]
pub struct ContentWidths {
    /// Without the segments that a handle inherits from its group.
    pub short_label: usize,
    pub label: usize,
    pub name: usize,
    pub tensor_type: usize,
    pub count: usize,
    pub bytes: usize,
    pub program: usize,
    /// Without the names of data files.
    pub short_status: usize,
    pub status: usize,
}

/// A width of 0 hides a column. One space follows each visible column.
#[derive(Default)]
pub struct ColumnWidths {
    pub label: usize,
    pub name: usize,
    pub tensor_type: usize,
    pub count: usize,
    pub bytes: usize,
    pub share: usize,
    pub program: usize,
    pub status: usize,
}

/// The columns that are not allocated yet.
struct WidthBudget(usize);

impl WidthBudget {
    /// Takes as much of `width` as is left.
    fn take_up_to(&mut self, width: usize) -> usize {
        let taken = width.min(self.0);
        self.0 -= taken;
        taken
    }

    /// Takes `width` and a gap for a new column, or nothing if less is left.
    fn take_column(&mut self, width: usize) -> usize {
        if width == 0 || width >= self.0 {
            return 0;
        }
        self.0 -= width + 1;
        width
    }
}

impl ContentWidths {
    /// Returns the width at which nothing is hidden or truncated.
    pub fn get_total(self) -> usize {
        let widths = [
            self.label,
            self.name,
            self.tensor_type,
            self.count,
            self.bytes,
            MIN_SHARE_WIDTH,
            self.program,
            self.status,
        ];
        widths.iter().map(|width| width + 1).sum()
    }

    /// Serves the columns in the order of their importance.
    pub fn allocate_columns(self, table_width: usize) -> ColumnWidths {
        let mut budget = WidthBudget(table_width);
        let mut widths = ColumnWidths {
            count: budget.take_column(self.count),
            bytes: budget.take_column(self.bytes),
            status: budget.take_column(self.short_status),
            ..ColumnWidths::default()
        };
        widths.label = budget.take_up_to(self.short_label);
        widths.name = budget.take_column(self.name.min(budget.0.saturating_sub(1)));
        widths.share = budget.take_column(MIN_SHARE_WIDTH);
        widths.label += budget.take_up_to(self.label - self.short_label);
        widths.tensor_type = budget.take_column(self.tensor_type);
        if self.status - self.short_status <= budget.0 {
            widths.status += budget.take_up_to(self.status - self.short_status);
        }
        widths.program = budget.take_column(self.program);
        if widths.share > 0 {
            widths.share += budget.take_up_to(MAX_SHARE_WIDTH - MIN_SHARE_WIDTH);
        }
        widths.label += budget.0;
        widths
    }
}
