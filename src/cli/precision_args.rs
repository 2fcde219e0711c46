//! The options that convert a model to F16.

use crate::compiler::precision::F16Options;

#[derive(clap::Args)]
pub struct PrecisionArgs {
    /// Convert the model's F32 weights and ops to this type
    #[arg(long, value_enum, ignore_case = true, value_name = "TYPE")]
    precision: Option<Precision>,
    /// Keep this op, and the weights that it reads, in F32
    #[arg(long, value_name = "OP", requires = "precision")]
    keep_f32: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    F16,
}

impl PrecisionArgs {
    /// Returns `None` without `--precision`.
    pub fn into_options(self) -> Option<F16Options> {
        let keep_f32 = self.keep_f32;
        self.precision.map(|Precision::F16| F16Options { keep_f32 })
    }
}
