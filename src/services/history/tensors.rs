//! Lists the tensors of one checkpoint, or their differences from another checkpoint.

use std::collections::HashMap;

use super::record::{SeriesKey, SeriesKind, list_keyed_tensors};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::run_directory::SavedIteration;
use crate::formats::NamedTensor;
use crate::tensor::Tensor;
use crate::tensor::analysis::compare::{Tolerance, compare_tensors, subtract_tensors};
use crate::tensor::analysis::norms::summarize_versions;

pub struct TensorChange {
    pub changed_count: u64,
    /// `None` if either tensor has a non-finite value.
    pub max_difference: Option<f64>,
    pub relative_change: Option<f64>,
}

pub struct CheckpointTensor {
    pub name: String,
    pub kind: SeriesKind,
    pub type_label: String,
    /// The values or their differences, or the reason why there are none.
    pub values: Result<Tensor, String>,
    /// Present if the tensor was compared.
    pub change: Option<TensorChange>,
}

impl CheckpointTensor {
    fn new(key: SeriesKey, data: &NamedTensor) -> Self {
        let values = match data.encrypted {
            Some(_) => Err("encrypted".into()),
            None => Ok(data.tensor.clone()),
        };
        Self {
            name: key.name,
            kind: key.kind,
            type_label: data.tensor.get_type().to_string(),
            values,
            change: None,
        }
    }

    fn subtract_base(&mut self, base: &NamedTensor, progress: &Progress) -> Result<()> {
        let Ok(tensor) = self.values.clone() else {
            return Ok(());
        };
        if tensor.shape != base.tensor.shape {
            self.values = Err(format!("was {}", base.tensor.get_type()));
            return Ok(());
        }
        let tolerance = Tolerance {
            equal_nan: true,
            ..Tolerance::default()
        };
        let comparison = compare_tensors(&tensor, &base.tensor, tolerance, progress)?;
        let versions = summarize_versions(&[&base.tensor, &tensor], progress)?;
        let is_finite = versions.iter().all(|version| version.stats.is_finite());
        self.change = Some(TensorChange {
            changed_count: comparison.mismatch_count,
            max_difference: is_finite.then(|| comparison.max_absolute_error.to_f64()),
            relative_change: versions[1].relative_change,
        });
        self.values = Ok(subtract_tensors(&tensor, &base.tensor));
        Ok(())
    }
}

/// Lists the weights first. Without `base`, only headers are read.
pub fn read_checkpoint_tensors(
    saved: &SavedIteration,
    base: Option<&SavedIteration>,
    progress: &Progress,
) -> Result<Vec<CheckpointTensor>> {
    let describe_absence =
        |saved: &SavedIteration| Err(format!("not in {}", text::format_path(&saved.directory)));
    let mut base_tensors = HashMap::new();
    if let Some(base) = base {
        base_tensors.extend(list_keyed_tensors(base.open_results()?));
    }
    let mut tensors = Vec::new();
    for (key, data) in list_keyed_tensors(saved.open_results()?) {
        let base_data = base_tensors.remove(&key);
        let mut tensor = CheckpointTensor::new(key, &data);
        if let Some(base_data) = base_data {
            tensor.subtract_base(&base_data, progress)?;
        } else if let Some(base) = base {
            tensor.values = describe_absence(base);
        }
        tensors.push(tensor);
    }
    let mut removed_tensors: Vec<_> = base_tensors.into_iter().collect();
    removed_tensors.sort_by(|(left, _), (right, _)| left.name.cmp(&right.name));
    for (key, data) in removed_tensors {
        let mut tensor = CheckpointTensor::new(key, &data);
        tensor.values = describe_absence(saved);
        tensors.push(tensor);
    }
    tensors.sort_by_key(|tensor| !tensor.kind.is_parameter());
    Ok(tensors)
}
