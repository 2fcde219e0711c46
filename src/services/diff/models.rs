//! Compares the programs of two sides: ONNX models, and executables with their metadata.

use rayon::prelude::*;

use super::metadata::{compare_metadata, compare_options};
use super::options::Differ;
use super::outcome::{ItemKind, Outcome, Status};
use super::tensors::Operand;
use crate::base::error::{Context, Result};
use crate::base::text::{self, quote};
use crate::bundle::{Bundle, Executable, File};
use crate::formats::{NamedTensor, onnx, payload};
use crate::ir::diff::{Change, ChangeKind, ConstantPair, compare_structures};
use crate::tensor::storage::Region;

const MODEL_LABEL: &str = "(model)";
const EXECUTABLE_LABEL: &str = "(executable)";

pub fn has_program(bundle: &Bundle) -> bool {
    get_model_file(bundle).is_some() || !bundle.executables.is_empty()
}

fn get_model_file(bundle: &Bundle) -> Option<&File> {
    match &bundle.files.raw[..] {
        [file] if file.has_model => Some(file),
        _ => None,
    }
}

impl Differ<'_> {
    /// With a name pattern, compares only tensors.
    pub fn compare_tensors_and_programs(
        &self,
        actual: &Bundle,
        expected: &Bundle,
    ) -> Result<Vec<Outcome>> {
        if self.has_name_pattern() {
            return self.compare_bundle_tensors(actual, expected, None);
        }
        let (Some(actual_file), Some(expected_file)) =
            (get_model_file(actual), get_model_file(expected))
        else {
            let mut outcomes = self.compare_bundle_tensors(actual, expected, None)?;
            outcomes.extend(self.compare_executables(actual, expected)?);
            return Ok(outcomes);
        };
        let (actual_structure, expected_structure) = rayon::join(
            || onnx::read_file_structure(&actual_file.path),
            || onnx::read_file_structure(&expected_file.path),
        );
        let diff = compare_structures(&actual_structure?, &expected_structure?)?;
        let mut outcomes = self.compare_constants(&diff.constants)?;
        outcomes.push(create_outcome(MODEL_LABEL, diff.changes, None));
        Ok(outcomes)
    }

    fn compare_constants(&self, pairs: &[ConstantPair]) -> Result<Vec<Outcome>> {
        pairs
            .par_iter()
            .map(|pair| self.compare_constant(pair))
            .collect()
    }

    fn compare_constant(&self, pair: &ConstantPair) -> Result<Outcome> {
        let [actual, expected] = [&pair.actual, &pair.expected].map(|tensor| {
            tensor
                .clone()
                .map(|tensor| NamedTensor::new(&pair.name, tensor))
        });
        let (Some(actual), Some(expected)) = (&actual, &expected) else {
            let status = if actual.is_some() {
                Status::OnlyA
            } else {
                Status::OnlyB
            };
            let note = actual
                .or(expected)
                .map(|data| data.format_type())
                .unwrap_or_default();
            return Ok(Outcome::new(ItemKind::Tensor, &pair.name, status, note));
        };
        let [actual, expected] = [actual, expected].map(|data| Operand {
            data,
            is_untyped: false,
        });
        self.compare_tensors(&pair.name, actual, expected, None)
            .with_context(|| quote(&pair.name))
    }

    /// An executable's name is a hash of its content, so executables are paired in name order.
    pub fn compare_executables(&self, actual: &Bundle, expected: &Bundle) -> Result<Vec<Outcome>> {
        let actual = sort_executables(actual);
        let expected = sort_executables(expected);
        let mut outcomes = Vec::new();
        for (actual, expected) in actual.iter().zip(&expected) {
            outcomes.extend(self.compare_executable(actual, expected)?);
        }
        for executable in actual.iter().skip(expected.len()) {
            outcomes.push(create_unpaired_outcome(executable, Status::OnlyA));
        }
        for executable in expected.iter().skip(actual.len()) {
            outcomes.push(create_unpaired_outcome(executable, Status::OnlyB));
        }
        Ok(outcomes)
    }

    /// Returns the outcome of the executable, and those of its embedded constants that differ.
    fn compare_executable(
        &self,
        actual: &Executable,
        expected: &Executable,
    ) -> Result<Vec<Outcome>> {
        let mut diff = ExecutableDiff::default();
        match (&actual.program, &expected.program) {
            (Some(actual), Some(expected)) => diff = self.compare_programs(actual, expected)?,
            (None, None) => {}
            _ => diff.opaque_difference = Some("only one side has the program"),
        }
        if actual.flagged_verified != expected.flagged_verified {
            let message = "only one side is verified";
            diff.changes
                .push(Change::new(ChangeKind::Config, "verified", message));
        }
        match (get_metadata(actual), get_metadata(expected)) {
            (Some(actual), Some(expected)) => {
                let metadata = compare_metadata(actual, expected)?;
                // The model's view of a changed stream adds nothing to that of the metadata.
                diff.changes.retain(|change| !metadata.explains(change));
                diff.changes.extend(metadata.changes);
            }
            (None, None) => {}
            _ => diff.opaque_difference = Some("only one side has metadata"),
        }
        let outcome = create_outcome(EXECUTABLE_LABEL, diff.changes, diff.opaque_difference);
        diff.constants.push(outcome);
        Ok(diff.constants)
    }

    fn compare_programs(&self, actual: &Region, expected: &Region) -> Result<ExecutableDiff> {
        let mut diff = ExecutableDiff::default();
        if actual
            .to_byte_tensor()
            .has_same_bytes(&expected.to_byte_tensor())?
        {
            return Ok(diff);
        }
        let actual = payload::split_sections(actual)?;
        let expected = payload::split_sections(expected)?;
        let (Some(actual), Some(expected)) = (actual, expected) else {
            diff.opaque_difference = Some("the program bytes differ");
            return Ok(diff);
        };
        let model_diff = compare_structures(
            &onnx::read_embedded_structure(&actual.model)?,
            &onnx::read_embedded_structure(&expected.model)?,
        )?;
        diff.constants = self.compare_constants(&model_diff.constants)?;
        diff.constants
            .retain(|outcome| outcome.status != Status::Equal);
        diff.changes = model_diff.changes;
        diff.changes
            .extend(compare_options(&actual.options, &expected.options)?);
        Ok(diff)
    }
}

#[derive(Default)]
struct ExecutableDiff {
    changes: Vec<Change>,
    /// The embedded constants that are not equal.
    constants: Vec<Outcome>,
    /// A difference that cannot be broken down into changes.
    opaque_difference: Option<&'static str>,
}

fn create_outcome(label: &str, changes: Vec<Change>, opaque_difference: Option<&str>) -> Outcome {
    let change_count = changes
        .iter()
        .filter(|change| change.is_difference())
        .count();
    let counted = (change_count > 0).then(|| text::format_count(change_count, "change"));
    let notes: Vec<&str> = counted
        .as_deref()
        .into_iter()
        .chain(opaque_difference)
        .collect();
    let status = if notes.is_empty() {
        Status::Equal
    } else {
        Status::Different
    };
    Outcome {
        changes,
        ..Outcome::new(ItemKind::Program, label, status, notes.join("; "))
    }
}

fn create_unpaired_outcome(executable: &Executable, status: Status) -> Outcome {
    Outcome::new(
        ItemKind::Program,
        EXECUTABLE_LABEL,
        status,
        quote(&executable.name),
    )
}

fn sort_executables(bundle: &Bundle) -> Vec<&Executable> {
    let mut executables: Vec<&Executable> = bundle.executables.iter().collect();
    executables.sort_by_key(|executable| &executable.name);
    executables
}

fn get_metadata(executable: &Executable) -> Option<&Region> {
    let (_, json) = executable
        .embedded_metadata
        .as_ref()
        .or(executable.sidecar.as_ref())?;
    Some(json)
}
