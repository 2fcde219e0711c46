//! Gives the dropout ops of a trained model their seed.

use super::context::{GeneratedOp, PassContext};
use super::optimizer_state::{BATCH_COUNT_NAME, create_zeros, ensure_initializer};
use crate::base::error::{Context, Result};
use crate::base::ids::{OpId, TensorId};
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ir::op::{Location, OpKind};
use crate::ops::registry::create_context;
use crate::ops::{self, Domain, SEED_INPUT, SEED_KEY_ATTRIBUTE};
use crate::tensor::{Dtype, Shape, TensorType};

/// Adds a seed input to each op that drops elements, and the ops that compute the seed.
pub fn add_seeds(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    if context.options.training.is_none() {
        return Ok(());
    }
    let op_ids = find_random_ops(graph)?;
    let locations = op_ids.iter().map(|&op_id| graph.ops[op_id].get_location());
    let Some(location) = locations.min() else {
        return Ok(());
    };
    let model_op_count = graph.ops.len();
    let seed = append_seed_ops(graph, location)?;
    let seed_name = graph[seed].name.clone();
    for (seed_key, &op_id) in (0..).zip(&op_ids) {
        let op = &mut graph.ops[op_id];
        op.inputs.resize(SEED_INPUT, None);
        op.inputs.push(Some(seed));
        op.node.inputs.resize(SEED_INPUT, String::new());
        op.node.inputs.push(seed_name.clone());
        let attribute = (SEED_KEY_ATTRIBUTE.into(), Attribute::Int(seed_key));
        op.node.attributes.push(attribute);
    }
    // The new ops move to just before their first consumer.
    let seed_op_count = graph.ops.len() - model_op_count;
    graph.ops.raw[op_ids[0].index()..].rotate_right(seed_op_count);
    ops::infer_and_expand(graph)
}

fn find_random_ops(graph: &Graph) -> Result<Vec<OpId>> {
    let mut op_ids = Vec::new();
    for (op_id, op) in graph.ops.iter_enumerated() {
        let get_value = |index: usize| {
            let input = (*op.inputs.get(index)?)?;
            graph[input].constant_value.as_ref()
        };
        if ops::is_random_in_training(&create_context(&op.node, op.opset, &[]), get_value)
            .with_context(|| op.format_label())?
        {
            op_ids.push(op_id);
        }
    }
    Ok(op_ids)
}

/// The seed stream repeats its value, so a saved counter distinguishes the batches.
fn append_seed_ops(graph: &mut Graph, location: Location) -> Result<TensorId> {
    let liveness = graph.analyze_liveness();
    let zero = create_zeros(TensorType::new(Dtype::S32, Shape::default()));
    let batch_count = ensure_initializer(graph, &liveness, BATCH_COUNT_NAME, zero)?;
    let create_op = |op_type, kind| GeneratedOp {
        domain: Domain::Internal,
        op_type,
        kind,
        inputs: std::slice::from_ref(&batch_count),
        attributes: Vec::new(),
        location,
    };
    let seed = create_op("RandomSeed", OpKind::RandomSeed).append_to(graph, "randomSeed")?;
    create_op("Increment", OpKind::Update(batch_count))
        .append_to(graph, &format!("Update___{BATCH_COUNT_NAME}"))?;
    Ok(seed)
}
