//! What `compare` runs, and how it judges the results.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::base::text;
use crate::compiler::options::Training;
use crate::compiler::precision::F16Options;
use crate::ops::F16Overflow;

#[derive(Clone)]
pub struct SideOptions {
    /// A model, a bundle or, for the reference, a file of tensors.
    pub path: PathBuf,
    /// The checkpoint whose weights and feed positions a bundle starts from.
    pub checkpoint: Option<PathBuf>,
}

#[derive(Clone)]
pub struct CompareOptions {
    pub actual: SideOptions,
    /// Without one, the reference is `actual` before its conversion to F16.
    pub expected: Option<SideOptions>,
    pub data_paths: Vec<PathBuf>,
    /// The model of a bundle that ipuscope did not compile.
    pub model_path: Option<PathBuf>,
    /// The sizes of dynamic dimensions for random inputs, by name or as `INPUT:AXIS`.
    pub dims: BTreeMap<String, usize>,
    pub seed: u32,
    /// Defaults to the batches of one weight update, which is 1 without accumulation.
    pub batch_count: Option<usize>,
    /// The largest `rel_l2` that is not a divergence. The default depends on the dtypes.
    pub tolerance: Option<f64>,
    /// How a model is trained. A compiled bundle has its own settings.
    pub training: Option<Training>,
    /// If set, `actual` is converted to F16.
    pub f16_options: Option<F16Options>,
    /// Overrides the default of both sides.
    pub f16_overflow: Option<F16Overflow>,
}

impl CompareOptions {
    /// Names both sides, escaped for a terminal.
    pub fn format_title(&self) -> String {
        let expected = self.expected.as_ref().unwrap_or(&self.actual);
        let paths = [&self.actual.path, &expected.path];
        let mut names = paths.map(|path| text::escape(&text::format_file_name(path)).into_owned());
        if names[0] == names[1] && paths[0] != paths[1] {
            names = paths.map(|path| text::format_path(path));
        }
        let precision = if self.f16_options.is_some() {
            " in F16"
        } else {
            ""
        };
        format!("A: {}{precision}   B: {}", names[0], names[1])
    }
}
