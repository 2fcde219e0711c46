//! Gives each finding that has a mechanical remedy the shell command that applies it.

use std::collections::HashMap;
use std::path::Path;

use super::finding::Finding;
use super::repair::{find_backup_path, find_unused_path};
use super::repair_planner::RepairPlanner;
use super::{missing_data, report};
use crate::base::ids::FileId;
use crate::base::progress::Progress;
use crate::base::text;
use crate::workspace::contents::Workspace;

/// Formats an option whose value is `escaped_value`, which may be empty or start with `-`.
fn format_option(name: &str, escaped_value: &str) -> String {
    let is_attached = escaped_value.is_empty() || escaped_value.starts_with('-');
    let separator = if is_attached { '=' } else { ' ' };
    let value = text::quote_for_shell(escaped_value);
    format!(" --{name}{separator}{value}")
}

/// Formats the arguments that open the same bundle. Returns `None` if there are none.
fn format_bundle_arguments(workspace: &Workspace) -> Option<String> {
    let options = &workspace.options;
    let bundle = &workspace.bundle;
    // Streams that were compiled in memory do not exist for another process.
    let has_stored_streams = bundle.executable().is_some_and(|executable| {
        let format = bundle.files[executable.file].format;
        format.is_some_and(|format| !format.is_model)
    });
    let is_reproducible = has_stored_streams || bundle.streams.is_empty();
    if !is_reproducible || !bundle.is_selection_unambiguous || options.read_as.is_some() {
        return None;
    }
    let mut arguments = String::new();
    for path in &options.paths {
        arguments += &format!(" {}", text::quote_path_for_shell(path)?);
    }
    if let Some(name) = &options.executable {
        if text::escape(name) != *name {
            return None;
        }
        arguments += &format_option("executable", name);
    }
    Some(arguments)
}

/// Returns the `fill` command, if it would generate data only for streams that have no candidate.
fn format_fill_command(
    workspace: &Workspace,
    findings: &[Finding],
    bundle_arguments: &str,
) -> Option<String> {
    let bundle = &workspace.bundle;
    let has_candidate = findings
        .iter()
        .any(|finding| finding.code == missing_data::MISSING_DATA.code && finding.entry.is_some());
    if has_candidate
        || workspace.options.checkpoint.is_some()
        || bundle.require_complete(|_| true, None).is_err()
        || !bundle.find_unused_paths().is_empty()
    {
        return None;
    }
    let directory = workspace.options.paths.iter().find(|path| path.is_dir())?;
    let output_path = find_unused_path(directory, Path::new("random"), "bin");
    let output = text::quote_path_for_shell(&output_path)?;
    Some(format!("ipuscope fill{bundle_arguments} -o {output}"))
}

fn attach_fill_commands(workspace: &Workspace, findings: &mut [Finding], bundle_arguments: &str) {
    let is_missing_data = |finding: &Finding| finding.code == missing_data::MISSING_DATA.code;
    if !findings.iter().any(is_missing_data) {
        return;
    }
    let Some(command) = format_fill_command(workspace, findings, bundle_arguments) else {
        return;
    };
    for finding in findings
        .iter_mut()
        .filter(|finding| is_missing_data(finding))
    {
        finding.fix_command = Some(command.clone());
        finding.message += ". Add the file that holds it. The fix only writes random values \
                            for every stream without data, so results will be meaningless";
    }
}

fn attach_repairs(workspace: &Workspace, findings: &mut [Finding], progress: Option<&Progress>) {
    let bundle = &workspace.bundle;
    let planner = RepairPlanner::new(bundle, findings, progress);
    let mut backup_names = HashMap::new();
    for finding in findings {
        let Some(remedy) = planner.plan_remedy(finding) else {
            continue;
        };
        let file_id = remedy.repairs[0].file;
        let backup_name = backup_names.entry(file_id).or_insert_with(|| {
            text::format_file_name(&find_backup_path(&bundle.files[file_id].path))
        });
        let description = format!(
            "The fix {}, and keeps the original as {}",
            remedy.description,
            text::escape(backup_name)
        );
        finding.append_sentence(&description);
        finding.repairs = remedy.repairs;
    }
}

/// Returns the file that all repairs of `group` change, if there is only one.
fn find_common_file(findings: &[Finding], group: &[usize]) -> Option<FileId> {
    let mut repairs = group.iter().flat_map(|&index| &findings[index].repairs);
    let file_id = repairs.next()?.file;
    repairs
        .all(|repair| repair.file == file_id)
        .then_some(file_id)
}

fn attach_repair_commands(workspace: &Workspace, findings: &mut [Finding], arguments: &str) {
    for group in report::group_findings(findings) {
        let file_argument = find_common_file(findings, &group)
            .and_then(|file_id| text::quote_path_for_shell(&workspace.bundle.files[file_id].path))
            .map(|path| format!(" --file {path}"))
            .unwrap_or_default();
        for index in group {
            let finding = &mut findings[index];
            if finding.repairs.is_empty() {
                continue;
            }
            finding.fix_command = Some(format!(
                "ipuscope fix{arguments}{file_argument} --code {}{}",
                finding.code.name(),
                format_option("subject", &text::escape(&finding.subject))
            ));
        }
    }
}

fn attach_commands(
    workspace: &Workspace,
    findings: &mut [Finding],
    progress: Option<&Progress>,
) -> Option<()> {
    let mut arguments = format_bundle_arguments(workspace)?;
    attach_fill_commands(workspace, findings, &arguments);
    if let Some(path) = &workspace.options.checkpoint {
        arguments += &format!(" --ckpt {}", text::quote_path_for_shell(path)?);
    }
    attach_repairs(workspace, findings, progress);
    attach_repair_commands(workspace, findings, &arguments);
    Some(())
}

/// Completes each finding with its fix, or else with its manual remedy. Without `progress` no
/// values are read, and the fixes that depend on them are omitted.
pub(super) fn attach_remedies(
    workspace: &Workspace,
    findings: &mut [Finding],
    progress: Option<&Progress>,
) {
    if findings.is_empty() {
        return;
    }
    attach_commands(workspace, findings, progress);
    for finding in findings {
        if let Some(remedy) = finding.manual_remedy.take()
            && finding.fix_command.is_none()
        {
            finding.append_sentence(&remedy);
        }
    }
}
