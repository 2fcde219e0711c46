//! The entry point, which selects the kind of comparison that two paths require.

use std::path::Path;

use super::directories::{ExtraFiles, has_data_extension, is_data_file, open_file};
use super::models::has_program;
use super::options::{DiffOptions, Differ};
use super::outcome::{ItemKind, Outcome};
use super::positions::PositionHistory;
use super::report::DiffReport;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::Bundle;
use crate::bundle::checkpoint::{Checkpoint, is_positions_file};
use crate::bundle::run_directory::RunDirectory;
use crate::services::name_pattern::create_no_match_error;

/// Compares two files, bundles or run directories. Fails if a side cannot be opened, or if the
/// name pattern selects nothing.
pub fn diff_paths(options: &DiffOptions, progress: &Progress) -> Result<DiffReport> {
    let differ = Differ { options, progress };
    let (actual, expected) = rayon::join(
        || Side::from_path(&options.actual_path),
        || Side::from_path(&options.expected_path),
    );
    let report = differ.compare_sides(actual?, expected?)?;
    if report.outcomes.is_empty() && differ.has_name_pattern() {
        return Err(create_no_match_error(options.name_pattern.as_ref()));
    }
    Ok(report)
}

/// One of the two paths.
struct Side<'a> {
    path: &'a Path,
    run: Option<RunDirectory>,
    extra_files: ExtraFiles,
}

/// The content of a side that is not compared as a whole run.
enum Content {
    Bundle(Box<Bundle>),
    Positions(Checkpoint),
}

impl<'a> Side<'a> {
    fn from_path(path: &'a Path) -> Result<Self> {
        let run = RunDirectory::find(path);
        let extra_files = ExtraFiles::from_directory(path, run.as_ref())?;
        Ok(Self {
            path,
            run,
            extra_files,
        })
    }

    fn is_plain_directory(&self) -> bool {
        self.path.is_dir() && self.run.is_none()
    }

    fn open_content(&self) -> Result<Content> {
        if self.path.is_file() && is_positions_file(self.path) {
            return Checkpoint::read(self.path, &Bundle::default()).map(Content::Positions);
        }
        match self.open_bundle() {
            Ok(bundle) => Ok(Content::Bundle(Box::new(bundle))),
            Err(error) if self.path.is_dir() || has_data_extension(self.path) => Err(error),
            // The file may be a checkpoint with another name.
            Err(error) => match Checkpoint::read(self.path, &Bundle::default()) {
                Ok(checkpoint) if !checkpoint.positions.is_empty() => {
                    Ok(Content::Positions(checkpoint))
                }
                _ => Err(error),
            },
        }
    }

    fn open_bundle(&self) -> Result<Bundle> {
        let mut bundle = match &self.run {
            Some(run) => {
                ensure!(
                    !run.is_numbered,
                    "{} is a whole run directory, and the other side is not. \
                     Name one of its iterations",
                    text::format_path(self.path)
                );
                run.saved_iterations[0].open_results()?
            }
            None => open_file(self.path)?,
        };
        for file in &mut bundle.files {
            if self.extra_files.external_data.contains(&file.path) {
                file.read_failure = None;
            }
        }
        if !self.extra_files.paths.is_empty() {
            Ok(bundle)
        } else if self.path.is_dir() {
            bundle.require_readable().with_path(self.path)
        } else {
            bundle.require_readable()
        }
    }
}

impl Differ<'_> {
    fn compare_sides(&self, mut actual: Side, mut expected: Side) -> Result<DiffReport> {
        let are_plain_directories = actual.is_plain_directory() && expected.is_plain_directory();
        let actual_files = &mut actual.extra_files;
        let expected_files = &mut expected.extra_files;
        if !actual.path.is_dir() || !expected.path.is_dir() {
            actual_files.retain_pairs(expected_files, has_data_extension);
        } else if !are_plain_directories || self.has_name_pattern() {
            actual_files.retain_pairs(expected_files, is_data_file);
        }
        let file_outcomes = self.compare_extra_files(actual_files, expected_files)?;
        if let (Some(actual_run), Some(expected_run)) = (&actual.run, &expected.run) {
            let mut outcomes = self.compare_runs(actual_run, expected_run)?;
            outcomes.extend(file_outcomes);
            let mut report =
                self.create_checkpoint_report(outcomes, "neither run saved outputs or weights");
            report.first_different_range = self.locate_first_difference(&report)?;
            return Ok(report);
        }
        let (actual_content, expected_content) =
            rayon::join(|| actual.open_content(), || expected.open_content());
        match (actual_content?, expected_content?) {
            (Content::Bundle(mut actual), Content::Bundle(mut expected)) => {
                self.apply_byte_dtype(&mut actual, &mut expected)?;
                if has_program(&actual) != has_program(&expected) && !are_plain_directories {
                    return self.compare_only_tensors(&actual, &expected, file_outcomes);
                }
                let mut outcomes = self.compare_tensors_and_programs(&actual, &expected)?;
                outcomes.extend(file_outcomes);
                Ok(DiffReport::new(outcomes))
            }
            (Content::Positions(actual), Content::Positions(expected)) => {
                Ok(self.compare_position_files(actual, expected))
            }
            _ => Err(invalid!(
                "only one side is a checkpoint file, which has positions and no tensors. \
                 Name two checkpoint files, or their directories"
            )),
        }
    }

    /// Fails if neither side has a byte tensor.
    fn apply_byte_dtype(&self, actual: &mut Bundle, expected: &mut Bundle) -> Result<()> {
        let Some(dtype) = self.options.byte_dtype else {
            return Ok(());
        };
        let actual_result = actual.reinterpret_byte_tensors(dtype);
        let expected_result = expected.reinterpret_byte_tensors(dtype);
        actual_result.or(expected_result)
    }

    fn compare_only_tensors(
        &self,
        actual: &Bundle,
        expected: &Bundle,
        file_outcomes: Vec<Outcome>,
    ) -> Result<DiffReport> {
        let mut outcomes = self.compare_bundle_tensors(actual, expected, None)?;
        outcomes.extend(file_outcomes);
        let mut report = DiffReport::new(outcomes);
        report.is_tensors_only = true;
        if !self.has_name_pattern() {
            let note = "only tensors were compared. To compare programs too, \
                        name two model files, two bundles or two directories";
            report.notes.push(note.into());
        }
        Ok(report)
    }

    fn compare_position_files(&self, actual: Checkpoint, expected: Checkpoint) -> DiffReport {
        let history = PositionHistory {
            actual: vec![Some(actual)],
            expected: vec![Some(expected)],
            first_outfeed_length: None,
        };
        let mut outcomes = history.compare_positions(0, 0);
        outcomes.retain(|outcome| self.is_selected(&outcome.name));
        self.create_checkpoint_report(outcomes, "name the directories to compare values too")
    }

    /// `explanation` completes the note that is added if `outcomes` has only positions.
    fn create_checkpoint_report(&self, outcomes: Vec<Outcome>, explanation: &str) -> DiffReport {
        let has_only_positions = outcomes
            .iter()
            .all(|outcome| outcome.kind == ItemKind::Position);
        let mut report = DiffReport::new(outcomes);
        if has_only_positions && !self.has_name_pattern() {
            report.is_positions_only = true;
            report
                .notes
                .push(format!("only positions were compared: {explanation}"));
        }
        report
    }
}
