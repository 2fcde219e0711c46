//! Pairs the tensors of two bundles by name, and compares them.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rayon::prelude::*;

use super::options::Differ;
use super::outcome::{ItemKind, Outcome, Status};
use super::tensors::{LengthTolerance, Operand};
use crate::base::error::{Context, Result};
use crate::base::ids::{EntryId, IdVec, iter_ids};
use crate::base::text::{self, quote};
use crate::bundle::run_directory::NameAllocator;
use crate::bundle::{Bundle, File};
use crate::formats;
use crate::tensor::storage::InputFile;

/// A tensor, with a name that is unique in its bundle.
struct NamedOperand<'a> {
    name: String,
    operand: Operand<'a>,
}

impl NamedOperand<'_> {
    fn create_unpaired_outcome(&self, status: Status) -> Outcome {
        Outcome::new(
            ItemKind::Tensor,
            &self.name,
            status,
            self.operand.data.format_type(),
        )
    }
}

impl Differ<'_> {
    pub fn compare_bundle_tensors(
        &self,
        actual: &Bundle,
        expected: &Bundle,
        length_tolerance: Option<LengthTolerance>,
    ) -> Result<Vec<Outcome>> {
        let (actual_operands, mut expected_operands) = rayon::join(
            || self.select_operands(actual),
            || self.select_operands(expected),
        );
        if let ([only_actual], [only_expected]) = (&actual_operands[..], &mut expected_operands[..])
            && (is_unnamed_tensor(actual) || is_unnamed_tensor(expected))
        {
            only_expected.name.clone_from(&only_actual.name);
        }
        let mut outcomes =
            self.compare_operands(&actual_operands, &expected_operands, length_tolerance)?;
        outcomes.extend(self.report_unread_files(actual, expected, Status::OnlyA));
        outcomes.extend(self.report_unread_files(expected, actual, Status::OnlyB));
        Ok(outcomes)
    }

    fn select_operands<'a>(&self, bundle: &'a Bundle) -> Vec<NamedOperand<'a>> {
        let mut operands = Vec::new();
        for (name, entry) in allocate_unique_names(bundle)
            .into_iter()
            .zip(&bundle.entries)
        {
            if self.is_selected(&name) {
                let format = bundle.files[entry.file].format;
                let operand = Operand {
                    data: &entry.data,
                    is_untyped: format.is_some_and(|format| format.has_untyped_numbers),
                };
                operands.push(NamedOperand { name, operand });
            }
        }
        operands
    }

    fn compare_operands(
        &self,
        actual_operands: &[NamedOperand],
        expected_operands: &[NamedOperand],
        length_tolerance: Option<LengthTolerance>,
    ) -> Result<Vec<Outcome>> {
        let expected_by_name: HashMap<&String, Operand> = expected_operands
            .iter()
            .map(|expected| (&expected.name, expected.operand))
            .collect();
        let mut outcomes: Vec<Outcome> = actual_operands
            .par_iter()
            .map(|actual| match expected_by_name.get(&actual.name) {
                Some(&expected) => self
                    .compare_tensors(&actual.name, actual.operand, expected, length_tolerance)
                    .with_context(|| quote(&actual.name)),
                None => Ok(actual.create_unpaired_outcome(Status::OnlyA)),
            })
            .collect::<Result<_>>()?;
        let actual_names: HashSet<&String> =
            actual_operands.iter().map(|actual| &actual.name).collect();
        for expected in expected_operands {
            if !actual_names.contains(&expected.name) {
                outcomes.push(expected.create_unpaired_outcome(Status::OnlyB));
            }
        }
        Ok(outcomes)
    }

    /// Creates an outcome for each file of `bundle` whose unread part may have a selected tensor.
    fn report_unread_files(
        &self,
        bundle: &Bundle,
        other: &Bundle,
        truncated_status: Status,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for file in &bundle.files {
            let Some(failure) = &file.read_failure else {
                continue;
            };
            if !file.may_have_unread_tensor(|name| self.is_selected(name)) {
                continue;
            }
            let status = if file.is_unrelated() && has_identical_file(other, file) {
                Status::Equal
            } else if failure.is_truncated {
                truncated_status
            } else {
                Status::NotComparable
            };
            let note = format!("{}: {}", text::format_path(&file.path), failure.cause);
            outcomes.push(Outcome::new(
                ItemKind::Tensor,
                &file.format_name(),
                status,
                note,
            ));
        }
        outcomes
    }
}

/// Duplicate names get their suffixes in an order that does not depend on the order of the files.
fn allocate_unique_names(bundle: &Bundle) -> IdVec<EntryId, String> {
    let mut entry_ids: Vec<EntryId> = iter_ids(bundle.entries.len()).collect();
    entry_ids.sort_by_key(|&id| {
        (
            bundle.entries[id].data.role,
            bundle.get_entry_file(id).format_name().len(),
        )
    });
    let mut allocator = NameAllocator::default();
    let mut names: IdVec<EntryId, String> = vec![String::new(); entry_ids.len()].into();
    for id in entry_ids {
        names[id] = allocator.allocate_name(&bundle.entries[id].data.name, "");
    }
    names
}

/// Whether `bundle` is one tensor that has only its file's name, which does not identify it.
pub fn is_unnamed_tensor(bundle: &Bundle) -> bool {
    let [file] = &bundle.files.raw[..] else {
        return false;
    };
    let Some(stem) = file.path.file_stem() else {
        return false;
    };
    file.format.is_some_and(|format| format.has_unnamed_tensor)
        && bundle
            .entries
            .iter()
            .all(|entry| stem == entry.data.name.as_str())
}

fn has_identical_file(bundle: &Bundle, file: &File) -> bool {
    bundle.files.iter().any(|other| {
        other.format_name() == file.format_name() && has_same_content(&file.path, &other.path)
    })
}

/// False for unreadable files, and for Git LFS pointers, whose content is in neither file.
pub fn has_same_content(actual: &Path, expected: &Path) -> bool {
    compare_file_bytes(actual, expected).unwrap_or(false)
}

fn compare_file_bytes(actual: &Path, expected: &Path) -> Result<bool> {
    let actual = InputFile::open(actual)?.to_region();
    let expected = InputFile::open(expected)?.to_region();
    if formats::is_lfs_pointer(&actual)? {
        return Ok(false);
    }
    actual
        .to_byte_tensor()
        .has_same_bytes(&expected.to_byte_tensor())
}
