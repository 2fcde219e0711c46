//! The paths and settings from which a workspace is opened.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::compiler::options::PlacementOptions;
use crate::compiler::options::Training;
use crate::ops::F16Overflow;
use crate::tensor::Dtype;

#[derive(Clone, Default)]
pub struct WorkspaceOptions {
    pub paths: Vec<PathBuf>,
    /// The name of the executable to select among several.
    pub executable: Option<String>,
    /// The dtype as which tensors of one byte per value are read.
    pub read_as: Option<Dtype>,
    pub checkpoint: Option<PathBuf>,
    /// Another run's output directory, to compare with.
    pub reference_run: Option<PathBuf>,
    /// A directory of the run whose checkpoints are shown, if no other path identifies a run.
    pub run: Option<PathBuf>,
    pub model: Option<PathBuf>,
    /// A debugger script, which no output may replace.
    pub script: Option<PathBuf>,
    /// Pairs of a model tensor's name and a stream's handle.
    pub explicit_bindings: Vec<(String, String)>,
    pub dims: BTreeMap<String, usize>,
    pub pipeline: bool,
    pub placement: PlacementOptions,
    /// How the bundle's program trains the model.
    pub training: Option<Training>,
    pub batches_per_step: Option<usize>,
    /// The default depends on who compiled the executable.
    pub f16_overflow: Option<F16Overflow>,
}
