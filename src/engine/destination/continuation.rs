//! Plans a run that continues in the directory that it resumes from.

use std::path::Path;

use super::file_set::{FileSet, has_same_bytes, normalize_file_name};
use super::layout::{self, Layout};
use super::plan::DirectoryPlan;
use crate::base::error::{Result, invalid, rejected};
use crate::base::text;
use crate::bundle::checkpoint::{self, COUNTS_FILE};
use crate::bundle::run_directory::RunDirectory;
use crate::formats::output::{self, OverwritePolicy};

/// Returns the index of the set that the run resumes from.
pub fn find_resumed_set(file_sets: &[FileSet], layout: &Layout) -> Option<usize> {
    let source = layout.resumed_from?;
    if !checkpoint::is_positions_file(source) && !source.ends_with(COUNTS_FILE) {
        return None;
    }
    let source_directory = output::get_parent_directory(source);
    file_sets.iter().position(|set| {
        set.is_checkpoint && layout::is_same_directory(&set.directory, source_directory)
    })
}

/// The resumed checkpoint is read before the lock is taken. If another process has moved it since,
/// the run must not be treated as a new one, which would replace that process's checkpoints.
pub fn check_source_has_not_moved(output_directory: &Path, layout: &Layout) -> Result<()> {
    if let Some(source) = layout.resumed_from
        && !source.exists()
        && layout::is_checkpoint_location(output_directory, output::get_parent_directory(source))
    {
        return Err(rejected!(
            "{} was moved or removed after it was read. Run the command again",
            text::format_path(source)
        ));
    }
    Ok(())
}

pub fn plan_continuation(
    output_directory: &Path,
    mut file_sets: Vec<FileSet>,
    resumed_index: usize,
    layout: &Layout,
    policy: &OverwritePolicy,
) -> Result<DirectoryPlan> {
    let later_sets = file_sets.split_off(resumed_index + 1);
    let resumed_set = &file_sets[resumed_index];
    check_is_last_checkpoint(output_directory, resumed_set, &later_sets)?;
    check_results_continue(resumed_set, layout)?;
    if resumed_set.iteration.is_none() {
        check_is_whole_run(output_directory)?;
    }

    let last_iteration = resumed_set.iteration.unwrap_or(0);
    let Some(end_iteration) = last_iteration.checked_add(layout.iteration_count + 1) else {
        return Err(invalid!(
            "the iteration number {last_iteration} is too large to continue"
        ));
    };
    let mut plan = DirectoryPlan {
        iterations: last_iteration + 1..end_iteration,
        ..DirectoryPlan::default()
    };
    // The SDK's runner leaves such files when it is killed. Their elements would be stored twice.
    for unfinished_set in later_sets {
        let is_repeated = unfinished_set.iteration < Some(end_iteration);
        if is_repeated && !unfinished_set.files.is_empty() {
            check_is_removable(&unfinished_set, policy)?;
            plan.obsolete_sets.push(unfinished_set);
        }
    }

    let top_level_set = file_sets.swap_remove(0);
    if resumed_index == 0 {
        plan.relocation = Some(top_level_set);
    } else if is_copy_of_first_checkpoint(&top_level_set)
        && policy.check_replaceable(&top_level_set.files).is_ok()
    {
        top_level_set.remove_files(output_directory)?;
    }
    Ok(plan)
}

fn check_is_last_checkpoint(
    output_directory: &Path,
    resumed_set: &FileSet,
    later_sets: &[FileSet],
) -> Result<()> {
    let Some(last_set) = later_sets.iter().rfind(|set| set.is_checkpoint) else {
        return Ok(());
    };
    Err(rejected!(
        "{} is an input, and a run continues in its own directory only from the last checkpoint, \
         {}. Use --ckpt {}, or choose another output directory",
        text::format_path(&resumed_set.directory),
        text::format_path(&last_set.directory),
        text::quote_for_shell(&text::format_path(output_directory))
    ))
}

/// Fails if the resumed checkpoint has a result that the new checkpoints would lack.
fn check_results_continue(resumed_set: &FileSet, layout: &Layout) -> Result<()> {
    if let Some(path) = resumed_set.find_foreign_result(layout) {
        return Err(rejected!(
            "{} is a result of another bundle, so this bundle cannot continue that run. Choose \
             another output directory",
            text::format_path(path)
        ));
    }
    let next_iteration = resumed_set.iteration.unwrap_or(0).saturating_add(1);
    let Some(path) = resumed_set.find_uncomputed_file(layout, next_iteration) else {
        return Ok(());
    };
    let remedy = if layout.has_model {
        "Choose another output directory"
    } else {
        "Name the model with --model, or choose another output directory"
    };
    Err(rejected!(
        "{} holds values that this run does not compute, so the new checkpoints would lack them. \
         {remedy}",
        text::format_path(path)
    ))
}

fn check_is_whole_run(output_directory: &Path) -> Result<()> {
    if RunDirectory::find_enclosing(output_directory).is_some_and(|run| run.is_numbered) {
        return Err(rejected!(
            "{} is an input, and one iteration of a run. To continue that run, give its parent \
             directory to --ckpt and -o",
            text::format_path(output_directory)
        ));
    }
    Ok(())
}

fn check_is_removable(unfinished_set: &FileSet, policy: &OverwritePolicy) -> Result<()> {
    if let Some(path) = unfinished_set.files.first()
        && checkpoint::is_positions_file(path)
    {
        return Err(rejected!(
            "{} is not a checkpoint, and this run would overwrite it. Move it",
            text::format_path(path)
        ));
    }
    if !policy.force {
        return Err(rejected!(
            "{} holds part of an iteration that this run repeats. Move it, or add --force to \
             remove that part; every checkpoint stays",
            text::format_path(&unfinished_set.directory)
        ));
    }
    policy.check_replaceable(&unfinished_set.files)
}

/// A kill during the relocation to `0/` leaves copies of that checkpoint's files.
fn is_copy_of_first_checkpoint(top_level_set: &FileSet) -> bool {
    let first_directory = layout::get_checkpoint_path(&top_level_set.directory, Some(0));
    if first_directory.is_symlink() {
        return false;
    }
    top_level_set.files.iter().all(|path| {
        let relocated_path = first_directory.join(normalize_file_name(path));
        !relocated_path.is_symlink() && has_same_bytes(path, &relocated_path)
    })
}
