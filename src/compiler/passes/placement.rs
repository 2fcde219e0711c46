//! Reads each op's IPU and pipeline stage from its attributes, validates them, and fuses stages.

use std::collections::BTreeMap;

use super::context::PassContext;
use super::phases::{Declaration, place_in_phases};
use crate::base::error::{Error, PlacementRule, Result, ensure};
use crate::base::ids::{IdVec, OpId, StageId};
use crate::base::text::{self, quote};
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ir::op::{IPU_ATTRIBUTE, OLD_PHASE_ATTRIBUTE, Op, PHASE_ATTRIBUTE, STAGE_ATTRIBUTE};

/// The highest IPU number, and the highest stage number.
const MAX_NUMBER: i64 = 1023;

/// Sets each op's IPU and stage, and the IPU of each forward stage.
pub fn place_ops(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    if let Some(phases) = context.options.phases {
        phases.validate()?;
        ensure!(
            !context.options.pipeline,
            "a model runs either in phases or as a pipeline, and not both"
        );
        return place_in_phases(graph, phases, &read_declarations(graph)?);
    }
    let ipu_numbers = read_numbers(graph, IPU_ATTRIBUTE, PlacementRule::PartialPlacement)?;
    if let Some(ipu_numbers) = &ipu_numbers {
        for (op, &ipu_number) in graph.ops.iter_mut().zip(ipu_numbers) {
            op.ipu = Ipu(ipu_number);
        }
    }
    if !context.options.pipeline {
        return Ok(());
    }
    let Some(ipu_numbers) = ipu_numbers else {
        let message = format!(
            "a pipeline needs a model placed on several IPUs, and no op has {IPU_ATTRIBUTE}"
        );
        return Err(Error::placement(PlacementRule::Unplaced, message));
    };
    let stage_numbers = read_numbers(graph, STAGE_ATTRIBUTE, PlacementRule::PartialStages)?;
    let stage_numbers = stage_numbers.unwrap_or(ipu_numbers);
    let ipus_by_stage = find_stage_ipus(graph, &stage_numbers)?;
    check_stage_order(graph, &stage_numbers)?;
    check_no_stage_gap(&ipus_by_stage)?;

    // Adjacent stages on one IPU become one stage.
    let mut stage_ipus: IdVec<StageId, Ipu> = IdVec::new();
    let mut fused_stages = Vec::new();
    for ipu in ipus_by_stage.into_values() {
        if stage_ipus.last() != Some(&ipu) {
            stage_ipus.push(ipu);
        }
        fused_stages.extend(stage_ipus.last_key());
    }
    if stage_ipus.raw == [Ipu(0)] {
        let message = "a pipeline needs several IPUs, and every op is on IPU 0";
        return Err(Error::placement(PlacementRule::SingleIpu, message));
    }
    for (op, stage_number) in graph.ops.iter_mut().zip(stage_numbers) {
        op.stage = fused_stages[stage_number];
    }
    context.forward_stage_count = stage_ipus.len();
    context.stage_ipus = stage_ipus;
    Ok(())
}

/// With phases, each op may have either attribute or none.
fn read_declarations(graph: &Graph) -> Result<IdVec<OpId, Declaration>> {
    let mut declarations = IdVec::new();
    for op in &graph.ops {
        let read_optional = |attribute| match op.node.find_attribute(attribute) {
            Some(_) => read_number(op, attribute).map(Some),
            None => Ok(None),
        };
        declarations.push(Declaration {
            phase: read_optional(PHASE_ATTRIBUTE)?.or(read_optional(OLD_PHASE_ATTRIBUTE)?),
            ipu: read_optional(IPU_ATTRIBUTE)?.map(Ipu),
        });
    }
    Ok(declarations)
}

/// Returns each op's value of `attribute`, or `None` if no op has it.
fn read_numbers(
    graph: &Graph,
    attribute: &str,
    partial_rule: PlacementRule,
) -> Result<Option<IdVec<OpId, usize>>> {
    let unplaced_ops: Vec<&Op> = graph
        .ops
        .iter()
        .filter(|op| op.node.find_attribute(attribute).is_none())
        .collect();
    if unplaced_ops.len() == graph.ops.len() {
        return Ok(None);
    }
    if !unplaced_ops.is_empty() {
        let names = text::join_abbreviated(unplaced_ops.iter().map(|op| quote(&op.node.name)), 20);
        let message = format!(
            "some ops have {attribute}, but these do not: {names}. Give it to all or to none"
        );
        return Err(Error::placement(partial_rule, message));
    }
    let mut numbers = IdVec::new();
    for op in &graph.ops {
        numbers.push(read_number(op, attribute)?);
    }
    Ok(Some(numbers))
}

fn read_number(op: &Op, attribute: &str) -> Result<usize> {
    let message = match op.node.find_attribute(attribute) {
        Some(&Attribute::Int(number @ 0..=MAX_NUMBER)) => return Ok(number as usize),
        Some(Attribute::Int(number)) => {
            format!("{attribute} is {number}, and must be from 0 to {MAX_NUMBER}")
        }
        _ => format!("{attribute} must be of type INT"),
    };
    Err(Error::placement(PlacementRule::BadAttribute, message).with_context(op.format_label()))
}

/// Returns the IPU of each stage number. Fails if a stage has ops on two IPUs.
fn find_stage_ipus(
    graph: &Graph,
    stage_numbers: &IdVec<OpId, usize>,
) -> Result<BTreeMap<usize, Ipu>> {
    let mut first_ops: BTreeMap<usize, &Op> = BTreeMap::new();
    for (op, &stage) in graph.ops.iter().zip(stage_numbers) {
        let first_op = *first_ops.entry(stage).or_insert(op);
        if first_op.ipu != op.ipu {
            let message = format!(
                "stage {stage} has {} on IPU {} and {} on IPU {}. A stage must stay on one IPU",
                first_op.format_label(),
                first_op.ipu,
                op.format_label(),
                op.ipu
            );
            return Err(Error::placement(PlacementRule::StageSpansIpus, message));
        }
    }
    Ok(first_ops
        .into_iter()
        .map(|(stage, op)| (stage, op.ipu))
        .collect())
}

fn check_stage_order(graph: &Graph, stage_numbers: &IdVec<OpId, usize>) -> Result<()> {
    let liveness = graph.analyze_liveness();
    for (consumer, op) in graph.ops.iter_enumerated() {
        for input in op.iter_inputs() {
            if let Some(producer) = liveness.get_producer(input)
                && stage_numbers[producer] > stage_numbers[consumer]
            {
                let message = format!(
                    "{} is produced by {} in stage {}, but read by {} in the earlier stage {}. \
                     Data can only move to later stages",
                    quote(&graph[input].name),
                    graph.ops[producer].format_label(),
                    stage_numbers[producer],
                    op.format_label(),
                    stage_numbers[consumer]
                );
                return Err(Error::placement(PlacementRule::StageOrder, message));
            }
        }
    }
    Ok(())
}

fn check_no_stage_gap(ipus_by_stage: &BTreeMap<usize, Ipu>) -> Result<()> {
    for stage in 0..ipus_by_stage.len() {
        if !ipus_by_stage.contains_key(&stage) {
            let message =
                format!("stage {stage} has no op. Stages must be numbered from 0 without a gap");
            return Err(Error::placement(PlacementRule::StageGap, message));
        }
    }
    Ok(())
}
