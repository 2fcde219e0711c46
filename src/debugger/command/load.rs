//! `load`: restores a checkpoint's positions and weights.

use std::path::PathBuf;

use super::arguments::Arguments;
use super::definition::{Command, Monitor, Operation};
use crate::base::error::Result;
use crate::base::text;
use crate::debugger::checkpoint_loader::LoadedCheckpoint;
use crate::debugger::report::Reply;
use crate::debugger::session::{Debugger, DescribedEdit};
use crate::workspace::resume;

#[derive(Debug)]
struct Load {
    path: PathBuf,
}

pub fn parse_load(arguments: Arguments) -> Result<Command> {
    let path = arguments.parse_path(None)?.path;
    Ok(Command::from_operation(Load { path }))
}

impl Operation for Load {
    fn execute(&self, debugger: &mut Debugger, _: &mut Monitor) -> Result<Reply> {
        let message = debugger.edit_state(|debugger| self.create_edit(debugger))?;
        Ok(Reply::Message(message))
    }
}

impl Load {
    /// Fails if the model trains a weight that the checkpoint lacks.
    fn create_edit(&self, debugger: &Debugger) -> Result<DescribedEdit> {
        let bundle = debugger.engine.bundle();
        let loaded = LoadedCheckpoint::read(bundle, &self.path)?;
        let checkpoint = &loaded.checkpoint;
        if let Some(bound_model) = debugger.engine.bound_model() {
            let restored = loaded.collect_restored_streams();
            resume::check_trained_weights(bundle, bound_model, &restored, &checkpoint.source)?;
        }
        let message = format!(
            "loaded {} and {} from {}",
            text::format_count(checkpoint.positions.len(), "position"),
            text::format_count(loaded.weights.len(), "weight"),
            text::format_path(checkpoint.directory())
        );
        Ok(DescribedEdit {
            edit: loaded.into_edit(bundle),
            message,
        })
    }
}
