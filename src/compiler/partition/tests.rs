//! Compares the search with an enumeration of all splits, on seeded random models.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::candidate::{Candidate, Problem};
use super::search::find_placement;
use super::solver::Split;
use crate::base::error::PlacementRule;
use crate::compiler::dynamic_dims::build_graph;
use crate::compiler::ipu::target::Target;
use crate::compiler::options::{AutoPlacement, Loss, PlanOptions, Training};
use crate::compiler::plan::Plan;
use crate::ir::builder::Builder;
use crate::ir::graph::Graph;
use crate::tensor::{Array, Dtype};

const WIDTHS: [usize; 3] = [4, 16, 40];

#[derive(Clone, Debug)]
struct Layer {
    kind: usize,
    width_index: usize,
    /// Selects an earlier tensor or weight.
    choice: usize,
}

fn create_layer_strategy() -> impl Strategy<Value = Layer> {
    (0..6usize, 0..WIDTHS.len(), 0..8usize).prop_map(|(kind, width_index, choice)| Layer {
        kind,
        width_index,
        choice,
    })
}

/// Builds products, some on a transposed or a shared weight, activations and residual sums.
fn build_random_graph(layers: &[Layer]) -> Graph {
    let mut model = Builder::default();
    model.input("x", Dtype::F32, &[8, 16]).unwrap();
    let mut tensors = vec![("x".to_owned(), 16)];
    let mut weight_names = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        let (input, mut width) = tensors[index].clone();
        let output = format!("t{index}");
        if index > 0 && layer.kind == 0 {
            model.op(&output, "Tanh", &[&input]);
        } else if index > 0 && layer.kind == 1 {
            let matching: Vec<_> = tensors.iter().filter(|tensor| tensor.1 == width).collect();
            let residual = &matching[layer.choice % matching.len()].0;
            model.op(&output, "Add", &[&input, residual]);
        } else {
            let mut dims = [width, WIDTHS[layer.width_index]];
            width = dims[1];
            let is_transposed = layer.kind == 2;
            if is_transposed {
                dims.reverse();
            }
            let suffix = if layer.choice < 4 { 0 } else { index };
            let mut weight = format!("w{}x{}_{suffix}", dims[0], dims[1]);
            if !weight_names.contains(&weight) {
                let values = Array::from_f32(&dims, vec![0.5; dims[0] * dims[1]]).unwrap();
                model.initializer(&weight, &values);
                weight_names.push(weight.clone());
            }
            if is_transposed {
                let transposed = format!("transposed{index}");
                model.op(&transposed, "Transpose", &[&weight]);
                weight = transposed;
            }
            model.op(&output, "MatMul", &[&input, &weight]);
        }
        tensors.push((output, width));
    }
    let model = model.finish(&[&tensors[layers.len()].0]);
    build_graph(&model, &Default::default()).unwrap()
}

/// Plans every split that is a valid pipeline.
fn list_candidates(problem: &Problem, stage_count: usize) -> Vec<Candidate> {
    let position_count = problem.profile.count_positions();
    let mut candidates = Vec::new();
    for cut_mask in 0..1u32 << (position_count - 1) {
        if cut_mask.count_ones() as usize + 1 != stage_count {
            continue;
        }
        let mut boundaries = vec![0];
        boundaries.extend((1..position_count).filter(|cut| cut_mask >> (cut - 1) & 1 == 1));
        boundaries.push(position_count);
        let stages = boundaries.array_windows().map(|&[start, end]| start..end);
        let split = Split {
            stages: stages.collect(),
            max_flops: 0,
        };
        match problem.evaluate_split(split) {
            Ok(candidate) => candidates.push(candidate),
            Err(error) => assert_eq!(
                error.get_placement_rule(),
                Some(PlacementRule::SharedWeight)
            ),
        }
    }
    candidates
}

fn count_max_ipu_flops(plan: &Plan) -> u64 {
    let mut flops = vec![0; plan.ipu_count];
    for stage in plan.compute_stage_costs().stages {
        flops[stage.cost.ipu.0] += stage.cost.flops.unwrap();
    }
    flops.into_iter().max().unwrap()
}

fn count_copy_bytes(plan: &Plan) -> u64 {
    let stages = plan.compute_stage_costs().stages.into_iter();
    stages.map(|stage| stage.cost.copy_bytes.unwrap()).sum()
}

fn get_max_tile_bytes(candidate: &Candidate) -> u64 {
    let usages = candidate.usages.iter();
    usages.map(|usage| usage.max_tile_bytes).max().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_search_finds_the_best_split_that_fits(
        layers in prop::collection::vec(create_layer_strategy(), 4..9),
        stage_count in 2..5usize,
        is_training: bool,
        limit_index in 0..100usize,
    ) {
        let graph = build_random_graph(&layers);
        let training = Training { loss: Some(Loss::L1), ..Training::default() };
        let options = PlanOptions {
            training: is_training.then_some(training),
            ..PlanOptions::default()
        };
        let mut target = Target { tiles: 8, ..Target::default() };
        let problem = Problem::new(&graph, &options, 1, target).unwrap();
        let mut candidates = list_candidates(&problem, stage_count);
        // The limit is at or just below the need of one split, so that it decides the result.
        if !candidates.is_empty() {
            let need = get_max_tile_bytes(&candidates[limit_index % candidates.len()]);
            target.tile_bytes = need - limit_index as u64 / 50;
        }
        candidates.retain(|candidate| get_max_tile_bytes(candidate) <= target.tile_bytes);

        let request = AutoPlacement { ipu_count: Some(stage_count), target };
        let result = find_placement(&graph, &options, 1, request);
        let plans = candidates.iter().map(|candidate| &candidate.plan);
        let Some(best_flops) = plans.clone().map(count_max_ipu_flops).min() else {
            prop_assert!(result.is_err());
            return Ok(());
        };
        let is_within_tolerance = |plan: &Plan| count_max_ipu_flops(plan) <= best_flops * 105 / 100;
        let fewest_bytes = plans.filter(|plan| is_within_tolerance(plan)).map(count_copy_bytes);
        let placement = result.unwrap();
        prop_assert!(placement.usages.iter().all(|usage| usage.fits == Some(true)));
        prop_assert!(is_within_tolerance(&placement.plan));
        prop_assert_eq!(Some(count_copy_bytes(&placement.plan)), fewest_bytes.min());
    }
}
