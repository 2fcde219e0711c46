//! The parameters of a comparison.

use std::path::PathBuf;

use crate::base::progress::Progress;
use crate::services::name_pattern::{NamePattern, is_selected};
use crate::tensor::Dtype;
use crate::tensor::analysis::compare::Tolerance;

pub struct DiffOptions {
    pub actual_path: PathBuf,
    pub expected_path: PathBuf,
    pub tolerance: Tolerance,
    /// Limits the comparison to the tensors whose names match.
    pub name_pattern: Option<NamePattern>,
    /// The dtype as which tensors of one byte per value are read.
    pub byte_dtype: Option<Dtype>,
}

/// The state that all steps of one comparison share.
pub struct Differ<'a> {
    pub options: &'a DiffOptions,
    pub progress: &'a Progress,
}

impl Differ<'_> {
    pub fn has_name_pattern(&self) -> bool {
        self.options.name_pattern.is_some()
    }

    pub fn is_selected(&self, name: &str) -> bool {
        is_selected(self.options.name_pattern.as_ref(), name)
    }
}
