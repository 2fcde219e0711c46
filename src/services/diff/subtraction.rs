//! Subtracts a tensor in a file from one that is already open.

use std::path::Path;

use super::bundles::is_unnamed_tensor;
use crate::base::error::{Context, Result};
use crate::base::progress::Progress;
use crate::bundle::Bundle;
use crate::bundle::run_directory::RunDirectory;
use crate::tensor::Tensor;
use crate::tensor::analysis::compare::{Comparison, Tolerance, compare_tensors, subtract_tensors};

/// Returns `tensor` minus the tensor `name` in the file, bundle or checkpoint at `path`, and the
/// comparison of the two.
pub fn subtract_reference_tensor(
    name: &str,
    tensor: &Tensor,
    path: &Path,
    progress: &Progress,
) -> Result<(Tensor, Comparison)> {
    let bundle = open_latest_tensors(path)?.require_readable()?;
    let expected_name = if is_unnamed_tensor(&bundle) {
        None
    } else {
        Some(name)
    };
    let entry = bundle.require_entry(expected_name).with_path(path)?;
    let expected = &entry.data.tensor;
    let tolerance = Tolerance {
        equal_nan: true,
        ..Tolerance::default()
    };
    let comparison = compare_tensors(tensor, expected, tolerance, progress)?;
    Ok((subtract_tensors(tensor, expected), comparison))
}

/// For a run directory, opens the last complete checkpoint.
fn open_latest_tensors(path: &Path) -> Result<Bundle> {
    if let Some(run) = RunDirectory::find(path)
        && let Some(saved) = run
            .saved_iterations
            .iter()
            .rfind(|saved| saved.positions_file.is_some())
    {
        return saved.open_results();
    }
    Bundle::open(&[path.into()], None)
}
