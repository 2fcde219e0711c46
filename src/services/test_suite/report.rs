//! Runs a list of test cases, and assigns each one a status.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use super::case_file::TestCase;
use super::discovery::{is_onnx_case, list_case_paths};
use super::evaluation::evaluate_case;
use super::onnx_case::OnnxCase;
use crate::base::error::{ErrorKind, Result};
use crate::base::text::{self, quote};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TestStatus {
    Passed,
    Failed,
    Unsupported,
}

#[derive(Serialize)]
pub struct CaseReport {
    pub file: String,
    pub status: TestStatus,
    /// One message, of one or more lines, per failure.
    pub failures: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

enum Case {
    Toml(Box<TestCase>),
    Onnx(OnnxCase),
}

fn read_case(path: &Path) -> Result<Case> {
    if is_onnx_case(path) {
        return OnnxCase::from_directory(path).map(Case::Onnx);
    }
    Ok(Case::Toml(Box::new(TestCase::from_path(path)?)))
}

/// Runs the cases in parallel, and reports them in order. Fails only if no case file is readable.
pub fn run_cases(paths: &[PathBuf]) -> Result<Vec<CaseReport>> {
    let paths = list_case_paths(paths)?;
    let cases: Vec<Result<Case>> = paths.iter().map(|path| read_case(path)).collect();
    if let Some(Err(error)) = cases.first()
        && cases.iter().all(Result::is_err)
    {
        return Err(error.clone());
    }
    let reports = paths
        .par_iter()
        .zip(&cases)
        .map(|(path, case)| run_case(path, case));
    Ok(reports.collect())
}

fn run_case(path: &Path, case: &Result<Case>) -> CaseReport {
    let mut warnings = Vec::new();
    let result = match case {
        Ok(Case::Onnx(case)) => case.evaluate(),
        Ok(Case::Toml(case)) => check_error_code(
            evaluate_case(case, &mut warnings),
            case.get_expected_error_code(),
        ),
        Err(error) => Ok(vec![error.to_string()]),
    };
    let status = match &result {
        Ok(failures) if failures.is_empty() => TestStatus::Passed,
        Err(error) if error.kind() == ErrorKind::Unsupported => TestStatus::Unsupported,
        Ok(_) | Err(_) => TestStatus::Failed,
    };
    CaseReport {
        file: text::format_path(path),
        status,
        failures: result.unwrap_or_else(|error| vec![error.to_string()]),
        warnings,
    }
}

/// Compares the placement error in `result`, or its absence, with `expected_code`. Returns the
/// case's failures, or an error of any other kind.
fn check_error_code(
    result: Result<Vec<String>>,
    expected_code: Option<&str>,
) -> Result<Vec<String>> {
    let actual = match result {
        Ok(failures) if expected_code.is_none() => return Ok(failures),
        Ok(_) => "the graph is sound".into(),
        Err(error) => {
            let Some(rule) = error.get_placement_rule() else {
                return Err(error);
            };
            match expected_code {
                Some(code) if code == rule.code() => return Ok(Vec::new()),
                Some(_) => format!("got {}: {error}", rule.code()),
                None => return Ok(vec![format!("{}: {error}", rule.code())]),
            }
        }
    };
    let expected = quote(expected_code.unwrap_or_default());
    Ok(vec![format!("expected the error {expected}, but {actual}")])
}
