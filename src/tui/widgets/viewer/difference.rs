//! Computes a source's difference from the tensor of the same name in another file, in a job.

use std::path::Path;

use super::source::{Placeholder, SourceId, TensorSource};
use crate::base::text;
use crate::services::diff;
use crate::tensor::analysis::compare::Comparison;
use crate::tui::jobs::{Jobs, Poll};

/// Returns the difference as a source, or `source` itself if it has no values.
pub fn poll_difference(
    jobs: &mut Jobs,
    source: &TensorSource,
    reference_path: &Path,
) -> TensorSource {
    let Ok(tensor) = source.tensor.clone() else {
        return source.clone();
    };
    let id = SourceId::Difference {
        source: Box::new(source.id.clone()),
        reference_path: reference_path.to_owned(),
    };
    let name = source.name.clone();
    let path = reference_path.to_owned();
    let poll = jobs.poll(&id, move |progress| {
        diff::subtract_reference_tensor(&name, &tensor, &path, progress)
    });
    let mut note = String::new();
    let difference = match poll {
        Poll::Ready(result) => {
            let (difference, comparison) = &*result;
            note = describe_comparison(comparison);
            Ok(difference.clone())
        }
        Poll::Failed(error) => Err(Placeholder::Error(error.to_string())),
        Poll::Pending(fraction) => {
            let message = format!("comparing… {:.0}%", 100.0 * fraction);
            Err(Placeholder::Notice(message))
        }
    };
    TensorSource {
        id,
        name: format!("{} difference", source.name),
        type_label: format!("from {}", text::format_path(reference_path)),
        tensor: difference,
        is_feed: source.is_feed,
        note,
    }
}

fn describe_comparison(comparison: &Comparison) -> String {
    if comparison.mismatch_count == 0 {
        return "✓ equal".into();
    }
    let mismatch_count = text::format_si_count(comparison.mismatch_count);
    if comparison.max_absolute_error.to_f64() > 0.0 {
        let max_difference = comparison.max_absolute_error.format_significant(3);
        format!("✗ {mismatch_count} unequal, by up to {max_difference}")
    } else {
        format!("✗ {mismatch_count} unequal")
    }
}
