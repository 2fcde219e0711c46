//! The record of the F16 overflows in one execution of an op.

use std::sync::Arc;

use crate::tensor::Array;

/// An element that overflowed.
pub struct Overflow {
    /// The name of the op. In a subgraph or a composite op, it is the innermost one.
    pub op_name: String,
    pub op_type: String,
    pub tensor_name: String,
    /// The whole result, after rounding.
    pub values: Array,
    pub index: usize,
    /// `None` if the element exceeded the range of F32 too.
    pub unrounded: Option<f32>,
}

#[derive(Clone, Default)]
pub struct OverflowLog {
    pub count: u64,
    pub first: Option<Arc<Overflow>>,
}

impl OverflowLog {
    pub fn append(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.take().or(later.first);
    }
}
