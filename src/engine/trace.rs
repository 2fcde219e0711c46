//! Writes a run's trace: one line of JSON per transfer.

use std::io::{self, Write};

use serde::Serialize;

use super::instance::Engine;
use super::state::Event;
use super::task_sequence::Task;
use super::transfer;
use crate::base::error::Result;
use crate::base::ids::{IdVec, ReplicaId, iter_ids};
use crate::bundle::{Direction, Handle, Program, StreamKind};

#[derive(Serialize)]
struct TraceLine<'a> {
    iteration: u64,
    program: Option<Program>,
    batch: Option<usize>,
    replica: ReplicaId,
    handle: &'a Handle,
    direction: Direction,
    element: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
}

pub(super) struct TraceWriter<'a> {
    engine: &'a Engine,
    output: &'a mut (dyn Write + Send),
    seeds: IdVec<ReplicaId, u64>,
}

impl<'a> TraceWriter<'a> {
    pub fn new(engine: &'a Engine, output: &'a mut (dyn Write + Send)) -> Self {
        let replicas = iter_ids::<ReplicaId>(engine.bundle().replica_count());
        Self {
            engine,
            output,
            seeds: replicas.map(transfer::generate_seed).collect(),
        }
    }

    /// Writes nothing unless `event` is a transfer.
    pub fn write_event(&mut self, event: &Event) -> Result<()> {
        let Task::Transfer { stream, replica } = event.task else {
            return Ok(());
        };
        let stream = &self.engine.bundle().streams[stream];
        let line = TraceLine {
            iteration: event.cursor.iteration,
            program: self.engine.tasks.get_program(event.cursor),
            batch: event.batch,
            replica,
            handle: &stream.handle,
            direction: stream.direction,
            element: event.element,
            seed: (stream.kind == StreamKind::Seed).then_some(self.seeds[replica]),
        };
        serde_json::to_writer(&mut *self.output, &line).map_err(io::Error::from)?;
        Ok(self.output.write_all(b"\n")?)
    }
}
