//! The initializers that training adds to a model, under PopART's names.

use std::sync::Arc;

use crate::base::error::{Result, ensure};
use crate::base::ids::TensorId;
use crate::base::text::quote;
use crate::compiler::options::{Optimizer, Training};
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::storage::ZeroStorage;
use crate::tensor::{Tensor, TensorType};

/// The name prefix of a weight's velocity or first moment.
pub const FIRST_MOMENT_PREFIX: &str = "Accl1___";
pub const SECOND_MOMENT_PREFIX: &str = "Accl2___";
/// The name prefix of a weight's update count.
pub const STEP_PREFIX: &str = "Step___";
/// The number of batches so far, which selects the dropout masks.
pub const BATCH_COUNT_NAME: &str = "randomSeed___batchCount";

/// Whether `name` has the form of a tensor that training adds and updates.
pub fn is_state_name(name: &str) -> bool {
    let prefixes = [FIRST_MOMENT_PREFIX, SECOND_MOMENT_PREFIX, STEP_PREFIX];
    name == BATCH_COUNT_NAME || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether `name` has the form of a tensor that holds one of PopART's optimizer settings.
fn is_setting_name(name: &str) -> bool {
    name.contains("___default___")
        || name.contains("___specific___")
        || name.starts_with("lossScaling_FLOAT")
}

pub fn is_learning_rate_name(name: &str) -> bool {
    let prefixes = ["learningRate___", "scaledLearningRate"];
    is_setting_name(name) && prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_optimizer_tensor_name(name: &str) -> bool {
    is_state_name(name) || is_setting_name(name)
}

/// Returns the name of the tensor that holds a variable learning rate.
pub fn get_learning_rate_name(training: &Training) -> &'static str {
    match training.optimizer {
        Optimizer::Sgd if training.momentum == 0.0 => "scaledLearningRate0___default___FLOAT",
        Optimizer::Sgd => "scaledLearningRate2___default___FLOAT",
        Optimizer::Adam | Optimizer::AdamW | Optimizer::Lamb => "learningRate___default___FLOAT",
    }
}

/// Returns zeros that occupy no memory.
pub fn create_zeros(ty: TensorType) -> Tensor {
    Tensor::new(ty.dtype, ty.shape, Arc::new(ZeroStorage), 0)
}

/// Returns the initializer `name`, which is added with `initial_value` if the model lacks it. A
/// model that was saved in training has it already, possibly in a narrower float dtype.
pub fn ensure_initializer(
    graph: &mut Graph,
    liveness: &Liveness,
    name: &str,
    initial_value: Tensor,
) -> Result<TensorId> {
    let expected = initial_value.get_type();
    let Some(tensor_id) = graph.find_tensor(name) else {
        let origin = TensorOrigin::Initializer(Some(initial_value));
        return Ok(graph.add_tensor(name, origin, Some(expected)));
    };
    let tensor = &graph[tensor_id];
    ensure!(
        matches!(tensor.origin, TensorOrigin::Initializer(_))
            && liveness.get_consumers(tensor_id).is_empty(),
        "training adds a tensor named {}, and the model uses one of that name. Rename it",
        quote(name)
    );
    let is_compatible = tensor.ty.as_ref().is_some_and(|actual| {
        let is_narrower_float =
            actual.dtype.is_float() && get_accumulation_dtype(actual.dtype) == expected.dtype;
        actual.shape == expected.shape && (actual.dtype == expected.dtype || is_narrower_float)
    });
    ensure!(
        is_compatible,
        "{} is {}, and training needs {expected}",
        quote(name),
        tensor.format_type()
    );
    Ok(tensor_id)
}
