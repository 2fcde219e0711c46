//! Which batch each pipeline stage holds in each cycle.

use std::ops::Range;

use crate::base::ids::StageId;
use crate::base::text;

/// One fill, main phase and flush. A plain run is a pipeline of one stage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub stage_count: usize,
    pub batch_count: usize,
}

impl Schedule {
    pub fn count_cycles(self) -> usize {
        self.batch_count + self.stage_count - 1
    }

    /// Returns the batch that `stage` holds in `cycle`, or `None` if the stage is idle.
    pub fn find_batch(self, cycle: usize, stage: StageId) -> Option<usize> {
        let batch = cycle.checked_sub(stage.index())?;
        (batch < self.batch_count).then_some(batch)
    }

    /// Returns the name and the cycles of each phase.
    pub fn list_phases(self) -> [(&'static str, Range<usize>); 3] {
        [
            ("fill", 0..self.stage_count - 1),
            ("main", self.stage_count - 1..self.batch_count),
            ("flush", self.batch_count..self.count_cycles()),
        ]
    }

    /// Returns the share of cycles in which a stage is busy.
    pub fn compute_utilisation(self) -> f64 {
        self.batch_count as f64 / self.count_cycles() as f64
    }

    pub fn format_summary(self) -> String {
        let phases = self.list_phases().map(|(name, cycles)| match cycles.len() {
            0 => format!("no {name}"),
            1 => format!("{name} {}", cycles.start),
            _ => format!("{name} {}–{}", cycles.start, cycles.end - 1),
        });
        format!(
            "{}; utilisation {}/{} = {:.0}%",
            text::join(phases, ", "),
            self.batch_count,
            self.count_cycles(),
            100.0 * self.compute_utilisation()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::iter_ids;

    #[test]
    fn three_stages_take_seven_cycles_for_five_batches() {
        let schedule = Schedule {
            stage_count: 3,
            batch_count: 5,
        };
        assert_eq!(
            schedule.format_summary(),
            "fill 0–1, main 2–4, flush 5–6; utilisation 5/7 = 71%"
        );
        let batches: Vec<_> = iter_ids(3)
            .map(|stage| schedule.find_batch(5, stage))
            .collect();
        assert_eq!(batches, [None, Some(4), Some(3)]);
    }
}
