//! Applies the repairs of findings. Each original is kept, and is restored if the result is faulty.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Result, invalid, rejected};
use crate::base::ids::{EntryId, FileId, StreamId};
use crate::base::progress::Progress;
use crate::base::staging;
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::formats::output::{self, OverwritePolicy};
use crate::formats::{Object, container, export};
use crate::workspace::check::repair::{self, FileAction, Repair};
use crate::workspace::check::{self, Code, Finding, ScanScope, Severity};
use crate::workspace::{Workspace, WorkspaceOptions};

/// Selects the findings to repair.
pub struct FindingSelector {
    pub code: Code,
    /// Escaped as in a report. It also selects the findings that are grouped with this one.
    pub subject: Option<String>,
    pub file: Option<PathBuf>,
}

pub struct ReplacedFile {
    pub original_path: PathBuf,
    pub backup_path: PathBuf,
    /// `None` if no file replaces the original.
    pub new_path: Option<PathBuf>,
    /// What the format's writer had to change.
    pub notes: Vec<String>,
}

/// A repaired file that is written, but not yet in the bundle.
struct StagedFile {
    original_path: PathBuf,
    action: FileAction,
    /// `None` if the repair leaves no object to write.
    staged_path: Option<PathBuf>,
    notes: Vec<String>,
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    left == right || matches!((left.canonicalize(), right.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

fn select_findings<'a>(findings: &'a [Finding], selector: &FindingSelector) -> Vec<&'a Finding> {
    let is_match = |&index: &usize| {
        let finding = &findings[index];
        let subject = text::escape(&finding.subject);
        finding.code == selector.code
            && (selector.subject.as_ref()).is_none_or(|expected| *expected == subject)
    };
    let mut selected = Vec::new();
    for group in check::group_findings(findings) {
        if group.iter().any(is_match) {
            selected.extend(group.into_iter().map(|index| &findings[index]));
        }
    }
    selected
}

/// Returns one repair per file.
fn merge_repairs(findings: &[&Finding]) -> Vec<Repair> {
    let mut repairs_by_file = BTreeMap::<FileId, Repair>::new();
    for repair in findings.iter().flat_map(|finding| &finding.repairs) {
        repairs_by_file
            .entry(repair.file)
            .and_modify(|merged| {
                merged.action = merged.action.max(repair.action);
                merged.edits.extend(&repair.edits);
            })
            .or_insert_with(|| repair.clone());
    }
    repairs_by_file.into_values().collect()
}

/// Lists the objects of the repaired file, in their original order.
fn build_objects(bundle: &Bundle, repair: &Repair) -> Result<Vec<Object>> {
    let mut streams_by_entry = HashMap::<EntryId, Vec<StreamId>>::new();
    for edit in &repair.edits {
        let stream_ids = streams_by_entry.entry(edit.entry).or_default();
        stream_ids.extend(edit.stream);
    }
    let mut objects = Vec::new();
    let mut entry_ids = bundle.iter_entry_ids();
    for (object, file_id) in bundle.iter_objects() {
        let entry_id = match object {
            Object::Tensor(_) => entry_ids.next(),
            _ => None,
        };
        if file_id != repair.file {
            continue;
        }
        let stream_ids = entry_id.and_then(|entry_id| streams_by_entry.get(&entry_id));
        let (Object::Tensor(source), Some(stream_ids)) = (&object, stream_ids) else {
            objects.push(object);
            continue;
        };
        // Only a conversion to a container needs one tensor per role.
        let mut roles = HashSet::new();
        for &stream_id in stream_ids {
            let stream = &bundle.streams[stream_id];
            let is_needed = roles.is_empty() || repair.action == FileAction::Convert;
            if is_needed && roles.insert(stream.role) {
                let fitted = check::fit_to_stream(source, stream)
                    .ok_or_else(|| rejected!("{} does not fit its stream", quote(&source.name)))?;
                objects.push(Object::Tensor(fitted.data));
            }
        }
    }
    Ok(objects)
}

fn stage_file(bundle: &Bundle, repair: &Repair, staging_directory: &Path) -> Result<StagedFile> {
    let file = &bundle.files[repair.file];
    let mut staged = StagedFile {
        original_path: file.path.clone(),
        action: repair.action,
        staged_path: None,
        notes: Vec::new(),
    };
    let objects = build_objects(bundle, repair)?;
    if repair.action == FileAction::Exclude || objects.is_empty() {
        return Ok(staged);
    }
    let format = match file.format {
        Some(format) if repair.action == FileAction::Rewrite => format,
        _ => container::FORMAT,
    };
    let path = repair::find_unused_path(
        staging_directory,
        Path::new(&repair.file.index().to_string()),
        format.extensions[0],
    );
    staged.notes = export::export_objects(objects, &path, &OverwritePolicy::default())?;
    let permissions = fs::metadata(&file.path)
        .with_path(&file.path)?
        .permissions();
    fs::set_permissions(&path, permissions).with_path(&file.path)?;
    staged.staged_path = Some(path);
    Ok(staged)
}

/// Records in `replaced_files` every rename that succeeds.
fn publish_files(
    staged_files: Vec<StagedFile>,
    replaced_files: &mut Vec<ReplacedFile>,
) -> Result<()> {
    let _commit = staging::begin_commit();
    for staged in staged_files {
        let original_path = staged.original_path;
        let backup_path = repair::find_backup_path(&original_path);
        fs::rename(&original_path, &backup_path).with_path(&original_path)?;
        let new_path = match staged.action {
            FileAction::Convert => repair::find_container_path(&original_path),
            FileAction::Rewrite | FileAction::Exclude => original_path.clone(),
        };
        let replaced = replaced_files.push_mut(ReplacedFile {
            original_path,
            backup_path,
            new_path: None,
            notes: staged.notes,
        });
        if let Some(staged_path) = staged.staged_path {
            fs::rename(staged_path, &new_path).with_path(&new_path)?;
            replaced.new_path = Some(new_path);
        }
    }
    Ok(())
}

fn restore_originals(replaced_files: &[ReplacedFile]) -> Result<()> {
    let _commit = staging::begin_commit();
    for replaced in replaced_files {
        if let Some(new_path) = &replaced.new_path {
            fs::remove_file(new_path).with_path(new_path)?;
        }
        fs::rename(&replaced.backup_path, &replaced.original_path)
            .with_path(&replaced.backup_path)?;
    }
    Ok(())
}

/// Fails if the files now have an error that is not among `old_findings`.
fn reject_new_errors(
    options: &WorkspaceOptions,
    old_findings: &[Finding],
    progress: &Progress,
) -> Result<()> {
    let old_keys: HashSet<_> = old_findings
        .iter()
        .map(|finding| (finding.code, &finding.subject))
        .collect();
    let workspace = Workspace::open(options.clone())?;
    for finding in check::check_workspace(&workspace, ScanScope::Errors, progress)? {
        let is_new = !old_keys.contains(&(finding.code, &finding.subject));
        if is_new && finding.severity == Severity::Error {
            return Err(rejected!(
                "the repair would cause the error {} for {}",
                finding.code.name(),
                quote(&finding.subject)
            ));
        }
    }
    Ok(())
}

fn apply_repairs(
    workspace: &Workspace,
    repairs: &[Repair],
    findings: &[Finding],
    progress: &Progress,
) -> Result<Vec<ReplacedFile>> {
    let bundle = &workspace.bundle;
    let mut locks = Vec::new();
    let mut staging_directories = HashMap::new();
    let mut staged_files = Vec::new();
    for repair in repairs {
        let parent = output::get_parent_directory(&bundle.files[repair.file].path);
        let directory = parent.canonicalize().with_path(parent)?;
        if !staging_directories.contains_key(&directory) {
            // A feed that a run is still writing also looks unfinished.
            locks.push(output::lock_directory(&directory)?);
            let staging_directory = output::create_staging_directory(&directory)?;
            staging_directories.insert(directory.clone(), staging_directory);
        }
        let staging_path = staging_directories[&directory].path();
        staged_files.push(stage_file(bundle, repair, staging_path)?);
    }
    let mut replaced_files = Vec::new();
    let result = publish_files(staged_files, &mut replaced_files)
        .and_then(|()| reject_new_errors(&workspace.options, findings, progress));
    if let Err(error) = result {
        restore_originals(&replaced_files)?;
        return Err(error.with_context("nothing was changed"));
    }
    Ok(replaced_files)
}

/// Returns no file if no finding matches `selector`, as when a command is run a second time.
pub fn fix_findings(
    options: WorkspaceOptions,
    selector: &FindingSelector,
    progress: &Progress,
) -> Result<Vec<ReplacedFile>> {
    let workspace = Workspace::open(options)?;
    workspace.bundle.require_single_executable()?;
    let findings = check::check_workspace(&workspace, ScanScope::Errors, progress)?;
    let selected = select_findings(&findings, selector);
    let Some(first) = selected.first() else {
        return Ok(Vec::new());
    };
    let mut repairs = merge_repairs(&selected);
    if repairs.is_empty() {
        return Err(rejected!("there is no repair for this: {}", first.message));
    }
    if let Some(path) = &selector.file {
        repairs.retain(|repair| is_same_file(&workspace.bundle.files[repair.file].path, path));
        if repairs.is_empty() {
            return Err(invalid!(
                "the finding is not in {}",
                text::format_path(path)
            ));
        }
    }
    apply_repairs(&workspace, &repairs, &findings, progress)
}
