//! Runs a comparison to its end, and builds the report.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::absorption::mark_absorbed_errors;
use super::comparer::Comparer;
use super::lockstep::{Lockstep, Subject};
use super::loss_scaling::GradientRange;
use super::measurement::Measurement;
use super::program::OpenedSide;
use super::report::{CompareReport, OpRow, OutputRow, Unmatched};
use crate::base::error::Result;
use crate::base::ids::OpId;
use crate::base::progress::Progress;
use crate::ir::diff::{Change, ChangeKind};
use crate::ir::op::OpKind;
use crate::tensor::{Dtype, Scalar};

const DEFAULT_TOLERANCE: f64 = 1e-4;
const DEFAULT_F16_TOLERANCE: f64 = 1e-2;

type Measurements = BTreeMap<Subject, Measurement>;

impl Comparer {
    pub fn compare(&self, progress: &Progress) -> Result<CompareReport> {
        self.context.install(|| self.create_report(progress))
    }

    fn create_report(&self, progress: &Progress) -> Result<CompareReport> {
        let mut lockstep = self.start_lockstep(&self.actual)?;
        let involves_f16 = self.options.f16_options.is_some()
            || lockstep.has_dtype(Dtype::F16)
            || lockstep.has_dtype(Dtype::BF16);
        let tolerance = self.options.tolerance.unwrap_or(match involves_f16 {
            true => DEFAULT_F16_TOLERANCE,
            false => DEFAULT_TOLERANCE,
        });
        let hidden_ops = self.find_conversion_ops(&lockstep);
        let mut gradient_range = GradientRange::new(lockstep.run.get_plan());
        let mut measurements = Measurements::new();
        let op_count = lockstep.run.get_plan().graph.ops.len();
        progress.add_total_work(op_count as u64 * self.batch_count as u64);
        while let Some(observations) = lockstep.run_step()? {
            progress.check_cancelled()?;
            progress.add_completed_work(1);
            for observation in observations {
                if let Subject::OpOutput(op_id, index) = observation.subject {
                    if let Some(tensor_id) = lockstep.run.get_plan().graph.ops[op_id].outputs[index]
                    {
                        gradient_range.add_values(tensor_id, &observation.expected);
                    }
                    if hidden_ops.contains(&op_id) {
                        continue;
                    }
                }
                let entry = measurements.entry(observation.subject);
                let measurement = entry.or_insert_with(|| Measurement::new(&observation));
                measurement.add_observation(&observation, tolerance);
            }
        }

        let mut report = CompareReport {
            tolerance,
            involves_f16,
            f16_overflow: self.actual.f16_overflow,
            expected_f16_overflow: match &self.expected {
                OpenedSide::Program(program) => Some(program.f16_overflow),
                OpenedSide::Dump(_) => None,
            },
            batch_count: self.batch_count,
            has_random_inputs: self.has_random_inputs,
            is_against_dump: matches!(self.expected, OpenedSide::Dump(_)),
            changes: Vec::new(),
            ops: Vec::new(),
            outputs: Vec::new(),
            unmatched: self.list_unmatched(&lockstep, &hidden_ops, &measurements),
            loss_scaling: gradient_range.to_loss_scaling(self.get_reference_loss_scale()),
        };
        for (&subject, measurement) in &measurements {
            add_row(&mut report, &lockstep, subject, measurement);
        }
        mark_absorbed_errors(&mut report, &lockstep.run.get_plan().graph);
        for row in &mut report.ops {
            if let Some(name) = self.original_names.get(&row.tensor) {
                row.tensor.clone_from(name);
            }
        }
        if self.options.expected.is_some() {
            self.add_changes(&mut report, &lockstep);
        }
        Ok(report)
    }

    /// Lists the structural changes, other than the conversion's, and marks their ops.
    fn add_changes(&self, report: &mut CompareReport, lockstep: &Lockstep) {
        let correspondence = &lockstep.correspondence;
        report.changes.clone_from(&correspondence.changes);
        report
            .changes
            .retain(|change| !self.cast_names.contains(&change.subject));
        let mut changes_by_name: HashMap<&String, Vec<Change>> = HashMap::new();
        for change in &report.changes {
            if change.is_difference() && change.kind != ChangeKind::OpRemoved {
                changes_by_name
                    .entry(&change.subject)
                    .or_default()
                    .push(change.clone());
            }
        }
        for row in &mut report.ops {
            row.changes = changes_by_name.get(&row.name).cloned().unwrap_or_default();
            if let Subject::OpOutput(op_id, _) = row.subject
                && let Some(removals) = correspondence.removed_inputs.get(&op_id)
            {
                row.changes.extend_from_slice(removals);
            }
        }
    }

    /// A file of tensors is taken to have the loss scale of the actual side.
    fn get_reference_loss_scale(&self) -> f64 {
        let program = match &self.expected {
            OpenedSide::Program(program) => program,
            OpenedSide::Dump(_) => &self.actual,
        };
        let training = program.options.training.as_ref();
        training.map_or(1.0, |training| training.loss_scaling)
    }

    /// Returns the Casts that the conversion to F16 added, and their gradient ops. They get no
    /// row, so their rounding counts as an error of the op that reads their result.
    fn find_conversion_ops(&self, lockstep: &Lockstep) -> HashSet<OpId> {
        let ops = &lockstep.run.get_plan().graph.ops;
        let mut op_ids = HashSet::new();
        for &op_id in &lockstep.correspondence.added_ops {
            let op = &ops[op_id];
            let is_cast_gradient = op.kind == OpKind::Gradient
                && op.node.op_type == "Cast"
                && !self.cast_names.is_empty();
            if is_cast_gradient || self.cast_names.contains(&op.node.name) {
                op_ids.insert(op_id);
            }
        }
        op_ids
    }

    fn list_unmatched(
        &self,
        lockstep: &Lockstep,
        hidden_ops: &HashSet<OpId>,
        measurements: &Measurements,
    ) -> Unmatched {
        let plan = lockstep.run.get_plan();
        let correspondence = &lockstep.correspondence;
        let mut unmatched = Unmatched {
            outputs_only_a: correspondence.added_outputs.clone(),
            outputs_only_b: correspondence.removed_outputs.clone(),
            ..Unmatched::default()
        };
        for (index, result) in plan.results.iter().enumerate() {
            let measurement = measurements.get(&Subject::Result(index));
            if correspondence.result_ports.contains_key(&index)
                && measurement.is_none_or(|measured| measured.element_count < self.element_count)
            {
                unmatched.outputs_only_a.push(result.name.clone());
            }
        }
        // A model and its own F16 form have the same ops, apart from the conversion's.
        if self.options.expected.is_some() {
            unmatched.ops_only_b = correspondence.removed_names.clone();
            for op_id in &correspondence.added_ops {
                if !hidden_ops.contains(op_id) {
                    unmatched
                        .ops_only_a
                        .push(plan.graph.ops[*op_id].node.name.clone());
                }
            }
        }
        unmatched
    }
}

fn add_row(
    report: &mut CompareReport,
    lockstep: &Lockstep,
    subject: Subject,
    measurement: &Measurement,
) {
    let plan = lockstep.run.get_plan();
    let error = measurement.to_error(report.tolerance);
    let (op_id, output_index) = match subject {
        Subject::OpOutput(op_id, output_index) => (op_id, output_index),
        Subject::Result(index) => {
            let name = plan.results[index].name.clone();
            report.outputs.push(OutputRow { name, error });
            return;
        }
    };
    let op = &plan.graph.ops[op_id];
    let tensor_id = op.outputs[output_index].unwrap_or_default();
    report.ops.push(OpRow {
        name: op.node.name.clone(),
        op_type: op.node.op_type.clone(),
        tensor: plan.graph[tensor_id].name.clone(),
        local_rel_l2: measurement.get_local_rel_l2().map(Scalar::Float),
        error,
        overflow: report.involves_f16.then(|| measurement.count_overflows()),
        underflow: report.involves_f16.then(|| measurement.count_underflows()),
        is_absorbed: false,
        first_divergent_batch: measurement.first_divergent_batch,
        tensor_type: measurement.actual_type.clone(),
        is_one_of_several: op.iter_outputs().count() > 1,
        changes: Vec::new(),
        subject,
        sample_element: measurement.sample_element,
    });
}
