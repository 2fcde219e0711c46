//! The interface through which inference, execution and subgraphs reach the op definitions.

use super::kernel::{Kernel, Operand};
use crate::base::error::{Result, ensure};
use crate::ir::graph::Graph;
use crate::ir::model::Node;
use crate::ir::op::Op;

/// The result of preparing an op.
pub enum Preparation {
    Ready(Kernel),
    /// The output types depend on an input value that is not known yet.
    Deferred,
}

/// Creates kernels. It is a trait so that If and Loop can use the registry that lists them.
pub trait KernelFactory: Sync {
    /// Rejects a node that cannot be computed, whatever its inputs.
    fn check_supported(&self, node: &Node, opset: i64) -> Result<()>;

    /// Checks the inputs of `node`, and infers its output types.
    fn prepare(&self, node: &Node, opset: i64, operands: &[Option<Operand>])
    -> Result<Preparation>;

    /// Returns the FLOPs of `op`, if the types that `graph` has determine them.
    fn count_flops(&self, graph: &Graph, op: &Op) -> Option<u64>;
}

/// Fails if `node` names an output past the `produced_count` that its kernel has.
pub fn check_output_count(node: &Node, produced_count: usize) -> Result<()> {
    ensure!(
        node.outputs
            .iter()
            .skip(produced_count)
            .all(String::is_empty),
        "the node has {} outputs, but the op produces {produced_count}",
        node.outputs.len()
    );
    Ok(())
}
