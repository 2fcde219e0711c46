//! Histograms, quantiles and heat maps.

use rand_mt::Mt64;

use super::support::*;
use crate::base::progress::Progress;
use crate::tensor::analysis::heat::HeatMapAxis;
use crate::tensor::{Dtype, Scalar, Shape};

#[test]
fn histograms_match_a_binary_search() {
    let mut random = Mt64::new(1);
    for (dtype, length) in list_vector_cases(&BLOCK_LENGTHS) {
        let tensor = create_random_tensor(&mut random, dtype, &[length]);
        let bin_count = 1 + sample_below(&mut random, 255);
        let (_, histogram) = tensor
            .compute_stats_and_histogram(bin_count, &Progress::default())
            .unwrap();
        let mut expected_counts = vec![0; histogram.counts.len()];
        for value in read_finite_floats(&tensor) {
            let inner_edges = &histogram.edges[1..expected_counts.len()];
            expected_counts[inner_edges.partition_point(|&edge| edge <= value)] += 1;
        }
        assert!(histogram.edges.is_sorted(), "{dtype}, {length}");
        assert_eq!(histogram.counts, expected_counts, "{dtype}, {length}");
    }
}

#[test]
fn quantiles_match_a_sort() {
    let mut random = Mt64::new(2);
    for (dtype, length) in list_vector_cases(&[1, 2, 1024, 1025]) {
        let tensor = create_random_tensor(&mut random, dtype, &[length]);
        let mut values = read_finite_floats(&tensor);
        values.sort_unstable_by(f64::total_cmp);
        let quantiles = tensor
            .compute_profile(&Progress::default())
            .unwrap()
            .quantiles;
        assert_eq!(quantiles.is_empty(), values.is_empty(), "{dtype}, {length}");
        for (fraction, actual) in quantiles {
            let position = fraction * (values.len() - 1) as f64;
            let low = values[position.floor() as usize];
            let high = values[position.ceil() as usize];
            let expected = low * (1.0 - position.fract()) + high * position.fract();
            let tolerance = 1e-9 * low.abs().max(high.abs());
            assert!(
                (actual.to_f64() - expected).abs() <= tolerance,
                "{dtype}, {length}: quantile {fraction} is {actual}"
            );
        }
    }
}

#[test]
fn heat_map_cells_match_naive_loops() {
    let mut random = Mt64::new(5);
    for dims in [[3, 5, 1023], [2, 1024, 3], [1025, 2, 33], [2, 257, 256]] {
        let tensor = create_random_tensor(&mut random, Dtype::F16, &dims);
        let values: Vec<f64> = read_elements(&tensor);
        for axes in [[0, 1], [0, 2], [1, 2], [2, 0]] {
            let [rows, columns] = axes.map(|axis| HeatMapAxis {
                axis,
                indices_per_cell: 1 + sample_below(&mut random, 40),
            });
            let heat_map = tensor
                .compute_heat_map(Some(rows), columns, &Progress::default())
                .unwrap();
            let mut expected_sums = vec![0.0; heat_map.cells.len()];
            for (index, value) in values.iter().enumerate() {
                let coordinates = [
                    index / dims[2] / dims[1],
                    index / dims[2] % dims[1],
                    index % dims[2],
                ];
                let row = coordinates[rows.axis] / rows.indices_per_cell;
                let column = coordinates[columns.axis] / columns.indices_per_cell;
                if value.is_finite() {
                    expected_sums[row * heat_map.column_count + column] += value;
                }
            }
            let actual_sums: Vec<f64> = heat_map.cells.iter().map(|cell| cell.sum).collect();
            assert_eq!(
                actual_sums, expected_sums,
                "{dims:?}, {rows:?}, {columns:?}"
            );
        }
    }
}

#[test]
fn single_outliers_appear_in_a_heat_map_and_a_profile() {
    let mut values: Vec<f64> = (0..300_000).map(|index| f64::from(index % 101)).collect();
    values[123_456] = f64::NAN;
    values[299_999] = 1e5;
    let tensor = create_f64_tensor(&values).view_range(0, Shape::new_unchecked(&[3, 100, 1000]));
    let progress = Progress::default();

    let rows = HeatMapAxis {
        axis: 1,
        indices_per_cell: 10,
    };
    let columns = HeatMapAxis {
        axis: 2,
        indices_per_cell: 100,
    };
    let cells = tensor
        .compute_heat_map(Some(rows), columns, &progress)
        .unwrap()
        .cells;
    assert_eq!(cells.iter().position(|cell| cell.nan_count == 1), Some(24));
    assert_eq!(cells.iter().position(|cell| cell.max == 1e5), Some(99));

    let profile = tensor.compute_profile(&progress).unwrap();
    assert_eq!(profile.quantiles[2], (0.5, Scalar::Float(50.0)));
    assert_eq!(profile.unscaled_losses[0].overflow_count, 1);
    assert_eq!(profile.best_scale_losses[0].scale, 9);
}
