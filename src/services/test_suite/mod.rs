//! Runs model tests that are described in TOML files, or are in ONNX's standard layout.

mod case_file;
mod discovery;
mod evaluation;
mod exactness;
mod onnx_case;
mod report;

pub use report::{CaseReport, TestStatus, run_cases};
