//! The table of all checks, and the functions that run it.

use super::context::{ScanContext, ScanScope};
use super::finding::{Code, Finding, FindingDefinition};
use super::{
    checkpoint, executables, feeds, files, fix_commands, missing_data, model, report, shadowed,
    streams, types, unused_data, values,
};
use crate::base::error::{Result, invalid, rejected};
use crate::base::progress::Progress;
use crate::base::text;
use crate::workspace::contents::Workspace;

type HeaderCheck = fn(&Workspace) -> Vec<Finding>;
type ValueCheck = fn(&ScanContext) -> Result<Vec<Finding>>;

enum CheckFunction {
    Headers(HeaderCheck),
    Values(ValueCheck),
}

struct Check {
    function: CheckFunction,
    /// The findings that it introduces. It may also report those of another check.
    definitions: &'static [FindingDefinition],
}

impl Check {
    const fn on_headers(function: HeaderCheck, definitions: &'static [FindingDefinition]) -> Self {
        Self {
            function: CheckFunction::Headers(function),
            definitions,
        }
    }

    const fn on_values(function: ValueCheck, definitions: &'static [FindingDefinition]) -> Self {
        Self {
            function: CheckFunction::Values(function),
            definitions,
        }
    }
}

/// Findings of one severity are listed in this order, which puts causes before their effects.
const CHECKS: &[Check] = &[
    Check::on_headers(
        files::check_incomplete_files,
        &[files::TRUNCATED, files::MISSING_SHARD],
    ),
    Check::on_headers(
        executables::check_selection,
        &[executables::SEVERAL_EXECUTABLES],
    ),
    Check::on_headers(
        executables::check_program,
        &[executables::MISSING_EXECUTABLE],
    ),
    Check::on_headers(
        executables::check_metadata,
        &[executables::MISSING_METADATA],
    ),
    Check::on_headers(streams::check_handles, &[streams::DUPLICATE_HANDLE]),
    Check::on_values(shadowed::check_duplicates, &[shadowed::SHADOWED]),
    Check::on_headers(missing_data::check_sources, &[missing_data::MISSING_DATA]),
    Check::on_headers(
        types::check_source_types,
        &[
            types::SHAPE_MISMATCH,
            types::DTYPE_MISMATCH,
            types::ROLE_MISMATCH,
        ],
    ),
    Check::on_values(values::check_conversions, &[]),
    Check::on_headers(
        feeds::check_lengths,
        &[feeds::EMPTY_FEED, feeds::FEED_LENGTH_MISMATCH],
    ),
    Check::on_values(values::check_checksums, &[values::UNREADABLE_VALUES]),
    Check::on_headers(
        checkpoint::check_start_checkpoint,
        &[
            checkpoint::UNREADABLE,
            checkpoint::INVALID_POSITION,
            checkpoint::POSITION_MISMATCH,
            checkpoint::INCOMPLETE,
            checkpoint::UNKNOWN_STREAM,
        ],
    ),
    Check::on_headers(
        model::check_model,
        &[
            model::MODEL_INVALID,
            model::MODEL_MISMATCH,
            model::UNSUPPORTED_OP,
        ],
    ),
    Check::on_headers(files::check_unreadable_files, &[files::UNREADABLE_FILE]),
    Check::on_values(values::check_finite, &[values::NON_FINITE]),
    Check::on_headers(streams::check_writebacks, &[streams::WRITEBACK_MISMATCH]),
    Check::on_headers(feeds::check_labels, &[feeds::LABELS_LENGTH]),
    Check::on_headers(streams::check_sizes, &[streams::STREAM_TOO_LARGE]),
    Check::on_headers(feeds::check_recovered, &[feeds::RECOVERED_FEED]),
    Check::on_headers(files::check_sdk_formats, &[files::NOT_FOR_SDK]),
    Check::on_headers(unused_data::check_usage, &[unused_data::UNUSED_DATA]),
];

fn iter_definitions() -> impl Iterator<Item = &'static FindingDefinition> {
    CHECKS.iter().flat_map(|check| check.definitions)
}

pub fn parse_code(name: &str) -> Result<Code> {
    let codes = || iter_definitions().map(|definition| definition.code);
    codes().find(|code| code.name() == name).ok_or_else(|| {
        let suggestion = text::format_suggestion(name, codes().map(Code::name));
        invalid!("no finding has the code {}.{suggestion}", text::quote(name))
    })
}

fn sort_findings(findings: &mut [Finding]) {
    findings.sort_by_cached_key(|finding| {
        let index = iter_definitions().position(|definition| definition.code == finding.code);
        (finding.severity, index)
    });
}

/// Runs the checks that read no tensor values.
pub fn check_headers(workspace: &Workspace) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in CHECKS {
        if let CheckFunction::Headers(function) = check.function {
            findings.extend(function(workspace));
        }
    }
    sort_findings(&mut findings);
    fix_commands::attach_remedies(workspace, &mut findings, None);
    findings
}

pub fn check_workspace(
    workspace: &Workspace,
    scan: ScanScope,
    progress: &Progress,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for check in CHECKS {
        let new_findings = match check.function {
            CheckFunction::Headers(function) => function(workspace),
            CheckFunction::Values(function) => function(&ScanContext {
                workspace,
                scan,
                progress,
                earlier_findings: &findings,
            })?,
        };
        findings.extend(new_findings);
    }
    sort_findings(&mut findings);
    fix_commands::attach_remedies(workspace, &mut findings, Some(progress));
    progress.check_cancelled()?;
    Ok(findings)
}

/// As [`check_workspace`], and also reports directories without data. Browsing accepts those,
/// because it shows their checkpoints.
pub fn check_run_inputs(
    workspace: &Workspace,
    scan: ScanScope,
    progress: &Progress,
) -> Result<Vec<Finding>> {
    let mut findings = check_workspace(workspace, scan, progress)?;
    findings.extend(unused_data::check_directories(workspace));
    sort_findings(&mut findings);
    Ok(findings)
}

/// Fails on every error that `check` reports. Otherwise returns the warnings that need no scan.
pub fn validate_run(
    workspace: &Workspace,
    allow_missing: bool,
    progress: &Progress,
) -> Result<Vec<Finding>> {
    let is_missing_data = |finding: &Finding| finding.code == missing_data::MISSING_DATA.code;
    let mut findings = check_run_inputs(workspace, ScanScope::Errors, progress)?;
    findings.retain(|finding| finding.code != files::NOT_FOR_SDK.code);
    if allow_missing {
        findings.retain(|finding| !is_missing_data(finding));
    }
    let (error_count, _) = report::count_by_severity(&findings);
    if error_count == 0 {
        return Ok(findings);
    }
    let advice = if findings.iter().any(is_missing_data) {
        ". --allow-missing runs on zeros where data is missing"
    } else {
        ""
    };
    Err(rejected!(
        "the run is rejected, for {}{advice}\n{}",
        text::format_count(error_count, "error"),
        report::format_report(&findings).trim_end()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documentation_lists_every_code_in_registry_order() {
        let page = include_str!("../../../docs/findings.md");
        let documented_codes: Vec<&str> = page
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .collect();
        let codes: Vec<&str> = iter_definitions()
            .map(|definition| definition.code.name())
            .collect();
        assert_eq!(codes, documented_codes);
    }
}
