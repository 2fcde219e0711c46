//! Reads the weights of a run when an op needs them, and only as far as it needs them.

use std::collections::{HashMap, HashSet};

use crate::base::error::{Context, Result};
use crate::base::ids::{OpId, TensorId};
use crate::base::text::quote;
use crate::compiler::plan::Plan;
use crate::ir::model::Attribute;
use crate::ir::op::Op;
use crate::ir::tensor_def::TensorOrigin;
use crate::tensor::{Array, Dtype, Element, Tensor, check_allocation};

/// A table with fewer elements is read whole.
const MIN_SPARSE_TABLE_LENGTH: usize = 1 << 20;

pub struct StoredTensor {
    name: String,
    data: Tensor,
    /// The last op of a batch that reads the tensor.
    pub last_consumer: Option<OpId>,
    /// Whether it is a large table from which one Gather selects rows.
    pub is_lookup_table: bool,
}

/// Removes the large initializers that are never updated from `plan`, so that the engine does not
/// load them.
pub fn take_stored_tensors(plan: &mut Plan) -> HashMap<TensorId, StoredTensor> {
    let mut resident_ids: HashSet<TensorId> = plan.iter_updated_weights().collect();
    resident_ids.extend(plan.results.iter().map(|result| result.tensor));
    // These copies run before the first batch.
    for op in plan.graph.ops.iter().filter(|op| op.is_optimizer_copy()) {
        resident_ids.extend(op.iter_inputs());
    }
    let graph = &mut plan.graph;
    let liveness = graph.analyze_liveness();
    let mut stored_tensors = HashMap::new();
    for (tensor_id, tensor) in graph.tensors.iter_mut_enumerated() {
        if tensor.constant_value.is_none()
            && !resident_ids.contains(&tensor_id)
            && let TensorOrigin::Initializer(data) = &mut tensor.origin
            && let Some(data) = data.take()
        {
            let is_lookup_table = matches!(data.dtype, Dtype::F32 | Dtype::F16)
                && data.len() >= MIN_SPARSE_TABLE_LENGTH
                && data.shape.rank() > 1
                && matches!(liveness.get_consumers(tensor_id),
                    &[op_id] if gathers_rows(&graph.ops[op_id]));
            let stored = StoredTensor {
                name: tensor.name.clone(),
                data,
                last_consumer: liveness.find_last_use(tensor_id),
                is_lookup_table,
            };
            stored_tensors.insert(tensor_id, stored);
        }
    }
    stored_tensors
}

fn gathers_rows(op: &Op) -> bool {
    let axis = op.node.find_attribute("axis");
    op.node.op_type == "Gather" && matches!(axis, None | Some(Attribute::Int(0)))
}

impl StoredTensor {
    pub fn load_all(&self) -> Result<Array> {
        self.data.load_array().with_context(|| quote(&self.name))
    }

    /// Returns the table with only the rows that `indices` select. The other rows have arbitrary
    /// values. An index that is out of range is left to the op to report.
    pub fn load_rows<'a>(&self, indices: impl IntoIterator<Item = &'a Array>) -> Result<Array> {
        let ty = self.data.get_type();
        check_allocation(Array::count_memory_bytes(&ty))?;
        let row_count = ty.shape[0];
        let row_length = ty.shape.len() / row_count;
        let mut row_indices = HashSet::new();
        for array in indices {
            for &index in array.try_values::<i64>().unwrap_or_default() {
                row_indices.insert(index.rem_euclid(row_count as i64) as usize);
            }
        }
        // Unlike `allocate_buffer`, this maps no page of a new buffer before it is written.
        let length = ty.shape.len();
        let mut values = f32::take_pooled_buffer(length).unwrap_or_else(|| vec![0.0; length]);
        for row_index in row_indices {
            let row = self.data.index_first_axis(row_index).load_array();
            let row = row.with_context(|| quote(&self.name))?;
            values[row_index * row_length..][..row_length].copy_from_slice(row.values());
        }
        Ok(Array::new(ty, values))
    }
}
