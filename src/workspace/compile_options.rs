//! The options that a compiled program stores beside its model.

use serde::{Deserialize, Serialize};

use crate::compiler::options::PlanOptions;

/// Stored as JSON in the payload of a compiled executable.
#[derive(Clone, Serialize, Deserialize)]
pub struct CompileOptions {
    #[serde(flatten)]
    pub options: PlanOptions,
    pub batches_per_step: usize,
}
