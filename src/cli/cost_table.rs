//! The table cells for the cost of a stage or a phase.

use crate::base::text;
use crate::compiler::stage_costs::{Cost, format_known};

const BAR_WIDTH: usize = 12;

pub struct CostCells {
    pub ipu: String,
    pub flops: String,
    pub bar: String,
    parameters: String,
    sent: String,
}

impl CostCells {
    /// The bar is full at `max_flops`, and absent if that is unknown.
    pub fn new(cost: &Cost, max_flops: Option<u64>) -> Self {
        let fraction = cost.compute_flop_fraction(max_flops);
        Self {
            ipu: cost.ipu.to_string(),
            flops: format_known(cost.flops, text::format_si_count),
            bar: fraction.map_or(String::new(), |value| text::format_gauge(value, BAR_WIDTH)),
            parameters: text::format_bytes(cost.parameter_bytes),
            sent: format_known(cost.copy_bytes, text::format_bytes),
        }
    }

    /// Returns the titles of [`Self::into_row`].
    pub fn list_titles(label_title: &str) -> [&str; 6] {
        [label_title, ">ipu", ">FLOPs", "", ">parameters", ">sent"]
    }

    pub fn into_row(self, label: String) -> [String; 6] {
        [
            label,
            self.ipu,
            self.flops,
            self.bar,
            self.parameters,
            self.sent,
        ]
    }
}
