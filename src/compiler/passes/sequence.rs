//! The order of the passes.

use super::context::PassContext;
use super::{
    copy_insertion, dropout, loss, optimizer, phases, placement, popart_checks, results, training,
    variable_updates,
};
use crate::base::error::Result;
use crate::ir::graph::Graph;
use crate::ops;

type Pass = fn(&mut Graph, &mut PassContext) -> Result<()>;

/// The passes between placement and copy insertion. A pass that appends an op infers that op's
/// types, so the whole graph is inferred once.
pub const PASSES: &[Pass] = &[
    infer_and_expand,
    dropout::add_seeds,
    training::check_trainable,
    loss::add_loss,
    training::add_gradients,
    phases::mirror_gradient_phases,
    optimizer::add_updates,
    popart_checks::check_ops,
    popart_checks::note_half_partials,
    variable_updates::add_stores,
    phases::sort_by_phase,
    results::select_results,
];

pub fn run_passes(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    placement::place_ops(graph, context)?;
    for run_pass in PASSES {
        run_pass(graph, context)?;
    }
    copy_insertion::insert_copies(graph, context)
}

fn infer_and_expand(graph: &mut Graph, _: &mut PassContext) -> Result<()> {
    ops::infer_and_expand(graph)
}
