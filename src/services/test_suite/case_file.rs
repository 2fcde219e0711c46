//! Parses a test case's TOML file.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::discovery::CASE_FILE_NAME;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text;
use crate::compiler::options::Training;
use crate::formats::output;
use crate::ops::F16Overflow;
use crate::tensor::storage::InputFile;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The `[graph]` table: the expected properties of the placed graph.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GraphChecks {
    #[serde(rename = "copies")]
    pub copy_count: Option<usize>,
    #[serde(rename = "ipus")]
    pub ipu_count: Option<usize>,
    #[serde(rename = "stages")]
    pub stage_count: Option<usize>,
    /// The code of the placement rule that the model is expected to violate.
    #[serde(rename = "error")]
    pub error_code: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestCase {
    pub model: PathBuf,
    pub inputs: Option<PathBuf>,
    pub expected: Option<PathBuf>,
    #[serde(default)]
    pub rtol: f64,
    #[serde(default)]
    pub atol: f64,
    #[serde(default)]
    pub equal_nan: bool,
    #[serde(default)]
    pub pipeline: bool,
    pub ipus: Option<usize>,
    pub phases: Option<usize>,
    pub target: Option<String>,
    pub replicas: Option<usize>,
    #[serde(default)]
    pub f16_overflow: F16Overflow,
    pub batches_per_step: Option<usize>,
    pub graph: Option<GraphChecks>,
    #[serde(rename = "train")]
    pub training: Option<Training>,
    /// The directory to which the case's paths are relative.
    #[serde(skip)]
    pub directory: PathBuf,
}

impl TestCase {
    /// Reads the file at `path`, or the `case.toml` in it if it is a directory.
    pub fn from_path(path: &Path) -> Result<Self> {
        let path = if path.is_dir() {
            &path.join(CASE_FILE_NAME)
        } else {
            path
        };
        let source = read_case_text(path)?;
        match toml::from_str::<Self>(&source) {
            Ok(case) => Ok(Self {
                directory: output::get_parent_directory(path).into(),
                ..case
            }),
            Err(error) => Err(invalid!(
                "{}, line {}: {}",
                text::format_path(path),
                find_line_number(&source, &error),
                text::escape(error.message())
            )),
        }
    }

    pub fn get_expected_error_code(&self) -> Option<&str> {
        self.graph.as_ref()?.error_code.as_deref()
    }
}

/// Reads a small text file, with its line ends normalised.
pub fn read_case_text(path: &Path) -> Result<String> {
    let file = InputFile::open(path)?;
    ensure!(
        file.len() <= MAX_FILE_BYTES,
        "{}: it is too large to be a case file",
        text::format_path(path)
    );
    let source = text::decode_text(&file.to_region().read_to_vec()?).replace("\r\n", "\n");
    Ok(source.replace('\r', "\n"))
}

fn find_line_number(source: &str, error: &toml::de::Error) -> usize {
    let offset = error.span().map_or(0, |span| span.start);
    let preceding_text = source.get(..offset).unwrap_or_default();
    1 + preceding_text.matches('\n').count()
}
