//! Maps an outfeed transfer to an element of the reference run's outfeed file.

use std::ops::RangeInclusive;

use crate::base::error::{Result, ensure};
use crate::base::ids::ReplicaId;
use crate::base::text::{self, quote};
use crate::bundle::run_directory::RunDirectory;
use crate::engine::Engine;
use crate::engine::state::Event;
use crate::formats::NamedTensor;

pub enum ElementLocation {
    Index(usize),
    /// The SDK's runner stores only the elements of the iterations that it saves.
    NotSaved,
    /// The element cannot be compared, for this reason.
    Omitted(String),
}

/// An outfeed of the saved iteration `run.saved[saved_index]`.
pub struct SavedOutfeed<'a> {
    pub run: &'a RunDirectory,
    pub saved_index: usize,
    pub feed: &'a NamedTensor,
}

impl SavedOutfeed<'_> {
    /// The iterations after the previous saved one, up to this one.
    fn get_interval(&self) -> RangeInclusive<u64> {
        let previous = self.run.saved_iterations[..self.saved_index].last();
        let first_iteration = previous.map_or(0, |saved| saved.iteration + 1);
        first_iteration..=self.run.saved_iterations[self.saved_index].iteration
    }

    /// Returns the iteration of the file's first element, if the element count determines it.
    fn find_first_iteration(&self, element_count: u64, per_iteration: u64) -> Option<u64> {
        let (earliest, latest) = self.get_interval().into_inner();
        if element_count == per_iteration || self.feed.is_recovered && earliest == latest {
            return Some(latest);
        }
        if !element_count.is_multiple_of(per_iteration) {
            return None;
        }
        let first_iteration = (latest + 1).checked_sub(element_count / per_iteration)?;
        // The file starts later than the interval if an earlier checkpoint was deleted. A file that
        // was recovered may be truncated, so its length says nothing about its start.
        let is_after_gap =
            first_iteration > earliest && element_count > 0 && !self.feed.is_recovered;
        (first_iteration == earliest || is_after_gap).then_some(first_iteration)
    }

    /// Locates the element that `replica` transferred in `event`.
    pub fn locate_element(
        &self,
        engine: &Engine,
        event: &Event,
        replica: ReplicaId,
    ) -> Result<ElementLocation> {
        let name = quote(&self.feed.name);
        let element_count = self.feed.count_feed_elements().unwrap_or(0) as u64;
        let per_iteration = engine.count_elements_per_iteration() as u64;
        let Some(first_iteration) = self.find_first_iteration(element_count, per_iteration) else {
            ensure!(
                element_count == engine.tasks.batch_count as u64 || self.feed.is_recovered,
                "{name} has {element_count} elements in {}, but an iteration here gives \
                 {per_iteration}. Is --batches-per-step right?",
                text::format_path(&self.run.saved_iterations[self.saved_index].directory)
            );
            return Ok(ElementLocation::Omitted(format!(
                "{name} is not comparable: the SDK's runner splices the replicas' elements into one"
            )));
        };
        let Some(iteration_offset) = event.cursor.iteration.checked_sub(first_iteration) else {
            if element_count == per_iteration {
                return Ok(ElementLocation::NotSaved);
            }
            return Ok(ElementLocation::Omitted(format!(
                "the other run lacks {name} of iterations {} to {}, so those were not compared",
                self.get_interval().start(),
                first_iteration - 1
            )));
        };
        let batch = event.batch.unwrap_or(0);
        let element_offset = batch * engine.bundle().replica_count() + replica.index();
        let element_index = iteration_offset * per_iteration + element_offset as u64;
        if element_index >= element_count {
            return Ok(ElementLocation::Omitted(format!(
                "{name} is truncated in the other run, so its last elements were not compared"
            )));
        }
        Ok(ElementLocation::Index(element_index as usize))
    }
}
