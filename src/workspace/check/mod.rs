//! Findings: everything that is wrong with a bundle, its checkpoint and its model, with remedies.
//!
//! Each check is a function in a file of this module, beside the definitions of the findings that
//! it reports, and has one entry in `registry::CHECKS`.

pub mod checkpoint;
mod context;
mod executables;
mod feeds;
mod files;
mod finding;
mod fitting;
mod fix_commands;
mod missing_data;
mod model;
mod names;
mod registry;
pub mod repair;
mod repair_planner;
mod report;
mod shadowed;
mod streams;
mod types;
mod unused_data;
mod values;

pub use context::ScanScope;
pub use finding::{Code, Finding, Severity};
pub use fitting::fit_to_stream;
pub use registry::{check_headers, check_run_inputs, check_workspace, parse_code, validate_run};
pub use report::{count_by_severity, describe_group, format_report, group_findings};
