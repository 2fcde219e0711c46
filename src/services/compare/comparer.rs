//! Opens the two sides of a comparison, and starts their runs.

use std::collections::{HashMap, HashSet};

use super::correspondence::Correspondence;
use super::inputs::InputAssigner;
use super::lockstep::Lockstep;
use super::options::CompareOptions;
use super::program::{OpenedSide, Program, list_data, open_files, open_side};
use super::reference::Reference;
use super::stepped_run::SteppedRun;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::compiler::options::MAX_BATCHES;
use crate::compiler::precision::{F16Options, convert_to_f16};
use crate::ir::diff::align_graphs;
use crate::ops::ExecutionContext;

/// Two opened sides with their inputs. Its methods are spread over the files of this module.
pub struct Comparer {
    pub options: CompareOptions,
    pub notes: Vec<String>,
    /// The actual side before any conversion to F16.
    pub(super) original: Program,
    pub(super) actual: Program,
    pub(super) expected: OpenedSide,
    /// The names of the Casts that the conversion to F16 added.
    pub(super) cast_names: HashSet<String>,
    /// The original name of each tensor that the conversion renamed.
    pub(super) original_names: HashMap<String, String>,
    pub(super) batch_count: usize,
    /// The number of feed elements that the batches of the side with more replicas read.
    pub(super) element_count: usize,
    pub(super) has_random_inputs: bool,
    pub(super) context: ExecutionContext,
}

impl Comparer {
    /// Reads headers, and the data of no weight.
    pub fn open(options: CompareOptions) -> Result<Self> {
        ensure!(
            options.expected.is_some() || options.f16_options.is_some(),
            "name the reference B, or add --precision f16 to compare A with its F16 form"
        );
        ensure!(
            options
                .tolerance
                .is_none_or(|tolerance| tolerance.is_finite() && tolerance >= 0.0),
            "--tolerance must be a finite number, and not negative"
        );
        let OpenedSide::Program(mut original) = open_side(&options.actual, &options)? else {
            return Err(invalid!(
                "A must be a model or a bundle to run. `ipuscope diff` compares files of tensors"
            ))
            .with_path(&options.actual.path);
        };
        let open_expected = |side| open_side(side, &options);
        let mut expected = options.expected.as_ref().map(open_expected).transpose()?;
        let mut data = Vec::new();
        if !options.data_paths.is_empty() {
            data = list_data(&open_files(&options.data_paths)?);
        }

        let mut programs = vec![&mut *original];
        let mut dumped_data = None;
        match &mut expected {
            Some(OpenedSide::Program(program)) => programs.push(program),
            Some(OpenedSide::Dump(dump)) => dumped_data = Some(&dump.tensors[..]),
            None => {}
        }
        let mut notes = Vec::new();
        let mut default_batch_count = 1;
        let mut replica_count = 1;
        for program in &programs {
            notes.extend_from_slice(&program.notes);
            default_batch_count = default_batch_count.max(program.get_accumulation_factor());
            replica_count = replica_count.max(program.replica_count);
        }
        notes.dedup();
        let batch_count = options.batch_count.unwrap_or(default_batch_count);
        ensure!(
            (1..=MAX_BATCHES).contains(&batch_count),
            "--batches must be from 1 to {MAX_BATCHES}"
        );
        let element_count = batch_count * replica_count;
        let assigner = InputAssigner {
            programs,
            options: &options,
            data: &data,
            dumped_data,
            element_count,
            notes: &mut notes,
        };
        let has_random_inputs = assigner.assign_feeds()?;

        let mut comparer = Self {
            options,
            notes,
            actual: (*original).clone(),
            expected: expected.unwrap_or_else(|| OpenedSide::Program(original.clone())),
            original: *original,
            cast_names: HashSet::new(),
            original_names: HashMap::new(),
            batch_count,
            element_count,
            has_random_inputs,
            context: ExecutionContext::default(),
        };
        if let Some(f16_options) = comparer.options.f16_options.clone() {
            comparer.convert_actual_side(&f16_options)?;
        }
        Ok(comparer)
    }

    fn convert_actual_side(&mut self, options: &F16Options) -> Result<()> {
        let conversion = convert_to_f16(&self.original.model, options)?;
        self.actual.model = conversion.model;
        self.cast_names.extend(conversion.cast_names);
        for (original_name, name) in conversion.renamed_outputs {
            self.original_names.insert(name, original_name);
        }
        if !conversion.unconverted_ops.is_empty() {
            let names = conversion.unconverted_ops.iter().map(|name| quote(name));
            self.notes.push(format!(
                "these ops have no F16 form, and stay as they are: {}",
                text::join_abbreviated(names, 4)
            ));
        }
        Ok(())
    }

    /// Prepares a run of `actual` beside the reference.
    pub(super) fn start_lockstep(&self, actual: &Program) -> Result<Lockstep<'_>> {
        let start_run = |program| SteppedRun::new(program, self.element_count, &self.context);
        let run = start_run(actual).with_context(|| "A")?;
        let (correspondence, reference) = match &self.expected {
            OpenedSide::Program(program) => {
                let expected_run = start_run(program).with_context(|| "B")?;
                let plan = run.get_plan();
                let expected_plan = expected_run.get_plan();
                let alignment = align_graphs(&plan.graph, &expected_plan.graph)?;
                let correspondence =
                    Correspondence::from_alignment(plan, expected_plan, &alignment);
                let reference = Reference::from_run(expected_run, correspondence.iter_ports());
                (correspondence, reference)
            }
            OpenedSide::Dump(dump) => {
                let correspondence =
                    Correspondence::from_dump(run.get_plan(), dump, &self.original_names);
                (correspondence, Reference::Dump(dump))
            }
        };
        Ok(Lockstep::new(
            run,
            reference,
            correspondence,
            self.element_count,
        ))
    }
}
