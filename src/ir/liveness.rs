//! Where each tensor is produced and consumed.

use super::op::Op;
use crate::base::ids::{IdVec, OpId, TensorId};

/// The producer and the consumers of each tensor, for ops in a fixed order.
#[derive(Default)]
pub struct Liveness {
    producers: IdVec<TensorId, Option<OpId>>,
    consumers: IdVec<TensorId, Vec<OpId>>,
}

impl Liveness {
    pub fn new(ops: &IdVec<OpId, Op>, tensor_count: usize) -> Self {
        let mut producers = IdVec::from(vec![None; tensor_count]);
        let mut consumers: IdVec<TensorId, Vec<OpId>> = IdVec::from(vec![Vec::new(); tensor_count]);
        for (op_id, op) in ops.iter_enumerated() {
            for tensor_id in op.iter_inputs() {
                if consumers[tensor_id].last() != Some(&op_id) {
                    consumers[tensor_id].push(op_id);
                }
            }
            for tensor_id in op.iter_outputs() {
                producers[tensor_id] = Some(op_id);
            }
        }
        Self {
            producers,
            consumers,
        }
    }

    /// Returns `None` for an input, an initializer or a constant.
    pub fn get_producer(&self, tensor_id: TensorId) -> Option<OpId> {
        self.producers[tensor_id]
    }

    /// Returns each op that reads the tensor once, in order.
    pub fn get_consumers(&self, tensor_id: TensorId) -> &[OpId] {
        &self.consumers[tensor_id]
    }

    /// Returns the producer, or else the first consumer.
    pub fn find_first_use(&self, tensor_id: TensorId) -> Option<OpId> {
        let first_consumer = self.get_consumers(tensor_id).first().copied();
        self.get_producer(tensor_id).or(first_consumer)
    }

    /// Returns the last consumer, or else the producer.
    pub fn find_last_use(&self, tensor_id: TensorId) -> Option<OpId> {
        let last_consumer = self.get_consumers(tensor_id).last().copied();
        last_consumer.or(self.get_producer(tensor_id))
    }
}
