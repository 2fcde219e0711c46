//! Plans a new run, which with `--force` replaces the checkpoints in its directory.

use std::path::{Path, PathBuf};

use super::file_set::FileSet;
use super::layout::{self, Layout};
use super::permissions::InheritedPermissions;
use super::plan::DirectoryPlan;
use crate::base::error::{Result, rejected};
use crate::base::text;
use crate::engine::task_sequence::ReadbackPolicy;
use crate::formats::output::OverwritePolicy;

pub fn plan_replacement(
    output_directory: &Path,
    mut file_sets: Vec<FileSet>,
    layout: &Layout,
    policy: &OverwritePolicy,
) -> Result<DirectoryPlan> {
    file_sets.retain(|set| set.is_checkpoint || is_written_by_run(set, layout));
    let replaced_files: Vec<PathBuf> = file_sets.iter().flat_map(|set| set.files.clone()).collect();
    policy.check_directory(output_directory, &replaced_files)?;
    for set in &file_sets {
        check_is_replaceable(set, layout)?;
        check_has_no_foreign_output(set, policy)?;
    }
    let permissions = InheritedPermissions::read(&file_sets);

    // Files outside checkpoints are overwritten only when their iteration is saved.
    file_sets.retain(|set| set.is_checkpoint);
    let first_iteration = (layout.iteration_count > 1).then_some(0);
    let first_target = layout::get_checkpoint_path(output_directory, first_iteration);
    let relocation = file_sets.pop_if(|last_set| last_set.directory == first_target);
    Ok(DirectoryPlan {
        iterations: 0..layout.iteration_count,
        obsolete_sets: file_sets,
        relocation,
        permissions,
    })
}

/// Whether the run saves a checkpoint in the directory of `set`.
fn is_written_by_run(set: &FileSet, layout: &Layout) -> bool {
    let is_numbered = layout.iteration_count > 1;
    let Some(iteration) = set.iteration else {
        return !is_numbered;
    };
    let checkpoint_policy = ReadbackPolicy::Every(layout.checkpoint_interval);
    is_numbered
        && iteration < layout.iteration_count
        && set.directory.ends_with(iteration.to_string())
        && checkpoint_policy.is_due_after(iteration, layout.iteration_count)
}

fn check_has_no_foreign_output(set: &FileSet, policy: &OverwritePolicy) -> Result<()> {
    for path in &set.foreign_outputs {
        let is_input = policy
            .check_replaceable(std::slice::from_ref(path))
            .is_err();
        if !is_input {
            return Err(rejected!(
                "{} may be an output of another bundle's run, and would lie beside positions \
                 that it does not belong to. Move it, or choose another output directory",
                text::format_path(path)
            ));
        }
    }
    Ok(())
}

fn check_is_replaceable(set: &FileSet, layout: &Layout) -> Result<()> {
    if set.iteration.is_some() && set.directory.is_symlink() {
        return Err(rejected!(
            "{} is a symbolic link, and --force changes nothing outside the output directory. \
             Remove the link, or choose another output directory",
            text::format_path(&set.directory)
        ));
    }
    if let Some(path) = set.find_uncomputed_file(layout, set.iteration.unwrap_or(0)) {
        return Err(rejected!(
            "{} holds values that this run does not compute. It would be lost, or lie beside \
             positions that it does not belong to. Choose another output directory",
            text::format_path(path)
        ));
    }
    Ok(())
}
